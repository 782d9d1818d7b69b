"""Validation of the tracking geometry, before any pixel is read."""

from collections.abc import Sequence

import numpy as np

from ..data import ImagePlane, Recording, TumorModel
from ..data.affine import LPS_TO_RAS, transform_points
from ..data.plane import compute_crossing_angle_deg
from ..errors import InputError, error_context

MIN_CROSSING_DEG = 10.0
MAX_GAP_MM = 40.0
"""Between the model's surface and the nearest image: more than a setup error and a deep breath together."""
MAX_RADIUS_MM = 150.0
_MAX_TIME_GAP_S = 0.5
_POSE_SAMPLE_COUNT = 100


def validate_recordings(recordings: Sequence[Recording], model: TumorModel, start_ras: np.ndarray) -> None:
    """Raise `InputError` unless one or two `recordings` cross, overlap in time, and pass near `start_ras`."""
    if len(recordings) not in (1, 2):
        raise InputError(f"Tracking takes one or two planes, not {len(recordings)}.")
    for recording in recordings:
        recording.require_geometry()
        if not recording.valid_planes:
            raise InputError("Every frame is flagged invalid.", recording.name)
    with error_context(" and ".join(recording.name for recording in recordings)):
        validate_crossing_angle([recording.valid_planes[0] for recording in recordings])
        intervals_s = [(recording.times_s[0], recording.times_s[-1]) for recording in recordings]
        if max(start_s for start_s, _ in intervals_s) > min(end_s for _, end_s in intervals_s) + _MAX_TIME_GAP_S:
            intervals = " and ".join(f"{start_s:.2f} to {end_s:.2f} s" for start_s, end_s in intervals_s)
            raise InputError(f"The times ({intervals}) do not overlap. Give the clocks' offset in a probe file.")
        # A tracked probe may reach the tumor only later.
        sampled_planes = [
            plane
            for recording in recordings
            for plane in recording.valid_planes[:: max(len(recording) // _POSE_SAMPLE_COUNT, 1)]
        ]
        validate_model_distance(sampled_planes, model, start_ras)


def validate_crossing_angle(planes: Sequence[ImagePlane]) -> None:
    """Raise `InputError` if two `planes` are less than `MIN_CROSSING_DEG` apart."""
    if len(planes) == 2 and (angle_deg := compute_crossing_angle_deg(*planes)) < MIN_CROSSING_DEG:
        raise InputError(
            f"The planes are parallel or nearly so ({angle_deg:.1f} degrees apart); 3D tracking needs "
            f"{MIN_CROSSING_DEG:g} or more. Check that each sequence has its own orientation."
        )


def validate_model_distance(planes: Sequence[ImagePlane], model: TumorModel, start_ras: np.ndarray) -> None:
    """Raise `InputError` if `model` is too large or, with its centroid at `start_ras`, too far from all `planes`."""
    if model.radius_mm > MAX_RADIUS_MM:
        raise InputError(
            f"The model '{model.name}' is {2 * model.radius_mm:.0f} mm across, and the limit is "
            f"{2 * MAX_RADIUS_MM:g}. Check that the right segment is selected."
        )

    def compute_distance_mm(point_ras: np.ndarray) -> float:
        return min(plane.distance_mm(point_ras) for plane in set(planes))

    distance_mm = compute_distance_mm(start_ras)
    if distance_mm - model.radius_mm > MAX_GAP_MM:
        lps_distance_mm = compute_distance_mm(transform_points(LPS_TO_RAS, start_ras))
        raise InputError(
            f"The model '{model.name}' lies {distance_mm:.0f} mm from the images. RAS and LPS may be swapped (that "
            f"would put it {lps_distance_mm:.0f} mm away), or the transform from plan to room may be missing."
        )
