"""The source of a position estimate, and the integrity checks that can invalidate it."""

from enum import StrEnum


class Localization(StrEnum):
    """Source of the offset between the tracked tissue and the tumor model."""

    OPERATOR = "operator"
    REFERENCE = "reference"
    MODEL = "model"
    NONE = "none"


class FailedCheck(StrEnum):
    """Integrity check that keeps a frame from being visible."""

    NONE = ""
    FROZEN_IMAGE = "frozen_image"
    LOOPED_IMAGES = "looped_images"
    IDENTICAL_PLANES = "identical_planes"
    INCONSISTENT_PLANES = "inconsistent_planes"
    SWAPPED_OR_MIRRORED = "swapped_or_mirrored"
    REGISTRATION_LOST = "registration_lost"


FAILED_CHECK_MESSAGES = {
    FailedCheck.FROZEN_IMAGE: "The image of at least one plane was frozen. Check the scanner and the frame grabber.",
    FailedCheck.LOOPED_IMAGES: "Earlier frames were repeated. Check that the scanner is not playing a cine loop.",
    FailedCheck.IDENTICAL_PLANES: "Both planes showed the same image. Check the source and the crop of each plane.",
    FailedCheck.INCONSISTENT_PLANES: (
        "The planes disagreed about the motion along their intersection. Check their clocks and orientations."
    ),
    FailedCheck.SWAPPED_OR_MIRRORED: (
        "The images fit the model or reference volume better with the planes swapped or mirrored. "
        "Check the order and the orientation of the planes."
    ),
    FailedCheck.REGISTRATION_LOST: "The images did not match earlier frames. Check the probe's contact.",
}

SURROGATE_MESSAGE = (
    "The surrounding tissue was tracked as a surrogate: positions depend on the operator's confirmed start, "
    "and the tumor itself was not detected."
)
NOT_LOCALIZED_MESSAGE = (
    "The tumor could not be localized unambiguously. Confirming its start position on the first frame pair "
    "will resolve this."
)
