"""The images of a plan's report: the skin map, and CT sections with the probe, its fans and the beams."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree

from ..data import Frame, ImagePlane, Volume
from ..data.segment_mask import SegmentMask
from ..planning.plan import Plan
from ..simulation.acoustic_window.results import Exclusion
from ..simulation.anatomy.body_surface import SPACING_MM, get_body_surface
from ..simulation.grids import compute_foreground_points, normalize_vectors
from ..simulation.settings import SimulationSettings
from ..simulation.ultrasound.field_of_view import FieldOfView
from ..simulation.ultrasound.placement import compute_lateral_axis
from ..simulation.ultrasound.probe_pose import ProbePose
from .annotations import ImageAnnotation
from .ct_window import render_ct_section
from .thumbnails import Thumbnail, build_closed_path, encode_data_url

type Color = tuple[int, int, int]

_NEUTRAL: Color = (176, 176, 176)
_BEAM: Color = (230, 110, 30)
QUALITY_COLORS: tuple[Color, Color] = ((20, 90, 70), (190, 255, 120))
EXCLUSION_COLORS: dict[str, tuple[Color, tuple[Exclusion, ...]]] = {
    "bone": ((255, 250, 235), (Exclusion.BONE,)),
    "lung or gas": ((110, 170, 235), (Exclusion.GAS,)),
    "shadowed or out of plane": ((190, 120, 175), (Exclusion.SHADOWED, Exclusion.OUT_OF_PLANE)),
    "in a beam": (_BEAM, (Exclusion.IN_BEAM,)),
    "too deep, no contact or no access": (_NEUTRAL, ()),
}

_IMAGE_PX = 280
_LABEL_PX = 17
_BEAM_GRID_PX = 70
_BEAM_OPACITY = 0.3
_MARGIN_MM = 25.0
_MAX_BODY_WIDTH_MM = 520.0
_SKIN_MAP_WIDTH_MM = 300.0
_MARCH_STEP_COUNT = 60
_RIGHT, _ANTERIOR, _SUPERIOR = np.eye(3)
_SIDE_NAMES = (("left", "right"), ("posterior", "anterior"))


def render_overview_images(plan: Plan) -> list[Thumbnail]:
    """Return the skin map from above and from the tumor's side, and a transverse and a longitudinal CT section."""
    surface, tumor_ras, up_ras = get_body_surface(plan.search.ct), plan.search.model.centroid_ras, plan.treatment.up_ras
    body_ras = compute_foreground_points(Volume(surface.mask, surface.depth.ijk_to_ras))
    body_ras = body_ras[np.abs(body_ras[:, 2] - tumor_ras[2]) < 2 * _MARGIN_MM]
    center_ras = np.append((body_ras.min(axis=0) + body_ras.max(axis=0))[:2] / 2, tumor_ras[2])
    width_mm = min(np.ptp(body_ras[:, :2], axis=0).max(), _MAX_BODY_WIDTH_MM) + 4 * _MARGIN_MM
    target_ras = plan.placements[0].window.placement.skin_ras if plan.placements else tumor_ras
    side_ras = np.cross(up_ras, _SUPERIOR)
    side_ras = np.copysign(1, (target_ras - center_ras) @ side_ras) * side_ras
    images = [_render_skin_map(plan, (center_ras + tumor_ras) / 2, view_ras) for view_ras in (up_ras, side_ras)]

    # The longitudinal section is the one that is nearer to the probe axis.
    is_coronal = abs(target_ras[0] - tumor_ras[0]) > abs(target_ras[1] - tumor_ras[1])
    column_ras = -_RIGHT if is_coronal else -_ANTERIOR
    longitudinal_center_ras = tumor_ras + ((center_ras - tumor_ras) @ column_ras) * column_ras
    for plane in (
        _build_plane(center_ras, -_RIGHT, -_ANTERIOR, width_mm),
        _build_plane(longitudinal_center_ras, column_ras, -_SUPERIOR, width_mm),
    ):
        images.append(_render_section(plan, plane, (0, 1)))
    return images


def render_plane_images(plan: Plan) -> list[Thumbnail]:
    """Return the CT and the simulated frame in each image plane of the best placement."""
    best = plan.placements[0]
    placement, thumbnails = best.window.placement, []
    start_mm, end_mm = -1.5 * _MARGIN_MM, ((_build_fan(plan, 0) - placement.skin_ras) @ placement.axis_ras).max() + 5
    center_ras = placement.skin_ras + (start_mm + end_mm) / 2 * placement.axis_ras
    for index, lateral_ras in enumerate(placement.compute_lateral_axes()):
        plane = _build_plane(center_ras, lateral_ras, placement.axis_ras, end_mm - start_mm)
        section = _render_section(plan, plane, (index,))
        thumbnails.append(_rename(section, f"Plane {index + 1}: CT"))
        image = _resample_frame(best.prediction.frames[index], plane, np.array(plan.settings.setup_error_mm))
        thumbnails.append(
            _rename(replace(section, url=encode_data_url(image), contour_paths={}), f"Plane {index + 1}: simulated")
        )
    return thumbnails


def _render_skin_map(plan: Plan, center_ras: np.ndarray, view_ras: np.ndarray) -> Thumbnail:
    """Color an orthographic view from the direction `view_ras` by the searched position nearest to each pixel."""
    search, surface = plan.search, get_body_surface(plan.search.ct)
    camera_ras = center_ras + ((search.ct.corners_ras - center_ras) @ view_ras).max() * view_ras
    plane = _build_plane(camera_ras, np.cross(_SUPERIOR, view_ras), -_SUPERIOR, _SKIN_MAP_WIDTH_MM)
    points_ras = plane.compute_pixel_centers_ras().reshape(-1, 3)
    is_marching = np.ones(len(points_ras), bool)
    for _ in range(_MARCH_STEP_COUNT):  # sphere tracing
        marching_ras = points_ras[is_marching]
        depths_mm = surface.depth.sample_nearest(marching_ras)
        is_outside = (depths_mm < 0) | ~surface.is_scanned(marching_ras)
        points_ras[is_marching] -= (is_outside * np.maximum(-depths_mm, SPACING_MM))[:, None] * view_ras
        is_marching[is_marching] = is_outside
    hit_ras = points_ras[~is_marching]
    depths_mm = surface.depth.sample(hit_ras)
    is_skin = depths_mm < 2 * SPACING_MM
    normals = surface.compute_normals(hit_ras)
    hit_ras += (is_skin * depths_mm / np.maximum(normals @ view_ras, 0.5))[:, None] * view_ras

    skin_map = search.skin_map
    colors = np.tile(np.array(_NEUTRAL, float), (len(skin_map.quality), 1))
    for color, exclusions in EXCLUSION_COLORS.values():
        colors[[exclusion in exclusions for exclusion in skin_map.exclusions]] = color
    is_usable = skin_map.exclusions == Exclusion.NONE
    weights = skin_map.quality[is_usable, None] / max(skin_map.quality.max(), 1e-9)
    colors[is_usable] = (1 - weights) * QUALITY_COLORS[0] + weights * QUALITY_COLORS[1]
    _, indices = KDTree(normalize_vectors(skin_map.points_ras - search.aim_ras)).query(
        normalize_vectors(hit_ras - search.aim_ras)
    )
    is_searched = is_skin & (np.linalg.norm(skin_map.points_ras[indices] - hit_ras, axis=1) < _MARGIN_MM)
    shading = np.where(is_skin, 0.55 + 0.45 * np.abs(normals @ view_ras), 0.35)
    pixels = np.zeros((len(points_ras), 3), np.uint8)
    pixels[~is_marching] = shading[:, None] * np.where(is_searched[:, None], colors[indices], _NEUTRAL)

    image = Image.fromarray(pixels.reshape(*plane.shape, 3))
    drawing, font = ImageDraw.Draw(image), ImageFont.load_default(_LABEL_PX)
    for rank, item in enumerate(plan.placements, 1):
        skin_ras = item.window.placement.skin_ras
        if surface.compute_normals(skin_ras) @ view_ras > 0.1:
            position_px = tuple(plane.to_pixel(skin_ras)[:2])
            drawing.circle(position_px, 0.55 * _LABEL_PX, "white", "black")
            drawing.text(position_px, str(rank), "black", font, "mm")
    thumbnail = Thumbnail(encode_data_url(image), *image.size, {}, ImageAnnotation.from_plane(plane))
    axis_index = int(np.abs(view_ras).argmax())
    return _rename(thumbnail, f"Skin, {_SIDE_NAMES[axis_index][int(view_ras[axis_index] > 0)]} view")


def _render_section(plan: Plan, plane: ImagePlane, fan_indices: tuple[int, ...]) -> Thumbnail:
    """Draw the tumor and the beams where they cut `plane`, and project the best placement onto it."""
    points_ras = plane.compute_pixel_centers_ras()
    pixels = np.repeat(render_ct_section(plan.search.ct, points_ras)[..., None], 3, axis=-1).astype(float)
    curves = {"tumor": list(SegmentMask.from_level_set(plan.search.model.signed_distance(points_ras)).contours)}
    if plan.treatment.beams:
        coordinates = np.linspace(0, _IMAGE_PX - 1, _BEAM_GRID_PX)
        grid_ras = plane.to_ras(np.stack(np.meshgrid(coordinates, coordinates), axis=-1)).reshape(-1, 3)
        distances_mm = np.min([beam.compute_point_distances_mm(grid_ras) for beam in plan.treatment.beams], axis=0)
        is_in_beam = (
            ndimage.zoom(distances_mm.reshape(_BEAM_GRID_PX, -1), _IMAGE_PX / _BEAM_GRID_PX, order=1, mode="nearest")
            < 0
        )
        pixels[is_in_beam] += _BEAM_OPACITY * (_BEAM - pixels[is_in_beam])
    if plan.placements:
        placement, transducer = plan.placements[0].window.placement, plan.search.transducer
        curves["fan"] = [plane.to_pixel(_build_fan(plan, index))[:, :2] for index in fan_indices]
        rim_ras = placement.skin_ras + transducer.housing_diameter_mm / 2 * compute_lateral_axis(
            placement.axis_ras, np.arange(0, 360, 10)
        )
        housing_px = plane.to_pixel(np.vstack([rim_ras, rim_ras - transducer.housing_length_mm * placement.axis_ras]))[
            :, :2
        ]
        curves["probe"] = [housing_px[ConvexHull(housing_px).vertices]]
    paths = {style: "".join(build_closed_path(curve + 0.5) for curve in items) for style, items in curves.items()}
    image = Image.fromarray(pixels.astype(np.uint8))
    return Thumbnail(encode_data_url(image), *image.size, paths, ImageAnnotation.from_plane(plane))


def _build_fan(plan: Plan, plane_index: int) -> np.ndarray:
    """Return the (n, 3) boundary of a field of view of the best placement."""
    window = plan.placements[0].window
    axis_ras, lateral_ras = window.placement.axis_ras, window.placement.compute_lateral_axes()[plane_index]
    pose = ProbePose(window.placement.skin_ras + window.depth_mm * axis_ras, axis_ras, lateral_ras, window.depth_mm)
    return FieldOfView(
        pose, SimulationSettings(transducer=plan.settings.transducer), plan.search.model.radius_mm
    ).outline_ras


def _resample_frame(frame: Frame, plane: ImagePlane, setup_error_mm: np.ndarray) -> Image.Image:
    coordinates = frame.plane.to_pixel(plane.compute_pixel_centers_ras() + setup_error_mm)
    return Image.fromarray(ndimage.map_coordinates(frame.pixels, [coordinates[..., 1], coordinates[..., 0]], order=1))


def _build_plane(center_ras: np.ndarray, column_ras: np.ndarray, row_ras: np.ndarray, width_mm: float) -> ImagePlane:
    spacing_mm = width_mm / (_IMAGE_PX - 1)
    origin_ras = center_ras - width_mm / 2 * (column_ras + row_ras)
    return ImagePlane.from_steps(origin_ras, spacing_mm * column_ras, spacing_mm * row_ras, (_IMAGE_PX, _IMAGE_PX))


def _rename(thumbnail: Thumbnail, name: str) -> Thumbnail:
    return replace(thumbnail, annotation=replace(thumbnail.annotation, plane_name=name))
