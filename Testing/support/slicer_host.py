"""Slicer's own MRML scene and module logics, from the `slicer-core` package, with no Qt."""

import tempfile
from functools import cache
from types import SimpleNamespace

LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Data": "vtkSlicerDataModuleLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Sequences": "vtkSlicerSequencesLogic",
}


@cache
def start_host():
    """Give `slicer` the scene, application logic and modules of the desktop application, once per process."""
    import slicer

    host = SimpleNamespace(scene=slicer.vtkMRMLScene(), logic=slicer.vtkSlicerApplicationLogic())
    host.logic.SetMRMLScene(host.scene)
    host.bundle_directory = tempfile.TemporaryDirectory()  # scene bundles are extracted here
    cache_manager = slicer.vtkCacheManager()
    io_manager = slicer.vtkDataIOManager()
    cache_manager.SetRemoteCacheDirectory(host.bundle_directory.name)
    io_manager.SetCacheManager(cache_manager)
    host.scene.SetDataIOManager(io_manager)

    slicer.mrmlScene, slicer.modules = host.scene, SimpleNamespace()
    slicer.app = SimpleNamespace(applicationLogic=lambda: host.logic)
    for name, class_name in LOGICS.items():
        logic = getattr(slicer, class_name)()
        logic.SetMRMLApplicationLogic(host.logic)
        host.logic.SetModuleLogic(name, logic)
        logic.SetMRMLScene(host.scene)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
    return host


def load_sequence(path, with_browser=False):
    """Load a sequence with Slicer's own reader. `with_browser` adds a browser for it, as Add Data does."""
    import slicer

    sequence = slicer.modules.sequences.logic().AddSequence(str(path))
    assert sequence is not None
    if with_browser:
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
        node.SetAndObserveMasterSequenceNodeID(sequence.GetID())
        node.SetSaveChanges(sequence, True)
    return sequence


def load_case(directory, with_browsers=False):
    """Return a case directory's two sequences, its segmentation and the segment's ID."""
    import slicer

    planes = [load_sequence(directory / f"plane{number}.seq.nrrd", with_browsers) for number in (1, 2)]
    tumor = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(directory / "tumor.seg.nrrd"))
    return planes, tumor, tumor.GetSegmentation().GetNthSegmentID(0)
