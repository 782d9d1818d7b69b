"""`contour` interprets its initial mask together with the frames."""

import numpy as np
import pytest
import SimpleITK as sitk

from crosstrack import InputError, evaluate, report, track_contour
from crosstrack.data import Volume
from crosstrack.data.recording import SequenceIndex
from crosstrack.io.images.nrrd_writer import open_sequence_writer
from support.file_writers import write_surface
from support.saved_results import Page

ROWS, COLUMNS = np.indices((60, 80))
DISKS = np.array([np.hypot(ROWS - 16 - index, COLUMNS - 20) < 9 for index in range(4)], np.uint8)
FRAMES = (120 * DISKS + np.random.default_rng(0).integers(20, 60, DISKS.shape)).astype(np.uint8)
IJK_TO_RAS = np.array([[1.0, 0, 0, -40], [0, 1, 0, -30], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("frame_axis", [0, 1, 2])
def test_track_contour_takes_time_axis_from_one_frame_mask(tmp_path, frame_axis):
    for name, stack in {"frames": FRAMES, "first": DISKS[:1], "truth": DISKS}.items():
        sitk.WriteImage(sitk.GetImageFromArray(np.moveaxis(stack, 0, 2 - frame_axis)), tmp_path / f"{name}.mha")
    track_contour(tmp_path / "frames.mha", tmp_path / "first.mha", out=tmp_path / "out")
    assert evaluate(tmp_path / "out", tmp_path / "truth.mha")["dice"] > 0.9
    assert "image" in Page(report(tmp_path / "out")).tags


@pytest.fixture
def track_surface(tmp_path):
    """Track an undeclared surface in an axial plane, which it intersects both as LPS and as RAS."""
    index = SequenceIndex.from_times(np.arange(len(FRAMES)) / 5)
    with open_sequence_writer(tmp_path / "a.seq.nrrd", IJK_TO_RAS, FRAMES.shape[1:], np.uint8, index) as append:
        for frame in FRAMES:
            append(frame)
    cylinder = Volume(DISKS[[0] * 9], IJK_TO_RAS - 4 * np.diag([0, 0, 1], k=1))

    def track(space, **options):
        surface_path = write_surface(tmp_path / "a.stl", cylinder, space, stated=False)
        return track_contour(tmp_path / "a.seq.nrrd", surface_path, **options).outlines["surface"][0]

    return track


def test_track_contour_rejects_undeclared_ras_surface(track_surface):
    with pytest.raises(InputError, match=r"as RAS\. Specify it with `surface_space`"):
        track_surface("RAS")


@pytest.mark.parametrize(("space", "surface_space"), [("LPS", None), ("RAS", "RAS")])
def test_track_contour_reads_undeclared_surface(track_surface, space, surface_space):
    assert track_surface(space, surface_space=surface_space).centroid_px == pytest.approx([20, 16], abs=0.3)
