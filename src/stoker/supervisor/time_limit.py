"""A job's time limit, and the signal that warns it beforehand."""

import math
import signal
import time
from collections.abc import Callable

from stoker.supervisor import processes
from stoker.supervisor.output import Output
from stoker.supervisor.roles import handlers_of
from stoker.supervisor.spool import Launch
from stoker.supervisor.stopping import shield_from_launchers
from stoker.supervisor.tree import Tree


class TimeLimit:
    def __init__(self, launch: Launch, output: Output, pids: Callable[[], list[int]]) -> None:
        self._warning, self._output, self._pids = launch.get("warning"), output, pids
        self.has_warned = False
        # Monotonic times.
        self._started_at = time.monotonic()
        self._ends_at = self._warn_at = math.inf
        self._held_at: float | None = None

    @property
    def next_deadline(self) -> float:
        return min(self._warn_at, self._ends_at) if self._held_at is None else math.inf

    def hold(self) -> None:
        """It stands still until `release`."""
        self._held_at = self._held_at or time.monotonic()

    def release(self) -> float:
        """Returns for how long it was held, if at all."""
        held_s, self._held_at = time.monotonic() - self._held_at if self._held_at else 0, None
        self._started_at += held_s
        self._ends_at += held_s
        self._warn_at += held_s
        return held_s

    def start(self, limit_s: float | None) -> None:
        self._started_at = time.monotonic()
        self.change(limit_s)

    def change(self, limit_s: float | None) -> None:
        """It counts from the start. A job that gets more time is warned again."""
        ends_at = self._started_at + (limit_s or math.inf)
        if not math.isclose(ends_at, self._ends_at, rel_tol=0, abs_tol=1e-3) and self._warning:
            self._warn_at = ends_at - self._warning["before_s"]
            self.has_warned &= self._warn_at <= time.monotonic()
        self._ends_at = ends_at

    def lift(self) -> None:
        self._ends_at = self._warn_at = math.inf

    def is_over(self, now: float) -> bool:
        """Sends the warning, if that is due."""
        if self._held_at is not None:
            return False
        if now >= self._warn_at and self._warning:
            self._warn_at = math.inf
            self._warn(self._warning["signal"], self._ends_at - now)
        return now >= self._ends_at

    def note_clean_exit(self) -> None:
        if self.has_warned and self._warning and self._warning["may_continue"]:
            self._output.note(
                "the job exited with 0, so it has finished. One that is to be continued must run "
                "on to its time limit, or exit with another code."
            )

    def _warn(self, name: str, left_s: float) -> None:
        number = signal.Signals[f"SIG{name}"]
        handlers = handlers_of(number, tree := Tree(self._pids()))
        shield_from_launchers(handlers, tree)
        news = f"sending SIG{name}" if handlers else f"none of its processes handles SIG{name}"
        self._output.note(f"the job's time limit is in {max(left_s, 0):.0f}s; {news}.")
        processes.send_signal((process.pid for process in handlers), number)
        self.has_warned |= bool(handlers)
