"""Constants of the keyframe tracker. The values are empirical.

Lengths are in pixels of the grid around the target (`state.compute_grid_spacing`), and intensities are fractions of
the range of the initial target and its surroundings. NCC is normalized cross-correlation.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RegularizerWeights:
    """Weights of the quadratic penalties on a deformation; see `bspline.build_regularizer`."""

    bending: float
    stretching: float
    shearing: float
    translation: float


@dataclass(frozen=True)
class Ramp:
    """A weight that is 0 at `start`, 1 at `end` and linear between them. `start` may be the larger value."""

    start: float
    end: float

    def compute_weight(self, value: float) -> float:
        """Return the weight at `value`, from 0 to 1."""
        return min(max((value - self.start) / (self.end - self.start), 0.0), 1.0)


@dataclass(frozen=True)
class KeyframeParameters:
    """The constants, in the order of the tracker's steps."""

    grid_radius_factor: float = 5.2
    """The target's radius on the grid is this multiple of the square root of its radius in frame pixels."""
    max_grid_radius: float = 32.0
    grid_margin: int = 13

    search_radii: float = 4.0
    """Range of the search, in target radii."""
    scale_step: float = 1.15
    scale_cost: float = 0.15
    """This cost and the next are added to log(1 - NCC)."""
    distance_cost: float = 0.6
    chance_ncc: float = 0.45
    """NCC that unrelated images reach in a search."""
    sufficient_ncc: float = 0.88
    """NCC of a nearby match above which no other position or scale is searched."""
    context_weight: float = 0.15
    """Weight of the surroundings in the template."""
    isolation_cost: float = 0.15
    """Cost of a match without the surroundings, for a large target."""

    knot_spacing: float = 10.0
    iteration_sigmas: tuple[float, ...] = (2.2, 1.2, 0.6)
    """Gaussian scale of each Gauss-Newton step. The first is repeated after a poor template match."""
    total_regularizer: RegularizerWeights = RegularizerWeights(11.0, 0.0, 1.1, 0.0)
    """For the deformation since the keyframe."""
    step_regularizer: RegularizerWeights = RegularizerWeights(44.0, 1.1, 0.0, 1e-3)
    """For the deformation since the previous frame."""
    occluder_regularizer_factor: float = 0.15
    """Factor on `step_regularizer` at an occlusion weight of 1."""
    rim_sigma: float = 2.2
    """Decay of the registration weight outside the contour."""
    keyframe_weight: float = 0.7
    """Registration weight of the keyframe, relative to the previous frame."""
    illumination_fraction: float = 0.7
    """Fraction of a low-frequency intensity change that is attributed to illumination and not to motion."""
    gain_exponent: float = 0.6
    """Below 1, because the contrast of a patch also falls when a bright target contracts."""
    min_noise_sd: float = 0.015
    keyframe_shape_ramp: Ramp = Ramp(0.5, 0.9)
    """Weight of the keyframe's contour against the previous one, by the NCC with the keyframe."""
    keyframe_identity_ramp: Ramp = Ramp(0.8, 0.97)
    """Weight of registration alone against all corrections, by the NCC with the keyframe."""

    contrast_sigmas: tuple[float, ...] = (0.7, 1.5, 3.0)
    """Candidate scales of the contrast model."""
    contrast_window_sigma: float = 10.0
    contrast_error_ramp: Ramp = Ramp(0.25, 0.1)
    """Weight of the contrast model, by the fraction of pixels near the keyframe's contour that it misclassifies."""
    contrast_step: float = 1.8
    """Displacement of the contour by unambiguous contrast evidence, in band widths."""
    distractor_ramp: Ramp = Ramp(0.07, 0.02)
    """Weight of outward steps, by the fraction of the keyframe's surroundings that resembles the target."""
    decorrelation_ramp: Ramp = Ramp(0.95, 0.8)
    """Weight of an additional step with twice the band width, by the NCC with the previous frame."""

    occlusion_ramp: Ramp = Ramp(0.05, 0.25)
    """The occlusion weight, by the running mean of the occlusion score."""
    occlusion_update_rate: float = 0.4
    match_ramp: Ramp = Ramp(0.45, 0.75)
    """Weight of one frame's occlusion score, by the NCC of its template match."""
    textureless_background_score: float = 0.2
    """Occlusion score of a background that is too uniform to show its motion."""
    layer_step: float = 2.0
    """Displacement of the contour per unit of motion and histogram evidence."""

    smoothing_per_deformation: float = 2.0
    """Gaussian sigma that smooths the reported contour, per RMS deformation since the keyframe."""
    max_smoothing: float = 7.0

    continuity_ncc: float = 0.6
    """The target is found if it exceeds this NCC, or the next one of its fine texture, or `supporting_gain`."""
    continuity_texture_ncc: float = 0.25
    uncertain_ncc: float = 0.4
    """NCC with the keyframe below which a frame is uncertain, until the NCC reaches `confident_ncc`."""
    confident_ncc: float = 0.8
    redetection_ncc: float = 0.65
    supporting_gain: float = 0.55
    """This and the next two values are fractions of the keyframe's contrast."""
    uncertain_gain: float = 0.4
    lost_gain: float = 0.1


PARAMETERS = KeyframeParameters()
