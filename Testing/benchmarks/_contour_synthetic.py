"""Clips with exact masks for targets that the public sets do not contain, composed from public images."""

import cv2
import numpy as np
from scipy import ndimage

from crosstrack.imaging.level_sets import blur_image
from support.contour_phantoms import make_texture

from ._contour_clips import Clip

_MR_PIXEL_MM = 1.5


def make_mr_clip(ct, seed, *, is_vessel=False, frame_count=30):
    """Return a sagittal cine of a lesion in the liver of the volume `ct`, with the contrast and noise of low-field MR.

    Respiration translates and compresses the organs, also through the plane, and the body wall is static. The lesion
    is a lobulated tumor, or an oblique vessel whose signal falls to between 15% and 40% about once in ten frames.
    """
    rng = np.random.default_rng(seed)
    center = np.array([62, 14, -240]) + rng.uniform(-1, 1, 3) * (15, 30, 20)
    rows, columns = np.indices((112, 112))
    offsets = _MR_PIXEL_MM * np.dstack([0 * rows, columns - 56, 56 - rows])
    amplitude_mm = rng.uniform((-4, -5, -22), (4, 5, -8))
    radii_mm = (
        rng.uniform(3.5, 7) * np.array([1, 1, 1.3]) if is_vessel else rng.uniform(7, 20) * rng.uniform(0.8, 1.2, 3)
    )
    contrast = rng.uniform(0.4, 0.8) if is_vessel else rng.choice([-1, 1]) * rng.uniform(0.12, 0.35)
    lobes, lobe_phases = rng.normal(0, 1.8, (4, 3)), rng.uniform(0, 7, 4)
    period, phase, noise_sd, min_signal, obliquity = rng.uniform((12, 0, 0.03, 0.15, -1), (20, 3, 0.07, 0.4, 1))
    wall_mm = radii_mm[1] + rng.uniform(4, 50)
    organ_weight = 1 / (1 + np.exp(offsets[..., 1] - wall_mm))

    def render_slice(position):
        ijk = (center + position) @ ct.ras_to_ijk[:3, :3].T + ct.ras_to_ijk[:3, 3]
        hounsfield = ndimage.map_coordinates(ct.voxels, ijk.transpose(2, 0, 1)[::-1], float, order=1, mode="nearest")
        return np.interp(hounsfield, (-900, -200, -90, 20, 110, 250, 500), (0.05, 0.3, 1, 0.35, 0.5, 0.9, 0.3))

    frames, masks, body_wall = [], {}, render_slice(offsets)
    for index in range(frame_count):
        inhalation = np.sin(np.pi * index / period + phase) ** 2 - np.sin(phase) ** 2
        position = offsets - inhalation * amplitude_mm * (1 + offsets[..., 2:] / 200 + offsets[..., 1:2] / 300)
        unit = position / radii_mm
        if is_vessel:
            distance = np.hypot(unit[..., 1] - obliquity * unit[..., 0], unit[..., 2]) - 1
        else:
            distance = np.linalg.norm(unit, axis=2) - 1 + 0.07 * np.sin(unit @ lobes.T + lobe_phases).sum(axis=2)
        masks[index] = distance < 0
        signal = 1 - is_vessel * (1 - min_signal) * np.sin(np.pi * index / 10) ** 2
        alpha = np.clip(0.5 - distance * radii_mm[1] / 3, 0, 1)
        organs = (1 - alpha) * render_slice(position) + alpha * (0.47 + signal * contrast)
        image = blur_image(np.float32(organ_weight * organs + (1 - organ_weight) * body_wall), 0.7)
        image *= 1 + 0.08 * np.sin(rows / 14 + 0.4 * index) + 0.15 * (columns - 56) / 56
        frames.append(np.hypot(image + rng.normal(0, noise_sd, image.shape), rng.normal(0, noise_sd, image.shape)))
    return Clip(f"MR {seed}", np.float32(frames), masks, np.full(2, _MR_PIXEL_MM))


def make_vehicle_clip(video, seed, frame_count=24):
    """Return the target of the clip `video` at a rapidly changing size, in smoke, over a rapidly panning background."""
    rng = np.random.default_rng(seed)
    height, width = shape = video.frames.shape[1:]
    scales = np.geomspace(rng.uniform(0.2, 0.35), rng.uniform(0.6, 1.6), frame_count)
    pan, sway = rng.uniform((-14, -2), (14, 2)), rng.uniform((-90, -25), (90, 25))
    target_region = ndimage.binary_dilation(video.masks[len(video.frames) - 1], iterations=5)
    scenery = cv2.inpaint(video.frames[-1], np.uint8(target_region), 2, cv2.INPAINT_TELEA)
    smoke, max_opacity = np.sqrt(np.abs(make_texture(shape, rng, 3.0)) / 255), rng.uniform(0.3, 0.9)

    def warp(image, scale, source, target, border=cv2.BORDER_REFLECT):
        matrix = np.column_stack([scale * np.eye(2), target - scale * source])
        smoothed = blur_image(np.float32(image), 0.4 / min(scale, 1))
        return cv2.warpAffine(smoothed, matrix, (width, height), borderMode=border)

    frames, masks, frame_center = [], {}, np.array([width, height]) / 2
    for index, scale in enumerate(scales):
        source_index = round((len(video.frames) - 1) * (1 - index / frame_count))
        source = np.argwhere(video.masks[source_index]).mean(axis=0)[::-1]
        target = frame_center + sway * np.sin(index / 6) + rng.normal(0, 1, 2)
        scale *= np.sqrt(video.masks[0].sum() / video.masks[source_index].sum())
        alpha = warp(video.masks[source_index], scale, source, target, cv2.BORDER_CONSTANT)
        background = warp(scenery, 1 + index / 80, frame_center + index * pan, frame_center)
        image = alpha * warp(video.frames[source_index], scale, source, target) + (1 - alpha) * background
        plume = blur_image(np.roll(alpha, (round(20 * scale), round(50 * scale)), (0, 1)), 12 * scale)
        opacity = max_opacity * np.sin(np.pi * index / frame_count) * plume * np.roll(smoke, 3 * index, 1)
        frames.append(np.clip(image + opacity * (220 - image) + rng.normal(0, 2, shape), 0, 255))
        masks[index] = alpha > 0.5
    return Clip(f"vehicle {seed}", np.uint8(frames), masks, np.ones(2))
