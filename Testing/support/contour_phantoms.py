"""Synthetic 2D sequences with exact masks."""

import cv2
import numpy as np

from crosstrack.imaging.level_sets import blur_image


def make_texture(shape, rng, min_sigma=1.0):
    """Return a multi-scale texture with some sharp edges, from 0 to 255."""
    octaves = [blur_image(rng.normal(size=shape).astype(np.float32), min_sigma * 2**n) * 2**n for n in range(4)]
    return cv2.normalize(sum(octaves[:3]) + 0.5 * np.sign(octaves[3]), None, 0, 255, cv2.NORM_MINMAX)


def make_articulated_video(seed=0, count=30, shape=(160, 240), occluded=False):
    """Return uint8 frames and masks of a textured object that rotates, scales and bends over a moving background.

    If `occluded`, its texture also rotates out of view, it passes behind a pole, and the background is non-rigid.
    """
    rng = np.random.default_rng(seed)
    height, width = shape
    object_texture = make_texture((400, 400), rng)
    background_texture = make_texture((400, 400), rng)
    rows, columns = np.indices((400, 400)) - 200
    angle = np.arctan2(rows, columns)
    harmonics = sum(rng.uniform(0, 0.16) * np.cos(n * angle + rng.uniform(0, 7)) for n in range(2, 7))
    silhouette = blur_image(np.float32(np.hypot(rows, columns) < 120 * (1 + harmonics)), 1.5)
    object_texture = blur_image(object_texture, 1.0) * rng.uniform(0.4, 0.8) + rng.uniform(0, 60)
    pan = rng.normal(0, 2.5, 2)
    amplitude = rng.uniform(-0.15, 0.15, 2) * (width, height)
    phases = rng.uniform(0, 7, 3)
    rotation = rng.normal(0, 0.3)
    log_scale = rng.normal(0, 0.25)
    bending = rng.uniform(5, 22) * (1 + occluded)
    texture_speed = occluded * rng.normal(0, 2.5)
    pole_x = rng.uniform(-0.3, 0.3) * width
    y, x = np.indices(shape, np.float32)

    def sample_texture(image, source_x, source_y, border=cv2.BORDER_REFLECT):
        return cv2.remap(image, np.float32(source_x), np.float32(source_y), cv2.INTER_LINEAR, borderMode=border)

    frames, masks = [], []
    for n in range(count):
        progress = n / count
        jitter = rng.normal(0, 0.7, 2)
        center = np.array([width, height]) / 2 + amplitude * np.sin(5 * progress) + jitter
        similarity = np.exp(1j * rotation * progress - log_scale * progress)
        body = ((x - center[0]) + 1j * (y - center[1])) * similarity * 560 / height
        limb_weight = np.clip(body.imag / 100, 0, 1.5)
        body_x = 200 + body.real + bending * np.sin(body.real / 50 + n / 2 + phases[0]) * limb_weight
        body_y = 200 + body.imag + bending / 2 * np.sin(body.real / 90 + n / 3 + phases[1])
        pole = occluded & (np.abs(x - width / 2 - pole_x + 1.5 * pan[0] * (n - count / 2)) < 4)
        alpha = sample_texture(silhouette, body_x, body_y, cv2.BORDER_CONSTANT) * ~pole
        ripple = occluded * (np.sin(y / 9 + n / 2) + 0.002 * n * pan[0] * y)
        background = (1 - 0.6 * pole) * sample_texture(
            background_texture, x + pan[0] * n - jitter[0] + ripple, y + 100 + 0.3 * pan[1] * n - jitter[1]
        )
        illumination = 1 + 0.15 * np.sin(body_x / 80 + n / 6 + phases[2])
        foreground = sample_texture(object_texture, body_x + texture_speed * n, body_y) * illumination
        frame = alpha * foreground + (1 - alpha) * background + rng.normal(0, 2, shape)
        frames.append(np.clip(frame, 0, 255).astype(np.uint8))
        masks.append(alpha > 0.5)
    return np.array(frames), np.array(masks)


def make_disk(center, radius, shape=(96, 96)):
    rows, columns = np.indices(shape)
    return np.hypot(columns - center[0], rows - center[1]) < radius


def render_masks(masks, noise_sd=4, seed=0):
    """Return uint8 frames in which `masks` are bright on a uniform background."""
    return np.uint8(np.clip(np.random.default_rng(seed).normal(60 + 120 * np.array(masks), noise_sd), 0, 255))


def make_ventricle_cine(count=10, shape=(96, 96), spacing=(1, 1)):
    """Return frames and masks of a bright contracting cavity with two papillary muscles as dark as its wall."""
    rows, columns = np.indices(shape)
    tissue = make_texture((200, 200), np.random.default_rng(1), 2.0)
    frames, masks = [], []
    for n in range(count):
        position = (columns * spacing[0] - 46 - 0.4 * n) + 1j * (rows * spacing[1] - 48)
        radius = 22 - 7 * n / (count - 1)
        cavity_position = position * 22 / radius
        rest_radius = np.sqrt(np.maximum(np.abs(position) ** 2 + 22**2 - radius**2, 0))  # the wall is incompressible
        source = 100 + 100j + rest_radius * np.exp(1j * np.angle(position))
        image = cv2.remap(tissue, np.float32(source.real), np.float32(source.imag), cv2.INTER_LINEAR)
        image[rest_radius < 28] = 40
        masks.append(np.abs(position) < radius)
        image[masks[-1] & (np.abs(cavity_position - 17) > 6) & (np.abs(cavity_position - 17j) > 6)] = 220
        frames.append(blur_image(image, 0.6) + np.random.default_rng(n).normal(0, 3, shape))
    return np.float32(frames), np.array(masks)


def make_sphere_sections(elevations, radius=20, velocity=(0.5, 0), contrast=-45, shape=(112, 112)):
    """Return speckled frames and masks of the cross-sections of a sphere, at `elevations` in pixels from its center."""
    rng = np.random.default_rng(2)
    layer_elevations = np.arange(-40, 41, 3)
    layers = np.array([blur_image(rng.normal(size=shape).astype(np.float32), 1.0) for _ in layer_elevations])
    frames, masks = [], []
    for n, elevation in enumerate(elevations):
        beam = np.exp(-0.5 * ((layer_elevations - elevation) / 2.5) ** 2)
        displacement = np.rint(n * np.array(velocity)).astype(int)
        speckle = np.roll(np.tensordot(beam / np.linalg.norm(beam), layers, 1), displacement[::-1], (0, 1))
        section_radius = max(radius**2 - elevation**2, 0) ** 0.5
        masks.append(make_disk(np.array(shape[::-1]) / 2 + displacement, section_radius, shape))
        frames.append(140 + 80 * speckle + contrast * blur_image(np.float32(masks[-1]), 1.0))
    return np.uint8(np.clip(frames, 0, 255)), np.array(masks)
