"""The modules' view layouts. They are registered at startup, so that a saved scene can restore them."""

import slicer

TWO_PLANE_LAYOUT = 7411
ONE_PLANE_LAYOUT = 7412
IMAGES_LAYOUT = 7413
PROBE_LAYOUT = 7414


def _formatView(className: str, tag: str, label: str, color: str = "") -> str:
    properties = {"viewlabel": label, **({"orientation": "Axial", "viewcolor": color} if color else {})}
    elements = [f'<property name="{name}" action="default">{value}</property>' for name, value in properties.items()]
    return f'<view class="{className}" singletontag="{tag}">{"".join(elements)}</view>'


def _formatSplit(direction: str, *sizedItems: tuple[int, str]) -> str:
    items = "".join(f'<item splitSize="{size}">{item}</item>' for size, item in sizedItems)
    return f'<layout type="{direction}" split="true">{items}</layout>'


_RED_VIEW = _formatView("vtkMRMLSliceNode", "Red", "R", "#F34A33")
_YELLOW_VIEW = _formatView("vtkMRMLSliceNode", "Yellow", "Y", "#EDD54C")
_GREEN_VIEW = _formatView("vtkMRMLSliceNode", "Green", "G", "#6EB04B")
_GRAY_VIEW = _formatView("vtkMRMLSliceNode", "Slice4", "4", "#8C8C8C")
_THREE_D_VIEW = _formatView("vtkMRMLViewNode", "1", "1")
_PLOT_VIEW = _formatView("vtkMRMLPlotViewNode", "PlotView1", "P")
_IMAGE_ROW = _formatSplit("horizontal", (400, _RED_VIEW), (400, _THREE_D_VIEW), (400, _YELLOW_VIEW))
_PLANE_ROW = _formatSplit("horizontal", (500, _RED_VIEW), (500, _YELLOW_VIEW))
_PREVIEW_GRID = _formatSplit(
    "vertical",
    (500, _formatSplit("horizontal", (500, _GREEN_VIEW), (500, _RED_VIEW))),
    (500, _formatSplit("horizontal", (500, _GRAY_VIEW), (500, _YELLOW_VIEW))),
)
_DESCRIPTIONS = {
    PROBE_LAYOUT: _formatSplit("horizontal", (400, _THREE_D_VIEW), (600, _PREVIEW_GRID)),
    IMAGES_LAYOUT: _formatSplit("vertical", (620, _PLANE_ROW), (380, _THREE_D_VIEW)),
    TWO_PLANE_LAYOUT: _formatSplit("vertical", (620, _IMAGE_ROW), (380, _PLOT_VIEW)),
    ONE_PLANE_LAYOUT: _formatSplit("vertical", (620, _RED_VIEW), (380, _PLOT_VIEW)),
}


def addLayouts() -> None:
    if (layoutManager := slicer.app.layoutManager()) is not None:  # None without a main window
        layoutNode = layoutManager.layoutLogic().GetLayoutNode()
        for layoutId, description in _DESCRIPTIONS.items():
            if not layoutNode.IsLayoutDescription(layoutId):
                layoutNode.AddLayoutDescription(layoutId, description)
