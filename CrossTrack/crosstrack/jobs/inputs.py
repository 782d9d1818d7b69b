"""Open the images and the tumor model of a job, and describe them for `run.json`."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..data import ImagePlane, Recording, TumorModel, Volume
from ..data.affine import LPS_TO_RAS, transform_points, translation
from ..errors import InputError, error_context
from ..io.recordings import open_recordings
from ..io.results.provenance import InputRecord, add_to_index, describe_inputs, read_index
from ..io.results.run_record import RunRecord
from ..io.structure import Structure
from ..io.structures import read_structures, select_structure
from ..io.transforms import read_rigid_transform
from ..io.volumes import read_volume
from ..options import ImageOptions, ModelOptions
from ..tracking.validation import MAX_GAP_MM, validate_model_distance

_MAX_VALIDATED_POSES = 100


@dataclass(frozen=True)
class ImageSource:
    """Image files, with the metadata that they do not specify."""

    paths: Sequence[str | Path]
    options: ImageOptions = field(default_factory=ImageOptions)

    @property
    def input_paths(self) -> list[str | Path | None]:
        """The files that a result must not overwrite."""
        return [*self.paths, self.options.probe, self.options.plus_config]

    def open_recordings(self) -> list[Recording]:
        """Return one recording per view."""
        return open_recordings(self.paths, **asdict(self.options))

    def describe_inputs(self, role: str = "plane") -> list[InputRecord]:
        """Return the files' entries for `RunRecord.inputs`, with `role` for the images."""
        roles = [role] * len(self.paths) + ["probe", "plus_config"]
        return describe_inputs(zip(roles, self.input_paths, strict=True))

    def get_record_fields(self) -> dict[str, Any]:
        """Return the fields of `RunRecord` that `reopen_recordings` requires."""
        series = self.options.series
        if series is not None and "." in series:  # A UID identifies the patient's study, so only the index keeps it.
            series = hashlib.sha256(series.encode()).hexdigest()
            add_to_index("series", series, str(self.options.series))
        return {"sound_speed_m_s": self.options.sound_speed, "series": series}


@dataclass(frozen=True)
class ModelSource(ModelOptions):
    """The tumor model and the reference volume in room coordinates. Files are read on first use."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.tumor is None) == (self.sphere_mm is None):
            raise InputError("Specify the model either as a file (`tumor`) or as a sphere (`sphere_mm`).")
        if self.confirmed_start_ras is not None and (self.start_ras is not None or self.reference_volume is not None):
            raise InputError(
                "The option `confirmed_start_ras` cannot be combined with `start_ras` or `reference_volume`."
            )
        if self.tumor is None and self._initial_ras is None:
            raise InputError("A sphere requires its center in room coordinates: `start_ras` or `confirmed_start_ras`.")
        if self.tumor is None and self.plan_to_room is not None:
            raise InputError("A sphere is in room coordinates, so `plan_to_room` does not apply.")

    @cached_property
    def model(self) -> TumorModel:
        """The model at its planned position or, if `relative_motion`, at the start position."""
        if self._planned_model is None:
            return TumorModel.sphere(np.asarray(self._initial_ras), self.sphere_mm or 0.0)
        return self._planned_model.transform(self._plan_to_start) if self.relative_motion else self._planned_model

    @property
    def relative_motion(self) -> bool:
        """Whether no plan is registered to the room, so that displacements are relative to the start position."""
        return self._planned_model is None or bool(np.linalg.norm(self._plan_to_start[:3, 3]) > MAX_GAP_MM)

    @property
    def input_paths(self) -> list[str | Path | None]:
        """The files that a result must not overwrite."""
        return [self.tumor, self.plan_to_room, self.reference_volume]

    def read_reference_volume(self) -> Volume | None:
        """Return the reference volume, under every transform that was applied to `model`."""
        if self.reference_volume is None:
            return None
        volume = read_volume(self.reference_volume)
        to_model = self._plan_to_start @ self._plan_to_room if self.relative_motion else self._plan_to_room
        volume = Volume(volume.voxels, to_model @ volume.ijk_to_ras)
        if not volume.contains(self.model.centroid_ras):
            raise InputError(
                "The reference volume does not contain the model's centroid. It must be in the model's coordinates.",
                self.reference_volume,
            )
        return volume

    def describe_inputs(self) -> list[InputRecord]:
        """Return the files' entries for `RunRecord.inputs`."""
        return describe_inputs(zip(("tumor", "plan_to_room", "reference_volume"), self.input_paths, strict=True))

    def get_record_fields(self) -> dict[str, Any]:
        """Return the fields of `RunRecord` that describe the model's source."""
        return {
            "relative_motion": self.relative_motion,
            "sphere_mm": self.sphere_mm,
            "surface_space": self.surface_space,
        }

    def validate_position(self, recordings: Sequence[Recording]) -> None:
        """Raise `InputError` if the model is far from the images, or its coordinate system is ambiguous."""
        poses_by_view = [recording.valid_planes for recording in recordings if not recording.missing_metadata]
        if self._structure is None or not poses_by_view or not all(poses_by_view):
            return
        with error_context(self.tumor):
            if self._structure.space_assumed and not self.relative_motion:
                self._validate_surface_space([poses[0] for poses in poses_by_view])
            sampled_poses = [
                pose for poses in poses_by_view for pose in poses[:: max(len(poses) // _MAX_VALIDATED_POSES, 1)]
            ]
            start_ras = self.model.centroid_ras if self._initial_ras is None else self._initial_ras
            validate_model_distance(sampled_poses, self.model, start_ras)

    def _validate_surface_space(self, planes: Sequence[ImagePlane]) -> None:
        """Reject a surface that was read as LPS by default if it would be closer to the images as RAS."""
        centroid_if_lps = self.model.centroid_ras
        flip = self._plan_to_room @ LPS_TO_RAS @ np.linalg.inv(self._plan_to_room)
        centroid_if_ras = transform_points(flip, centroid_if_lps)
        lps_distance_mm = max(plane.distance_mm(centroid_if_lps) for plane in planes)
        ras_distance_mm = max(plane.distance_mm(centroid_if_ras) for plane in planes)
        if ras_distance_mm < lps_distance_mm:
            raise InputError(
                f"The surface does not specify its coordinate system, and is {lps_distance_mm:.0f} mm from an image "
                f"as LPS but {ras_distance_mm:.0f} mm as RAS. Specify it with `surface_space`."
            )

    @property
    def _initial_ras(self) -> np.ndarray | None:
        point = self.start_ras if self.confirmed_start_ras is None else self.confirmed_start_ras
        return None if point is None else np.asarray(point, float)

    @property
    def _plan_to_start(self) -> np.ndarray:
        if self._planned_model is None or self._initial_ras is None:
            return np.eye(4)
        return translation(self._initial_ras - self._planned_model.centroid_ras)

    @cached_property
    def _plan_to_room(self) -> np.ndarray:
        return np.eye(4) if self.plan_to_room is None else read_rigid_transform(self.plan_to_room)

    @cached_property
    def _structure(self) -> Structure | None:
        if self.tumor is None:
            return None
        with error_context(self.tumor):
            return select_structure(read_structures(self.tumor, surface_space=self.surface_space), self.segment)

    @cached_property
    def _planned_model(self) -> TumorModel | None:
        if self._structure is None:
            return None
        with error_context(self.tumor):
            model = self._structure.require_model()
        return model.transform(self._plan_to_room)


def reopen_recordings(
    record: RunRecord, role: str = "plane", search_paths: Iterable[str | Path] = ()
) -> list[Recording]:
    """Open a saved run's images as they were tracked.

    Parameters
    ----------
    record : RunRecord
    role : {"plane", "frames"}
    search_paths : iterable of path
        Files and directories to search by checksum, besides the paths at which this computer last read the inputs.

    Raises
    ------
    InputError
        If an input is not found.
    """
    search_paths = list(search_paths)
    image_paths = record.find_inputs(role, search_paths)
    if not image_paths:
        raise InputError("The run's images did not come from files.")
    probe = next(iter(record.find_inputs("probe", search_paths)), None)
    plus_config = next(iter(record.find_inputs("plus_config", search_paths)), None)
    series = next(iter(read_index("series", record.series or "")), record.series)
    options = ImageOptions(probe, plus_config, record.sound_speed_m_s, series)
    return open_recordings(image_paths, frame_axis=record.frame_axis, **asdict(options))
