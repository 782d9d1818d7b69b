"""Tell the operator, while tracking, why positions are not visible."""

import math
from collections.abc import Callable

from ..data import Estimate
from ..data.tracking_status import (
    FAILED_CHECK_MESSAGES,
    NOT_LOCALIZED_MESSAGE,
    SURROGATE_MESSAGE,
    Localization,
)

_REARM_AFTER_S = 5.0
"""A condition is reported again once it has been absent this long, so that an intermittent one is reported once."""
_LOCALIZATION_TIMEOUT_S = 3.0


class StatusMonitor:
    """Calls `on_message` at the onset of each condition. `clock` returns seconds."""

    def __init__(self, on_message: Callable[[str], None], clock: Callable[[], float]) -> None:
        self._on_message = on_message
        self._clock = clock
        self._last_occurrence_s: dict[str, float] = {}
        self._localization_deadline_s = math.inf

    def report(self, message: str, topic: str | None = None) -> None:
        """Record an occurrence of the condition `topic`, which is `message` by default."""
        topic = topic or message
        now_s = self._clock()
        if now_s - self._last_occurrence_s.get(topic, -math.inf) > _REARM_AFTER_S:
            self._on_message(message)
        self._last_occurrence_s[topic] = now_s

    def check_estimate(self, estimate: Estimate) -> None:
        """Report a failed integrity check, surrogate tracking, or a tumor that stays unlocalized."""
        if check := estimate.failed_check:
            self.report(f"The integrity check '{check}' failed. {FAILED_CHECK_MESSAGES[check]}")
        if estimate.localization == Localization.OPERATOR:
            self.report(SURROGATE_MESSAGE)
        if estimate.localization != Localization.NONE:
            self._localization_deadline_s = math.inf
        elif estimate.time_s >= self._localization_deadline_s:
            self.report(NOT_LOCALIZED_MESSAGE)
        elif math.isinf(self._localization_deadline_s):
            self._localization_deadline_s = estimate.time_s + _LOCALIZATION_TIMEOUT_S
