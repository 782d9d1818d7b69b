"""Write files as scanners and planning systems do, from the formats' rules and without the product's readers."""

import warnings
import zlib

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

PATIENT = {"PatientName": "Confidential^Person", "PatientID": "ID-8675309"}
FLIP = np.array([-1.0, -1.0, 1.0])


def make_dataset(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def write_dicom(path, modality, pixels=None, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """`pixels` are (frames, rows, columns), with a last axis for color. `attributes` replace the defaults."""
    classes = {"CT": uid.CTImageStorage, "RTSTRUCT": uid.RTStructureSetStorage, "SEG": uid.SegmentationStorage}
    defaults = {
        **PATIENT,
        "Modality": modality,
        "SOPClassUID": classes.get(modality, uid.UltrasoundMultiFrameImageStorage),
        "SOPInstanceUID": uid.generate_uid(entropy_srcs=[str(path)]),
        "SeriesInstanceUID": "1.2.3",
        **({} if pixels is None else _build_pixel_module(pixels)),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pydicom 2 needs the two flags that pydicom 3 deprecates
        dataset = make_dataset(**defaults | attributes)
        dataset.file_meta, dataset.preamble = FileMetaDataset(), bytes(128)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.is_little_endian, dataset.is_implicit_VR = True, syntax == uid.ImplicitVRLittleEndian
        if syntax.is_compressed:
            dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        path.parent.mkdir(parents=True, exist_ok=True)
        pydicom.dcmwrite(path, dataset)
    return path


def _build_pixel_module(pixels):
    bits, color = 8 * pixels.itemsize, pixels.ndim == 4
    return {
        "NumberOfFrames": len(pixels),
        "Rows": pixels.shape[1],
        "Columns": pixels.shape[2],
        "SamplesPerPixel": 3 if color else 1,
        "PhotometricInterpretation": "RGB" if color else "MONOCHROME2",
        **({"PlanarConfiguration": 0} if color else {}),
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": pixels.tobytes(),
    }


def make_ultrasound_region(left, top, width, height, spacing_mm=0.5, **attributes):
    """Return an item of SequenceOfUltrasoundRegions."""
    corners = {"MinX0": left, "MinY0": top, "MaxX1": left + width - 1, "MaxY1": top + height - 1}
    defaults = {f"RegionLocation{name}": value for name, value in corners.items()}
    defaults |= {"RegionSpatialFormat": 1, "RegionDataType": 1}
    for axis in "XY":
        defaults |= {f"PhysicalUnits{axis}Direction": 3, f"PhysicalDelta{axis}": spacing_mm / 10}
    return make_dataset(**defaults | attributes)


def write_ct(directory, voxels, heights_mm=None, stem="ct", **attributes):
    """Write axial slices of 1 x 2 mm pixels, from superior to inferior. Stored values are HU + 1000."""
    heights_mm = 3.0 * np.arange(len(voxels)) if heights_mm is None else heights_mm
    geometry = {"PixelSpacing": [2, 1], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "FrameOfReferenceUID": "1.9"}
    for number, (pixels, height) in enumerate(zip(voxels[::-1], heights_mm[::-1], strict=True)):
        specific = geometry | {"ImagePositionPatient": [10, 20, height], "RescaleSlope": 1, "RescaleIntercept": -1000}
        write_dicom(
            directory / f"{stem}{number}", "CT", (pixels[None] + 1000).astype(np.uint16), **specific | attributes
        )
    return directory


def write_rtstruct(path, rois, **attributes):
    """`rois` maps each name to its closed contours, each (n, 3) in RAS."""

    def make_contour_item(points):
        data = [f"{x:.3f}" for x in (points * FLIP).ravel()]
        return make_dataset(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points), ContourData=data)

    numbered = list(enumerate(rois.items(), start=3))
    names = [make_dataset(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID="1.9") for n, (name, _) in numbered]
    shapes = [
        make_dataset(ReferencedROINumber=n, ContourSequence=list(map(make_contour_item, roi)))
        for n, (_, roi) in numbered[::-1]
    ]
    attributes |= {"StructureSetROISequence": names, "ROIContourSequence": shapes}
    return write_dicom(path, "RTSTRUCT", syntax=uid.ImplicitVRLittleEndian, **attributes)


def compute_slice_contours(mask):
    """Trace each slice of a `Volume`."""
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges2D, vtkStripper

    contours = []
    for k, layer in enumerate(mask.voxels):
        joined = vtkStripper()
        joined.SetMaximumLength(10**5)
        joined.SetInputData(_extract_isosurface(vtkFlyingEdges2D(), np.pad(layer, 1)[np.newaxis]))
        joined.Update()
        for number in range(joined.GetOutput().GetNumberOfCells()):
            ijk = vtk_to_numpy(joined.GetOutput().GetCell(number).GetPoints().GetData()) - (1, 1, -k)
            contours.append(ijk @ mask.ijk_to_ras[:3, :3].T + mask.ijk_to_ras[:3, 3])
    return contours


def _extract_isosurface(edges, voxels):
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData

    image = vtkImageData()
    image.SetDimensions(voxels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.astype(np.float32).ravel(), deep=True))
    edges.SetInputData(image)
    edges.SetValue(0, 0.5)
    edges.Update()
    return edges.GetOutput()


def write_surface(path, mask, space="LPS", stated=True):
    """Write the surface of a `Volume`, in the format that the path's suffix names."""
    from vtkmodules import vtkIOGeometry, vtkIOLegacy, vtkIOPLY, vtkIOXML
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkCommonCore import vtkStringArray
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

    surface = _extract_isosurface(vtkFlyingEdges3D(), np.pad(mask.voxels, 1))
    points = vtk_to_numpy(surface.GetPoints().GetData())
    points[:] = ((points - 1) @ mask.ijk_to_ras[:3, :3].T + mask.ijk_to_ras[:3, 3]) * (FLIP if space == "LPS" else 1)
    writer = {
        ".stl": vtkIOGeometry.vtkSTLWriter,
        ".ply": vtkIOPLY.vtkPLYWriter,
        ".vtk": vtkIOLegacy.vtkPolyDataWriter,
        ".vtp": vtkIOXML.vtkXMLPolyDataWriter,
    }[path.suffix]()
    if path.suffix == ".vtp":
        field = vtkStringArray()
        field.SetName("SPACE")
        field.InsertNextValue(space)
        surface.GetFieldData().AddArray(field)
    else:
        writer.SetFileTypeToBinary()
        comment = f"3D Slicer output. SPACE={space}" if stated else "Exported"
        (writer.AddComment if path.suffix == ".ply" else writer.SetHeader)(comment)
    if path.suffix == ".vtk":
        writer.SetFileVersion(42)  # as Slicer does
    writer.SetFileName(str(path))
    writer.SetInputData(surface)
    writer.Write()
    return path


def format_matrix(matrix):
    return " ".join(f"{x:.10g}" for x in np.ravel(matrix))


def write_plus(path, frames, times_s, transforms=None, invalid=(), orientation="MF", shape=None):
    """Write an .igs.mha or .igs.nrrd.

    `transforms` maps names to a matrix for each frame, and `invalid` lists the (name, frame) that are flagged.
    Given their `shape`, the frames may be omitted and appended later.
    """
    (rows, columns), count, fields = shape or frames[0].shape, len(times_s), {}
    for n, time_s in enumerate(times_s):
        specific = {"Timestamp": f"{time_s:.6f}", "ImageStatus": "INVALID" if ("Image", n) in invalid else "OK"}
        for name, matrices in (transforms or {}).items():
            specific[f"{name}Transform"] = format_matrix(np.eye(4) if (name, n) in invalid else matrices[n])
            specific[f"{name}TransformStatus"] = "INVALID" if (name, n) in invalid else "OK"
        fields |= {f"Seq_Frame{n:04d}_{name}": text for name, text in specific.items()}
    packed = zlib.compress(np.array(frames, np.uint8).tobytes(), 1, wbits=15 if path.suffix == ".mha" else 31)
    if path.suffix == ".mha":
        lines = ["ObjectType = Image", "NDims = 3", "BinaryData = True", "CompressedData = True"]
        lines += [f"CompressedDataSize = {len(packed)}"]
        lines += [f"DimSize = {columns} {rows} {count}", "ElementSpacing = 1 1 1", "ElementType = MET_UCHAR"]
        fields |= {"UltrasoundImageOrientation": orientation, "ElementDataFile": "LOCAL"}
        lines += [f"{name} = {text}" for name, text in fields.items()]
    else:
        lines = ["NRRD0004", "dimension: 3", "encoding: gz", "kinds: domain domain list", "type: uint8"]
        lines += [f"sizes: {columns} {rows} {count}", "space dimension: 2", "space directions: (1,0) (0,1) none"]
        lines += [f"ultrasound image orientation:={orientation}", *(f"{k}:={text}" for k, text in fields.items()), ""]
    path.write_bytes("\n".join([*lines, ""]).encode() + packed)
    return path


def write_plus_config(path, transforms, clips=None, orientation="MF"):
    """`transforms` maps (from, to) to a matrix, and `clips` a video source to (left, top, width, height)."""
    sources = "".join(
        f'<DataSource Type="Video" Id="{name}" PortUsImageOrientation="{orientation}" '
        f'ClipRectangleOrigin="{left} {top} 0" ClipRectangleSize="{width} {height} 1"/>'
        for name, (left, top, width, height) in (clips or {}).items()
    )
    matrices = "".join(
        f'<Transform From="{a}" To="{b}" Matrix="{format_matrix(m)}"/>' for (a, b), m in transforms.items()
    )
    path.write_text(
        f"<PlusConfiguration><DataCollection><Device><DataSources>{sources}</DataSources></Device></DataCollection>"
        f"<CoordinateDefinitions>{matrices}</CoordinateDefinitions></PlusConfiguration>"
    )
    return path


def format_probe_file(planes):
    """Return a probe file with the poses of `ImagePlane`s."""
    return "".join(
        f"[[view]]\norigin_ras = {plane.origin_ras.tolist()}\n"
        f"across = {plane.pixel_axes_ras[0].tolist()}\ndown = {plane.pixel_axes_ras[1].tolist()}\n"
        for plane in planes
    )


def write_side_by_side_dicom(directory, recordings):
    """Rewrite two recordings as one clip with a margin for text. Returns the options of `track`."""
    frames = np.array([np.hstack([a.pixels, b.pixels]) for a, b in zip(*recordings, strict=True)])
    (rows, columns), spacing_mm = recordings[0].planes[0].shape, recordings[0].planes[0].spacing_mm[0]
    clip = write_dicom(
        directory / "clip.dcm",
        "US",
        np.pad(frames, ((0, 0), (24, 8), (16, 4)), constant_values=255),
        FrameTimeVector=[f"{step:.4f}" for step in 1000 * np.diff(recordings[0].times_s, prepend=0)],
        SequenceOfUltrasoundRegions=[
            make_ultrasound_region(16 + n * columns, 24, columns, rows, spacing_mm) for n in (0, 1)
        ],
    )
    (directory / "probe.toml").write_text(format_probe_file(recording.planes[0] for recording in recordings))
    return {"planes": [clip], "probe": directory / "probe.toml"}


def write_moving_probe_plus(directory, recordings, amplitude_px=6):
    """Rewrite two recordings as PLUS would store them from a probe that oscillates along their intersection.

    The tracking camera moves as well, which the reference marker compensates. Returns the options of `track`.
    """
    planes, times_s = [recording.planes[0] for recording in recordings], recordings[0].times_s
    rows, columns = planes[0].shape[0] - amplitude_px, planes[0].shape[1]
    tops = np.round(amplitude_px * np.sin(2.0 * times_s) ** 2).astype(int)
    pairs = zip(tops, *recordings, strict=True)
    frames = [np.hstack([a.pixels, b.pixels])[top : top + rows] for top, a, b in pairs]
    probe_to_room = np.array(
        [make_rigid_transform(25, (40, -70, 10) + top * planes[0].pixel_axes_ras[1]) for top in tops]
    )
    room_to_tracker = np.array([make_rigid_transform(50 + time_s, (5 * time_s, 100, -900)) for time_s in times_s])
    transforms = {"ProbeToTracker": room_to_tracker @ probe_to_room, "ReferenceToTracker": room_to_tracker}
    to_probe = np.linalg.inv(make_rigid_transform(25, (40, -70, 10)))
    sides = list(enumerate(("Left", "Right")))
    config = write_plus_config(
        directory / "plus.xml",
        {(f"{side}Image", "Probe"): to_probe @ planes[n].ijk_to_ras for n, side in sides},
        {f"{side}Video": (n * columns, 0, columns, rows) for n, side in sides},
    )
    path = write_plus(directory / "sweep.igs.mha", np.flip(frames, 1), times_s, transforms, orientation="MN")
    return {"planes": [path], "plus_config": config}


def write_model_rtstruct(directory, model):
    return write_rtstruct(directory / "RS.dcm", {"GTV": compute_slice_contours(model.mask)})


def write_model_stl(directory, model):
    return write_surface(directory / "GTV.stl", model.mask)


def make_rigid_transform(angle_deg, shift):
    """Return a rigid transform that rotates about an oblique axis."""
    from scipy.spatial.transform import Rotation

    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(angle_deg * np.array([1, 2, 2]) / 3, degrees=True).as_matrix()
    matrix[:3, 3] = shift
    return matrix


def make_square(side_mm, z_mm, center=(20, -10)):
    """Return an axial square contour, (4, 3) in RAS."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * side_mm / 2 + center
    return np.column_stack([corners, np.full(4, z_mm)])


def write_seg(path, masks, origins_lps, orientation=(1, 0, 0, 0, 1, 0), **pixel_measures):
    """Write a binary DICOM SEG with one segment, and a frame for each mask. The default pixel spacing is 1 mm."""
    masks = np.array(masks, np.uint8)
    shared_group = make_dataset(
        PixelMeasuresSequence=[make_dataset(**{"PixelSpacing": [1, 1]} | pixel_measures)],
        PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=list(orientation))],
        SegmentIdentificationSequence=[make_dataset(ReferencedSegmentNumber=1)],
    )
    positions = [make_dataset(ImagePositionPatient=list(map(float, origin))) for origin in origins_lps]
    return write_dicom(
        path,
        "SEG",
        masks,
        SegmentationType="BINARY",
        SegmentSequence=[make_dataset(SegmentNumber=1, SegmentLabel="GTV")],
        SharedFunctionalGroupsSequence=[shared_group],
        PerFrameFunctionalGroupsSequence=[make_dataset(PlanePositionSequence=[position]) for position in positions],
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelData=np.packbits(masks, bitorder="little").tobytes(),
    )
