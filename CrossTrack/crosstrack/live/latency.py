"""Estimate a pair's excess transmission latency without synchronized clocks."""

import math

_MAX_CLOCK_DRIFT = 0.002  # s/s; many times that of a computer's clock
_CALIBRATION_PAIR_COUNT = 5


class LatencyEstimator:
    """Tracks the minimum of arrival time minus timestamp, against which even a slowly growing latency shows.

    Parameters
    ----------
    timeout_s : float
        During a longer gap the source's clock may have stopped, so the next pairs recalibrate the minimum.
    """

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._min_latency_s = math.inf
        self._previous_latency_s = -math.inf
        self._previous_arrival_s = -math.inf
        self._calibration_latencies_s: list[float] = []

    def estimate_earliest_arrival(self, time_s: float, arrival_s: float) -> float:
        """Add a pair with timestamp `time_s`, and return its local arrival time at the minimum latency."""
        latency_s = arrival_s - time_s
        gap_s = arrival_s - self._previous_arrival_s
        # A new minimum needs two consecutive pairs, so that one wrong timestamp cannot set it.
        confirmed_latency_s = max(latency_s, self._previous_latency_s)
        self._min_latency_s = min(self._min_latency_s + _MAX_CLOCK_DRIFT * gap_s, confirmed_latency_s)
        self._previous_latency_s = latency_s
        self._previous_arrival_s = arrival_s

        if gap_s > self._timeout_s:
            self._calibration_latencies_s = [confirmed_latency_s]
        elif self._calibration_latencies_s:
            self._calibration_latencies_s.append(confirmed_latency_s)
        if len(self._calibration_latencies_s) == _CALIBRATION_PAIR_COUNT:
            self._min_latency_s = min(self._calibration_latencies_s)
            self._calibration_latencies_s = []
        return time_s + min(self._min_latency_s, latency_s)
