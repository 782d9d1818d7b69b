"""Thumbnails of a tracking run, with the model's cross-section at the tracked and the true position."""

from collections.abc import Collection, Sequence

import numpy as np

from ..data import ImagePlane, Recording, TumorModel
from ..data.pairing import pair_frame_indices
from ..data.segment_mask import SegmentMask
from ..progress import Progress, no_progress
from ..qa.evaluation import TrackingEvaluation
from .thumbnails import CurvesByStyle, Thumbnail, ThumbnailSeries

SURROUNDINGS_MM = 10.0


def create_tracking_thumbnails(
    evaluation: TrackingEvaluation,
    model: TumorModel,
    recordings: Sequence[Recording],
    pair_indices: Collection[int],
    progress: Progress = no_progress,
) -> list[dict[int, Thumbnail]]:
    """Read each recording once, and return its thumbnails by pair index.

    The region shown surrounds the true and the tracked positions. It does not follow the estimate while lost,
    which can drift anywhere in the image.
    """
    trajectory = evaluation.trajectory
    comparison = evaluation.comparison
    pairs = pair_frame_indices(recordings)[: len(trajectory)]  # A canceled run is shorter than its recordings.
    positions_ras = np.where(trajectory.visible[:, None], trajectory.positions_ras, np.nan)[:, None]
    if comparison is not None:
        positions_ras = np.hstack([positions_ras, comparison.truth_ras[:, None]])
    if np.isnan(positions_ras[list(pair_indices)]).all():
        positions_ras[:, 0] = trajectory.positions_ras[0]
    corner_offsets_mm = model.mask.corners_ras - model.centroid_ras
    corner_offsets_mm += SURROUNDINGS_MM * np.sign(model.mask.corners_ras - model.mask.corners_ras.mean(axis=0))

    thumbnails = []
    for plane_index, recording in enumerate(recordings):
        pair_by_frame = {
            frame_index: pair_index
            for pair_index, pair in enumerate(pairs)
            if pair_index in pair_indices and (frame_index := pair[plane_index]) is not None
            if recording.valid is None or recording.valid[frame_index]
        }
        windows = [
            recording.planes[frame_index].compute_bounding_window(position_ras + corner_offsets_mm)
            for frame_index, pair_index in pair_by_frame.items()
            for position_ras in positions_ras[pair_index]
            if np.isfinite(position_ras).all()
        ]
        series = ThumbnailSeries(
            recording.planes[0].shape, windows, f"Plane {plane_index + 1}", recording.missing_metadata
        )
        for frame_index, frame in enumerate(recording):
            if frame_index in pair_by_frame:
                pair_index = pair_by_frame[frame_index]
                series.add_frame(pair_index, frame, _compute_curves(evaluation, model, frame.plane, pair_index))
            progress(sum(map(len, recordings[:plane_index])) + frame_index + 1, sum(map(len, recordings)))
        thumbnails.append(series.encode_thumbnails())
    return thumbnails


def _compute_curves(evaluation: TrackingEvaluation, model: TumorModel, plane: ImagePlane, index: int) -> CurvesByStyle:
    positions_ras = {}
    if evaluation.comparison is not None and evaluation.comparison.covered[index]:
        positions_ras["truth"] = evaluation.comparison.truth_ras[index]
    tracked_style = "tracked" if evaluation.trajectory.visible[index] else "lost"
    positions_ras[tracked_style] = evaluation.trajectory.positions_ras[index]
    curves = {}
    for style, position_ras in positions_ras.items():
        rows, columns = model.compute_window(plane, position_ras)
        distances_mm = model.signed_distance(plane.compute_pixel_centers_ras((rows, columns)), position_ras)
        curves[style] = SegmentMask.from_level_set(distances_mm, (rows.start, columns.start)).contours
    return curves
