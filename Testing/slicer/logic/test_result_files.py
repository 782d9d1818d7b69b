"""The command line's result files, loaded by Slicer's own readers."""

import numpy as np
import pytest
import slicer
import vtk
from slicer import util

from crosstrack.data.affine import transform_points
from crosstrack.jobs.tracking_run import TrackingRun
from support.perturbations import move_probe
from support.phantom import make_moving_sphere
from support.slicer_host import load_sequence


@pytest.fixture(scope="module")
def saved_result(tmp_path_factory):
    case = move_probe(make_moving_sphere(1.0))
    directory = tmp_path_factory.mktemp("result")
    run = TrackingRun(case.model)
    list(run.iter_estimates(case.recordings))
    run.save(directory, [])
    return directory, case.truth.positions_ras


def test_trajectory_markups_load_as_point_list(saved_result, scene):
    directory, truth_ras = saved_result
    node_id = slicer.modules.markups.logic().LoadMarkups(str(directory / "trajectory.mrk.json"))
    assert util.arrayFromMarkupsControlPoints(scene.GetNodeByID(node_id)) == pytest.approx(truth_ras, abs=0.5)


def test_model_loads_as_named_segment(saved_result, scene):
    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(saved_result[0] / "model.seg.nrrd"))
    assert node.GetSegmentation().GetNthSegment(0).GetName() == "sphere"


def test_cross_sections_follow_tumor_under_probe_motion(saved_result, scene):
    directory, truth_ras = saved_result
    cross_sections, motion = (
        load_sequence(directory / "outlines2.seq.nrrd"),
        scene.AddNewNodeByClass("vtkMRMLSequenceNode"),
    )
    storage = scene.AddNewNodeByClass("vtkMRMLLinearTransformSequenceStorageNode")
    storage.SetFileName(str(directory / "outlines2-motion.seq.mha"))
    assert storage.ReadData(motion)
    for index in (0, 7, 14):
        volume, ijk_to_ras = cross_sections.GetNthDataNode(index), vtk.vtkMatrix4x4()
        assert volume.IsA("vtkMRMLLabelMapVolumeNode")
        volume.GetIJKToRASMatrix(ijk_to_ras)
        to_room = util.arrayFromTransformMatrix(motion.GetNthDataNode(index)) @ util.arrayFromVTKMatrix(ijk_to_ras)
        centroid_ras = transform_points(to_room, np.argwhere(util.arrayFromVolume(volume)).mean(axis=0)[::-1])
        assert centroid_ras[1:] == pytest.approx(truth_ras[index, 1:], abs=0.5)
