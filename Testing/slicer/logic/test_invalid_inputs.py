import numpy as np
import pytest
import slicer

from crosstrack import InputError
from support import scenes


def add_3d_sequence():
    return scenes.add_sequence([scenes.create_volume(np.ones((4, 5, 6)), np.eye(4))], [0])


@pytest.mark.parametrize(
    ("make_arguments", "expected_message"),
    [
        (lambda planes, tumor: ([planes[0], planes[0]], tumor), "degrees"),
        (lambda planes, tumor: ([planes[0], None], tumor), "sequence for each plane"),
        (lambda planes, tumor: ([], tumor), "one or two planes"),
        (
            lambda planes, tumor: ([planes[0], scenes.add_node("Sequence", "Blank")], tumor),
            "'Blank' contains no images",
        ),
        (lambda planes, tumor: ([planes[0], tumor], tumor), "is not a sequence"),
        (lambda planes, tumor: (planes, scenes.add_node("Segmentation")), "has 0 segments"),
        (lambda planes, tumor: (planes, planes[0]), "is not a segmentation"),
        (lambda planes, tumor: (planes, tumor, "lung"), "has no segment 'lung'"),
        (lambda planes, tumor: (planes, tumor, tumor.GetSegmentation().AddEmptySegment("", "New")), "'New' .* empty"),
        (lambda planes, tumor: (planes, tumor, None, "magic"), "Unknown tracking method 'magic'"),
        (lambda planes, tumor: ([add_3d_sequence()], tumor), "6 x 5 x 4 voxels"),
    ],
)
def test_track_rejects_invalid_input_without_modifying_scene(logic, case, make_arguments, expected_message):
    logic.track(*case)
    arguments = make_arguments(*case[:2])
    expected_nodes = scenes.count_nodes()

    with pytest.raises(InputError, match=expected_message):
        logic.track(*arguments)

    assert scenes.count_nodes() == expected_nodes


def test_track_rejects_multivolume_with_hint(logic, case):
    class MultiVolume(slicer.vtkMRMLScalarVolumeNode):  # slicer-core omits the real class, which has the same base
        def IsA(self, name):
            return name == "vtkMRMLMultiVolumeNode" or super().IsA(name)

    with pytest.raises(InputError, match="Load it as a sequence"):
        logic.track([MultiVolume(), case[0][1]], *case[1:])
