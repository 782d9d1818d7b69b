import json

import numpy as np
import pytest

import crosstrack
from crosstrack import InputError
from crosstrack.simulation.anatomy.synthetic_abdomen import build_synthetic_abdomen
from crosstrack.simulation.summary import describe_case
from crosstrack.simulation.ultrasound.placement import Placement
from support.simulated import build_block, simulate_block, write_volume

PLAN = {
    "transducer": "curved",
    "placements": [
        {"skin_ras": [0, 54, 0], "axis_ras": [0, -1, 0], "roll_deg": 0},
        {"skin_ras": [27, 54, 0], "axis_ras": [-1, -2, 0], "roll_deg": 30},
    ],
}


def simulate_pose(*probe_pose, **settings):
    return simulate_block(beam=None, probe_pose=probe_pose, **settings)


@pytest.fixture(scope="module")
def ct_path(tmp_path_factory):
    return write_volume(tmp_path_factory.mktemp("block") / "ct.nrrd", build_block())


@pytest.mark.parametrize("axis_ras", [(0, -1, 0), (1, -2, 0.5), (0, 0, 1)])
def test_placement_recovers_roll_from_lateral_axis(axis_ras):
    lateral_ras = Placement(np.zeros(3), axis_ras, 35).compute_lateral_axes()[0]
    assert Placement.from_axes(np.zeros(3), axis_ras, lateral_ras).roll_deg == pytest.approx(35)


def test_view_positions_each_plane():
    views = [(0, 0, 3, 0, -1, 0, 1, 0, 1), (2, 0, 0, 0, -1, -1, 1, 0, 0)]
    for plane, view in zip(simulate_block(view=views).planes, views, strict=True):
        aim, beam, across = np.reshape(view, (3, 3))
        assert plane.to_pixel(aim) == pytest.approx((63.5, 63.5, 0))
        assert plane.pixel_axes_ras == pytest.approx(0.5 * np.array([x / np.linalg.norm(x) for x in (across, beam)]))


def test_probe_pose_sets_face_axis_and_roll_of_both_planes():
    case = simulate_pose(5, 54, 0, 0, -1, 0, 90, size=None)
    for plane, expected_lateral in zip(case.planes, [(0, 0, -1), (1, 0, 0)], strict=True):
        assert plane.to_pixel((5, 54, 0)) == pytest.approx(((plane.shape[1] - 1) / 2, 0, 0))
        assert 2 * plane.pixel_axes_ras == pytest.approx(np.array([expected_lateral, (0, -1, 0)]))


def test_probe_follows_skin_along_its_axis_after_setup_error():
    case = simulate_pose(0, 54, 0, 0, -1, 0, 0, setup_error_mm=(3, -6, 2))
    assert case.fields_of_view[0].pose.face_ras == pytest.approx((0, 48, 0), abs=0.5)


@pytest.mark.parametrize(
    ("probe_pose", "expected_message"),
    [
        ((0, 20, 0, 0, -1, 0, 0), r"3\d mm below the skin"),
        ((0, 200, 0, 0, -1, 0, 0), "above the skin"),
        ((0, 54, 0, 0, 1, 0, 0), "points away from the tumor"),
        ((0, 54, 0, 0, 0, 0, 0), "non-zero vector"),
    ],
)
def test_probe_pose_is_rejected_unless_on_skin_and_facing_tumor(probe_pose, expected_message):
    with pytest.raises(InputError, match=expected_message):
        simulate_pose(*probe_pose)


def test_default_placement_avoids_rib_with_one_footprint():
    anterior_case, default_case = (
        simulate_block(build_block(1000), (20, 0, 0), fps=1, field=None, beam=beam, diameter_mm=12)
        for beam in ((0, -1, 0), None)
    )
    assert "no clear window" in describe_case(anterior_case)["warnings"][0]
    assert describe_case(default_case)["warnings"] == []
    first_face_ras, second_face_ras = (fov.pose.face_ras for fov in default_case.fields_of_view)
    assert first_face_ras == pytest.approx(second_face_ras)
    assert first_face_ras[1] == pytest.approx(54, abs=2)


def test_default_placement_warns_without_acoustic_window():
    case = simulate_block(build_synthetic_abdomen(), (-62, -5, 60), fps=1, beam=None)
    assert "Plane 1 has no clear window" in describe_case(case)["warnings"][0]


def test_describe_case_warns_beyond_transducer_depth():
    case = simulate_block(center_ras=(0, -45, 0), fps=1, transducer="linear")
    assert "the linear transducer is used to 90 mm" in describe_case(case)["warnings"][0]


def test_ct_slices_are_transverse_and_sagittal_behind_rib():
    case = simulate_block(build_block(1000), (20, 0, 0), fps=1, beam=None, mode="ct")
    assert np.abs([plane.normal for plane in case.planes]) == pytest.approx(np.eye(3)[[2, 0]])
    assert describe_case(case)["warnings"] == []


def test_simulate_takes_ranked_placement_and_transducer_from_plan(ct_path, tmp_path):
    (tmp_path / "placements.json").write_text(json.dumps(PLAN))
    options = {"at": (0, 0, 0), "seconds": 1, "fps": 1, "size": (32, 32)}
    crosstrack.simulate(ct_path, placement=tmp_path, placement_rank=2, out=tmp_path / "case", **options)
    record = json.loads((tmp_path / "case" / "simulation.json").read_text())
    assert record["settings"]["transducer"] == "curved"
    assert record["placement"] == {"skin_ras": [27, 54, 0], "axis_ras": [-0.447214, -0.894427, 0], "roll_deg": 30}


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        ({"placements": []}, {}, "found no acoustic window"),
        ({"frames": 3}, {}, "no list 'placements'"),
        ({"placements": [{"skin_ras": [0, 54]}]}, {}, "requires 'skin_ras' and 'axis_ras'"),
        ({"placements": [{"skin_ras": [0, 54, None], "axis_ras": [0, -1, 0]}]}, {}, r"plan\.json.*7 numbers"),
        (PLAN | {"transducer": "endocavity"}, {}, r"plan\.json.*one of matrix"),
        (PLAN, {"placement_rank": 3}, "expected 1 to 2"),
        (PLAN, {"beam": (0, -1, 0)}, "`beam` has no effect with a placement file"),
    ],
)
def test_simulate_rejects_invalid_placement_file(ct_path, tmp_path, content, options, expected_message):
    (tmp_path / "plan.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=expected_message):
        crosstrack.simulate(ct_path, at=(0, 0, 0), placement=tmp_path / "plan.json", **options)
