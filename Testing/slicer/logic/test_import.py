import pytest
from PIL import Image
from slicer import util

from crosstrack import InputError
from support import file_writers, scenes


def get_sequence(name):
    return util.getFirstNodeByClassByName("vtkMRMLSequenceNode", name)


def get_tumor():
    return util.getFirstNodeByClassByName("vtkMRMLSegmentationNode", "tumor")


@pytest.mark.parametrize("write_files", [file_writers.write_side_by_side_dicom, file_writers.write_moving_probe_plus])
def test_imported_geometry_persists_in_saved_scene(logic, case, phantom, write_files, tmp_path):
    options = write_files(tmp_path, phantom.recordings)
    names = [plane.GetName() for plane in logic.importImages(options.pop("planes"), **options)]
    scenes.reopen_scene(tmp_path)

    result = logic.track(list(map(get_sequence, names)), get_tumor())

    assert scenes.compute_errors_mm(result, phantom.truth.positions_ras).max() < 1


def test_missing_scale_persists_in_saved_scene(logic, case, phantom, tmp_path):
    (directory := tmp_path / "images").mkdir()
    for index, frame in enumerate(phantom.recordings[0]):
        Image.fromarray(frame.pixels).save(directory / f"{index}.png")
    name = logic.importImages([directory])[0].GetName()
    scenes.reopen_scene(tmp_path)

    assert get_sequence(name).GetNumberOfDataNodes() == 24
    with pytest.raises(InputError, match="scale"):
        logic.track([get_sequence(name)], get_tumor(), frameRateHz=15)


def test_import_of_truncated_file_adds_no_nodes(logic, phantom, tmp_path):
    options = file_writers.write_moving_probe_plus(tmp_path, phantom.recordings)
    (path,) = options.pop("planes")
    path.write_bytes(path.read_bytes()[:-20_000])
    expected_nodes = scenes.count_nodes()

    with pytest.raises(InputError, match=path.name):
        logic.importImages([path], **options)

    assert scenes.count_nodes() == expected_nodes


def test_import_rejects_recording_above_memory_limit(logic, sphere_directory, monkeypatch):
    monkeypatch.setattr("CrossTrackLib.BaseLogic.MAX_STORED_PIXEL_COUNT", 1000)

    with pytest.raises(InputError, match="command line"):
        logic.importImages([sphere_directory / "plane1.seq.nrrd"])
