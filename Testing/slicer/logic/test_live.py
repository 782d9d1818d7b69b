import numpy as np
import pytest
import slicer
from slicer import util

from crosstrack import InputError
from CrossTrackLib import CrossTrackLogic
from CrossTrackLib.Tasks import runToCompletion
from support import scenes
from support.file_writers import make_rigid_transform

EPOCH_S = 1.8e9


class FakeConnector:
    """Updates two volume nodes on a fake clock, and sets metadata attributes like SlicerOpenIGTLink."""

    def __init__(self, phantom, tumor, volumes=None, **options):
        self.pairs = list(zip(*phantom.recordings, strict=True))
        self.now_s = 100.0
        self.volumes = volumes or [scenes.add_node("ScalarVolume", name) for name in ("Left", "Right")]
        self.live = CrossTrackLogic().startLive(self.volumes, tumor, clock=lambda: self.now_s, **options)

    def send_pair(self, pair_index, gain=1, after_s=1 / 15, **metadata):
        self.now_s += after_s
        for volume, frame in zip(self.volumes, self.pairs[pair_index], strict=True):
            util.updateVolumeFromArray(volume, gain * frame.pixels[np.newaxis])
            volume.SetIJKToRASMatrix(util.vtkMatrixFromArray(frame.plane.ijk_to_ras))
            for key, value in metadata.items():
                volume.SetAttribute(f"OpenIGTLink.{key}", str(value))

    def stream_pairs(self, pair_indices, **options):
        for pair_index in pair_indices:
            self.send_pair(pair_index, **options)
            update = self.live.step()
        return update


@pytest.fixture
def connector(case, phantom):
    return FakeConnector(phantom, case[1])


def get_status(transform=None):
    transform = transform or util.getNode("TumorToPlan")
    return transform.GetAttribute("CrossTrack.State"), transform.GetAttribute("TransformStatus")


def get_translation():
    return util.arrayFromTransformMatrix(util.getNode("TumorToPlan"))[:3, 3]


def test_live_transform_is_stale_before_first_pair(connector):
    assert get_status() == ("stale", "MISSING")


def test_live_transform_follows_tumor(connector, phantom):
    connector.stream_pairs(range(16))

    assert get_status() == ("visible", "OK")
    assert np.linalg.norm(phantom.model.centroid_ras + get_translation() - phantom.truth.positions_ras[15]) < 1


def test_live_transform_is_lost_on_blank_images(connector):
    connector.stream_pairs(range(16))

    connector.stream_pairs([16, 17], gain=0)

    assert get_status() == ("lost", "MISSING")


def test_live_transform_is_lost_on_frozen_images(connector):
    connector.stream_pairs([*range(16), *[15] * 8])

    assert get_status() == ("lost", "MISSING")


def test_live_transform_notifies_connector_once_when_stale(connector):
    connector.stream_pairs(range(16))
    sent_statuses = []
    event = slicer.vtkMRMLTransformNode.TransformModifiedEvent
    connector.live.transform.AddObserver(event, lambda transform, _: sent_statuses.append(get_status(transform)))
    connector.now_s += 2

    updates = [connector.live.step() for _ in range(3)]

    assert updates == [None] * 3
    assert sent_statuses == [("stale", "MISSING")]


def test_live_transform_is_lost_while_pose_is_missing(connector):
    connector.stream_pairs(range(16), ProbeToTrackerTransformStatus="OK")

    connector.stream_pairs([16], ProbeToTrackerTransformStatus="MISSING")

    assert get_status() == ("lost", "MISSING")


def test_live_transform_is_lost_while_parent_transform_is_missing(connector):
    parent = scenes.add_parent_transform(np.eye(4), *connector.volumes)
    connector.stream_pairs(range(16))
    parent.SetAttribute("TransformStatus", "OUT_OF_VIEW")

    connector.stream_pairs([16])

    assert get_status() == ("lost", "MISSING")


def test_live_uses_timestamp_attribute(connector):
    first = connector.stream_pairs([0], Timestamp=EPOCH_S)

    second = connector.stream_pairs([1], after_s=0.2, Timestamp=EPOCH_S + 0.0625)

    assert second.time_s - first.time_s == pytest.approx(0.0625, abs=1e-5)


def test_live_detects_delay_from_timestamp_attribute(connector):
    for pair_index in range(16):
        connector.stream_pairs([pair_index], Timestamp=EPOCH_S + pair_index / 15)

    connector.stream_pairs([16], after_s=2, Timestamp=EPOCH_S + 16 / 15)

    assert get_status() == ("stale", "MISSING")


def test_live_ignores_timestamp_left_by_previous_source(connector, case, phantom):
    connector.stream_pairs([0], Timestamp=EPOCH_S)
    connector.live.stop()

    FakeConnector(phantom, case[1], connector.volumes).stream_pairs(range(16))

    assert get_status() == ("visible", "OK")


def test_live_tracks_only_newest_images(connector):
    connector.stream_pairs(range(5))
    for pair_index in (5, 6, 7):
        connector.send_pair(pair_index)

    np.testing.assert_array_equal(connector.live.step().pair.frames[1].pixels, connector.pairs[7][1].pixels)
    assert connector.live.step() is None


def test_live_applies_parent_transforms_except_its_own(connector, case, phantom):
    to_world = make_rigid_transform(90, (20, 0, 0))
    connector.stream_pairs(range(20))
    connector.live.stop()
    scenes.add_parent_transform(to_world, case[1]).SetAndObserveTransformNodeID(connector.live.transform.GetID())
    second_connector = FakeConnector(phantom, case[1])
    scenes.add_parent_transform(to_world, *second_connector.volumes)

    second_connector.stream_pairs(range(16))

    expected_translation = to_world[:3, :3] @ (phantom.truth.positions_ras[15] - phantom.model.centroid_ras)
    assert np.linalg.norm(get_translation() - expected_translation) < 1


def test_live_error_leaves_transform_stale(connector):
    connector.stream_pairs(range(8))
    connector.volumes[0].SetAndObserveTransformNodeID(scenes.add_nonlinear_transform().GetID())

    with pytest.raises(InputError, match="non-linear"):
        connector.stream_pairs([8])

    assert get_status() == ("stale", "MISSING")


def test_live_recording_becomes_exportable_result(case, phantom, tmp_path):
    connector = FakeConnector(phantom, case[1], record=True)
    connector.stream_pairs(range(24))
    connector.live.stop()
    connector.stream_pairs([0])

    result = runToCompletion(connector.live.storeRecordingSteps())
    CrossTrackLogic().export(result, tmp_path)

    assert [plane.GetNumberOfDataNodes() for plane in result.planes] == [24, 24]
    assert np.linalg.norm(scenes.read_table_positions(result.table) - phantom.truth.positions_ras, axis=1).max() < 1
    assert len((tmp_path / "trajectory.csv").read_text().splitlines()) == 1 + 24


def test_live_recording_continues_over_invalid_poses(case, phantom):
    connector = FakeConnector(phantom, case[1], record=True)
    for pair_index in range(20):
        status = "MISSING" if pair_index in (0, 12) else "OK"
        connector.stream_pairs([pair_index], ProbeToTrackerTransformStatus=status)
    connector.live.stop()

    result = runToCompletion(connector.live.storeRecordingSteps())

    assert [plane.GetNumberOfDataNodes() for plane in result.planes] == [19, 19]


def test_live_applies_confirmed_start(case, phantom):
    offset_mm = np.array([2.0, 0, 0])
    connector = FakeConnector(phantom, case[1], confirmedStartRas=phantom.truth.positions_ras[0] + offset_mm)

    update = connector.stream_pairs(range(16))

    assert update.estimate.localization == "operator"
    assert update.position_ras == pytest.approx(phantom.truth.positions_ras[15] + offset_mm, abs=0.5)
