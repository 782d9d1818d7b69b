"""B-mode image formation for a deforming phantom.

The undeformed anatomy is resampled once, into a slab around the plane. Each frame samples that slab along its deformed
scan lines, so no deformed volume is computed. As in a scanner, conversion to pixels is the last step.
"""

from functools import lru_cache

import cv2
import numpy as np

from ..anatomy.phantom import DigitalPhantom
from ..grids import smoothstep
from ..motion.analytic import DeformationModel
from ..motion.plane_warp import NODE_SPACING_MM
from ..settings import SimulationSettings
from .acoustics import build_tissue_slab, compute_psf_sigma_mm, compute_soft_tissue_attenuation, convert_db_to_power
from .field_of_view import FOCAL_DEPTH_MM, FieldOfView
from .lesion import build_lesion_slab
from .post_processing import compute_persistence_weights, filter_speckle, map_to_gray
from .slab import Slab
from .speckle import SpeckleField

_NOISE_REFERENCE_ATTENUATION_DB = 28.0  # to 80 mm and back, at 3.5 MHz and 0.5 dB/cm/MHz
_FULL_COMPENSATION_DB = 35.0  # time gain compensation cancels this much attenuation, and half of the remainder
_PULSE_LENGTHENING_PER_MM = 0.002  # attenuation lowers the center frequency
_EDGE_LOSS_DB = 9.0  # the outermost scan lines of a sector have a smaller effective aperture
_SHADOW_EDGE_SIGMA_MM = 1.2
_RIB_ATTENUATION_DB = 40.0
_MAX_ATTENUATION_DB = 120.0
_GAIN_INTERVAL_S = 3.0


class ScanLines:
    """Maps the (ranges, scan lines) samples of a field of view to the undeformed phantom, through coarse nodes."""

    def __init__(self, fov: FieldOfView, motion: DeformationModel) -> None:
        self._pose, self._motion = fov.pose, motion
        self.shape = (len(fov.ranges_mm), len(fov.arcs_mm))
        self._steps = (2 * np.ceil(NODE_SPACING_MM / fov.sample_spacing_mm / 2)).astype(int).tolist()
        # `cv2.resize` centers each node on its block of samples, and needs one more node on each side.
        ranges_mm, arcs_mm = (
            samples_mm[0] + spacing_mm * (step * np.arange(-1, len(samples_mm) // step + 2) + (step - 1) / 2)
            for samples_mm, spacing_mm, step in zip(
                (fov.ranges_mm, fov.arcs_mm), fov.sample_spacing_mm, self._steps, strict=True
            )
        )
        axial_mm, lateral_mm = fov.to_cartesian(ranges_mm[:, None], arcs_mm)
        self.nodes_local = np.array([np.zeros_like(axial_mm), axial_mm, lateral_mm])
        self._nodes_ras = fov.pose.to_ras(np.moveaxis(self.nodes_local, 0, -1))

    def map_nodes(self, time_s: float) -> np.ndarray:
        """Return the (3, node rows, node columns) local coordinates in mm of the nodes in the undeformed phantom."""
        return np.moveaxis(self._pose.to_local(self._motion.to_reference(self._nodes_ras, time_s)), -1, 0)

    def interpolate(self, node_values: np.ndarray | list[np.ndarray], line_stride: int = 1) -> list[np.ndarray]:
        """Interpolate each (node rows, node columns) array to the samples, or with a stride of 2 to pairs of lines."""
        row_step, column_step = self._steps[0], self._steps[1] // line_stride
        window = np.s_[row_step : row_step + self.shape[0], column_step : column_step + self.shape[1] // line_stride]
        return [
            cv2.resize(values.astype(np.float32), None, fx=column_step, fy=row_step)[window].copy()
            for values in node_values
        ]


def build_plane_slab(
    phantom: DigitalPhantom,
    motion: DeformationModel,
    fov: FieldOfView,
    settings: SimulationSettings,
    plane_number: int,
    extreme_times_s: np.ndarray,
) -> Slab:
    """Return the acoustic properties of the tissue that plane 1 or 2 crosses at the extremes of the motion."""
    scan_lines = ScanLines(fov, motion)
    nodes_mm = np.array([scan_lines.map_nodes(time_s) for time_s in extreme_times_s])
    bounds_mm = np.array([nodes_mm.min(axis=(0, 2, 3)), nodes_mm.max(axis=(0, 2, 3))])
    return build_tissue_slab(phantom, fov, settings, bounds_mm, [settings.seed, 10 + plane_number, 3])


class BModeRenderer:
    """Renders the frames of one plane.

    Parameters
    ----------
    phantom : DigitalPhantom
    motion : DeformationModel
    fov : FieldOfView
    settings : SimulationSettings
    plane_number : int
        1 or 2, as in the `rib_shadow` setting.
    tissue_slab : Slab
        The result of `build_plane_slab`.
    """

    def __init__(
        self,
        phantom: DigitalPhantom,
        motion: DeformationModel,
        fov: FieldOfView,
        settings: SimulationSettings,
        plane_number: int,
        tissue_slab: Slab,
    ) -> None:
        self._motion, self._fov, self._settings, self._tissue_slab = motion, fov, settings, tissue_slab
        self._seed = [settings.seed, 10 + plane_number]
        self._scan_lines = ScanLines(fov, motion)
        self._lesion_slab = build_lesion_slab(phantom, fov, settings, [*self._seed, 4])
        self._lesion_radius_mm = 1.3 * phantom.radius_mm + 3 * compute_psf_sigma_mm(fov).max() + 1
        self._speckle = SpeckleField([*self._seed, 0], settings.decorrelation_s)

        face_distance_mm = fov.compute_face_distance_mm(*fov.to_cartesian(fov.ranges_mm[:, None], fov.arcs_mm))
        self._path_step_mm = _merge_line_pairs((face_distance_mm >= 0) * fov.sample_spacing_mm[0])
        db_per_mm = compute_soft_tissue_attenuation(fov, settings)
        attenuation_db = db_per_mm * fov.ranges_mm[:, None]
        residual_db = np.maximum(attenuation_db - _FULL_COMPENSATION_DB, 0) / 2
        line_loss_db = _EDGE_LOSS_DB * fov.line_offsets**2 + self._compute_rib_attenuation_db(plane_number)
        self._static_loss_db = _merge_line_pairs(residual_db + line_loss_db)
        noise_db = settings.noise_db + attenuation_db - _NOISE_REFERENCE_ATTENUATION_DB - residual_db
        self._noise_sd = convert_db_to_power(noise_db / 2).repeat(len(fov.arcs_mm), axis=1)
        self._fluctuation_ratio = convert_db_to_power(settings.fluctuation_db / 2)
        self._static_clutter = self._compute_static_clutter(face_distance_mm)

        self._weights, delays_s = compute_persistence_weights(settings.persistence_s, settings.fps)
        self._time_offsets_s = self._weights @ delays_s - delays_s
        self._get_acquisition = lru_cache(len(delays_s) + 1)(self._acquire_levels_db)
        # Masked pixels map to the first sample, because `cv2.remap` is slow beyond the border.
        self._pixel_rows, self._pixel_columns = (
            (fov.mask * offsets_mm / spacing_mm).astype(np.float32)
            for offsets_mm, spacing_mm in zip(
                (fov.pixel_ranges_mm, fov.pixel_arcs_mm - fov.arcs_mm[0]), fov.sample_spacing_mm, strict=True
            )
        )

    def render_frame(self, time_s: float) -> np.ndarray:
        """Return the log-compressed (rows, columns) uint8 frame. Only pixels outside the field of view are 0.

        The acquisitions that persistence averages have the weighted mean time `time_s`, as after a temporal
        calibration, so the frame does not lag the ground truth.
        """
        has_contact = self._settings.has_contact(time_s)
        times_us = np.rint(1e6 * np.maximum(time_s + self._time_offsets_s, 0) + 0.01).astype(int).tolist()
        oldest_first = reversed(list(zip(self._weights.tolist(), times_us, strict=True)))
        level_db = sum(weight * self._get_acquisition(time_us, has_contact) for weight, time_us in oldest_first)
        intensity = map_to_gray(np.asarray(level_db + self._compute_gain_db(time_s)), self._settings)
        # Linear interpolation is three times faster, but would smooth an image that is to be unfiltered.
        interpolation = cv2.INTER_LINEAR if self._settings.speckle_filter else cv2.INTER_CUBIC
        pixels = cv2.remap(
            intensity, self._pixel_columns, self._pixel_rows, interpolation, borderMode=cv2.BORDER_REPLICATE
        )
        return np.maximum(pixels, 1) * self._fov.mask

    def _acquire_levels_db(self, time_us: int, has_contact: bool) -> np.ndarray:
        signal, noise_sd = self._static_clutter.copy(), self._noise_sd
        if has_contact:
            real, imaginary, amplitude = self._compute_tissue_echo(time_us / 1e6)
            signal[0] += real
            signal[1] += imaginary
            noise_sd = cv2.magnitude(noise_sd, amplitude * self._fluctuation_ratio)
        signal += noise_sd * self._generate_noise(time_us)
        level_db = cv2.log(cv2.magnitude(*signal) + 1e-6) * float(20 / np.log(10))
        return filter_speckle(level_db, self._settings.speckle_filter)

    def _generate_noise(self, time_us: int) -> np.ndarray:
        """Return (2, ranges, scan lines) noise of unit power that is band-limited like the speckle."""
        row_count, line_count = self._scan_lines.shape
        rng = np.random.default_rng([*self._seed, 1, time_us])
        white_noise = rng.standard_normal((2, row_count // 2 + 2, line_count // 2 + 2), np.float32)
        noise = np.array([cv2.resize(part, None, fx=2, fy=2)[1:, 1:][:row_count, :line_count] for part in white_noise])
        return noise / (0.625 * 2**0.5)  # 0.625 is the SD of bilinearly doubled white noise

    def _compute_tissue_echo(self, time_s: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the real and the imaginary part of the echo, and the RMS amplitude of its speckle.

        The anatomy is sampled once per pair of lines, which is about one beam width, and the lesion on every line.
        """
        nodes_local = self._scan_lines.map_nodes(time_s)
        pairs_local = self._scan_lines.interpolate(nodes_local, line_stride=2)
        diffuse, coherent, db_per_mm = self._tissue_slab.sample(pairs_local)
        rows, pairs = self._find_lesion_window(time_s)
        lesion_factor: np.ndarray | float = 1.0
        if diffuse[rows, pairs].size:
            lesion_local = [_split_line_pairs(coordinates[rows, pairs]) for coordinates in pairs_local]
            lesion_factor, lesion_db_per_mm = self._lesion_slab.sample(lesion_local)
            db_per_mm[rows, pairs] += _merge_line_pairs(lesion_db_per_mm)

        loss_db = np.cumsum(db_per_mm * self._path_step_mm, axis=0) + self._static_loss_db
        transmission = cv2.exp(np.minimum(loss_db, _MAX_ATTENUATION_DB) * float(-np.log(10) / 20))
        transmission = cv2.GaussianBlur(
            transmission, (3, 1), _SHADOW_EDGE_SIGMA_MM / 2 / self._fov.sample_spacing_mm[1]
        )
        amplitude = _split_line_pairs(diffuse * transmission)
        amplitude[rows, 2 * pairs.start : 2 * pairs.stop] *= np.sqrt(lesion_factor)
        real, imaginary = self._speckle.sample(self._compute_speckle_coordinates(nodes_local), time_s)
        return real * amplitude + _split_line_pairs(coherent * transmission), imaginary * amplitude, amplitude

    def _find_lesion_window(self, time_s: float) -> tuple[slice, slice]:
        """Return the ranges and the pairs of lines that contain the lesion."""
        fov, radius_mm = self._fov, self._lesion_radius_mm
        _, axial_mm, lateral_mm = fov.pose.to_local(self._motion.compute_position(time_s))
        range_mm, arc_mm = fov.to_scan_coordinates(axial_mm, lateral_mm)
        half_arc_mm = radius_mm / fov.compute_line_divergence(max(float(range_mm) - radius_mm, 0))
        rows = np.searchsorted(fov.ranges_mm, [range_mm - radius_mm, range_mm + radius_mm])
        pairs = np.searchsorted(fov.arcs_mm[::2], [arc_mm - half_arc_mm, arc_mm + half_arc_mm])
        return slice(*rows), slice(*pairs)

    def _compute_speckle_coordinates(self, nodes_local: np.ndarray) -> list[np.ndarray]:
        """Use scan coordinates, so that the speckle of a sector is curved and widens with depth."""
        fov = self._fov
        ranges_mm, arcs_mm = fov.to_scan_coordinates(nodes_local[1], nodes_local[2])
        axial_mm = np.log1p(_PULSE_LENGTHENING_PER_MM * (ranges_mm - FOCAL_DEPTH_MM)) / _PULSE_LENGTHENING_PER_MM
        coordinates = (nodes_local[0] / fov.resolution_mm[0], axial_mm / fov.speckle_mm[0], arcs_mm / fov.speckle_mm[1])
        return self._scan_lines.interpolate(SpeckleField.to_field_coordinates(*coordinates))

    def _compute_rib_attenuation_db(self, plane_number: int) -> np.ndarray:
        offsets_mm = self._fov.arcs_mm * self._fov.compute_line_divergence(self._fov.pose.depth_mm)
        attenuation_db = np.zeros(len(offsets_mm))
        for rib_plane_number, offset_mm, width_mm in self._settings.rib_shadow:
            if rib_plane_number == plane_number:
                edge_distance_mm = width_mm / 2 - np.abs(offsets_mm - offset_mm)
                attenuation_db += _RIB_ATTENUATION_DB * smoothstep(0.5 + edge_distance_mm / 5)
        return attenuation_db

    def _compute_static_clutter(self, face_distance_mm: np.ndarray) -> np.ndarray:
        """Return the (2, ranges, scan lines) echoes that are fixed to the probe: diffuse clutter and ring-down."""
        coordinates = self._compute_speckle_coordinates(self._scan_lines.nodes_local)
        clutter = np.array(SpeckleField([*self._seed, 2], 1.0).sample(coordinates, 0.0))
        clutter *= convert_db_to_power(self._settings.clutter_db / 2)
        clutter[0] += 2 * np.exp(-face_distance_mm.clip(0) / 2) * (1 + np.cos(3 * face_distance_mm))
        return clutter

    def _compute_gain_db(self, time_s: float) -> float:
        interval_index = int(time_s / _GAIN_INTERVAL_S)
        if interval_index == 0 or self._settings.gain_step_db == 0:
            return self._settings.gain_db
        rng = np.random.default_rng([self._settings.seed, 4, interval_index])
        return self._settings.gain_db + self._settings.gain_step_db * rng.uniform(-1, 1)


def _merge_line_pairs(values: np.ndarray) -> np.ndarray:
    return (values[:, ::2] + values[:, 1::2]).astype(np.float32) / 2


def _split_line_pairs(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, None, fx=2, fy=1)
