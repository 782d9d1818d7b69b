"""Worker processes that run one case at a time, so that a crash or a timeout affects no other case.

A process is reused until it fails, because starting one takes longer than a short case.
"""

import json
import math
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

POLL_INTERVAL_S = 0.2


class WorkerPool:
    """Starts a process for each concurrent caller of `run_request`."""

    def __init__(self) -> None:
        self._idle_workers: queue.SimpleQueue[_WorkerProcess] = queue.SimpleQueue()
        self._stop_event = threading.Event()

    def run_request(self, request: dict[str, Any], timeout_s: float | None) -> str:
        """Run a request of `worker.py`, and return its error message; empty on success."""
        try:
            worker = self._idle_workers.get_nowait()
        except queue.Empty:
            worker = _WorkerProcess()
        worker.send_request(request)
        deadline_s = time.monotonic() + (timeout_s or math.inf)
        while not self._stop_event.is_set() and time.monotonic() < deadline_s:
            with suppress(queue.Empty):
                reply = worker.replies.get(timeout=POLL_INTERVAL_S)
                if reply is None:
                    return worker.close(is_exiting=True)
                self._idle_workers.put(worker)
                return reply
        worker.close()
        return "Interrupted." if self._stop_event.is_set() else f"Stopped after {timeout_s:g} s."

    def interrupt_requests(self) -> None:
        """End the running requests, and any later one."""
        self._stop_event.set()

    def close(self) -> None:
        """End the idle processes. No request may be running."""
        while not self._idle_workers.empty():
            self._idle_workers.get().close()


class _WorkerProcess:
    """A process of `worker.py`. `replies` receives each request's error message, and None when the process exits."""

    def __init__(self) -> None:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "PYTHONIOENCODING": "utf-8",
            **dict.fromkeys(("OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), "1"),
        }
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", str(os.getpid())]
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr, env=environment
        )
        self.replies: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._read_replies, daemon=True).start()

    def send_request(self, request: dict[str, Any]) -> None:
        with suppress(OSError):  # If the process has exited, `replies` reports it.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def close(self, *, is_exiting: bool = False) -> str:
        """End the process unless it `is_exiting` by itself, and return a description of its exit."""
        if not is_exiting:
            self._process.kill()
        exit_code = self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()
        with self._stderr as stderr:
            stderr.seek(0)
            lines = stderr.read().decode(errors="replace").strip().splitlines()
        if exit_code < 0:
            return f"The process was ended by signal {-exit_code}; it may have run out of memory."
        return lines[-1] if lines else f"The process exited with code {exit_code}."

    def _read_replies(self) -> None:
        with self._process.stdout as stdout:
            for line in stdout:
                # Skip anything that the interpreter printed at start-up.
                if line.startswith(b'{"error"'):
                    self.replies.put(json.loads(line)["error"])
        self.replies.put(None)
