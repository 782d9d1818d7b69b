"""Sequences with reference masks: the public sets, perturbed versions of them, and simulated ones."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from crosstrack.imaging.level_sets import blur_image
from crosstrack.io.recordings import open_recording
from crosstrack.simulation.case import simulate_case
from crosstrack.simulation.experiment import PAPER_SETTINGS
from support.contour_phantoms import make_articulated_video

_MID_LIVER = (62, 14, -240)
_TRANSVERSE_AND_SAGITTAL_VIEWS = tuple((*_MID_LIVER, 0, -1, 0, *lateral) for lateral in ((1, 0, 0), (0, 0, 1)))
_TUMORS = (
    {"fps": 4, "shape": "ball", "diameter_mm": 24},
    {"fps": 5, "shape": "pear", "diameter_mm": 30, "echo_db": 8, "orientation_deg": (20, 30, 0)},
    {"fps": 6, "shape": "v", "diameter_mm": 30, "rotation_deg": (4, 0, 5)},
    {"fps": 8, "shape": "two-bodies", "diameter_mm": 30, "vessels": 2},
    {"fps": 5, "shape": "ball", "diameter_mm": 16, "amplitude_mm": (2, 5, -16), "shape_error_mm": 1},
    {"fps": 8, "shape": "pear", "diameter_mm": 28, "echo_db": -6, "gain_step_db": 3},
)


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames, and the masks of some by index. Tracking starts from the mask of frame 0."""

    name: str
    frames: np.ndarray
    masks: dict
    spacing: np.ndarray

    def select_frames(self, indices):
        """Return the clip of these frames, in this order."""
        masks = {new: self.masks[old] for new, old in enumerate(indices) if old in self.masks}
        return replace(self, frames=self.frames[list(indices)], masks=masks)

    def transform_images(self, transform, spacing=1):
        """Return the clip after one geometric transform to each frame and mask."""
        masks = {n: transform(np.float32(mask)) > 0.5 for n, mask in self.masks.items()}
        return Clip(self.name, np.array([transform(frame) for frame in self.frames]), masks, self.spacing * spacing)


def read_public_set(directory):
    """Return each case up to its last labeled frame."""
    clips = []
    for case in sorted(directory.iterdir()):
        frames, truth = (open_recording(case / f"{name}.seq.nrrd") for name in ("frames", "truth"))
        masks = {int(n): frame.pixels != 0 for n, frame in zip(truth.sequence_index.values, truth, strict=True)}
        pixels = np.array([frame.pixels for frame in frames])[: max(masks) + 1]
        clips.append(Clip(case.name, pixels, masks, frames.planes[0].spacing_mm))
    return clips


def reverse_clip(clip):
    return clip.select_frames(range(len(clip.frames) - 1, -1, -1))


def subsample_clip(clip):
    last = len(clip.frames) - 1
    return clip.select_frames([*range(0, last, 4), last])


def resize_clip(clip, scale_x, scale_y):
    def transform(image):
        return cv2.resize(
            image, None, fx=scale_x, fy=scale_y, interpolation=cv2.INTER_AREA if scale_y < 1 else cv2.INTER_CUBIC
        )

    return clip.transform_images(transform, 1 / np.array([scale_x, scale_y]))


def start_at_middle_label(clip):
    return clip.select_frames(range(sorted(clip.masks)[len(clip.masks) // 2], len(clip.frames)))


def add_margin(clip):
    """Dilate the masks by 4 pixels, so that the contour is not on an edge."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    return replace(clip, masks={index: cv2.dilate(np.uint8(mask), kernel) > 0 for index, mask in clip.masks.items()})


def add_noise(clip):
    """Add white noise with half the SD of the first frame's intensities."""
    noise = np.random.default_rng(0).normal(0, 0.5 * clip.frames[0].std(), clip.frames.shape)
    return replace(clip, frames=np.float32(clip.frames + noise))


def reduce_gain(clip):
    """Reduce the gain linearly to 30% in the last frame."""
    return replace(clip, frames=np.float32(clip.frames * np.linspace(1, 0.3, len(clip.frames))[:, None, None]))


def add_fast_motion(clip):
    """Translate the image by 1.5 target radii in each of frames 3 and 4."""
    step = int(1.5 * np.sqrt(clip.masks[0].sum() / np.pi))

    def translate(image, index, mode):
        offset = step * np.clip(index - 2, 0, 2)
        return np.pad(image, ((0, 0), (offset, 2 * step - offset)), mode)

    frames = np.array([translate(frame, index, "reflect") for index, frame in enumerate(clip.frames)])
    masks = {index: translate(mask, index, "constant") for index, mask in clip.masks.items()}
    return replace(clip, frames=frames, masks=masks)


def add_clutter(clip):
    """Put three spots of the target's mean intensity near its contour, at random positions in each later frame."""
    rng, frames, mask = np.random.default_rng(0), np.float32(clip.frames), clip.masks[0]
    center, radius, intensity = (
        np.argwhere(mask).mean(axis=0)[::-1],
        np.sqrt(mask.sum() / np.pi),
        frames[0][mask].mean(),
    )
    for frame in frames[1:]:
        spots = np.zeros_like(frame)
        for angle, distance in rng.uniform((0, 0.8), (2 * np.pi, 1.4), (3, 2)):
            position = center + distance * radius * np.array([np.cos(angle), np.sin(angle)])
            cv2.circle(spots, np.rint(position).astype(int), round(0.25 * radius), 1, -1)
        frame += blur_image(spots, 0.7) * (intensity - frame)
    return replace(clip, frames=frames)


def make_videos(seeds, **options):
    videos = {seed: make_articulated_video(seed, occluded=seed % 2 == 1, **options) for seed in seeds}
    return [Clip(f"video {n}", frames, dict(enumerate(masks)), np.ones(2)) for n, (frames, masks) in videos.items()]


def simulate_tumor_clips(ct, seed=0):
    """Return 1.5 respiratory cycles in each plane of six tumors: the transverse clips, then the sagittal ones."""
    planes = [], []
    settings = replace(PAPER_SETTINGS, seconds=6, period_s=4, size=(160, 160), view=_TRANSVERSE_AND_SAGITTAL_VIEWS)
    for index, options in enumerate(_TUMORS):
        case = simulate_case(ct, _MID_LIVER, replace(settings, seed=seed + index, **options))
        for plane_index, recording in enumerate(case.recordings):
            masks = {n: case.compute_cross_section(plane_index, time_s) for n, time_s in enumerate(case.times_s)}
            frames, spacing = np.array([frame.pixels for frame in recording]), case.planes[plane_index].spacing_mm
            clip = Clip(f"{options['shape']} at {options['fps']} Hz", frames, masks, spacing)
            first = next(n for n, mask in masks.items() if mask.sum() * spacing.prod() >= 25)
            planes[plane_index].append(clip.select_frames(range(first, len(frames))))
    return planes
