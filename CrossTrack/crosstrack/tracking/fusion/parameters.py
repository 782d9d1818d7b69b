"""Settings of the default tracker, and the constants of its components.

`docs/methods/fusion.md` explains them, and `docs/validation/fusion.md` lists the cases on which they were chosen.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from ...errors import InputError
from ..integrity import IntegrityParameters

_SETTING_RANGE_MM = (0.1, 50.0)


@dataclass(frozen=True)
class RespirationParameters:
    """Constants of the damped oscillator. Frequencies are angular, in rad/s."""

    prior_sd_mm: tuple[float, float, float] = (2.5, 3.5, 6.0)
    """Typical SD of the respiratory motion along R, A and S."""
    prior_frequency: float = 2 * math.pi / 3.5
    prior_weight_s: float = 0.5
    """The prior counts as this much observed time."""
    prior_floor: float = 0.06
    """Fraction of the prior covariance that is always added, since the next breath may differ from the last."""
    inflation: float = 1.2
    min_frequency: float = 1.2
    max_frequency: float = 4.0
    damping_ratio: float = 0.4
    time_constant_s: float = 20.0


@dataclass(frozen=True)
class RegistrationParameters:
    """Constants of the in-plane registration."""

    half_width_mm: float = 24.0
    margin_mm: float = 6.0
    """The region is enlarged to include this much around a large tumor."""
    pixel_mm: float = 0.5
    min_correlation: float = 0.15
    """Clutter that stays with the probe gives significant matches below this."""
    min_gated_correlation: float = 0.35
    """Below this, the whole correlation map is searched for a better peak."""
    overlap_factor: float = 1.15
    """Tapered regions overlap most at small lags, where chance peaks are this much higher than on average."""
    min_significance: float = 4.2
    """Of a peak near the predicted lag, in SDs of the correlation map."""
    ungated_significance: float = 6.5
    aliasing_sd_px: float = 0.02


@dataclass(frozen=True)
class BandParameters:
    """The band of a texture, as the SDs of two Gaussians."""

    low_pass_mm: float
    high_pass_mm: float
    clip_ratio: float = 2.0
    """The texture is clipped at this multiple of its mean magnitude."""


@dataclass(frozen=True)
class MapParameters:
    """Constants of a keyframe map."""

    band: BandParameters
    elevation_spacing_mm: float
    max_keyframe_count: int
    max_candidate_count: int
    """Keyframes tried in one step while the elevation is uncertain."""
    interval_s: float
    min_drift_mm: float
    """No loop is closed while the drift is smaller, because the keyframe's own error would outweigh it."""
    min_correlation: float
    max_failure_count: int
    """A keyframe is replaced after this many consecutive failures to match."""


_SPECKLE_MAP = MapParameters(
    BandParameters(0.25, 1.8), 0.7, 26, 6, interval_s=0.15, min_drift_mm=0.0, min_correlation=0.22, max_failure_count=2
)
_ANATOMY_MAP = MapParameters(
    BandParameters(1.0, 6.0), 2.0, 12, 3, interval_s=0.3, min_drift_mm=0.25, min_correlation=0.45, max_failure_count=20
)


@dataclass(frozen=True)
class MotionParameters:
    """Constants of the motion estimator. Gates are thresholds on the normalized innovation squared."""

    min_latest_correlation: float = 0.45
    max_latest_age_s: float = 0.38
    max_latest_elevation_mm: float = 0.5
    """The latest keyframe is replaced when it fails one of these three."""
    urgent_drift_mm: float = 0.8
    """Above this drift, loop closure is attempted on every frame."""
    min_moved_mm: float = 0.4
    min_moved_correlation: float = 0.3
    strain_sd: float = 0.01
    """Relative difference between the region's displacement and the tumor's."""
    slope_ratio: float = 3.0
    """Apparent in-plane displacement per mm of motion through the plane, over the SD of chance correlations."""
    maneuver_gate: float = 12.0
    """The 99.75th percentile for two degrees of freedom."""
    loop_gate: float = 25.0


@dataclass(frozen=True)
class GradientParameters:
    """Constants of the normalized gradient."""

    sigma_mm: float = 0.85
    anatomy_sigma_mm: float = 3.0
    min_coverage: float = 0.85
    """Gradients are used where at least this fraction of the smoothing kernel lies on valid pixels."""
    saturation: float = 2.5
    """The gradient saturates at this multiple of its median magnitude."""
    shadow_coherence: float = 0.21
    """A ray whose mean lateral gradient exceeds this is the edge of a shadow."""
    specular_ratio: float = 6.0
    """A line is specular if it is brighter than both its sides by this multiple of the median gradient per mm."""
    specular_width_mm: float = 9.0
    specular_flank_mm: float = 2.0


@dataclass(frozen=True)
class BoundaryParameters:
    """Constants of the boundary model. Fluxes are in units of the saturated gradient."""

    patch_mm: float = 4.5
    max_patch_fraction: float = 0.5
    """Of a small model's radius."""
    max_patch_count: int = 72
    min_patch_area_mm2: float = 1.5
    saturation_area_mm2: float = 40.0
    edge_sd_mm: float = 1.1
    ramp_sd_mm: float = 2.5
    rim_mm: float = 3.0
    amplitude_ridge: float = 0.1
    contrast_sd: float = 0.65
    """Of a patch's contrast, relative to the lesion's."""
    min_noise_sd: float = 0.05
    edge_probability: float = 0.8
    """Fraction of a lesion's patches that show an edge."""
    clutter_probability: float = 0.15
    """Fraction of other positions that show one: vessels, walls, shadows."""
    min_end_probability: float = 0.97
    min_end_ratio: float = 0.9
    """The edge at each end of a tubular model must have this fraction of the median edge's gradient."""
    translation_sd_mm: float = 3.0
    growth_sd_mm: float = 0.35
    edge_bias_mm: float = 0.3
    annealing_sds_mm: tuple[float, ...] = (1.3, 1.0, 0.9, 0.9)
    """Prior SD of a patch's offset in each iteration."""
    max_profile_shift_mm: float = 1.0
    shape_length_mm: float = 5.0
    roughness_fraction: float = 0.25
    rotation_sd_rad: float = math.radians(3.0)
    asymmetry_ratio: float = 0.85
    """Error of the centroid per mm RMS of shape error."""
    diffuse_inflation: float = 2.0
    """Relative increase of the variance for a fully diffuse lesion."""
    weak_log_odds: float = 22.0
    """Evidence at which the variance is doubled, because a weak fit may have taken other edges for the lesion's."""


@dataclass(frozen=True)
class TrackManagementParameters:
    """Constants of the localization from the model. Scores and margins are in log-odds."""

    max_slice_count: int = 20
    slice_margin_mm: float = 3.0
    first_interval_s: float = 0.09
    interval_growth: float = 1.18
    max_interval_s: float = 0.9
    """Slices are added at an interval that grows by `interval_growth` from `first_interval_s` up to this."""
    time_constant_s: float = 20.0
    max_drift_mm: float = 1.4
    """Slices are not combined if the motion estimate may have drifted further between them."""
    reacquisition_interval_s: float = 0.15
    reacquisition_delay_s: float = 0.3
    loop_closure_timeout_s: float = 1.0
    """After the registration resumes, a detection replaces the slices from the first time, anything from the second."""
    search_grid_size: int = 48
    search_interval: int = 3
    confirmed_search_interval: int = 16
    """The search runs after 1, 2, 4, ... updates, and at these intervals."""
    min_relative_score: float = 0.7
    max_hypothesis_count: int = 3
    min_separation_mm: float = 1.5
    rival_distance_mm: float = 3.5
    """A hypothesis this far from the best one must trail it by `min_margin`; a nearer one adds to the variance."""
    pruning_margin: float = 25.0
    separation_weight: float = 25.0
    diffuseness_weight: float = 14.0
    """Healthy tissue imitates a gradual boundary far more often than a sharp one."""
    patch_weight: float = 0.15
    free_patch_count: int = 40
    """Chance evidence grows with the imaged surface, so each further patch costs `patch_weight`."""
    homogeneity_bonus: float = 17.0
    heterogeneity_range: tuple[float, float] = (0.2, 0.28)
    """Pure speckle cannot imitate a lesion as anatomy can, so it earns a bonus that falls to 0 over this range."""
    distance_weight: float = 0.25
    """Penalty per mm² of distance from the planned position, up to `huber_distance_mm`; then it grows linearly."""
    huber_distance_mm: float = 7.0
    other_phase_distance_mm: float = 6.0
    """Added in quadrature if the tumor reaches the planned position only later in the breath."""
    initiation_score: float = 8.0
    confirmation_score: float = 39.5
    min_margin: float = 8.0
    retention_ratio: float = 0.8
    """A confirmed position stays confirmed down to this fraction of both thresholds."""


@dataclass(frozen=True)
class OrientationParameters:
    """Constants of the test for swapped or mirrored planes against the model."""

    update_counts: tuple[int, ...] = (1, 6, 12)
    """The test runs after these numbers of updates."""
    slice_count: int = 6
    search_mm: float = 10.0
    search_grid_size: int = 32
    steps_per_frame: int = 4
    """Searches or fits in one frame; spreading them bounds the time of a step."""
    max_rival_count: int = 2
    min_asymmetry_mm: float = 1.3
    """A misorientation that moves the model's surface by less (RMS) cannot be told from a contouring error."""
    min_log_odds: float = 29.0
    ambiguous_fraction: float = 0.6
    """If a misorientation gains this fraction of the margin, the position is withheld until the next test."""
    min_margin: float = 6.0
    min_relative_margin: float = 0.25


@dataclass(frozen=True)
class ReferenceParameters:
    """Constants of the slice-to-volume registration. A pixel is one voxel of the resampled reference."""

    margin_mm: float = 12.0
    """The tissue within this distance of the model is registered."""
    min_spacing_mm: float = 1.0
    max_radius_px: float = 28.0
    volume_sigma_mm: float = 0.6
    low_pass_mm: float = 0.7
    high_pass_mm: float = 4.0
    min_coverage: float = 0.1
    min_area_mm2: float = 150.0
    search_grid_size: int = 48
    candidate_count: int = 3
    min_relative_score: float = 0.75
    rival_distance_mm: float = 4.0
    iteration_count: int = 4
    max_step_px: float = 1.5
    tolerance_px: float = 0.3
    correlation_area_px: float = 12.0
    """Pixels per independent sample of the residual."""
    min_sd_mm: float = 0.15
    min_correlation: float = 0.58
    min_single_plane_correlation: float = 0.75
    min_residual_ratio: float = 1.25
    """A rival position must leave at least this multiple of the best one's residual, 1 - correlation."""
    min_orientation_margin: float = 0.08
    min_tracking_correlation: float = 0.4
    min_correlation_ratio: float = 0.55
    """Once localized, a registration counts if it reaches both the value above and this fraction of the best one."""
    interval_s: float = 0.35
    max_drift_mm: float = 0.35
    """The frames are registered after `interval_s`, or sooner if the motion estimate may have drifted this far."""
    max_unverified_drift_mm: float = 1.0
    max_unverified_s: float = 3.0
    drift_inflation: float = 4.0
    offset_diffusion_mm2_s: float = 0.03
    innovation_gate: float = 12.0
    search_backoff_s: float = 0.06
    max_search_interval_s: float = 1.0


@dataclass(frozen=True)
class ConsistencyParameters:
    """Constants of the checks between the two planes."""

    max_skew_s: float = 0.1
    """Frames further apart in time are not compared."""
    max_difference_mm: float = 0.8
    max_slope_sds: float = 1.4
    motion_time_constant_s: float = 2.0
    hold_s: float = 4.0
    """A disagreement is reported for one breath, because it does not show while the tissue is at rest."""
    line_half_length_mm: float = 24.0
    line_high_pass_px: float = 4.0
    min_interval_s: float = 0.055
    lag_count: int = 16
    lag_time_constant_s: float = 0.7
    prior_sample_count: float = 1.0
    min_lag_s: float = 0.15
    chance_correlation: float = 0.15
    min_lag_gain: float = 0.2


@dataclass(frozen=True)
class OverlayParameters:
    """Constants of the detection of burned-in graphics. Intensities are 8-bit gray levels."""

    detection_interval: int = 6
    """In frames."""
    min_contrast: int = 35
    max_change: int = 2
    saturated_intensity: int = 240
    max_static_fraction: float = 0.45
    """If more of the image is unchanged, only saturated strokes count, because tissue at rest is static too."""
    min_pixel_count: int = 6


@dataclass(frozen=True)
class VisibilityParameters:
    """Constants of `visible` and `sigma_mm`."""

    max_frame_age_s: float = 0.25
    clock_reset_s: float = 5.0
    """Time assumed to have passed when the source's clock jumps backward."""
    min_area_mm2: float = 14.0
    """A smaller cross-section is a cap so thin that an error of 0.3 mm would leave none."""
    min_sd_mm: float = 0.15
    slope_fraction: float = 0.45
    """Fraction of the motion estimator's slope SD that persists over a whole excursion from the localized position."""
    deformation_per_mm: float = 0.002
    """Strain and rotation of the tissue per mm of excursion."""


@dataclass(frozen=True)
class FusionParameters:
    """Settings of the default tracker. Only the first two are user options; `run.json` records all.

    Parameters
    ----------
    search_mm : float
        Radius around the expected position within which the tumor is searched.
    max_sigma_mm : float
        Largest expected error of a visible frame.
    """

    search_mm: float = 15.0
    max_sigma_mm: float = 1.6
    respiration: RespirationParameters = field(default_factory=RespirationParameters)
    registration: RegistrationParameters = field(default_factory=RegistrationParameters)
    motion: MotionParameters = field(default_factory=MotionParameters)
    speckle_map: MapParameters = _SPECKLE_MAP
    anatomy_map: MapParameters = _ANATOMY_MAP
    gradient: GradientParameters = field(default_factory=GradientParameters)
    orientation: OrientationParameters = field(default_factory=OrientationParameters)
    boundary: BoundaryParameters = field(default_factory=BoundaryParameters)
    tracks: TrackManagementParameters = field(default_factory=TrackManagementParameters)
    reference: ReferenceParameters = field(default_factory=ReferenceParameters)
    integrity: IntegrityParameters = field(default_factory=IntegrityParameters)
    consistency: ConsistencyParameters = field(default_factory=ConsistencyParameters)
    overlay: OverlayParameters = field(default_factory=OverlayParameters)
    visibility: VisibilityParameters = field(default_factory=VisibilityParameters)
    unlocalized_sd_mm: ClassVar[float] = 6.0
    """RMS 3D setup error, which is the error of the planned position."""

    def __post_init__(self) -> None:
        low, high = _SETTING_RANGE_MM
        for name in ("search_mm", "max_sigma_mm"):
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"The parameter '{name}' must be {low:g} to {high:g} mm, not {value:g}.")
