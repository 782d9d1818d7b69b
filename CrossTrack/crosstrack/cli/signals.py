"""Handle Ctrl-C in commands that run until they are stopped."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def handle_stop_signals() -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether a stop signal has arrived. No write is interrupted."""
    received_signals: list[int] = []
    previous_handlers = {}
    for stop_signal in _STOP_SIGNALS:
        # Honor `nohup`. An ignored SIGINT is overridden, because a shell sets it for any job started with `&`.
        if stop_signal == signal.SIGINT or signal.getsignal(stop_signal) != signal.SIG_IGN:
            previous_handlers[stop_signal] = signal.signal(stop_signal, lambda code, _: received_signals.append(code))
    try:
        yield lambda: bool(received_signals)
    finally:
        for stop_signal, handler in previous_handlers.items():
            signal.signal(stop_signal, handler)
