"""The default contour tracker: search, registration, and a correction by contrast and motion."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...data.segment_mask import LOST, SegmentMask, compute_mask_window
from ...imaging.level_sets import blur_image, compute_signed_distance, sample_image
from ..patch_grid import PatchGrid, compute_isotropic_spacing
from .contrast import ContrastModel
from .motion_layers import MotionLayers, compute_histogram, compute_histogram_evidence
from .parameters import PARAMETERS
from .preprocessing import IntensityNormalizer
from .registration import Registration, register_frame
from .state import TargetState
from .template_matching import Match, Template, find_target


class _Estimate(NamedTuple):
    """The corrected contour in a registered frame, and its contrast relative to the keyframe's; NaN if unreliable."""

    registration: Registration
    level_set: np.ndarray
    gain: float


class KeyframeTracker:
    """Tracks one segment from the initial frame, which is the keyframe.

    Every target takes the same steps. Two weights from 0 to 1 adapt them: the contrast weight, for how well a local
    threshold reproduces the keyframe's contour, and the occlusion weight, for how independently the target moves.
    """

    parameters = PARAMETERS

    def __init__(self, pixels: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> None:
        keyframe = TargetState.from_mask(pixels, mask, compute_isotropic_spacing(spacing))
        self._keyframe = self._state = keyframe
        self._normalizer = IntensityNormalizer.from_patch(keyframe.grid.extract_patch(pixels), keyframe.level_set, 10)
        self._keyframe_image, valid_mask = self._normalizer.extract_masked_image(keyframe.grid, pixels, pixels)
        self._keyframe_histogram = compute_histogram(self._keyframe_image[keyframe.inside])
        self._contrast = ContrastModel.from_keyframe(self._keyframe_image, keyframe.level_set, valid_mask)
        self._occlusion_score = 0.0
        self._was_uncertain = False

    def step(self, pixels: np.ndarray) -> SegmentMask:
        """Return the segment in the next frame."""
        match = find_target(self._state, pixels, self._normalizer, self._occlusion_weight)
        layers = MotionLayers(self._state, pixels, match, self._normalizer)
        self._update_occlusion_score(layers.compute_occlusion_score(), match)
        estimate = self._estimate_contour(pixels, self._state, match, layers)
        is_found = self._is_found(estimate)
        if not self._is_confirmed(estimate):
            redetection = self._redetect_keyframe(pixels, estimate, match.target_center if is_found else None)
            if redetection:
                estimate, is_found = self._estimate_contour(pixels, self._keyframe, redetection, None), True

        if is_found and (estimate.level_set < 0).any():
            registration = estimate.registration
            state = TargetState(pixels, registration.grid, estimate.level_set, registration.keyframe_points)
            segment_mask = state.to_segment_mask(self._keyframe.grid, 1 - self._occlusion_weight)
            if not segment_mask.lost:
                self._state, self._was_uncertain = state, self._is_uncertain(estimate)
                return replace(segment_mask, uncertain=self._was_uncertain)
        # The next match may be another structure, until the keyframe confirms it.
        self._was_uncertain = True
        return LOST

    @property
    def _occlusion_weight(self) -> float:
        return PARAMETERS.occlusion_ramp.compute_weight(self._occlusion_score)

    def _update_occlusion_score(self, score: float, match: Match) -> None:
        """Update the running mean. A score near 0, as when nothing moves, is no evidence and changes it little."""
        evidence_weight = PARAMETERS.match_ramp.compute_weight(match.ncc) * min(abs(score) / 0.3, 1)
        self._occlusion_score += PARAMETERS.occlusion_update_rate * evidence_weight * (score - self._occlusion_score)

    def _estimate_contour(
        self, pixels: np.ndarray, source: TargetState, match: Match, layers: MotionLayers | None
    ) -> _Estimate:
        """Register `source` to the frame `pixels`, and correct its contour. `layers` must start at `source`."""
        occlusion_weight = self._occlusion_weight
        registration = register_frame(pixels, source, match, self._keyframe_image, self._normalizer, occlusion_weight)
        identity_weight = PARAMETERS.keyframe_identity_ramp.compute_weight(registration.keyframe_ncc)
        shape_weight = (1 - occlusion_weight) * PARAMETERS.keyframe_shape_ramp.compute_weight(registration.keyframe_ncc)
        # Blending in the keyframe's contour discards earlier corrections, so that their errors do not accumulate.
        keyframe_level_set = sample_image(self._keyframe.level_set, registration.keyframe_points)
        difference = keyframe_level_set / registration.keyframe_scale - registration.level_set
        level_set = registration.level_set + max(shape_weight, identity_weight) * difference

        if layers and occlusion_weight > 0:
            evidence = layers.compute_motion_evidence(registration)
            evidence += compute_histogram_evidence(registration, self._keyframe_histogram)
            corrected = level_set - PARAMETERS.layer_step * blur_image(evidence * registration.valid_mask, 1.0)
            # The blur removes thin protrusions, which grow along background edges parallel to the motion.
            corrected = _extend_beyond_frame(blur_image(corrected, 1.0), registration.grid, pixels.shape)
            level_set += occlusion_weight * (corrected - level_set)

        gain = np.nan
        # Where the keyframe matches well, registration is more precise than a threshold.
        contrast_weight = (1 - 0.8 * occlusion_weight) * (1 - 0.7 * identity_weight) * self._contrast.weight
        if contrast_weight > 0:
            level_set, gain = self._contrast.refine_level_set(level_set, registration, contrast_weight)
        # The contrast of an occluding target changes with its background.
        is_gain_reliable = (1 - occlusion_weight) * self._contrast.weight > 0.3
        return _Estimate(registration, compute_signed_distance(level_set), gain if is_gain_reliable else np.nan)

    def _redetect_keyframe(self, pixels: np.ndarray, estimate: _Estimate, center: np.ndarray | None) -> Match | None:
        """Return a match of the keyframe that is clearly better than `estimate`. `center` is None after a loss."""
        template = Template(self._keyframe, self._normalizer, self._occlusion_weight)
        if center is None:
            match = template.search_region(pixels, self._state.center, PARAMETERS.search_radii)
        else:
            match = template.search_region(pixels, center, PARAMETERS.search_radii if self._was_uncertain else 1.0)
        min_ncc = PARAMETERS.redetection_ncc if center is None else PARAMETERS.confident_ncc
        return match if match.ncc >= max(min_ncc, estimate.registration.keyframe_ncc + 0.15) else None

    def _is_found(self, estimate: _Estimate) -> bool:
        """Return whether the image is continuous with the last tracked frame, or has the keyframe's contrast."""
        registration = estimate.registration
        # The contour of an occluding target includes some background, which lowers the NCC.
        min_ncc = PARAMETERS.continuity_ncc * (1 - self._occlusion_weight / 2)
        if registration.keyframe_ncc > min_ncc or registration.previous_ncc > min_ncc:
            return True
        if estimate.gain < PARAMETERS.lost_gain:
            return False
        return (
            estimate.gain > PARAMETERS.supporting_gain or registration.texture_ncc > PARAMETERS.continuity_texture_ncc
        )

    def _is_confirmed(self, estimate: _Estimate) -> bool:
        """Return whether the keyframe matches, or the target has only changed its shape, as when it splits."""
        registration = estimate.registration
        return registration.keyframe_ncc >= PARAMETERS.redetection_ncc or (
            not self._was_uncertain
            and (estimate.gain > PARAMETERS.supporting_gain or self._occlusion_weight > 0.5)
            and registration.previous_ncc > PARAMETERS.sufficient_ncc
        )

    def _is_uncertain(self, estimate: _Estimate) -> bool:
        registration = estimate.registration
        if estimate.gain < PARAMETERS.uncertain_gain:
            return True
        if self._was_uncertain:
            return registration.keyframe_ncc < PARAMETERS.confident_ncc
        # An occluding target changes its appearance, so the previous frame is the reference for it.
        keyframe_margin = registration.keyframe_ncc - PARAMETERS.uncertain_ncc
        previous_margin = registration.previous_ncc - PARAMETERS.continuity_ncc
        return keyframe_margin + self._occlusion_weight * (previous_margin - keyframe_margin) < 0


def _extend_beyond_frame(level_set: np.ndarray, grid: PatchGrid, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Continue the contour a few pixels beyond the frame's edge, so that it includes a part that enters the frame."""
    frame_mask = grid.compute_frame_mask(frame_shape)
    if frame_mask.all() or not frame_mask.any():
        return level_set
    window = compute_mask_window(frame_mask)
    distance_beyond = compute_signed_distance(np.float32(0.5) - frame_mask)
    return np.maximum(grid.resample_from(level_set[window], grid.crop(window)), distance_beyond - 8)
