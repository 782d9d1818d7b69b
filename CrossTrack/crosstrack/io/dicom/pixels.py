"""Decode DICOM frames one at a time with the codecs that Slicer bundles: pydicom, Pillow and SimpleITK's GDCM."""

import io
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from ...errors import InputError
from .dataset import DicomFile, Slice, dicom_error_context

try:
    from pydicom.pixels import apply_color_lut, convert_color_space, pixel_array
except ImportError:  # pydicom 2
    from pydicom.pixel_data_handlers.util import apply_color_lut, convert_color_space  # type: ignore[no-redef]

    def pixel_array(dataset: pydicom.Dataset, raw: bool) -> np.ndarray:  # type: ignore[misc]
        return dataset.pixel_array


_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_ENCAPSULATED_UNCOMPRESSED = "1.2.840.10008.1.2.1.98"
_RLE_HEADER_BYTES = 64


def iter_slice_pixels(slices: Iterable[Slice]) -> Iterator[np.ndarray]:
    """Yield the stored values (rows, columns), or the RGB values (rows, columns, 3), of each slice."""
    for file, file_slices in groupby(slices, key=lambda dicom_slice: dicom_slice.file):
        yield from _iter_frames(file, [dicom_slice.frame_index for dicom_slice in file_slices])


def _iter_frames(file: DicomFile, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    location = file.locate_pixel_data()
    with dicom_error_context(file.path):
        palette = _build_palette(file.header)
        stream = io.BytesIO(pydicom.dcmread(file.path).PixelData) if file.is_deflated else file.path.open("rb")
    with stream:
        for frame_index in frame_indices:
            with dicom_error_context(file.path):
                if isinstance(location, int):
                    byte_offset, bit_offset = divmod(frame_index * file.frame_bit_count, 8)
                    data = _read_range(stream, location + byte_offset, (bit_offset + file.frame_bit_count + 7) // 8)
                    frame = _decode_native(file, data, bit_offset)
                else:
                    data = b"".join(_read_range(stream, *fragment) for fragment in location[frame_index])
                    frame = _decode_encapsulated(file, data)
                frame = frame if palette is None else palette[frame]
            yield frame


def _read_range(stream: BinaryIO, offset: int, length: int) -> bytes:
    stream.seek(offset)
    return stream.read(length)


def _decode_native(file: DicomFile, data: bytes, bit_offset: int = 0) -> np.ndarray:
    if file.header.BitsAllocated == 1:  # these frames need not start at a byte boundary, which pydicom 2 requires
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return bits[bit_offset : bit_offset + file.frame_bit_count].reshape(file.shape)
    if file.header.get("SamplesPerPixel", 1) == 1:  # building a dataset would take several times as long
        byte_order = ">" if file.syntax == uid.ExplicitVRBigEndian else "<"
        dtype = f"{byte_order}{'i' if file.header.PixelRepresentation else 'u'}{file.header.BitsAllocated // 8}"
        return _normalize_samples(file, np.frombuffer(data, dtype).reshape(file.shape))
    syntax = file.syntax if file.syntax == uid.ExplicitVRBigEndian else uid.ExplicitVRLittleEndian
    return _decode_with_pydicom(file, _build_single_frame(file, data, syntax))


def _decode_encapsulated(file: DicomFile, data: bytes) -> np.ndarray:
    if file.syntax == _DEFLATED_FRAMES:
        return _decode_native(file, zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, file.frame_bit_count // 8 + 1))
    if file.syntax == _ENCAPSULATED_UNCOMPRESSED:
        return _decode_native(file, data)
    if not file.syntax.is_transfer_syntax:
        raise InputError(f"The transfer syntax {file.syntax} is not supported. Export the file uncompressed.")
    if file.syntax == uid.JPEGBaseline8Bit:
        return _decode_baseline_jpeg(file, data)
    if file.header.BitsAllocated == 1 and file.syntax != uid.RLELossless:  # GDCM has no 1-bit JPEG 2000
        with Image.open(io.BytesIO(data), formats=["JPEG2000"]) as image:
            return (np.asarray(image) != 0).astype(np.uint8).reshape(file.shape)
    dataset = _build_single_frame(file, encapsulate([data]), file.syntax)
    if file.syntax != uid.RLELossless:
        return _convert_to_rgb(file.header, _decode_with_gdcm(dataset))
    if file.header.BitsAllocated == 1:  # encoders differ: a byte per pixel, or packed bits
        try:
            return _decode_with_pydicom(file, dataset)
        except (RuntimeError, ValueError):
            size = ((file.frame_bit_count + 7) // 8, 1)
            return _decode_native(file, Image.frombytes("L", size, data[_RLE_HEADER_BYTES:], "packbits", "L").tobytes())
    return _decode_with_pydicom(file, dataset)


def _build_single_frame(file: DicomFile, data: bytes, syntax: uid.UID) -> pydicom.Dataset:
    """Wrap one frame in a dataset, because GDCM and pydicom 2 decode only complete datasets."""
    header, dataset = file.header, pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.is_little_endian, dataset.is_implicit_VR = syntax.is_little_endian, False
    dataset.Rows, dataset.Columns = file.shape
    dataset.SamplesPerPixel = header.get("SamplesPerPixel", 1)
    dataset.PhotometricInterpretation = header.PhotometricInterpretation
    dataset.PlanarConfiguration = header.get("PlanarConfiguration") or 0
    dataset.PixelRepresentation = header.PixelRepresentation
    dataset.BitsAllocated = max(header.BitsAllocated, 8)
    dataset.BitsStored = header.BitsStored
    dataset.HighBit = header.BitsStored - 1
    dataset.add(pydicom.DataElement("PixelData", "OB", data, is_undefined_length=syntax.is_compressed))
    return dataset


def _decode_with_pydicom(file: DicomFile, dataset: pydicom.Dataset) -> np.ndarray:
    pixels = pixel_array(dataset, raw=True).reshape(file.shape + (3,) * (dataset.SamplesPerPixel > 1))
    return _convert_to_rgb(file.header, _normalize_samples(file, pixels))


def _normalize_samples(file: DicomFile, pixels: np.ndarray) -> np.ndarray:
    """Convert to native byte order, and replace the bits above BitsStored, which may hold overlays, by the sign."""
    pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    unused_bit_count = file.header.BitsAllocated - file.header.BitsStored
    return (pixels << unused_bit_count) >> unused_bit_count if unused_bit_count else pixels


def _decode_with_gdcm(dataset: pydicom.Dataset) -> np.ndarray:
    import SimpleITK as sitk

    dataset.preamble = bytes(128)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    # With these values GDCM applies no color conversion.
    dataset.PhotometricInterpretation = "MONOCHROME2" if dataset.SamplesPerPixel == 1 else "RGB"
    dataset.PlanarConfiguration = 0
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory) / "frame.dcm")
        dataset.save_as(path)
        try:
            return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))[0])
        except RuntimeError as error:
            syntax_name = dataset.file_meta.TransferSyntaxUID.name
            raise InputError(f"GDCM cannot decode a frame as {syntax_name}. Export the file uncompressed.") from error


def _decode_baseline_jpeg(file: DicomFile, data: bytes) -> np.ndarray:
    """Call Pillow directly, because pydicom 2 and 3 resolve the color space of a JPEG differently."""
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        if image.size != file.shape[::-1]:
            raise InputError(f"A frame has the size {image.size}, but the header declares {file.shape[::-1]}.")
        components = getattr(image, "layer", [])
        has_rgb_ids = bytes(component[0] for component in components) == b"RGB"
        is_unmarked = not (image.info.keys() & {"jfif", "adobe"} or has_rgb_ids)
        if file.header.PhotometricInterpretation == "RGB" and is_unmarked:
            image.draft("YCbCr", image.size)  # libjpeg assumes YCbCr; requesting that skips its conversion
        return np.asarray(image)


def _convert_to_rgb(header: pydicom.Dataset, pixels: np.ndarray) -> np.ndarray:
    is_ybr = header.PhotometricInterpretation.startswith("YBR_FULL")
    return convert_color_space(pixels, "YBR_FULL", "RGB") if is_ybr else pixels


def _build_palette(header: pydicom.Dataset) -> np.ndarray | None:
    """Return the 8-bit RGB color of each stored value, or its intensity if the palette is gray."""
    if header.PhotometricInterpretation != "PALETTE COLOR" or header.get("Modality") == "SEG":
        return None
    colors = apply_color_lut(np.arange(2 ** min(header.BitsAllocated, 16), dtype=np.uint16), header)[:, :3]
    colors = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
    return colors[:, 0] if (colors == colors[:, :1]).all() else colors
