"""`crosstrack inspect`: the fields that scripts rely on, the text, and the preview."""

import json

import numpy as np
import pytest
from PIL import Image

from crosstrack.cli.main import main
from crosstrack.data import TumorModel
from crosstrack.io.images.nrrd_writer import write_model
from crosstrack.reports.preview import _LEFT_PX, _PANEL_PX, _TOP_PX
from support import file_writers

SAMPLES = {
    "biplane/paper-visible/plane1.seq.nrrd": (120, [160, 160, 1], [0.5, 0.5, 1], 3.9667),
    "ct/abdomen.nii.gz": (1, [406, 318, 88], [0.703, 0.703, 2.5], None),
    "4dct/lung-base.seq.nrrd": (10, [120, 119, 107], [1, 1, 1], None),
    "rtstruct/ct": (1, [204, 201, 60], [0.977, 0.977, 3], None),
    "slicer/CTChest4.nrrd": (1, [128, 128, 34], [3.047, 3.047, 10], None),
    "cine-dicom": (20, [256, 256, 1], [1.367, 1.367, 10], 0.7125),
    "plus/NwirePhantomFreehand.igs.nrrd": (97, [820, 616, 1], None, 10.155),
    "plus/ReferenceToRASCalibration.igs.mha": (93, [0, 0, 1], None, 6.1456),
    "us-dicom/examples_ybr_color.dcm": (30, [320, 240, 1], None, 0.9667),
    "us-dicom/gdcm-US-ALOKA-16.dcm": (1, [640, 480, 1], [0.3827, 0.3827], None),
    "us-dicom/OBXXXX1A_rle_2frame.dcm": (2, [800, 600, 1], [0.2623, 0.2623], None),
}
ORANGE = (0xE6, 0x9F, 0)


@pytest.fixture
def run_inspect(capsys):
    def run_and_parse(*arguments):
        assert main(["inspect", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_and_parse


@pytest.fixture
def clip(tmp_path):
    frames = np.zeros((3, 8, 20), np.uint8)
    regions = [file_writers.make_ultrasound_region(0, 0, 10, 8), file_writers.make_ultrasound_region(10, 0, 10, 8)]
    return file_writers.write_dicom(
        tmp_path / "clip.dcm", "US", frames, FrameTime=40, SequenceOfUltrasoundRegions=regions
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_inspect_describes_sample_images(data, run_inspect, name):
    metadata = run_inspect(data / name)
    for field, expected in zip(("frames", "size", "spacing_mm", "duration_s"), SAMPLES[name], strict=True):
        assert metadata[field] == pytest.approx(expected, abs=1e-3), field


def test_inspect_describes_sample_structures_and_traces(data, run_inspect):
    (segment,) = run_inspect(data / "rtstruct")["segments"]
    assert (segment["name"], segment["volume_ml"]) == ("GTV-1", pytest.approx(358.68, abs=0.1))
    assert segment["centroid_ras"] == pytest.approx([74.48, -16.33, -18.74], abs=0.05)
    trace = run_inspect(data / "traces/6dof/3.High_complexity_102.txt")
    assert (trace["samples"], trace["duration_s"], list(trace["lacks"])) == (1502, 300.2, ["axes"])


def test_inspect_applies_sample_rate(tmp_path, run_inspect):
    (tmp_path / "a.csv").write_text("r_mm,a_mm,s_mm\n0,0,0\n1,1,1\n2,2,2\n")
    assert run_inspect(tmp_path / "a.csv", "--sample-rate", 25)["duration_s"] == pytest.approx(0.08)


def test_inspect_selects_series(tmp_path, run_inspect):
    for number, slice_count in ((1, 3), (2, 5)):
        labels = {"SeriesInstanceUID": f"1.{number}", "SeriesNumber": number}
        file_writers.write_ct(tmp_path, np.zeros((slice_count, 2, 4)), stem=f"{number}-", **labels)
    assert run_inspect(tmp_path, "--series", 2)["size"] == [4, 2, 5]


def test_inspect_lists_4dct_phases(tmp_path, run_inspect):
    for percent in (100, 10, 50):
        labels = {"SeriesInstanceUID": f"1.{percent}", "SeriesDescription": f"Gated {percent}%"}
        file_writers.write_ct(tmp_path, np.zeros((3, 2, 4)), stem=f"{percent}-", **labels)
    metadata = run_inspect(tmp_path)
    assert (metadata["phases"], metadata["size"], metadata["spacing_mm"]) == ([10, 50, 100], [4, 2, 3], [1, 2, 3])


def test_inspect_lists_metadata_missing_without_probe_file(clip, run_inspect, capsys):
    assert main(["inspect", str(clip)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"view 2", "duration_s 0.08", "spacing_mm 0.5 0.5"} < set(lines)
    assert lines[-1].startswith("lacks pose ")
    assert "origin_ras" in lines[-1]
    probe = clip.with_name("probe.toml")
    probe.write_text(
        "origin_ras = [0, 0, 0]\ndown = [0, -1, 0]\n[[view]]\nacross = [1, 0, 0]\n[[view]]\nacross = [1, 0, 1]"
    )
    metadata = run_inspect(clip, "--probe", probe)
    assert (metadata["lacks"], metadata["crossing_deg"]) == ({}, 45)


def test_preview_uses_radiological_orientation(tmp_path, run_inspect):
    file_writers.write_ct(tmp_path, np.zeros((10, 20, 40)))
    file_writers.write_rtstruct(
        tmp_path / "RS.dcm", {"GTV": file_writers.compute_slice_contours(TumorModel.sphere((-15, -25, 12), 6).mask)}
    )
    run_inspect(tmp_path, "--preview", tmp_path / "a.png")
    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB"))
    axial = pixels[_TOP_PX : _TOP_PX + _PANEL_PX, _LEFT_PX : _LEFT_PX + _PANEL_PX]
    assert np.argwhere((axial == ORANGE).all(axis=2)).mean(axis=0) == pytest.approx((70, 67), abs=4)


def test_preview_supports_every_file_type(clip, tmp_path, run_inspect):
    (tmp_path / "a.csv").write_text("time_s,r_mm,a_mm,s_mm\n0,1,2,3\n1,4,5,9")
    write_model(tmp_path / "a.seg.nrrd", TumorModel.sphere((0, 0, 0), 10))
    for name in ("clip.dcm", "a.csv", "a.seg.nrrd"):
        run_inspect(tmp_path / name, "--preview", tmp_path / "a.png")
        colors = {color for _, color in Image.open(tmp_path / "a.png").convert("RGB").getcolors(2**24)}
        assert (ORANGE in colors) == (name != "clip.dcm")
    assert main(["inspect", str(clip), "--preview", str(tmp_path / "a.docx")]) == 1
