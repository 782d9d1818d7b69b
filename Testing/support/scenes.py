"""Build and read Slicer scenes as a user's script would, independently of the modules' own node functions."""

import hashlib

import numpy as np
import slicer
import vtk
from slicer import util


def add_node(kind, name=""):
    return slicer.mrmlScene.AddNewNodeByClass(f"vtkMRML{kind}Node", name)


def get_items(sequence):
    return [sequence.GetNthDataNode(index) for index in range(sequence.GetNumberOfDataNodes())]


def get_index_values(sequence):
    return [sequence.GetNthIndexValue(index) for index in range(sequence.GetNumberOfDataNodes())]


def add_sequence(nodes, values, name="Sequence", unit="s"):
    sequence = add_node("Sequence", name)
    sequence.SetIndexUnit(unit)
    for node, value in zip(nodes, values, strict=True):
        node.SetName("item")
        sequence.SetDataNodeAtValue(node, str(value))
    return sequence


def add_browser(*sequences):
    """Return a new browser that plays the sequences."""
    browser = add_node("SequenceBrowser")
    browser.SetAndObserveMasterSequenceNodeID(sequences[0].GetID())
    for sequence in sequences[1:]:
        browser.AddSynchronizedSequenceNodeID(sequence.GetID())
    return browser


def play_frames(browser):
    for index in range(browser.GetNumberOfItems()):
        browser.SetSelectedItemNumber(index)


def create_volume(array, ijk_to_ras, node=None):
    node = node or (slicer.vtkMRMLVectorVolumeNode if array.ndim == 4 else slicer.vtkMRMLScalarVolumeNode)()
    node.SetIJKToRASMatrix(util.vtkMatrixFromArray(ijk_to_ras))
    util.updateVolumeFromArray(node, array)
    return node


def add_image_sequence(images, ijk_to_ras, values, name="Images", unit="s"):
    return add_sequence((create_volume(image[np.newaxis], ijk_to_ras) for image in images), values, name, unit)


def add_segmentation(labels, ijk_to_ras, names=(), node=None):
    """Import a label map [k, j, i], which puts its segments into one cropped layer."""
    node = node or add_node("Segmentation", "Plan")
    labelmap = create_volume(np.uint8(labels), ijk_to_ras, add_node("LabelMapVolume"))
    assert slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(labelmap, node)
    slicer.mrmlScene.RemoveNode(labelmap)
    for index, name in enumerate(names):
        node.GetSegmentation().GetNthSegment(index).SetName(name)
    return node


def create_transform(matrix, node=None):
    node = node or slicer.vtkMRMLLinearTransformNode()
    util.updateTransformMatrixFromArray(node, matrix)
    return node


def add_parent_transform(matrix, *nodes):
    parent = create_transform(matrix, add_node("LinearTransform"))
    for node in nodes:
        node.SetAndObserveTransformNodeID(parent.GetID())
    return parent


def add_nonlinear_transform():
    points = vtk.vtkPoints()
    spline = vtk.vtkThinPlateSplineTransform()
    node = add_node("Transform", "Warp")
    for corner in 100.0 * np.eye(4, 3):
        points.InsertNextPoint(corner)
    spline.SetSourceLandmarks(points)
    spline.SetTargetLandmarks(points)
    node.SetAndObserveTransformToParent(spline)
    return node


def read_column(table, name):
    return util.arrayFromTableColumn(table, name).copy()


def read_table_positions(table):
    return np.column_stack([read_column(table, name) for name in ("r_mm", "a_mm", "s_mm")])


def resample_segment(node, segment_id, image):
    """Return a segment, which may be a sequence's item, on the pixels of a volume in the scene."""
    copy = add_node("Segmentation")
    copy.GetSegmentation().DeepCopy(node.GetSegmentation())
    mask = util.arrayFromSegmentBinaryLabelmap(copy, segment_id, image)[0] > 0
    slicer.mrmlScene.RemoveNode(copy)
    return mask


def compute_dice(first_mask, second_mask):
    return 2 * (first_mask & second_mask).sum() / (first_mask.sum() + second_mask.sum())


def count_nodes():
    """Return the classes of the scene's nodes, except for singletons, and the subject hierarchy's item count."""
    count = slicer.mrmlScene.GetSubjectHierarchyNode().GetNumberOfItems()
    return sorted(node.GetClassName() for node in slicer.mrmlScene.GetNodes() if not node.GetSingletonTag()), count


def compute_fingerprint(sequence):
    """Return a checksum of a sequence's images and their geometry, and its index values."""
    digest = hashlib.sha256()
    for item in get_items(sequence):
        digest.update(util.arrayFromVolume(item).tobytes() + repr((item.GetOrigin(), item.GetSpacing())).encode())
    return digest.hexdigest(), get_index_values(sequence)


def reopen_scene(directory):
    """Save the scene as a bundle, close it, and open the bundle. Node variables are stale afterwards."""
    bundle = str(directory / "scene.mrb")
    assert slicer.mrmlScene.WriteToMRB(bundle)
    slicer.mrmlScene.Clear()
    assert slicer.mrmlScene.ReadFromMRB(bundle, True)


def compute_errors_mm(result, expected_ras):
    return np.linalg.norm(read_table_positions(result.table) - expected_ras, axis=1)


def get_pixels(recording):
    return [frame.pixels for frame in recording]


def get_ijk_to_ras(volume):
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return util.arrayFromVTKMatrix(matrix)
