"""The part of the Logic classes that both modules share."""

from pathlib import Path
from typing import Any, ClassVar

import slicer

from crosstrack.data import Recording
from crosstrack.errors import InputError
from crosstrack.io.atomic import validate_output_file

from .BaseEvaluation import BaseEvaluation
from .BaseResult import BaseResult
from .nodes.Provenance import getFilePath, storeSimulationDescription
from .nodes.Sequences import ensureCommonBrowser, getProxies
from .nodes.Volumes import hasProbeMotion, storeFrames
from .Tasks import Status, Steps, runInTimeSlices, runToCompletion

MAX_STORED_PIXEL_COUNT = 8e9
"""Slicer holds a whole sequence in memory, whereas the command line streams it."""

# A scene that a script has created without the Sequences and Markups modules does not have these node classes.
_MODULE_NODE_TYPES = (
    "SequenceBrowser",
    "MarkupsFiducial",
    "MarkupsFiducialDisplay",
    "MarkupsClosedCurve",
    "MarkupsDisplay",
)


class BaseLogic:
    """The parameter node, import and export. Unlike Slicer's own base class, it does not import Qt."""

    moduleName: ClassVar[str]
    resultClass: ClassVar[type[BaseResult]]

    def __init__(self) -> None:
        for nodeType in _MODULE_NODE_TYPES:
            if not slicer.mrmlScene.IsNodeClassRegistered(f"vtkMRML{nodeType}Node"):
                slicer.mrmlScene.RegisterNodeClass(getattr(slicer, f"vtkMRML{nodeType}Node")())

    def getParameterNode(self) -> slicer.vtkMRMLScriptedModuleNode:
        """Return the singleton node that holds this module's settings."""
        node = slicer.mrmlScene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode")
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetName(self.moduleName)
            node.SetSingletonTag(self.moduleName)
            node.SetModuleName(self.moduleName)
            node = slicer.mrmlScene.AddNode(node)
        return node

    def selectResult[Result: BaseResult](self, result: Result) -> Result:
        """Select `result` in the panel, and return it."""
        self.getParameterNode().SetNodeReferenceID("resultSelector", result.table.GetID())
        return result

    def importImages(self, paths: list[str | Path], **options: Any) -> list[slicer.vtkMRMLSequenceNode]:
        """Load PLUS, DICOM, raster image or video files, and return one sequence per view.

        `options` are those of `crosstrack.options.ImageOptions`: `probe`, `plus_config` and `sound_speed`.
        """
        return runToCompletion(self.importImagesSteps(paths, **options))

    def importImagesSteps(self, paths: list[str | Path], **options: Any) -> Steps[list[slicer.vtkMRMLSequenceNode]]:
        """Run `importImages` as a generator."""
        yield Status("Reading")
        from crosstrack.io.recordings import open_recordings

        recordings = open_recordings(paths, **options)
        names = [Path(recording.name).name for recording in recordings]
        if len(set(names)) < len(names):
            names = [f"{name} {number}" for number, name in enumerate(names, start=1)]
        sequences = yield from storeRecordingsSteps(dict(zip(names, recordings, strict=True)), "Importing")
        for sequence, recording in zip(sequences, recordings, strict=True):
            for path in recording.sources[:1]:
                storeSimulationDescription(sequence, path)
        return sequences

    def export(self, source: BaseEvaluation | BaseResult, outputDirectory: str | Path) -> None:
        """Write the files of `crosstrack track` or `contour`, and `metrics.json` for an evaluation with ground truth.

        Raises
        ------
        InputError
            If that would replace an input or any file that CrossTrack did not write. Nothing is changed then.
        """
        if isinstance(source, BaseResult):
            source.save(outputDirectory, None, _getInputPaths(source))
        else:
            source.result.save(outputDirectory, source.metrics, _getInputPaths(source.result, source.groundTruthNode))

    def report(self, review: BaseEvaluation, path: str | Path, **options: Any) -> Path:
        """Write the page of `crosstrack report`, and return its path. Only an earlier report is ever replaced.

        ".html" is appended to a `path` without it. `options` are `tolerances`, `signature` and, in 3D, `beam`.
        """
        return review.writeReport(preparePagePath(path), **options)


def preparePagePath(path: str | Path) -> Path:
    """Return `path` with the suffix of an HTML file, or raise `InputError` if it cannot be written."""
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        path = path.with_name(f"{path.name}.html")
    validate_output_file(path)
    return path


def storeRecordingsSteps(recordings: dict[str, Recording], label: str) -> Steps[list[slicer.vtkMRMLSequenceNode]]:
    """Copy `recordings`, by node name, into sequences with a common browser. On failure the scene is unchanged."""
    pixelCount = sum(len(item) * item.planes[0].shape[0] * item.planes[0].shape[1] for item in recordings.values())
    if pixelCount > MAX_STORED_PIXEL_COUNT:
        raise InputError(
            f"The images of {' and '.join(recordings)} need {pixelCount / 1e9:.0f} GB or more, and the limit in Slicer "
            f"is {MAX_STORED_PIXEL_COUNT / 1e9:g} GB. The command line accepts recordings of any length."
        )
    sequencePairs = []
    for name, recording in recordings.items():
        images = slicer.vtkMRMLSequenceNode()
        images.SetName(name)
        poses = slicer.vtkMRMLSequenceNode() if hasProbeMotion(recording) else None
        if poses is not None:
            poses.SetName(f"{name} pose")
        yield from runInTimeSlices(f"{label} {name}", storeFrames(recording, images, poses), len(recording))
        sequencePairs.append((images, poses))
    sequences = [slicer.mrmlScene.AddNode(node) for pair in sequencePairs for node in pair if node is not None]
    browser = ensureCommonBrowser(sequences)
    for images, poses in sequencePairs:
        for proxy in getProxies(images) if poses is not None else []:
            proxy.SetAndObserveTransformNodeID(browser.GetProxyNode(poses).GetID())
    return [images for images, _ in sequencePairs]


def _getInputPaths(result: BaseResult, groundTruthNode: slicer.vtkMRMLNode | None = None) -> list[Path]:
    nodes = filter(None, [*result.inputs.values(), groundTruthNode])
    return list(filter(None, map(getFilePath, nodes)))
