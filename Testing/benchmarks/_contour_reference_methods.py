"""Reference methods: the initial mask unchanged, or propagated by chained frame-to-frame flow."""

import cv2
import numpy as np
import SimpleITK

from crosstrack.imaging.level_sets import warp_image


class StaticMask:
    def __init__(self, pixels, mask, spacing):
        self._mask = mask

    def step(self, pixels):
        return self._mask


class ChainedFlow:
    """Warps a soft mask, so that sub-pixel motion accumulates."""

    def __init__(self, pixels, mask, spacing):
        self._low, self._high = float(pixels.min()), float(pixels.max())
        self._previous, self._mask = self._scale_intensity(pixels), np.float32(mask)

    def step(self, pixels):
        current = self._scale_intensity(pixels)
        self._mask, self._previous = warp_image(self._mask, self.estimate_flow(current, self._previous)), current
        return self._mask > 0.5

    def _scale_intensity(self, pixels):
        return np.clip((np.float32(pixels) - self._low) * (255 / (self._high - self._low)), 0, 255)


class DisFlow(ChainedFlow):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def estimate_flow(self, current, previous):
        return self._dis.calc(np.uint8(current), np.uint8(previous), None)


class Demons(ChainedFlow):
    def estimate_flow(self, current, previous):
        demons = SimpleITK.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(30)
        demons.SetStandardDeviations(1.5)
        demons.SetNumberOfThreads(1)
        field = demons.Execute(*map(SimpleITK.GetImageFromArray, (current, previous)))
        return np.float32(SimpleITK.GetArrayViewFromImage(field))


REFERENCE_METHODS = {"static mask": StaticMask, "DIS flow": DisFlow, "demons": Demons}
