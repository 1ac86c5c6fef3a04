"""enable_profiling: the times of opening a session and of each run, in Chrome's trace format."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any

Run = Callable[[Any, Any], list[Any]]


class Profile:
    def __init__(self, prefix: str | None) -> None:
        """It is off for None."""
        self._prefix, self.is_on = prefix, prefix is not None
        self.start_ns = time.time_ns() if self.is_on else 0
        self._origin = time.perf_counter_ns()
        self._events: list[dict[str, Any]] = []

    def _record(self, name: str, start: int) -> None:
        times = {
            "ts": (start - self._origin) // 1000,
            "dur": (time.perf_counter_ns() - start) // 1000,
        }
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": name, "ph": "X", "args": {}} | times | place)

    def watch(self, run: Run) -> Run:
        """To be called when the session is open."""
        if not self.is_on:
            return run
        self._record("session_initialization", self._origin)

        def timed(feed: Any, pack: Any) -> list[Any]:
            start = time.perf_counter_ns()
            outputs = run(feed, pack)
            if self.is_on:
                self._record("model_run", start)
            return outputs

        return timed

    def end(self) -> str:
        if not self.is_on:
            return ""
        self.is_on = False
        seconds, nanoseconds = divmod(self.start_ns, 10**9)
        started = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(seconds))
        path = f"{self._prefix}_{started}_{nanoseconds // 1000:06}.json"
        with open(path, "w", encoding="utf-8") as file:
            json.dump(self._events, file)
        return path
