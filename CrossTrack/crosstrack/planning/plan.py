"""The result of probe planning, and its verdict."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..data.treatment import Treatment
from ..simulation.acoustic_window.results import AcousticWindow
from ..simulation.acoustic_window.search import WindowSearch
from ..simulation.ultrasound.placement import Placement
from .explanations import count_exclusions, explain_missing_window
from .prediction import CONTRASTS_DB, Prediction
from .settings import PlanSettings

_HEADLINES = {"trackable": "Trackable in simulation", "not_trackable": "Not trackable", "no_window": "No usable window"}


@dataclass(frozen=True)
class ProbeSetup:
    """A placement in the terms of the treatment room, with the couch at 0 degrees.

    Attributes
    ----------
    offset_ras_mm, offset_iec_mm : list of 3 floats
        The center of the face relative to the isocenter: along R, A and S, and along X, Y and Z of IEC 61217.
    gantry_equivalent_deg : float
        The gantry angle toward which the housing points, in the transverse plane.
    superior_tilt_deg : float
        The angle by which the probe axis points toward the patient's head.
    """

    offset_ras_mm: list[float]
    offset_iec_mm: list[float]
    gantry_equivalent_deg: float
    superior_tilt_deg: float

    @classmethod
    def from_placement(cls, placement: Placement, treatment: Treatment, isocenter_ras: np.ndarray) -> "ProbeSetup":
        """Describe `placement` relative to `isocenter_ras` (3,), in mm."""
        offset_mm = placement.skin_ras - isocenter_ras
        housing_x, _, housing_z = treatment.couch_axes_ras @ -placement.axis_ras
        return cls(
            offset_mm.tolist(),
            (treatment.couch_axes_ras @ offset_mm).tolist(),
            float(np.degrees(np.arctan2(housing_x, housing_z)) % 360),
            float(np.degrees(np.arcsin(placement.axis_ras[2]))),
        )


@dataclass(frozen=True, eq=False)
class PlannedPlacement:
    """A usable window, its setup, and its simulated tracking performance."""

    window: AcousticWindow
    setup: ProbeSetup
    prediction: Prediction

    def to_dict(self) -> dict[str, Any]:
        """Return the placement's entry in `placements.json`."""
        window = {name: value for name, value in self.window.to_dict().items() if name != "exclusion"}
        return window | vars(self.setup) | self.prediction.to_dict()


@dataclass(frozen=True, eq=False)
class Plan:
    """Whether a tumor can be tracked, and from where.

    Attributes
    ----------
    placements : list of PlannedPlacement
        Best first; empty if there is no usable window.
    search : WindowSearch
        With the CT, the tumor and the `skin_map`. It can assess further placements.
    settings : PlanSettings
    isocenter_ras : (3,) ndarray
        The isocenter nearest to the tumor, or the tumor's centroid; in mm.
    assumptions, warnings : list of str
    """

    placements: list[PlannedPlacement]
    search: WindowSearch
    settings: PlanSettings
    isocenter_ras: np.ndarray
    assumptions: list[str]
    warnings: list[str]

    @property
    def treatment(self) -> Treatment:
        return self.search.treatment

    @property
    def is_trackable(self) -> bool:
        """Whether the best placement meets every criterion with the assumed lesion."""
        return bool(self.placements) and self.placements[0].prediction.is_trackable

    @property
    def verdict(self) -> Literal["trackable", "not_trackable", "no_window"]:
        if not self.placements:
            return "no_window"
        return "trackable" if self.is_trackable else "not_trackable"

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]

    @property
    def reason(self) -> str:
        """The grounds of the verdict, in complete sentences."""
        if not self.placements:
            return explain_missing_window(self.search)
        window, prediction = self.placements[0].window, self.placements[0].prediction
        view = (
            f"Placement 1 has the tumor at {window.depth_mm:.0f} mm depth, with {window.shadow_fraction:.0%} in shadow"
        )
        if prediction.is_trackable:
            return (
                f"{view}. It is tracked in {prediction.duty_cycle_percent:.0f}% of the frames with a mean error of "
                f"{prediction.mean_mm:.1f} mm. This requires a lesion contrast of at least "
                f"{prediction.min_contrast_db:g} dB, which a CT cannot show: confirm it with an ultrasound scan."
            )
        if prediction.min_contrast_db is None:
            contrast = f"No lesion contrast up to {max(CONTRASTS_DB):g} dB meets the criteria."
        else:
            contrast = f"It would require a lesion contrast of at least {prediction.min_contrast_db:g} dB."
        return (
            f"{view}. With the assumed contrast of {abs(self.settings.echo_db):g} dB, "
            f"{', and '.join(prediction.failures)}. {contrast}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `placements.json`."""
        return {
            "verdict": self.verdict,
            "trackable": self.is_trackable,
            "reason": self.reason,
            "placements": [placement.to_dict() for placement in self.placements],
            "transducer": self.settings.transducer,
            "patient_position": self.treatment.patient_position,
            "isocenter_ras": self.isocenter_ras.tolist(),
            "tumor_ras": self.search.model.centroid_ras.tolist(),
            "searched_positions": {
                str(exclusion) or "usable": count for exclusion, count in count_exclusions(self.search).items()
            },
            "assumptions": self.assumptions,
            "warnings": self.warnings,
        }
