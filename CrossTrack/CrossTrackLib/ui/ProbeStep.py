"""Step 2: the plan, the probe's placement, and the simulation of its images."""

import re
from collections.abc import Callable
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import qt
import slicer

from crosstrack.errors import InputError
from crosstrack.planning.settings import PlanSettings
from crosstrack.simulation.settings import SimulationSettings
from crosstrack.simulation.ultrasound.placement import Placement

from ..Overlays import showOnly
from ..Probe import Probe
from ..ProbePlan import ProbePlan, describeConditions
from ..Simulation import Simulation, SimulationSource, simulateSteps
from ..Tasks import Status, Steps
from .OptionBinding import OptionBinding
from .PanelControls import PanelControls, setLabelText
from .PatientStep import SOURCE_WIDGET_NAMES, PatientStep
from .RichText import formatOutputLink, formatTable

if TYPE_CHECKING:
    from crosstrack.simulation.acoustic_window.results import AcousticWindow

_PREVIEW_WIDGETS = {
    "transducer": "transducerComboBox",
    "lesion": "lesionComboBox",
    "echo_db": "echoSpinBox",
    "mode": "modeComboBox",
}
_OPTION_WIDGETS: dict[str, str | tuple[str, ...]] = {
    **_PREVIEW_WIDGETS,
    "seconds": "secondsSpinBox",
    "fps": "fpsSpinBox",
    "period_s": "periodSpinBox",
    "amplitude_mm": ("amplitudeRSpinBox", "amplitudeASpinBox", "amplitudeSSpinBox"),
}
_PLAN_KEYWORDS = ("transducer", "lesion", "echo_db", "period_s", "amplitude_mm")
_PREVIEW_DEBOUNCE_MS = 300
_SNAP_TOLERANCE_MM = 1e-3
_NUMBER = r"([+-]?\d+(?:\.\d*)?)°?"


class ProbeStep(slicer.util.VTKObservationMixin):
    """Plans and positions the probe for the source of `patient`.

    Parameters
    ----------
    onSimulated : callable
        Called with each new case.
    getSignature : callable
        Returns the `SignatureBlock` of the plan's report.
    """

    def __init__(
        self,
        controls: PanelControls,
        patient: PatientStep,
        onSimulated: Callable[[Simulation], None],
        getSignature: Callable[[], Any],
    ) -> None:
        slicer.util.VTKObservationMixin.__init__(self)
        self._controls = controls
        self._ui = ui = controls.ui
        self._patient = patient
        self._onSimulated = onSimulated
        self._getSignature = getSignature
        self._options = OptionBinding(ui, SimulationSettings, _OPTION_WIDGETS)
        self.widgetNames = (*self._options.widgetNames, "gantryLineEdit")
        self._source: SimulationSource | None = None  # cached, because the simulator prepares each CT only once
        self._latestPlan: ProbePlan | None = None  # keeps its search in memory
        self._previewTimer = qt.QTimer()
        self._previewTimer.setSingleShot(True)
        self._previewTimer.connect("timeout()", self._onPreviewTimeout)
        controls.connectTask("findWindowsButton", lambda: self._planSteps(predict=False))
        controls.connectTask("planButton", lambda: self._planSteps(predict=True))
        controls.connectTask("simulateButton", self._simulateSteps)
        controls.connectButton("planReportButton", self.onExportPlan)
        ui.placementComboBox.connect("activated(int)", self.onPlacementSelected)
        ui.rtplanPathEdit.connect("currentPathChanged(QString)", controls.notifyChanged)
        ui.rollSpinBox.connect("valueChanged(double)", self.onRollChanged)

    @property
    def plan(self) -> ProbePlan | None:
        """The plan for the selected CT and segment, if any."""
        return self._patient.findGroup(ProbePlan)

    @property
    def probe(self) -> Probe | None:
        probe = self._patient.findGroup(Probe)
        return probe if probe is not None and probe.isIntact else None

    @property
    def settings(self) -> SimulationSettings:
        """Without a probe, the simulator chooses the placement."""
        return self._options.readOptions(probe_pose=probe.placement.to_pose() if (probe := self.probe) else None)

    @property
    def planSettings(self) -> PlanSettings:
        settings = self._options.readOptions()
        sharedOptions = {keyword: getattr(settings, keyword) for keyword in _PLAN_KEYWORDS}
        return PlanSettings(**sharedOptions, **parseBeamAngles(self._ui.gantryLineEdit.text))

    def reset(self) -> None:
        self._source = self._latestPlan = None
        self._ui.rtplanPathEdit.currentPath = ""  # the next scene is another patient
        self._previewTimer.stop()
        self.removeObservers()

    def onSettingsChanged(self, widgetNames: set[str]) -> None:
        if widgetNames & set(SOURCE_WIDGET_NAMES):
            self._source = None
        elif widgetNames & set(_PREVIEW_WIDGETS.values()):
            self._previewTimer.start(_PREVIEW_DEBOUNCE_MS)

    def updateControls(self) -> None:
        ui, plan, probe = self._ui, self.plan, self.probe
        sourceError = self._patient.getSourceError()
        for buttonName in ("findWindowsButton", "planButton"):
            self._controls.updateButtonState(buttonName, sourceError)
        self._controls.updateButtonState("simulateButton", sourceError, ui.simulateHintLabel)
        isCurrent = plan is not None and self._isCurrent(plan)
        self._controls.updateButtonState(
            "planReportButton", None if plan and isCurrent and plan.plan else "Plan first."
        )
        setLabelText(ui.planLabel, _formatPlan(plan, isCurrent) if plan else None)

        isMovable = bool(probe and plan and plan.search) and not sourceError and not self._controls.runner.isBusy
        ui.placementComboBox.enabled = ui.rollSpinBox.enabled = isMovable
        self.removeObservers()
        if probe is not None:
            probe["point"].SetLocked(not isMovable)
            self.addObserver(probe["point"], slicer.vtkMRMLMarkupsNode.PointModifiedEvent, self.onPointMoved)
        self._showPlacement()

    def showViews(self) -> None:
        """Show the skin and the probe in 3D, and the CT in each plane beside its preview."""
        if (probe := self.probe) is None or self._patient.getSourceError():
            self._patient.showViews()
            return
        ct = self._patient.showContouredPhase()
        showOnly(self.plan, probe, segmentation=self._controls.segment[0])
        self._controls.views.showProbe(probe.previews, ct, probe.placement)

    def onPointMoved(self, *_event: Any) -> None:
        probe, plan = self.probe, self.plan
        if probe and plan and plan.search and probe["point"].GetNumberOfDefinedControlPoints() == 1:
            pointRas = probe.pointRas
            isMoved = np.linalg.norm(pointRas - probe.placement.skin_ras) > _SNAP_TOLERANCE_MM
            if isMoved and (pointRas != plan.search.aim_ras).any():
                self._moveProbe(probe, plan.search.assess_point(pointRas, probe.placement.roll_deg).placement)

    def onPlacementSelected(self, index: int) -> None:
        if (probe := self.probe) and (plan := self.plan) and index < len(plan.placements):
            self._moveProbe(probe, plan.placements[index])

    def onRollChanged(self, rollDeg: float) -> None:
        if (probe := self.probe) and rollDeg != round(probe.placement.roll_deg):
            self._moveProbe(probe, replace(probe.placement, roll_deg=rollDeg))

    def onExportPlan(self) -> None:
        def exportSteps() -> Steps[None]:
            yield Status("Exporting the plan")
            if (plan := self.plan) is not None:
                plan.save(outputDirectory, signature=self._getSignature())
                setLabelText(self._ui.planExportedLabel, formatOutputLink(Path(outputDirectory) / "report.html"))

        if outputDirectory := qt.QFileDialog.getExistingDirectory(self._ui.planReportButton, "Export to a directory"):
            self._controls.runner.start(exportSteps)

    def _isCurrent(self, plan: ProbePlan) -> bool:
        try:
            hasSameSettings = plan.record["conditions"] == describeConditions(self.planSettings)
        except InputError:  # the angles are being typed
            return False
        hasSameTrace = plan.getInput("trace") is self._ui.traceSelector.currentNode()
        hasSameBeams = plan.search is None or plan.rtplanPath == (self._ui.rtplanPathEdit.currentPath or None)
        hasSamePhase = plan.record["phaseIndex"] == self._patient.phaseIndex
        return hasSameSettings and hasSameTrace and hasSameBeams and hasSamePhase

    def _moveProbe(self, probe: Probe, placement: Placement) -> None:
        probe.setPlacement(placement, self._ui.transducerComboBox.currentText)
        self._showPlacement()
        self._previewTimer.start(_PREVIEW_DEBOUNCE_MS)

    def _showPlacement(self) -> None:
        ui, plan, probe = self._ui, self.plan, self.probe
        ui.placementComboBox.clear()
        text = warning = None
        if probe is None:
            ui.placementComboBox.addItems(["automatic"])
        else:
            poses = [placement.to_pose() for placement in plan.placements] if plan else []
            matches = [index for index, pose in enumerate(poses) if np.allclose(pose, probe.record["pose"])]
            ranks = [f"rank {index + 1}" for index in range(len(poses))]
            ui.placementComboBox.addItems(ranks if matches else [*ranks, "custom"])
            ui.placementComboBox.currentIndex = matches[0] if matches else len(ranks)
            ui.rollSpinBox.value = float(round(probe.placement.roll_deg))
            text = "To move the probe, click Find windows."
            if plan is not None and plan.search is not None:
                window = plan.search.assess_placement(probe.placement)
                text = _describeWindow(window)
                warning = f"This position is {window.exclusion.description}." if window.exclusion else None
        setLabelText(ui.probeLabel, text)
        setLabelText(
            ui.probeWarningLabel, "\n".join(filter(None, [warning, *(plan.summary["warnings"] if plan else ())]))
        )

    def _onPreviewTimeout(self) -> None:
        if (probe := self.probe) is None or self._patient.getSourceError() or self._controls.runner.isBusy:
            return
        try:
            with self._controls.runner.runBlocking("Previewing"):
                self._source = self._source or self._patient.readSource()
                probe.updatePreviews(self._source, self.settings)
            self._controls.views.updateSliceViews()
            setLabelText(self._ui.simulateHintLabel, None)
        except (InputError, ModuleNotFoundError) as error:  # Simulate offers to install the package
            setLabelText(self._ui.simulateHintLabel, str(error))

    def _planSteps(self, *, predict: bool) -> Steps[None]:
        settings, rtplanPath = self.planSettings, self._ui.rtplanPathEdit.currentPath or None
        source = self._source = yield from self._patient.readSourceSteps()
        yield Status("Searching, then simulating" if predict else "Searching the skin")
        progress = self._controls.runner.reportProgress
        plan = self._latestPlan = ProbePlan.compute(source, settings, rtplanPath, predict=predict, progress=progress)
        setLabelText(self._ui.planExportedLabel, None)
        assert plan.search is not None
        with self._controls.runner.runBlocking("Previewing"):
            placement = next(iter(plan.placements), None) or plan.search.find_least_obstructed_window().placement
            Probe.createForSource(source, placement).updatePreviews(source, self.settings)
            self.showViews()

    def _simulateSteps(self) -> Steps[None]:
        source = yield from self._patient.readSourceSteps()
        self._onSimulated((yield from simulateSteps(source, self.settings, self._controls.runner.reportProgress)))


def parseBeamAngles(text: str) -> dict[str, Any]:
    """Return the settings `gantry_angles` and `arc` for a list such as "0, 120, 181 to 179"."""
    gantryAngles, arcs = [], []
    for item in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*to\s*", "to", text, flags=re.IGNORECASE))):
        if (match := re.fullmatch(f"{_NUMBER}(?:to{_NUMBER})?", item)) is None:
            raise InputError(f"The gantry angles contain '{item}'. Expected angles or arcs, as in 0, 120, 181 to 179.")
        if match[2] is None:
            gantryAngles.append(float(match[1]))
        else:
            arcs.append((float(match[1]), float(match[2])))
    return {"gantry_angles": tuple(gantryAngles), "arc": tuple(arcs)}


def _formatPlan(plan: ProbePlan, isCurrent: bool) -> str:
    if not isCurrent:
        return "<b>The settings have changed.</b> The views and scores are those of the earlier ones: plan again."
    header, *rows = plan.rows
    table = formatTable(rows, header) if rows else ""
    return f"<b>{escape(plan.summary['headline'])}.</b> {escape(plan.summary['reason'])}{table}"


def _describeWindow(window: "AcousticWindow") -> str:
    text = f"Depth {window.depth_mm:.0f} mm, {window.shadow_fraction:.0%} in shadow, tilt {window.tilt_deg:.0f}°"
    if window.beam_clearance_mm is None:
        return f"{text}; no beams are specified."
    return f"{text}, {max(window.beam_clearance_mm, 0):.0f} mm from the nearest field."
