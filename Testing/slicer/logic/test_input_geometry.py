import numpy as np
import pytest
from slicer import util

from crosstrack import InputError
from CrossTrackLib.TrackResult import TrackResult
from support import scenes
from support.file_writers import make_rigid_transform


def test_track_applies_nested_parent_transforms(logic, case, phantom):
    planes, tumor, _ = case
    browser = scenes.add_browser(*planes)
    inner_matrix = make_rigid_transform(30, (5, -20, 8))
    outer_matrix = make_rigid_transform(-70, (100, 3, 40))
    scenes.add_parent_transform(
        outer_matrix, scenes.add_parent_transform(inner_matrix, tumor, *map(browser.GetProxyNode, planes))
    )

    result = logic.track(*case)

    matrix = outer_matrix @ inner_matrix
    assert scenes.compute_errors_mm(result, phantom.truth.positions_ras @ matrix[:3, :3].T + matrix[:3, 3]).max() < 1
    browser.SetSelectedItemNumber(15)
    displayed_ras = util.arrayFromMarkupsControlPoints(result["positions.shown"], world=True)
    np.testing.assert_allclose(displayed_ras[0], scenes.read_table_positions(result.table)[15])


def test_track_applies_plan_to_room_transform(logic, case, phantom):
    plan_to_room = make_rigid_transform(40, (200, 90, 130))
    tumor = scenes.add_segmentation(
        phantom.model.mask.voxels, np.linalg.inv(plan_to_room) @ phantom.model.mask.ijk_to_ras
    )
    with pytest.raises(InputError, match="mm from the images"):
        logic.track(case[0], tumor)

    scenes.add_parent_transform(plan_to_room, tumor)

    assert scenes.compute_errors_mm(logic.track(case[0], tumor), phantom.truth.positions_ras).max() < 1


def test_track_applies_probe_transform_sequence(logic, case, phantom):
    index_values = scenes.get_index_values(case[0][0])
    first_rows = np.round(8 * np.sin(np.arange(24) / 5) ** 2).astype(int)
    planes = []
    for recording in phantom.recordings:
        images = [frame.pixels[row : row + 120] for frame, row in zip(recording, first_rows, strict=True)]
        planes.append(scenes.add_image_sequence(images, recording.planes[0].ijk_to_ras, index_values))
    transforms = [scenes.create_transform(make_rigid_transform(0, (0, -0.5 * row, 0))) for row in first_rows]
    poses = scenes.add_sequence(transforms, index_values)
    browser = scenes.add_browser(*planes, poses)
    for plane in planes:
        browser.GetProxyNode(plane).SetAndObserveTransformNodeID(browser.GetProxyNode(poses).GetID())

    assert scenes.compute_errors_mm(logic.track(planes, *case[1:]), phantom.truth.positions_ras).max() < 1


@pytest.mark.parametrize("warped_input", ["tumor", "plane"])
def test_track_rejects_non_linear_transform(logic, case, warped_input):
    planes, tumor, _ = case
    node = tumor if warped_input == "tumor" else scenes.add_browser(*planes).GetProxyNode(planes[1])
    node.SetAndObserveTransformNodeID(scenes.add_nonlinear_transform().GetID())

    with pytest.raises(InputError, match="non-linear transform 'Warp'"):
        logic.track(*case)


@pytest.fixture
def shared_layer_plan(phantom):
    labels = np.pad(2 * phantom.model.mask.voxels, ((30, 9), (7, 0), (12, 5)))
    labels[4:20, 10:, 15:] = 1
    plan = scenes.add_segmentation(
        labels, phantom.model.mask.ijk_to_ras @ make_rigid_transform(0, (-12, -7, -30)), ["Liver", "GTV"]
    )
    assert plan.GetSegmentation().GetNumberOfLayers() == 1
    return plan


def test_track_selects_segment_in_shared_layer(logic, case, phantom, shared_layer_plan):
    result = logic.track(case[0], shared_layer_plan, "gtv")

    np.testing.assert_allclose(result.plannedRas, phantom.model.centroid_ras, atol=1e-6)


def test_track_rejects_ambiguous_segment(logic, case, shared_layer_plan):
    with pytest.raises(InputError, match="Expected one of: Liver, GTV"):
        logic.track(case[0], shared_layer_plan)


def test_track_converts_closed_surface_on_copy(logic, case, phantom):
    planes, tumor, _ = case
    tumor.CreateClosedSurfaceRepresentation()
    tumor.SetSourceRepresentationToClosedSurface()
    tumor.RemoveBinaryLabelmapRepresentation()

    assert scenes.compute_errors_mm(logic.track(planes, tumor), phantom.truth.positions_ras).max() < 1
    assert not tumor.GetSegmentation().ContainsRepresentation("Binary labelmap")


@pytest.mark.parametrize(
    ("convert_image", "axis_order"),
    [
        pytest.param(lambda image: np.dstack([image] * 3)[None], [0, 1, 2, 3], id="rgb"),
        pytest.param(lambda image: np.dstack([image] * 4)[None], [0, 1, 2, 3], id="rgba"),
        pytest.param(lambda image: np.float32(image[None]) / 255, [0, 1, 2, 3], id="float"),
        pytest.param(lambda image: image[:, None], [0, 2, 1, 3], id="normal_along_j"),
    ],
)
def test_track_reads_volume_layout(logic, case, phantom, convert_image, axis_order):
    planes = []
    for recording in phantom.recordings:
        ijk_to_ras = recording.planes[0].ijk_to_ras[:, axis_order]
        volumes = [scenes.create_volume(convert_image(frame.pixels), ijk_to_ras) for frame in recording]
        planes.append(scenes.add_sequence(volumes, recording.times_s))

    assert scenes.compute_errors_mm(logic.track(planes, *case[1:]), phantom.truth.positions_ras).max() < 1


def test_track_ignores_result_transform_above_segment(logic, case, phantom, tmp_path):
    case[1].SetAndObserveTransformNodeID(logic.track(*case)["transforms.shown"].GetID())
    scenes.reopen_scene(tmp_path)
    (result,) = TrackResult.findAll()
    result.selectRow(23)

    repeated_result = logic.track(result.planes, result.getInput("segmentation"))

    np.testing.assert_allclose(repeated_result.plannedRas, phantom.model.centroid_ras, atol=1e-3)
    assert TrackResult.findAll() == [repeated_result]
