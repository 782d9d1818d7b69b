from dataclasses import replace

import numpy as np
import pytest

from crosstrack import InputError, TumorModel, Volume
from crosstrack.io.dicom.rtplan import read_rtplan
from crosstrack.planning.beams import build_treatment, validate_rtplan
from crosstrack.planning.settings import PlanSettings
from support.file_writers import make_dataset, write_dicom
from support.planning import write_rtplan

CT = Volume(np.zeros((2, 2, 2)), np.diag([100.0, 100, 100, 1]))
TUMOR = TumorModel.sphere((10, 20, 30), 20)
STATIC = np.zeros((1, 3))
DIRECTIONS = dict(zip("RASLPI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))
ISOCENTER = {"IsocenterPosition": [-10, -20, 30]}


def build_beams(path, beams, **attributes):
    return build_treatment(
        CT, TUMOR, STATIC, PlanSettings(), read_rtplan(write_rtplan(path, beams, **attributes))
    ).beams


def make_device(device_type, positions_mm):
    return make_dataset(RTBeamLimitingDeviceType=device_type, LeafJawPositions=positions_mm)


@pytest.mark.parametrize(
    ("patient_position", "gantry_deg", "couch_deg", "expected_source"),
    [
        ("HFS", 0, 0, "A"),
        ("HFS", 90, 0, "L"),
        ("HFS", -90, 0, "R"),
        ("HFS", 90, 90, "I"),
        ("HFS", 90, 270, "S"),
        ("FFS", 90, 0, "R"),
        ("FFS", 90, 90, "S"),
        ("HFP", 0, 0, "P"),
        ("HFP", 90, 0, "R"),
        ("FFP", 90, 0, "L"),
        ("HFDL", 0, 0, "R"),
        ("HFDL", 90, 0, "A"),
        ("HFDR", 90, 0, "P"),
        ("FFDR", 0, 0, "L"),
        ("FFDL", 90, 0, "P"),
    ],
)
def test_build_treatment_follows_iec_61217(patient_position, gantry_deg, couch_deg, expected_source):
    settings = PlanSettings(gantry_angles=[gantry_deg], couch_angles=[couch_deg], patient_position=patient_position)

    (beam,) = build_treatment(CT, TUMOR, STATIC, settings, None).beams

    np.testing.assert_allclose(beam.sources_ras, [TUMOR.centroid_ras + 1000 * DIRECTIONS[expected_source]], atol=1e-4)


def test_build_treatment_encloses_tumor_path_in_default_field():
    (beam,) = build_treatment(
        CT, TUMOR, np.array([(0, 0, 0), (0, 0, -20.0)]), PlanSettings(gantry_angles=[0]), None
    ).beams

    offsets_mm = beam.corners_ras[0] - TUMOR.centroid_ras
    np.testing.assert_allclose([offsets_mm.min(axis=0), offsets_mm.max(axis=0)], [(-15, 0, -35), (15, 0, 15)], atol=1)


@pytest.mark.parametrize(
    ("start_deg", "end_deg", "direction", "expected_sources"),
    [(300, 60, "CW", "A"), (300, 60, "CC", "RPL"), (60, 300, "CC", "A"), (5, 5, "CW", "RAPL"), (0, 0, "NONE", "A")],
)
def test_read_rtplan_follows_direction_of_arc(tmp_path, start_deg, end_deg, direction, expected_sources):
    control_points = [{"GantryAngle": start_deg, "GantryRotationDirection": direction}, {"GantryAngle": end_deg}]

    (beam,) = build_beams(tmp_path / "plan.dcm", [control_points])

    directions = (beam.sources_ras - beam.isocenters_ras) / 1000
    assert {name for name, axis in DIRECTIONS.items() if (directions @ axis).max() > 0.999} == set(expected_sources)


def test_read_rtplan_converts_isocenter_jaws_and_collimator(tmp_path):
    jaws = [make_device("ASYMX", [-10, 40]), make_device("ASYMY", [-5, 20])]
    first = {"GantryAngle": 0, "BeamLimitingDeviceAngle": 90, "BeamLimitingDevicePositionSequence": jaws}

    (beam,) = build_beams(tmp_path / "plan.dcm", [[first | {"IsocenterPosition": [1, 2, 3]}, {}]])

    # At collimator 90 degrees, +X points toward the head and +Y toward the patient's right.
    offsets_mm = beam.corners_ras[0] - (-1, -2, 3)
    np.testing.assert_allclose([offsets_mm.min(axis=0), offsets_mm.max(axis=0)], [(-5, 0, -10), (20, 0, 40)], atol=1e-6)


def test_read_rtplan_encloses_open_leaves_of_all_segments(tmp_path):
    leaves = make_dataset(RTBeamLimitingDeviceType="MLCX", LeafPositionBoundaries=[-30, -10, 10, 30])
    segments = [
        {"GantryAngle": 0, "BeamLimitingDevicePositionSequence": [make_device("MLCX", positions_mm)], **ISOCENTER}
        for positions_mm in ([-90, -20, 90, -90, 0, 90], [-90, 0, 5, -90, 8, 15])
    ]

    (beam,) = build_beams(tmp_path / "plan.dcm", [segments], BeamLimitingDeviceSequence=[leaves])

    offsets_mm = beam.corners_ras[0] - TUMOR.centroid_ras
    np.testing.assert_allclose(
        [offsets_mm.min(axis=0), offsets_mm.max(axis=0)], [(-15, 0, -10), (20, 0, 30)], atol=1e-6
    )


def test_treatment_beam_measures_distances_of_disk(tmp_path):
    jaws = [make_device("X", [-20, 20]), make_device("Y", [-20, 20])]
    (beam,) = build_beams(tmp_path / "plan.dcm", [[{"GantryAngle": 0, "BeamLimitingDevicePositionSequence": jaws}]])
    centers_ras = TUMOR.centroid_ras + np.array([(60, 0, 0), (60, 0, 0), (60, 500, 0), (0, -100, 0)])

    field_mm, axis_mm = beam.compute_disk_distances_mm(centers_ras, np.eye(3)[[0, 1, 1, 1]], 10)

    np.testing.assert_allclose(field_mm, [40, 30, 40, -32], atol=0.3)
    np.testing.assert_allclose(axis_mm, [60, 50, 50, -10], atol=0.01)


@pytest.mark.parametrize(
    ("control_point", "attributes", "message"),
    [
        ({}, {}, "no GantryAngle"),
        ({"GantryAngle": 0, "GantryPitchAngle": 10}, {}, "GantryPitchAngle"),
        ({"GantryAngle": 0}, {"TreatmentDeliveryType": "SETUP"}, "no treatment beam"),
        ({"GantryAngle": 0}, {"patient_position": "SITTING"}, "position is SITTING"),
    ],
)
def test_read_rtplan_rejects_unknown_geometry(tmp_path, control_point, attributes, message):
    with pytest.raises(InputError, match=message):
        build_beams(tmp_path / "plan.dcm", [[control_point]], **attributes)


def test_read_rtplan_rejects_other_modality(tmp_path):
    with pytest.raises(InputError, match="Modality is RTSTRUCT"):
        read_rtplan(write_dicom(tmp_path / "structures.dcm", "RTSTRUCT"))


def test_validate_rtplan_rejects_isocenter_outside_ct_without_uid(tmp_path):
    rtplan = read_rtplan(write_rtplan(tmp_path / "plan.dcm", [[{"GantryAngle": 0, "IsocenterPosition": [0, 0, 900]}]]))

    with pytest.raises(InputError, match="another frame of reference"):
        validate_rtplan(rtplan, [CT], PlanSettings())


@pytest.mark.parametrize(
    ("ct_position", "option", "expected"),
    [(None, None, ("HFS", True)), ("FFP", None, ("FFP", False)), ("HFS", "FFS", ("FFS", False))],
)
def test_build_treatment_selects_patient_position(ct_position, option, expected):
    ct = replace(CT, patient_position=ct_position)

    treatment = build_treatment(ct, TUMOR, STATIC, PlanSettings(patient_position=option), None)

    assert (treatment.patient_position, treatment.is_position_assumed) == expected


def test_build_treatment_rejects_position_on_other_side_than_ct():
    with pytest.raises(InputError, match="HFS, but the CT was acquired in HFP"):
        build_treatment(replace(CT, patient_position="HFP"), TUMOR, STATIC, PlanSettings(patient_position="HFS"), None)


def test_plan_settings_reject_unmatched_couch_angles():
    with pytest.raises(InputError, match="2 values"):
        PlanSettings(gantry_angles=[0, 10, 20], couch_angles=[0, 10])
