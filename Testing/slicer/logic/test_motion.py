import numpy as np
import pytest
import slicer

from crosstrack import InputError, TumorModel
from CrossTrackLib.Motion import MotionNodes
from CrossTrackLib.nodes.Segments import addSphereSegmentation, readModel
from CrossTrackLib.nodes.Sequences import getBrowsers, getProxies
from support import scenes
from support.file_writers import make_rigid_transform
from support.four_dct import CENTER_RAS, DISPLACEMENTS_MM, PERCENTS, generate_two_phases

POINT_RAS = np.array([67.0, 1, 9])
OFFSET_RAS = np.array([30.0, -20, 100])


@pytest.fixture
def sequence(logic):
    volumes = [scenes.create_volume(volume.voxels, volume.ijk_to_ras) for volume in generate_two_phases().volumes]
    return scenes.add_sequence(volumes, PERCENTS, "4DCT", "%")


@pytest.fixture
def tumor():
    return addSphereSegmentation(TumorModel.sphere(CENTER_RAS, 20), 20)


@pytest.fixture
def points(logic):
    """A point list that is at `POINT_RAS` through its parent transform."""
    node = scenes.add_node("MarkupsFiducial", "Markers")
    node.AddControlPoint(POINT_RAS - OFFSET_RAS, "Marker")
    scenes.add_parent_transform(make_rigid_transform(0, OFFSET_RAS), node)
    return node


def test_analyze_motion_plays_contour_and_points_with_phases(logic, sequence, tumor, points):
    result = logic.analyzeMotion(sequence, tumor, points=points, referencePhase=50)

    for index, displacement_mm in enumerate(DISPLACEMENTS_MM):
        getBrowsers(sequence)[0].SetSelectedItemNumber(index)
        (contour,), (markups,) = getProxies(result.segmentations), getProxies(result.positions)
        assert readModel(contour, None).centroid_ras == pytest.approx(CENTER_RAS + displacement_mm, abs=0.4)
        assert markups.GetNthControlPointPosition(0) == pytest.approx(POINT_RAS + displacement_mm, abs=0.5)
        assert markups.GetNthControlPointLabel(0) == "Marker"


def test_analyze_motion_result_persists_in_saved_scene(logic, sequence, tumor, tmp_path):
    volumes_ml = logic.analyzeMotion(sequence, tumor, referencePhase=50).summary["volumes_ml"]

    scenes.reopen_scene(tmp_path)

    (result,) = MotionNodes.findAll()
    assert {name: readModel(result.structures, name).volume_ml for name in volumes_ml} == pytest.approx(volumes_ml)
    assert volumes_ml["ITV"] > 1.5 * volumes_ml["GTV"]
    assert result.segmentations.GetNumberOfDataNodes() == len(PERCENTS)


def test_analyze_motion_replaces_previous_result(logic, sequence, points):
    logic.analyzeMotion(sequence, points=points, referencePhase=50)
    result = logic.analyzeMotion(sequence, points=points, referencePhase=0)

    assert MotionNodes.findAll() == [result]


def test_analyze_motion_leaves_scene_unchanged_for_point_outside_scan(logic, sequence, points):
    points.AddControlPoint((0, 0, 900), "Apex")
    node_count = slicer.mrmlScene.GetNumberOfNodes()

    with pytest.raises(InputError, match="Point 'Apex'"):
        logic.analyzeMotion(sequence, points=points, referencePhase=50)

    assert slicer.mrmlScene.GetNumberOfNodes() == node_count
