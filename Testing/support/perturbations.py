"""Artifacts and faults of real recordings, applied to a clean case. Each function takes and returns a `Phantom`."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from crosstrack import ImagePlane, Recording, Trace, open_recording, read_model, read_trace
from crosstrack.data.affine import translation
from crosstrack.io.volumes import read_volume

from .phantom import Phantom


def load_case(directory):
    """Read a case directory into memory."""
    recordings = [open_recording(directory / f"plane{plane_index}.seq.nrrd") for plane_index in (1, 2)]
    reference_path = directory / "reference.nrrd"
    reference_volume = read_volume(reference_path) if reference_path.exists() else None
    model, truth = read_model(directory / "tumor.seg.nrrd"), read_trace(directory / "truth.csv")
    return load_into_memory(Phantom(recordings, model, truth, reference_volume))


def load_into_memory(case):
    return replace(case, recordings=[_from_frames(list(recording)) for recording in case.recordings])


def _from_frames(frames):
    times_s, images = np.array([frame.time_s for frame in frames]), [frame.pixels for frame in frames]
    return Recording("images", times_s, [frame.plane for frame in frames], lambda: images)


def _map_planes(case, change):
    """`change` takes a plane's index and its frames, and returns the new frames."""
    return replace(
        case,
        recordings=[_from_frames(change(index, list(recording))) for index, recording in enumerate(case.recordings)],
    )


def _map_frames(case, change):
    return _map_planes(case, lambda _, frames: [change(frame) for frame in frames])


def reorder_frames(case, order):
    """Play the frames indexed by `order`, at the original rate."""
    times_s = np.arange(len(order)) * np.median(np.diff(case.truth.times_s))
    truth = Trace(times_s, case.truth.positions_ras[order], case.truth.areas_mm2[order])
    reordered_case = _map_planes(
        case, lambda _, frames: [replace(frames[index], time_s=t) for index, t in zip(order, times_s, strict=True)]
    )
    return replace(reordered_case, truth=truth)


def loop_forward_backward(case, seconds):
    """Play forwards and backwards, which makes a long recording without a jump."""
    last = len(case.truth) - 1
    return reorder_frames(
        case, last - np.abs(np.arange(round(seconds * last / case.truth.duration_s)) % (2 * last) - last)
    )


def displace_model(case, distance_mm, seed=0):
    """Move the model to `distance_mm` from the tumor's first position."""
    direction = np.random.default_rng([seed, round(case.model.volume_ml * 1000)]).normal(size=3)
    planned_ras = case.truth.positions_ras[0] + distance_mm * direction / np.linalg.norm(direction)
    return replace(case, model=case.model.transform(translation(planned_ras - case.model.centroid_ras)))


def reduce_frame_rate(case, rate_hz):
    step = round(1 / np.median(np.diff(case.truth.times_s)) / rate_hz)
    return _map_planes(case, lambda _, frames: frames[::step])


def drop_frames(case, fraction):
    rng = np.random.default_rng(1)
    return _map_planes(case, lambda _, frames: [frame for frame in frames if rng.random() > fraction])


def repeat_frames(case, fraction):
    """Repeat a fraction of the frames with new timestamps."""
    is_repeated = np.random.default_rng(2).random(len(case.truth)) < fraction
    source_indices = np.maximum.accumulate(np.arange(len(is_repeated)) * ~is_repeated)
    return _map_planes(
        case,
        lambda _, frames: [
            replace(frame, pixels=frames[index].pixels) for frame, index in zip(frames, source_indices, strict=True)
        ],
    )


def interleave_planes(case):
    return _map_planes(case, lambda plane_index, frames: frames[plane_index::2])


def resample_frames(case, pixel_mm):
    def resample_frame(frame):
        zoom = frame.plane.spacing_mm[0] / pixel_mm
        pixels = ndimage.zoom(frame.pixels, zoom, order=1, mode="nearest", grid_mode=True)
        corner_ras, pixel_axes_ras = frame.plane.to_ras([-0.5, -0.5]), frame.plane.pixel_axes_ras / zoom
        plane = ImagePlane.from_steps(corner_ras + pixel_axes_ras.sum(axis=0) / 2, *pixel_axes_ras, pixels.shape)
        return replace(frame, pixels=pixels, plane=plane)

    return _map_frames(case, resample_frame)


def pad_frames(case, rows, columns):
    """Surround each frame with its own mirror images."""

    def pad_frame(frame):
        top, left = (rows - frame.plane.shape[0]) // 2, (columns - frame.plane.shape[1]) // 2
        plane = frame.plane.crop((slice(-top, rows - top), slice(-left, columns - left)))
        return replace(frame, pixels=np.pad(frame.pixels, [(top,), (left,)], "symmetric"), plane=plane)

    return _map_frames(case, pad_frame)


def vary_gain(case):
    """Brightness and contrast jump every second."""

    def change_gain(frame):
        scale, offset = np.random.default_rng(int(frame.time_s)).uniform((0.7, -20), (1.2, 20))
        return replace(frame, pixels=np.clip(frame.pixels * scale + offset, 1, 255).astype(np.uint8))

    return _map_frames(case, change_gain)


def move_probe(case, pixels=12):
    """Move a tracked probe back and forth along each plane."""

    def move_frame(frame):
        left = round(pixels * (1 + np.sin(3 * frame.time_s)))
        window = slice(0, frame.plane.shape[0]), slice(left, frame.plane.shape[1] - 2 * pixels + left)
        return replace(frame, pixels=frame.pixels[window], plane=frame.plane.crop(window))

    return _map_frames(case, move_frame)


def replace_images(case, from_s, to_s, image):
    """From `from_s` to `to_s`, both planes show `image(frame)` instead of the tumor."""

    def is_replaced(time_s):
        return (from_s <= time_s) & (time_s < to_s)

    truth = replace(case.truth, areas_mm2=case.truth.areas_mm2 * ~is_replaced(case.truth.times_s)[:, None])
    replaced_case = _map_frames(
        case, lambda frame: replace(frame, pixels=image(frame)) if is_replaced(frame.time_s) else frame
    )
    return replace(replaced_case, truth=truth)


def _hold_frames(case, plane_indices, start_s, select_index, noise_sd):
    """From `start_s` on, show the frame that `select_index(index, start_index)` gives, with a running clock."""
    rng = np.random.default_rng(3)

    def replace_frames(plane_index, frames):
        if plane_index not in plane_indices:
            return frames
        start_index = int(np.searchsorted([frame.time_s for frame in frames], start_s))
        replaced = []
        for index, frame in enumerate(frames[start_index:], start_index):
            pixels = frames[select_index(index, start_index)].pixels
            pixels = (
                np.clip(pixels + (pixels > 0) * rng.normal(0, noise_sd, pixels.shape), 0, 255).round().astype(np.uint8)
            )
            pixels[2:10, 2:50] = 255 * rng.integers(2, size=(8, 48))
            replaced.append(replace(frame, pixels=pixels))
        return frames[:start_index] + replaced

    return _map_planes(case, replace_frames)


def freeze_planes(case, start_s, plane_indices=(0, 1), noise_sd=1.0):
    """Repeat the last frame before `start_s`, with compression noise of `noise_sd` gray levels."""
    return _hold_frames(case, plane_indices, start_s, lambda _, start_index: start_index - 1, noise_sd)


def loop_last_second(case, start_s, noise_sd=1.0):
    """Play the second before `start_s` again and again, with compression noise."""
    length = round(1 / np.median(np.diff(case.truth.times_s)))
    return _hold_frames(case, (0, 1), start_s, lambda index, start: start - length + (index - start) % length, noise_sd)


def copy_plane_images(case, source_indices):
    """Give plane i the pixels of plane `source_indices[i]`: (1, 0) swaps the planes, (0, 0) duplicates the first."""
    sources = [list(recording) for recording in case.recordings]
    return _map_planes(
        case,
        lambda index, frames: [
            replace(frame, pixels=source.pixels)
            for frame, source in zip(frames, sources[source_indices[index]], strict=True)
        ],
    )


def mirror_plane(case, plane_index):
    """Reverse the order of one plane's columns."""
    return _map_planes(
        case,
        lambda index, frames: (
            [replace(f, pixels=f.pixels[:, ::-1]) for f in frames] if index == plane_index else frames
        ),
    )


def delay_plane(case, plane_index, delay_s):
    """One plane's frames show the tissue as it was `delay_s` earlier."""
    count = round(delay_s / np.median(np.diff(case.truth.times_s)))

    def delay_frames(index, frames):
        sources = frames[:-count] if index == plane_index else frames[count:]
        return [replace(frame, pixels=source.pixels) for frame, source in zip(frames[count:], sources, strict=True)]

    truth = Trace(case.truth.times_s[count:], case.truth.positions_ras[count:], case.truth.areas_mm2[count:])
    return replace(_map_planes(case, delay_frames), truth=truth)


def burn_in_graphics(case, intensity=255, offset_mm=(5, 4)):
    """Draw a circle of the model's size, two calipers and a line of text, `offset_mm` from the planned position."""
    radius_mm = (3000 * case.model.volume_ml / (4 * np.pi)) ** (1 / 3)

    def draw_graphics(_, frames):
        plane = frames[0].plane
        rows, columns = np.indices(plane.shape)
        center = plane.to_pixel(case.model.centroid_ras)[:2] + offset_mm / plane.spacing_mm
        x_mm, y_mm = (columns - center[0]) * plane.spacing_mm[0], (rows - center[1]) * plane.spacing_mm[1]
        mask = np.abs(np.hypot(x_mm, y_mm) - radius_mm) < 0.45
        for caliper_mm in (-0.6 * radius_mm, 0.6 * radius_mm):
            distances_mm = np.abs([x_mm - caliper_mm, y_mm])
            mask |= (distances_mm.min(axis=0) < 0.3) & (distances_mm.max(axis=0) < 2.5)
        mask |= (
            (np.abs(y_mm + radius_mm + 5) < 2)
            & (np.abs(x_mm) < 12)
            & ((columns % 5 == 0) | (rows % 4 == 0) & (columns % 10 < 4))
        )
        return [replace(frame, pixels=np.where(mask, np.uint8(intensity), frame.pixels)) for frame in frames]

    return _map_planes(case, draw_graphics)
