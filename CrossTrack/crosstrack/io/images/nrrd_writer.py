"""Write volumes, segmentations and sequences as Slicer 5.10 does. Sequences are appended frame by frame."""

import gzip
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import numpy as np
from numpy.typing import DTypeLike

from ...data import TumorModel, Volume
from ...data.affine import LPS_TO_RAS
from ...data.recording import SequenceIndex

type Append = Callable[[np.ndarray], None]


@contextmanager
def open_sequence_writer(
    path: Path,
    ijk_to_ras: np.ndarray,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    index: SequenceIndex,
    *,
    labels: bool = False,
    compress: bool = True,
    attributes: Mapping[str, str] | None = None,
) -> Iterator[Append]:
    """Open a .seq.nrrd, and yield the function that appends its next item.

    Parameters
    ----------
    path : Path
    ijk_to_ras : (4, 4) ndarray
    shape : (rows, columns) or (k, j, i)
    dtype : data-type
    index : SequenceIndex
        One value for each item that will be appended.
    labels : bool
        Whether Slicer should load the items as label maps.
    compress : bool
        Use gzip. It is effective for masks, and slow and ineffective for speckle.
    attributes : mapping, optional
        Additional key-value pairs for the header.
    """
    fields = _build_header(ijk_to_ras, shape, dtype, compress)
    fields["dimension"] = "4"
    fields["sizes"] += f" {len(index.values)}"
    fields["space directions"] += " none"
    fields["kinds"] += " list"
    fields["labels"] = f'"" "" "" "{_join_lines(index.name)}"'
    fields["units"] = f'"" "" "" "{_join_lines(index.unit)}"'
    keys = {
        "DataNodeClassName": "vtkMRMLLabelMapVolumeNode" if labels else "vtkMRMLScalarVolumeNode",
        "axis 3 index type": "numeric" if all(map(_is_number, index.values)) else "text",
        "axis 3 index values": " ".join(quote(value, safe="+") for value in index.values),
        **(attributes or {}),
    }
    with _open_writer(path, fields, keys, dtype) as append:
        yield append


def write_volume(path: Path, volume: Volume) -> None:
    """Write a compressed 3D .nrrd file in the data type of the voxels."""
    voxels = volume.voxels
    with _open_writer(
        path, _build_header(volume.ijk_to_ras, voxels.shape, voxels.dtype, True), {}, voxels.dtype
    ) as append:
        append(voxels)


def write_model(path: Path, model: TumorModel) -> None:
    """Write a .seg.nrrd with one segment, and a voxel of background around it."""
    voxels = np.pad(model.mask.voxels, 1)
    ijk_to_ras = model.mask.ijk_to_ras.copy()
    ijk_to_ras[:3, 3] -= ijk_to_ras[:3, :3].sum(axis=1)
    keys = _build_segment_keys(0, "tumor", model.name, (0.9, 0.62, 0), voxels.shape)
    with _open_writer(path, _build_header(ijk_to_ras, voxels.shape, np.uint8, True), keys, np.uint8) as append:
        append(voxels)


def write_segmentation(path: Path, masks: Mapping[str, Volume], colors: Mapping[str, tuple[float, ...]]) -> None:
    """Write a .seg.nrrd with one layer per named mask, so that segments may overlap. The masks share one grid."""
    grid = next(iter(masks.values()))
    fields = _build_header(grid.ijk_to_ras, grid.voxels.shape, np.uint8, True) | {"dimension": "4"}
    for name, layer_axis in (("sizes", len(masks)), ("space directions", "none"), ("kinds", "list")):
        fields[name] = f"{layer_axis} {fields[name]}"
    keys: dict[str, str] = {}
    for layer, name in enumerate(masks):
        keys |= _build_segment_keys(layer, name, name, colors[name], grid.voxels.shape)
    with _open_writer(path, fields, keys, np.uint8) as append:
        append(np.stack([mask.voxels for mask in masks.values()], axis=-1))


def _build_segment_keys(
    layer: int, segment_id: str, name: str, color: tuple[float, ...], shape: tuple[int, ...]
) -> dict[str, str]:
    values = {
        "ID": segment_id,
        "Name": name,
        "Color": " ".join(map(str, color)),
        "Extent": " ".join(f"0 {size - 1}" for size in shape[::-1]),
        "LabelValue": "1",
        "Layer": str(layer),
    }
    return {f"Segment{layer}_{key}": value for key, value in values.items()}


def _build_header(ijk_to_ras: np.ndarray, shape: tuple[int, ...], dtype: DTypeLike, compress: bool) -> dict[str, str]:
    *axes, origin = (
        "(" + ",".join(f"{x + 0:.15g}" for x in column) + ")" for column in (LPS_TO_RAS @ ijk_to_ras)[:3].T
    )
    name = np.dtype(dtype).name
    return {
        "type": {"float32": "float", "float64": "double"}.get(name, name),
        "dimension": "3",
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, (*shape[::-1], 1)[:3])),
        "space directions": " ".join(axes),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "gzip" if compress else "raw",
        "space origin": origin,
    }


@contextmanager
def _open_writer(path: Path, fields: Mapping[str, str], keys: Mapping[str, str], dtype: DTypeLike) -> Iterator[Append]:
    lines = ["NRRD0004", *(f"{name}: {value}" for name, value in fields.items())]
    lines += [f"{name}:={_join_lines(value)}" for name, value in keys.items()]
    stored_dtype = np.dtype(dtype).newbyteorder("<")
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        # The gzip header omits the name and the time, so that the output is reproducible.
        with gzip.GzipFile("", "wb", 1, file, mtime=0) if fields["encoding"] == "gzip" else file as stream:

            def append(item: np.ndarray) -> None:
                stream.write(np.ascontiguousarray(item, stored_dtype).data)

            yield append


def _join_lines(text: str) -> str:
    return " ".join(text.splitlines())


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
