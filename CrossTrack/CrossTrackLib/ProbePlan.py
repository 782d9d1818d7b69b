"""A probe plan as MRML nodes: the skin with its window quality, the ranked placements and the treatment beams."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from crosstrack.data.trajectory import POSITION_COLUMNS
from crosstrack.errors import InputError
from crosstrack.planning.settings import PlanSettings
from crosstrack.progress import Progress, no_progress
from crosstrack.qa.formatting import format_quantity
from crosstrack.simulation.ultrasound.placement import Placement

from .nodes import Display
from .nodes.NodeGroup import NodeGroup
from .nodes.Provenance import computeChecksum, getFilePath
from .nodes.Tables import writeColumns
from .Simulation import SimulationSource

if TYPE_CHECKING:
    from crosstrack.planning.plan import Plan
    from crosstrack.simulation.acoustic_window.search import WindowSearch

_TABLE_COLUMNS = ("roll_deg", "depth_mm", "shadow_fraction", "contact_fraction", "in_plane_fraction", "quality")


class ProbePlan(NodeGroup):
    """The result of `CrossTrackLogic.planProbe`, in world RAS. `table` has a row per placement.

    Attributes
    ----------
    search : WindowSearch or None
        Assesses further placements. It is not saved with the scene.
    plan : Plan or None
        The core's result, if tracking was predicted. It is not saved with the scene.
    rtplanPath : path or None
        It is not saved with the scene.
    """

    kind = "plan"
    search: "WindowSearch | None" = None
    plan: "Plan | None" = None
    rtplanPath: str | Path | None = None

    @classmethod
    def compute(
        cls,
        source: SimulationSource,
        settings: PlanSettings,
        rtplanPath: str | Path | None = None,
        *,
        predict: bool = True,
        progress: Progress = no_progress,
    ) -> Self:
        """Search the skin and store the result. See `CrossTrackLogic.planProbe`."""
        from crosstrack.io.dicom.rtplan import read_rtplan
        from crosstrack.planning.explanations import collect_warnings, explain_missing_window
        from crosstrack.planning.planner import create_plan, prepare_search

        rtplan = None
        if rtplanPath is not None:
            source.validateDicomCoordinates()
            rtplan = read_rtplan(rtplanPath)
        arguments = (source.anatomy, source.model, settings)
        options = {"rtplan": rtplan, "progress": progress, **source.motionOptions}
        if plan := create_plan(*arguments, **options) if predict else None:
            search, summary = plan.search, {**plan.to_dict(), "headline": plan.headline}
        else:
            search = prepare_search(*arguments, **options).search
            windows = search.find_windows(settings.placement_count, progress)
            summary = {
                "headline": "Acoustic windows" if windows else "No usable window",
                "reason": "Tracking has not been predicted." if windows else explain_missing_window(search),
                "placements": [window.to_dict() for window in windows],
                "warnings": collect_warnings(search, windows, rtplan),
            }
        for previous in cls.findByInputs(source.inputs, segmentId=source.segmentId):
            previous.remove()
        record = {"segmentId": source.segmentId, "summary": summary, "conditions": describeConditions(settings)}
        group = cls.create("Probe placements", source.inputs, "Probe plan", phaseIndex=source.phaseIndex, **record)
        if source.traceNode is not None:
            group.setInput("trace", source.traceNode)
        group.search, group.plan, group.rtplanPath = search, plan, rtplanPath
        group._addNodes(search)
        return group

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `placements.json`; without a prediction, only its "placements", "reason" and "warnings"."""
        return self.record["summary"]

    @property
    def placements(self) -> list[Placement]:
        """Best first; empty if there is no usable window."""
        return [Placement(item["skin_ras"], item["axis_ras"], item["roll_deg"]) for item in self.summary["placements"]]

    @property
    def rows(self) -> list[list[str]]:
        """The placements as text, below a header row."""
        isPredicted = "verdict" in self.summary
        rows = [
            ["Rank", "Depth", "Shadow", *(("Error", "Duty cycle", "Min. contrast") if isPredicted else ("In plane",))]
        ]
        for rank, item in enumerate(self.summary["placements"], start=1):
            row = [str(rank), f"{item['depth_mm']:.0f} mm", f"{item['shadow_fraction']:.0%}"]
            if isPredicted:
                row += [format_quantity(item["mean_mm"], "mm", 1), f"{item['duty_cycle_percent']:.0f}%"]
                row.append(format_quantity(item["min_contrast_db"], "dB", 0))
            else:
                row.append(f"{item['in_plane_fraction']:.0%}")
            rows.append(row)
        return rows

    def save(self, outputDirectory: str | Path, **options: Any) -> None:
        """Write the files of `crosstrack plan`. `options` are those of `crosstrack.jobs.plan.save_plan`."""
        from crosstrack.io.atomic import validate_output_directory
        from crosstrack.io.results.provenance import InputRecord, describe_inputs
        from crosstrack.io.results.run_record import REPORT, RUN_RECORD
        from crosstrack.jobs.plan import PLACEMENTS, save_plan

        if (plan := self.plan) is None:
            raise InputError(f"'{self.table.GetName()}' has no prediction in memory. Plan again before exporting.")
        inputPaths = [*map(getFilePath, self.inputs.values()), self.rtplanPath]
        validate_output_directory(outputDirectory, (PLACEMENTS, REPORT, RUN_RECORD), inputs=inputPaths)
        volumes = {"ct": plan.search.ct, "tumor": plan.search.model.mask}
        inputs = [InputRecord(role=role, sha256=computeChecksum([volume.voxels])) for role, volume in volumes.items()]
        save_plan(plan, outputDirectory, [*inputs, *describe_inputs([("rtplan", self.rtplanPath)])], **options)

    def _addNodes(self, search: "WindowSearch") -> None:
        from .nodes import ProbeGeometry

        items = self.summary["placements"]
        skinRas = np.reshape([item["skin_ras"] for item in items], (-1, 3))
        columns = {"rank": np.arange(len(items)) + 1, **dict(zip(POSITION_COLUMNS, skinRas.T, strict=True))}
        writeColumns(
            self.table, columns | {name: np.array([item[name] for item in items], float) for name in _TABLE_COLUMNS}
        )

        skin = self.add("skin", "vtkMRMLModelNode", "Skin")
        displayNode = Display.showModel(skin, ProbeGeometry.createSkin(search), Display.SKIN_COLOR, 0.75)
        displayNode.SetVisibility2D(False)
        displayNode.SetActiveScalarName(ProbeGeometry.QUALITY_COLOR_ARRAY)
        displayNode.SetScalarRangeFlag(displayNode.UseDirectMapping)
        displayNode.SetScalarVisibility(True)
        skin.SetSelectable(True)  # the probe's point follows this surface when it is dragged
        if search.treatment.beams:
            beams = self.add("beams", "vtkMRMLModelNode", "Treatment beams")
            polygons = ProbeGeometry.createBeams(search.treatment.beams)
            Display.showModel(beams, polygons, Display.BEAM_COLOR, 0.3).SetVisibility2D(False)
        markers = self.add("markers", "vtkMRMLMarkupsFiducialNode", "Ranked placements")
        for rank, positionRas in enumerate(skinRas, start=1):
            markers.AddControlPoint(positionRas, str(rank))
        markers.SetLocked(True)
        displayNode = Display.styleMarkups(markers, Display.PROBE_COLOR, 1.5, showLabels=True)
        displayNode.SetVisibility2D(False)
        displayNode.SetTextScale(4.0)


def describeConditions(settings: PlanSettings) -> dict[str, Any]:
    """Return `settings` as a plan's record stores them under "conditions"."""
    return json.loads(json.dumps(asdict(settings)))
