"""3D tumor tracking on sequences in the scene."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import slicer
from numpy.typing import ArrayLike

from crosstrack.data import FramePair, TumorModel, Volume, pair_by_time
from crosstrack.data.affine import validate_point
from crosstrack.errors import InputError
from crosstrack.jobs.tracking_run import TrackingRun
from crosstrack.options import split_options
from crosstrack.planning.settings import PlanSettings
from crosstrack.progress import Progress, no_progress
from crosstrack.simulation.settings import Rows, SimulationSettings
from crosstrack.tracking.methods import DEFAULT_METHOD
from crosstrack.tracking.start_proposal import StartProposal, iter_start_proposals
from crosstrack.tracking.validation import validate_recordings

from .BaseLogic import BaseLogic, preparePagePath
from .LiveTracking import LiveTracking
from .Motion import MotionNodes
from .nodes.GroundTruth import getTraceColumns
from .nodes.Provenance import computeChecksum, storeSimulationDescription
from .nodes.Segments import addSphereSegmentation, findSegment, readModel
from .nodes.Tables import writeColumns
from .nodes.Transforms import readPoint
from .nodes.Volumes import readFrame, readRecording, readReferenceVolume
from .ProbePlan import ProbePlan
from .Simulation import Simulation, SimulationSource, loadExampleSteps, simulateSteps
from .StartPoint import StartPoint
from .Tasks import Status, Steps, runInTimeSlices, runToCompletion
from .TrackEvaluation import TrackEvaluation
from .TrackResult import ResultWriter, TrackResult

type Point = ArrayLike | slicer.vtkMRMLMarkupsNode
"""Coordinates in world RAS (mm), or a markups node with one control point."""


class CrossTrackLogic(BaseLogic):
    """Tracks a tumor in 3D through one or two image sequences. It requires no widget.

    In Slicer's Python console::

        from CrossTrackLib import CrossTrackLogic

        logic = CrossTrackLogic()
        example = logic.loadExample()
        result = logic.track(example.planes, example.segmentation, example.segmentId)
        review = logic.review(result, example.truth)
        print(review.metrics["mean_mm"])
        logic.export(review, "result")

    Parent transforms are applied to all inputs. Invalid input raises `crosstrack.InputError` and leaves the scene
    unchanged.
    """

    moduleName = "CrossTrack"
    resultClass = TrackResult

    def track(
        self,
        planes: Sequence[slicer.vtkMRMLSequenceNode],
        segmentationNode: slicer.vtkMRMLSegmentationNode,
        segmentId: str | None = None,
        method: str | None = None,
        **options: Any,
    ) -> TrackResult:
        """Run `tracking` to completion. The result replaces any earlier one with the same inputs and settings."""
        return self.selectResult(runToCompletion(self.tracking(planes, segmentationNode, segmentId, method, **options)))

    def tracking(
        self,
        planes: Sequence[slicer.vtkMRMLSequenceNode],
        segmentationNode: slicer.vtkMRMLSegmentationNode,
        segmentId: str | None = None,
        method: str | None = None,
        *,
        startRas: ArrayLike | None = None,
        confirmedStart: Point | None = None,
        referenceVolume: slicer.vtkMRMLScalarVolumeNode | None = None,
        parameters: Mapping[str, float] | None = None,
        frameRateHz: float | None = None,
    ) -> Steps[TrackResult]:
        """Track a segment, as a generator. A canceled or closed task keeps the frames that are done.

        Parameters
        ----------
        planes : sequence of vtkMRMLSequenceNode
            The 2D images of one or two planes.
        segmentationNode, segmentId
            The tumor at its planned position, or a node from `createSphere`. A segment's name is also accepted.
        method : str, optional
            A key of `crosstrack.tracking.methods.METHODS`.
        startRas : (3,) array_like, optional
            Center of the initial search, in mm; by default the planned position. It is only a hint.
        confirmedStart : (3,) array_like or vtkMRMLMarkupsNode, optional
            The position of the model's centroid in the first frame pair, as confirmed by the operator.
        referenceVolume : vtkMRMLScalarVolumeNode, optional
            A 3D image of the planes' modality, aligned with the segment. For planes simulated in CT mode, the default
            is the CT from which they were sampled.
        parameters : mapping, optional
            Values that replace the method's defaults.
        frameRateHz : float, optional
            For sequences that are not indexed by time.
        """
        yield Status("Preparing")
        if segmentationNode is None or any(plane is None for plane in planes):
            raise InputError("Tracking requires a segmentation, and a sequence for each plane.")
        recordings = [readRecording(plane, frameRateHz) for plane in planes]
        segmentId = findSegment(segmentationNode, segmentId)
        reference = None
        if referenceVolume is not None or (confirmedStart is None and (method or DEFAULT_METHOD) == DEFAULT_METHOD):
            reference = _readReference(referenceVolume, planes, segmentationNode)
        run = TrackingRun(
            readModel(segmentationNode, segmentId),
            method,
            start_ras=startRas,
            confirmed_start_ras=_getPositionRas(confirmedStart),
            reference_volume=reference,
            parameters=parameters,
        )
        estimates = run.iter_estimates(recordings)
        firstEstimate = next(estimates)  # an error up to here must not remove the earlier result
        checksum = reference and computeChecksum([reference.voxels])
        writer = ResultWriter(
            run, recordings, planes, segmentationNode, segmentId, frameRateHz, referenceChecksum=checksum
        )
        return (yield from writer.storeResultSteps(chain([firstEstimate], estimates)))

    def proposeStartSteps(
        self,
        images: Sequence[slicer.vtkMRMLNode],
        segmentationNode: slicer.vtkMRMLSegmentationNode,
        segmentId: str | None = None,
        *,
        referenceVolume: slicer.vtkMRMLScalarVolumeNode | None = None,
        frameRateHz: float | None = None,
    ) -> Steps[StartPoint]:
        """Show the model where the default method localizes it in the first frame pair, with a point to drag it by.

        `images` are the sequences of `tracking`, or live volumes, whose current images are used.
        """
        yield Status("Localizing")
        segmentId = findSegment(segmentationNode, segmentId)
        model = readModel(segmentationNode, segmentId)
        if images[0].IsA("vtkMRMLSequenceNode"):
            recordings = [readRecording(plane, frameRateHz) for plane in images]
            validate_recordings(recordings, model, model.centroid_ras)
            pairs = pair_by_time(recordings)
        else:
            pairs = iter([FramePair(tuple(readFrame(volume, 0.0) for volume in images))])
        proposals: list[StartProposal] = []
        reference = _readReference(referenceVolume, images, segmentationNode)
        yield from runInTimeSlices(
            "Localizing", map(proposals.append, iter_start_proposals(model, pairs, reference)), 0
        )
        return StartPoint.createForSegment(segmentationNode, segmentId, model, proposals[-1])

    def createSphere(self, center: Point, diameterMm: float) -> slicer.vtkMRMLSegmentationNode:
        """Return a segmentation of a sphere, for a target without a contour. Tracking it gives relative motion."""
        centerRas = validate_point(_getPositionRas(center), "The sphere's center")
        return addSphereSegmentation(TumorModel.sphere(centerRas, diameterMm), float(diameterMm))

    def loadExample(self) -> Simulation:
        """Simulate two ultrasound planes through a breathing abdomen, with the tumor model and the ground truth."""
        return runToCompletion(loadExampleSteps())

    def simulate(self, source: SimulationSource, views: Rows = (), **settings: Any) -> Simulation:
        """Simulate two planes from a CT or 4DCT. The case replaces any earlier one from the same source.

        `settings` are the options of `crosstrack simulate`, and `views` is its option `view`. By default the best
        acoustic window is used; `probe_pose=plan.placements[0].to_pose()` selects a planned one.
        """
        return runToCompletion(simulateSteps(source, SimulationSettings.from_options(view=views, **settings)))

    def planProbe(
        self,
        source: SimulationSource,
        rtplan: str | Path | None = None,
        *,
        predict: bool = True,
        progress: Progress = no_progress,
        **settings: Any,
    ) -> ProbePlan:
        """Run `crosstrack plan` on nodes. The result replaces any earlier one for the same CT and segment.

        Parameters
        ----------
        source : SimulationSource
        rtplan : path, optional
            A DICOM RT Plan with the beams. The CT must not be under a transform.
        predict : bool
            Whether to simulate and track the best placements. Otherwise they are only ranked by their geometry.
        progress : callable, optional
        **settings
            The fields of `crosstrack.planning.settings.PlanSettings`, such as `gantry_angles` and `transducer`.
        """
        (planSettings,) = split_options(settings, PlanSettings)
        return ProbePlan.compute(source, planSettings, rtplan, predict=predict, progress=progress)

    def analyzeMotion(
        self,
        fourDct: slicer.vtkMRMLNode,
        segmentationNode: slicer.vtkMRMLSegmentationNode | None = None,
        segmentId: str | None = None,
        *,
        points: slicer.vtkMRMLMarkupsNode | None = None,
        referencePhase: float | None = None,
        gatePercent: tuple[float, float] | None = None,
        progress: Progress = no_progress,
    ) -> MotionNodes:
        """Run `crosstrack motion` on nodes. The result replaces any earlier one for the same inputs.

        Parameters
        ----------
        fourDct : vtkMRMLSequenceNode or vtkMRMLScalarVolumeNode
            The phases, or their proxy node.
        segmentationNode, segmentId : optional
            The tumor in the reference phase.
        points : vtkMRMLMarkupsNode, optional
            Uniquely labeled points in the reference phase.
        referencePhase : float
            In percent. Without it, the error lists the phases.
        gatePercent : (float, float), optional
            The inclusive phase range of the gated ITV; by default 30 to 70%.
        progress : callable, optional
        """
        return MotionNodes.analyze(fourDct, segmentationNode, segmentId, points, referencePhase, gatePercent, progress)

    def startLive(
        self,
        volumes: Sequence[slicer.vtkMRMLVolumeNode],
        segmentationNode: slicer.vtkMRMLSegmentationNode,
        segmentId: str | None = None,
        method: str | None = None,
        *,
        confirmedStart: Point | None = None,
        **options: Any,
    ) -> LiveTracking:
        """Track volume nodes as they are updated. Call the result's `step` from a timer; see `LiveTracking`."""
        if confirmedStart is not None:
            options["confirmedStartRas"] = _getPositionRas(confirmedStart)
        return LiveTracking(volumes, segmentationNode, segmentId, method, **options)

    def loadTruth(
        self, path: str | Path, columns: str | None = None, sampleRateHz: float | None = None
    ) -> slicer.vtkMRMLTableNode:
        """Load a motion trace as a table, as a ground truth or as the breathing of a simulation.

        `columns` names the columns of a file without a header, and `sampleRateHz` replaces a missing time column.
        """
        from crosstrack.io.traces import read_trace

        trace = read_trace(path, columns, sampleRateHz)
        table = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", Path(path).name)
        writeColumns(table, getTraceColumns(trace))
        storeSimulationDescription(table, Path(path))
        return table

    def review(
        self, result: TrackResult, truthNode: slicer.vtkMRMLNode | None = None, **options: Any
    ) -> TrackEvaluation:
        """Evaluate `result` and display the ground truth. `options` are those of `TrackEvaluation`."""
        evaluation = TrackEvaluation(result, truthNode, **options)
        evaluation.show()
        return evaluation

    def reportComparison(self, review: TrackEvaluation, path: str | Path, **options: Any) -> Path:
        """Write the page of `crosstrack compare` for all results on the segment and images of `review`.

        `path` and the `options` `tolerances` and `signature` are as for `report`.
        """
        return review.writeComparison(preparePagePath(path), **options)


def _readReference(
    referenceVolume: slicer.vtkMRMLScalarVolumeNode | None,
    planes: Sequence[slicer.vtkMRMLNode],
    segmentationNode: slicer.vtkMRMLSegmentationNode,
) -> Volume | None:
    """Return `referenceVolume` or, without one, any CT from which `planes` were sampled."""
    if referenceVolume is not None:
        return readReferenceVolume(referenceVolume)
    simulation = Simulation.findForImages(*planes)
    return simulation.readReferenceVolume(segmentationNode) if simulation else None


def _getPositionRas(point: Point | None) -> Any:
    return readPoint(point) if isinstance(point, slicer.vtkMRMLMarkupsNode) else point
