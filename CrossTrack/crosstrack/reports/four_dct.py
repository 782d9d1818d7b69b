"""The report of a 4DCT motion analysis: trajectory, volumes, registration checks, and the contour on every phase."""

import numpy as np
from PIL import Image

from ..data import ImagePlane, Volume
from ..data.segment_mask import SegmentMask
from ..io.results.run_record import RunRecord
from ..qa.formatting import AXIS_LABELS
from ..simulation.grids import compute_foreground_points
from ..simulation.motion.analysis import MotionAnalysis, compute_hysteresis_mm
from ..simulation.motion.result import ITV, MotionResult
from ..simulation.registration.checks import PropagatedContour
from .annotations import ImageAnnotation
from .charts import Chart, Series
from .ct_window import render_ct_section
from .provenance import Provenance
from .render import Page, render_page
from .signature import SignatureBlock
from .thumbnails import Thumbnail, build_closed_path, encode_data_url

_SECTION_PX = 200
_MARGIN_MM = 5.0
# The RAS axes that decrease along the columns and the rows, as in radiological convention, and the normal axis.
_SECTION_AXES = ((0, 1, 2), (0, 2, 1), (1, 2, 0))


def render_motion_page(result: MotionResult, record: RunRecord, signature: SignatureBlock | None = None) -> Page:
    """Return the page. It contains no path, and no name but those of the points and of `signature`."""
    analysis = result.analysis
    tumor_values = {}
    if result.structures:
        itv = result.structures[ITV]
        tumor_values = {
            "chart": _build_trajectory_chart(analysis),
            "sections": [(contour, _render_sections(contour, itv)) for contour in analysis.contours],
        }
    return render_page(
        "four_dct.html",
        "4DCT motion analysis",
        signature,
        result=result,
        analysis=analysis,
        axis_labels=AXIS_LABELS,
        point_rows=_build_point_rows(result),
        provenance=Provenance(record),
        **tumor_values,
    )


def _build_trajectory_chart(analysis: MotionAnalysis) -> Chart:
    percents = np.array(analysis.phases.percents)
    displacements_mm = analysis.trajectory_ras - analysis.mid_position_ras
    series = [
        Series(label, percents, displacements_mm[:, axis], f"color-{axis}", "curve")
        for axis, label in enumerate(("Right", "Anterior", "Superior"))
    ]
    return Chart("Centroid relative to the mid-position", "Phase (%)", "Displacement (mm)", series, min_y_span=4)


def _build_point_rows(result: MotionResult) -> list[dict]:
    analysis = result.analysis
    return [
        {
            "name": name,
            "peak_to_peak_mm": np.ptp(trajectory_ras, axis=0).tolist(),
            "hysteresis_mm": compute_hysteresis_mm(analysis.phases.percents, trajectory_ras),
            "inconsistency_mm": max(float(points.inconsistency_mm[index]) for points in analysis.points),
            "unreliable_count": sum(not points.is_reliable[index] for points in analysis.points),
        }
        for index, (name, trajectory_ras) in enumerate(
            zip(result.point_names, analysis.point_trajectories_ras.swapaxes(0, 1), strict=True)
        )
    ]


def _render_sections(contour: PropagatedContour, itv: Volume) -> list[Thumbnail]:
    """Return three sections through the tumor. Their in-plane extent is that of the grid of `itv` in every phase."""
    interior_ras = compute_foreground_points(contour.mask)
    # The centroid of a concave tumor may be outside it.
    crossing_ras = interior_ras[np.linalg.norm(interior_ras - contour.centroid_ras, axis=1).argmin()]
    half_width_mm = np.ptp(itv.corners_ras, axis=0).max() / 2 + _MARGIN_MM
    steps_ras = -2 * half_width_mm / (_SECTION_PX - 1) * np.eye(3)
    sections = []
    for column_axis, row_axis, normal_axis in _SECTION_AXES:
        origin_ras = itv.corners_ras.mean(axis=0) + half_width_mm
        origin_ras[normal_axis] = crossing_ras[normal_axis]
        plane = ImagePlane.from_steps(origin_ras, steps_ras[column_axis], steps_ras[row_axis], (_SECTION_PX,) * 2)
        points_ras = plane.compute_pixel_centers_ras()
        paths = {}
        for style, mask in (("itv", itv), ("gtv", contour.mask)):
            curves = SegmentMask.from_level_set(0.5 - mask.sample(points_ras)).contours
            paths[style] = "".join(build_closed_path(curve + 0.5) for curve in curves)
        image = Image.fromarray(render_ct_section(contour.ct, points_ras))
        sections.append(Thumbnail(encode_data_url(image), *image.size, paths, ImageAnnotation.from_plane(plane)))
    return sections
