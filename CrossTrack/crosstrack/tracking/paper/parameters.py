"""Parameters and constants. The paper gives no values except the 100 pixels of section 5; the others are empirical."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from ...errors import InputError


def _declare_parameter(default: float, minimum: float, maximum: float) -> Any:
    return field(default=default, metadata={"range": (minimum, maximum)})


@dataclass(frozen=True)
class SearchParameters:
    """Parameters of the method and its baseline. Intensities are in standard deviations of the background."""

    EXTENSION_PARAMETERS: ClassVar[tuple[str, ...]] = ("setup_mm", "momentum", "step_cost", "path_cost")

    extended: int = _declare_parameter(1, 0, 1)
    """0 selects the method as published, without any extension, and sets the `EXTENSION_PARAMETERS` to 0."""

    pixel_mm: float = _declare_parameter(0.8, 0.25, 3)
    """Spacing of the graph's grid, independent of the image's."""
    smoothing_mm: float = _declare_parameter(0.4, 0, 5)
    """Sigma of the Gaussian filter that reduces speckle."""
    alpha_intensity: float = _declare_parameter(-0.1, -100, 0)
    alpha_distance_per_mm: float = _declare_parameter(-1.0, -20, 0)

    particles: int = _declare_parameter(200, 20, 2000)
    seed: int = _declare_parameter(0, 0, 2**32 - 1)
    sphere_mm: float = _declare_parameter(0.7, 0.1, 15)
    """Radius of the sampling sphere at the time of the last detection."""
    speed_mm_s: float = _declare_parameter(40.0, 0, 500)
    """Growth of that radius with the time since the last detection; unless `extended`, since the last pair."""
    largest_sphere_mm: float = _declare_parameter(6.0, 0.1, 15)
    setup_mm: float = _declare_parameter(10.0, 0, 20)
    """Radius until the first detection. The paper assumes a known start, which is 0."""
    momentum: float = _declare_parameter(1.0, 0, 1)
    """Weight of the constant-velocity prediction and of the extrapolation during a gap. In the paper, 0."""
    step_cost: float = _declare_parameter(0.5, 0, 100)
    """Penalty in mm² of overlap per mm² of squared distance from the expected position. In the paper, 0."""
    path_cost: float = _declare_parameter(3.0, 0, 100)
    """The same for the distance from the previous path. In the paper, 0."""

    visible_area_mm2: float = _declare_parameter(25.0, 0, 10_000)
    """Minimum area of a detection, which replaces the reference frame: 100 pixels of 0.5 mm."""
    visible_signal_mm: float = _declare_parameter(7.0, 0, 1000)
    """Minimum of a detection's mean intensity times the square root of its area; above the level of speckle."""
    visible_contrast: float = _declare_parameter(0.5, 0, 1)
    """Minimum mean intensity of a detection, as a fraction of that of the recent detections."""

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value = getattr(self, parameter.name)
            low, high = parameter.metadata["range"]
            if not low <= value <= high:
                raise InputError(f"The parameter '{parameter.name}' must be from {low} to {high}, not {value:g}.")
            if not self.extended and parameter.name in self.EXTENSION_PARAMETERS:
                if value not in (0, parameter.default):
                    raise InputError(f"The parameter '{parameter.name}' must be 0 if 'extended' is 0, not {value:g}.")
                object.__setattr__(self, parameter.name, 0.0)
        if self.largest_sphere_mm < self.sphere_mm:
            raise InputError(
                f"The parameter 'largest_sphere_mm' must be at least 'sphere_mm' ({self.sphere_mm:g}), "
                f"not {self.largest_sphere_mm:g}."
            )


@dataclass(frozen=True)
class PaperParameters(SearchParameters):
    """Random Walks and Graph Cuts solve the same graph, and so have the same parameters."""

    EXTENSION_PARAMETERS = (*SearchParameters.EXTENSION_PARAMETERS, "prior_weight")

    alpha_prior: float = _declare_parameter(-10.0, -100, 0)
    prior_weight: float = _declare_parameter(0.05, 0, 1000)
    """The nu of section 4.4, which lets a component without seeds become foreground. In the paper, 0."""
    reference_gap_mm: float = _declare_parameter(2.0, 0, 100)
    """The distance in equation 6 from a pixel to its counterpart in the reference frame."""


@dataclass(frozen=True)
class BaselineParameters(SearchParameters):
    prior_weight: float = _declare_parameter(0.1, 1e-6, 1000)
    """The nu of section 4.4: the weight of the appearance prior."""


@dataclass(frozen=True)
class SearchConstants:
    """Constants of the initial search and of the refinement of the best particle."""

    setup_particle_count: int = 2000
    setup_cost_per_mm: float = 0.05
    max_intensity_sd: float = 4.0
    """Clips the intensity in the initial search, because the diaphragm is brighter than any tumor."""
    refinement_radii_mm: tuple[float, ...] = (0.8, 0.3)
    """Spheres around the best particle, which give the resolution of 100 times as many particles."""


@dataclass(frozen=True)
class AppearanceConstants:
    """Constants of the Gaussian mixtures, in SDs of the background."""

    foreground_component_count: int = 2
    background_component_count: int = 1
    bin_width_sd: float = 0.2
    iteration_count: int = 5
    min_variance: float = 0.5**2
    """Adjacent seeds are correlated, so a small sample underestimates the variance."""


@dataclass(frozen=True)
class PreprocessingConstants:
    """Constants of speckle reduction and shadow compensation."""

    background_margin_mm: float = 3.0
    """Margin around all hypotheses, from which the background's appearance is estimated."""
    partial_shadow_sd: float = 1.2
    """Attenuation of a scan line above which it is compensated."""
    full_shadow_sd: float = 2.5
    """Attenuation above which a scan line contains only noise."""
    speckle_sd_nepers: float = 0.7
    """Independent of the scanner, and so calibrates the intensity scale."""
    speckle_lag_rows: int = 4
    """Separation at which speckle is uncorrelated."""
    min_sd_fraction: float = 0.02
    """Lower bound of the noise SD, as a fraction of the patch's range."""


SEARCH = SearchConstants()
APPEARANCE = AppearanceConstants()
PREPROCESSING = PreprocessingConstants()
