"""Simulated cases as MRML nodes: the example, and a case from the user's CT or 4DCT."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import slicer

from crosstrack.data import Volume
from crosstrack.data.volume import Phases
from crosstrack.errors import InputError
from crosstrack.progress import Progress, no_progress
from crosstrack.simulation.settings import SimulationSettings

from .BaseLogic import storeRecordingsSteps
from .nodes import Display
from .nodes.GroundTruth import getTraceColumns, readTraceTable
from .nodes.NodeGroup import NodeGroup
from .nodes.Phases import getPhaseSequence, readPhases
from .nodes.Segments import addSegment, findSegment, readModel, showAsContour
from .nodes.Sequences import getBrowsers, getFirstProxies, getProxies
from .nodes.Tables import writeColumns
from .nodes.Transforms import getWorldMatrices, getWorldMatrix
from .nodes.Volumes import readVolume, writeVolume
from .Tasks import Status, Steps
from .TrackResult import TrackResult

if TYPE_CHECKING:
    from crosstrack.simulation.case import Case
    from crosstrack.simulation.motion.analysis import MotionAnalysis

    from .Motion import MotionNodes


_EXAMPLE_SETTINGS = {"seconds": 8, "fps": 8, "pixel_mm": 0.6}
"""Two breaths at a quarter of a scanner's frame rate, because the loading time grows with the frame count."""


class SimulationSource:
    """A CT volume or a 4DCT sequence, and the tumor's segment on it.

    Parameters
    ----------
    phase : int, optional
        Index of the item on which the tumor was contoured. Required for a 4DCT.
    trace : vtkMRMLTableNode, optional
        From `CrossTrackLogic.loadTruth`. For a CT it is the tumor's displacement from the first sample, and for a 4DCT
        the signal that selects the phase.
    motion : MotionNodes, optional
        A result of `CrossTrackLogic.analyzeMotion`. Its registration is reused if it is of the same phases and contour.
    """

    def __init__(
        self,
        ct: slicer.vtkMRMLNode,
        segmentation: slicer.vtkMRMLSegmentationNode,
        segmentId: str | None = None,
        phase: int | None = None,
        *,
        trace: slicer.vtkMRMLTableNode | None = None,
        motion: "MotionNodes | None" = None,
    ) -> None:
        sequence = getPhaseSequence(ct)
        self.inputs = {"CT": sequence or ct, "segmentation": segmentation}
        self.segmentId = findSegment(segmentation, segmentId)
        self.model = readModel(segmentation, self.segmentId)
        self.anatomy: Volume | Phases
        self.phaseIndex = None if sequence is None else phase
        self.phasePercent = None
        self.traceNode = trace
        self.trace = None if trace is None else readTraceTable(trace)
        self.motionAnalysis: MotionAnalysis | None = None
        if sequence is None:
            self.anatomy = self.reference = readVolume(ct)
            return
        self.anatomy, percents = readPhases(sequence)
        if phase is None or not 0 <= phase < len(percents):
            raise InputError(
                f"'{sequence.GetName()}' is a 4DCT, and `phase` is {phase}. "
                f"Expected the index of the contoured phase, from 0 to {len(percents) - 1}."
            )
        self.phasePercent = percents[phase]
        referenceIndex = self.anatomy.percents.index(self.phasePercent)
        self.reference = self.anatomy.volumes[referenceIndex]
        if motion is not None and motion.analysis is not None:
            with suppress(InputError):  # an input has been edited since, so the phases are registered again
                motion.analysis.validate_inputs(self.anatomy, referenceIndex, self.model)
                self.motionAnalysis = motion.analysis

    def validateDicomCoordinates(self) -> None:
        """Raise `InputError` if a parent transform has moved the CT from the coordinates of its DICOM RT Plan."""
        ct = self.inputs["CT"]
        matrices = getWorldMatrices(ct)[0] if ct.IsA("vtkMRMLSequenceNode") else getWorldMatrix(ct)
        if not np.allclose(matrices, np.eye(4), atol=1e-6):
            raise InputError(
                f"'{ct.GetName()}' is under a transform, so the beams of an RTPLAN do not apply to it. Expected the CT "
                "in its DICOM coordinates: remove the transform, or specify gantry angles."
            )

    @property
    def motionOptions(self) -> dict[str, Any]:
        """The keywords of `simulate_case` that define the motion."""
        return {"trace": self.trace, "reference_phase": self.phasePercent, "motion_analysis": self.motionAnalysis}


class Simulation(NodeGroup):
    """Two image sequences and their ground truth. The record's "description" is the content of `simulation.json`."""

    kind = "simulation"

    @classmethod
    def findForImages(cls, *sequences: slicer.vtkMRMLSequenceNode) -> Self | None:
        """Return the simulation that produced all of `sequences`, or None."""
        return next((simulation for simulation in cls.findAll() if all(map(simulation.owns, sequences))), None)

    @property
    def planes(self) -> list[slicer.vtkMRMLSequenceNode]:
        return [self["plane1"], self["plane2"]]

    @property
    def truth(self) -> slicer.vtkMRMLTableNode:
        return self.table

    @property
    def segmentation(self) -> slicer.vtkMRMLSegmentationNode:
        return self.nodes.get("segmentation") or self.requireInput("segmentation")

    @property
    def segmentId(self) -> str:
        return self.record["segmentId"]

    def readReferenceVolume(self, segmentation: slicer.vtkMRMLSegmentationNode) -> Volume | None:
        """Return the CT from which slices were sampled, aligned with `segmentation`; None for ultrasound."""
        if not self.has("reference"):
            return None
        node = self["reference"]
        volume = readVolume(node)
        if segmentation is not self.getInput("segmentation") or node.GetParentTransformNode() is not None:
            return volume
        # The segment was contoured on this CT, so the copy follows any later change of its parent transforms.
        displacement = getWorldMatrix(segmentation) @ np.linalg.inv(self.record["segmentationToWorld"])
        return Volume(volume.voxels, displacement @ volume.ijk_to_ras)

    def remove(self) -> None:
        """Remove the case, and the results that cannot be played without its images."""
        for result in TrackResult.findAll():
            if result.dependsOn(self):
                result.remove()
        super().remove()


def simulateSteps(
    source: SimulationSource, settings: SimulationSettings, progress: Progress = no_progress
) -> Steps[Simulation]:
    """Simulate a case. `progress` is called during the registration of a 4DCT, which is a single step."""
    needsRegistration = source.phasePercent is not None and source.motionAnalysis is None
    yield Status("Registering the phases" if needsRegistration else "Preparing the anatomy")
    from crosstrack.simulation.case import simulate_case

    segmentationToWorld = getWorldMatrix(source.inputs["segmentation"]).tolist()
    case = simulate_case(source.anatomy, source.model, settings, **source.motionOptions, progress=progress)
    previous = Simulation.findByInputs(source.inputs, segmentId=source.segmentId)
    record = {"segmentId": source.segmentId, "segmentationToWorld": segmentationToWorld}
    return (yield from _storeCaseSteps(case, "Simulated", previous, source.inputs, **record))


def loadExampleSteps() -> Steps[Simulation]:
    """Simulate the example, unless the scene already contains it."""
    previous = Simulation.findByInputs({}, example=True)
    if previous and previous[0].has("plane1", "plane2", "segmentation"):
        return previous[0]
    yield Status("Building the phantom")
    case = createExampleCase(**_EXAMPLE_SETTINGS)
    example = yield from _storeCaseSteps(case, "Example", previous, {}, segmentId="tumor", example=True)
    segmentation = example.add("segmentation", "vtkMRMLSegmentationNode", "Example plan")
    addSegment(segmentation, "tumor", "Tumor", Display.PLAN_COLOR, case.model.mask.voxels, case.model.mask.ijk_to_ras)
    showAsContour(segmentation)
    ct = case.phantom.ct
    writeVolume(example.add("ct", "vtkMRMLScalarVolumeNode", "Example CT"), ct.voxels, ct.ijk_to_ras)
    Display.setSoftTissueWindow(example["ct"])
    return example


def createExampleCase(**settings: Any) -> "Case":
    """Return the synthetic abdomen's case. `settings` replace those of the example."""
    from crosstrack.simulation.anatomy.synthetic_abdomen import EXAMPLE, LIVER_RAS, build_synthetic_abdomen
    from crosstrack.simulation.case import simulate_case

    return simulate_case(build_synthetic_abdomen(), LIVER_RAS, replace(EXAMPLE, **settings))


def addOwnedImages(group: NodeGroup, sequences: list[slicer.vtkMRMLSequenceNode]) -> None:
    """Add new `sequences` to `group` in the roles "plane1", "plane2", with their proxies and their browser."""
    group.addOwnedNode("browser", getBrowsers(sequences[0])[0])
    for number, sequence in enumerate(sequences, start=1):
        group.addOwnedNode(f"plane{number}", sequence)
        group.addOwnedNode(f"plane{number}.shown", getProxies(sequence)[0])


def _storeCaseSteps(
    case: "Case", name: str, previous: list[Simulation], inputs: dict[str, Any], **record: Any
) -> Steps[Simulation]:
    from crosstrack.simulation.summary import describe_case

    yield Status("Computing the ground truth")
    description = describe_case(case)
    recordings = {f"{name} plane {number}": recording for number, recording in enumerate(case.recordings, start=1)}
    planes = yield from storeRecordingsSteps(recordings, "Simulating")
    for simulation in previous:
        simulation.remove()
    simulation = Simulation.create(f"{name} truth", inputs, f"{name} case", description=description, **record)
    writeColumns(simulation.table, getTraceColumns(case.truth))
    addOwnedImages(simulation, planes)
    for proxy in getFirstProxies(planes) if case.settings.mode != "ct" else ():
        Display.setBModeDisplay(proxy)
    if (reference := case.reference_volume) is not None:
        node = simulation.add("reference", "vtkMRMLScalarVolumeNode", f"{name} reference CT")
        writeVolume(node, reference.voxels, reference.ijk_to_ras)
    return simulation
