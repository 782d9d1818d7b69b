import json

import numpy as np
import pytest

from crosstrack import InputError
from crosstrack.io.results.run_record import RunRecord
from crosstrack.io.volumes import read_phases
from crosstrack.jobs.saved_run import read_run_conditions
from crosstrack.simulation.anatomy.synthetic_abdomen import LIVER_RAS, build_synthetic_abdomen
from CrossTrackLib.Simulation import SimulationSource
from support import scenes
from support.slicer_host import load_case


@pytest.fixture
def phases():
    """A coarse 4DCT whose anatomy is two slices lower in its second phase, and that displacement in mm."""
    abdomen = build_synthetic_abdomen()
    ijk_to_ras = abdomen.ijk_to_ras @ np.diag([2, 2, 2, 1])
    voxels = abdomen.voxels[::2, ::2, ::2]
    volumes = [scenes.create_volume(np.roll(voxels, shift, axis=0), ijk_to_ras) for shift in (0, -2)]
    return scenes.add_sequence(volumes, [0, 50], "4DCT", "%"), -2 * ijk_to_ras[:3, 2]


def test_exported_looped_case_is_recognized_by_command_line(logic, liver_tumor, phases, tmp_path):
    simulation = logic.simulate(SimulationSource(phases[0], liver_tumor, phase=0), seconds=4, fps=2, mode="ct")
    review = logic.review(logic.track(simulation.planes, liver_tumor))

    logic.export(review, tmp_path)

    assert review.evaluation.conditions.simulation["looped"] is True
    assert read_run_conditions(tmp_path, RunRecord.read(tmp_path), ()).simulation["looped"] is True
    assert json.loads((tmp_path / "run.json").read_text())["localization"] == "reference"


@pytest.mark.parametrize("is_imported", [False, True])
def test_case_directory_of_simulator_is_labeled_simulated(logic, phantom, tmp_path, is_imported):
    description = {"format": 1, "version": "0.1.0", "inputs": [], "truth_kind": "synthetic"}
    description["truth_source"] = "Simulated on the command line."
    (phantom.save(tmp_path) / "simulation.json").write_text(json.dumps(description))
    planes, tumor, _ = load_case(tmp_path)
    if is_imported:
        planes = logic.importImages([tmp_path / f"plane{number}.seq.nrrd" for number in (1, 2)])

    review = logic.review(logic.track(planes, tumor))

    assert "Simulated on the command line." in review.warnings


def test_simulation_source_requires_phase_of_4dct(liver_tumor, phases):
    with pytest.raises(InputError, match="index of the contoured phase"):
        SimulationSource(phases[0], liver_tumor)


def test_simulation_source_parses_phase_labels_as_command_line_does(liver_tumor, tmp_path):
    sequence = scenes.add_node("Sequence")
    sequence.SetIndexType(sequence.TextIndex)
    sequence.SetIndexUnit("")
    for hu, label in enumerate(("CT_70%", "CT_0%", "CT_20%")):
        volume = scenes.create_volume(np.full((3, 4, 5), hu, np.int16), np.eye(4))
        volume.SetName(label)
        sequence.SetDataNodeAtValue(volume, label)
    storage = scenes.add_node("VolumeSequenceStorage")
    storage.SetFileName(str(tmp_path / "4dct.seq.nrrd"))
    assert storage.WriteData(sequence)

    source = SimulationSource(sequence, liver_tumor, phase=0)

    assert source.anatomy.percents == read_phases(tmp_path / "4dct.seq.nrrd").percents == (0, 20, 70)
    assert [volume.voxels.max() for volume in source.anatomy.volumes] == [1, 2, 0]
    assert source.phasePercent == 70


def test_simulate_moves_tumor_with_4dct(logic, liver_tumor, phases):
    sequence, expected_displacement = phases

    truth = logic.simulate(SimulationSource(sequence, liver_tumor, phase=0), seconds=4, fps=2, size=(64, 64)).truth

    displacements = scenes.read_table_positions(truth) - LIVER_RAS
    np.testing.assert_allclose(
        displacements[np.linalg.norm(displacements, axis=1).argmax()], expected_displacement, atol=2
    )
