"""A speckled sphere that moves through two planes. It is fast, and independent of the product's simulator."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from crosstrack.data import ImagePlane, Recording, Trace, TumorModel, Volume
from crosstrack.data.affine import translation
from crosstrack.io.images.nrrd_writer import open_sequence_writer, write_model
from crosstrack.io.tables.writer import write_table

CENTER = np.array([60.0, 15.0, -240.0])


@dataclass
class Phantom:
    recordings: list[Recording]
    model: TumorModel
    truth: Trace
    reference_volume: Volume | None = None

    def save(self, directory: Path) -> Path:
        """Write a case directory: plane1.seq.nrrd, plane2.seq.nrrd, tumor.seg.nrrd, truth.csv."""
        directory.mkdir(parents=True, exist_ok=True)
        for plane_number, recording in enumerate(self.recordings, start=1):
            plane = recording.planes[0]
            path = directory / f"plane{plane_number}.seq.nrrd"
            with open_sequence_writer(
                path, plane.ijk_to_ras, plane.shape, np.uint8, recording.sequence_index
            ) as append:
                for frame in recording:
                    append(frame.pixels)
        write_model(directory / "tumor.seg.nrrd", self.model)
        names = ("time_s", "r_mm", "a_mm", "s_mm", "area1_mm2", "area2_mm2")
        values = (self.truth.times_s, *self.truth.positions_ras.T, *self.truth.areas_mm2.T)
        write_table(directory / "truth.csv", dict(zip(names, values, strict=True)))
        return directory


def make_plane(center_ras, column_direction, row_direction=(0, -1, 0), spacing_mm=0.5, shape=(128, 128)):
    column_step = np.multiply(column_direction, spacing_mm)
    row_step = np.multiply(row_direction, spacing_mm)
    origin_ras = center_ras - column_step * (shape[1] - 1) / 2 - row_step * (shape[0] - 1) / 2
    return ImagePlane.from_steps(origin_ras, column_step, row_step, shape)


def make_moving_sphere(
    seconds=2.0, fps=15.0, *, amplitude_mm=(1, 3, -6), period_s=4.0, offset_mm=(0, 0, 0), radius_mm=10.0,
    contrast_db=-10.0, rim_db=0.0, planes=None, seed=0, shape=None, with_reference=False,
):  # fmt: skip
    """The sphere starts `offset_mm` from its model, and moves with the speckle around it.

    A model passed as `shape` is imaged instead of the sphere; the ground truth's areas remain the sphere's.
    `rim_db` is the contrast of the lesion's outer 2.5 mm against its core.
    """
    rng = np.random.default_rng(seed)
    planes = planes or [make_plane(CENTER, (-1, 0, 0)), make_plane(CENTER, (0, 0, -1))]
    times_s = np.arange(round(seconds * fps)) / fps
    positions = CENTER + offset_mm + np.outer(np.sin(np.pi * times_s / period_s) ** 2, amplitude_mm)
    scatterers = ndimage.gaussian_filter(rng.normal(size=(2, 96, 96, 96)), (0, 1.2, 0.8, 1.2), mode="wrap")
    scatterers /= scatterers.std()

    def render_image(points_ras, position_ras):
        points = np.moveaxis(points_ras - position_ras, -1, 0)
        echo = np.hypot(
            *(ndimage.map_coordinates(part, points / 0.6, order=1, mode="grid-wrap") for part in scatterers)
        )
        if shape is None:
            distance_mm = np.linalg.norm(points, axis=0) - radius_mm
        else:
            distance_mm = shape.signed_distance(points_ras, position_ras)
        lesion_db = np.clip(0.5 - distance_mm, 0, 1) * (contrast_db + rim_db * np.clip(3 + distance_mm, 0, 1))
        decibels = 20 * np.log10(echo + 0.05) + lesion_db + rng.normal(0, 1, echo.shape)
        return np.clip(130 + 4 * decibels, 1, 255).astype(np.uint8)

    recordings = []
    for plane in planes:
        images = [render_image(plane.compute_pixel_centers_ras(), position) for position in positions]
        recordings.append(Recording.from_arrays(images, times_s, plane))
    reference_volume = None
    if with_reference:
        voxel_points = 0.8 * np.moveaxis(np.indices((64, 64, 64))[::-1] - 32, 0, -1)
        ijk_to_ras = translation(CENTER - 0.8 * 32) @ np.diag([0.8, 0.8, 0.8, 1])
        reference_volume = Volume(render_image(CENTER + voxel_points, CENTER), ijk_to_ras)
    elevations_mm = np.column_stack([(positions - plane.origin_ras) @ plane.normal for plane in planes])
    areas_mm2 = np.pi * np.maximum(radius_mm**2 - elevations_mm**2, 0)
    truth = Trace(times_s, positions, areas_mm2)
    return Phantom(recordings, TumorModel.sphere(CENTER, 2 * radius_mm), truth, reference_volume)
