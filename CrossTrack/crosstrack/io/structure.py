"""A structure in a file, whose mask is read on demand."""

from collections.abc import Callable
from dataclasses import dataclass

from ..data import TumorModel, Volume
from ..errors import InputError
from .phase_labels import parse_phase_percent


@dataclass(frozen=True)
class Structure:
    """A named structure.

    Parameters
    ----------
    read_mask : callable
        Returns the mask, or None if the structure is empty.
    label : int, optional
        Its value in a label map, or its number in a DICOM file.
    phase_percent : float, optional
        The phase of the images on which it was drawn; by default the phase in its name.
    space_assumed : bool
        Neither the file nor the user specifies whether its coordinates are RAS or LPS.
    is_phase_referenced : bool
        `phase_percent` comes from DICOM references to the images, not from a label.
    file_stem : str
        Selects a structure that has no name of its own. It may identify the patient, so it never reaches a result.
    """

    name: str
    read_mask: Callable[[], Volume | None]
    label: int | None = None
    phase_percent: float | None = None
    space_assumed: bool = False
    is_phase_referenced: bool = False
    file_stem: str = ""

    def load_model(self) -> TumorModel | None:
        """Return the model, or None if the structure is empty."""
        mask = self.read_mask()
        if mask is None or not mask.voxels.any():
            return None
        return TumorModel(
            mask, self.name, parse_phase_percent(self.name) if self.phase_percent is None else self.phase_percent
        )

    def require_model(self) -> TumorModel:
        """Return the model. Raise `InputError` if the structure is empty."""
        if (model := self.load_model()) is None:
            raise InputError(f"The segment '{self.name}' is empty.")
        return model
