"""A pool machine's own care for its end, which must not depend on reaching the server."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stoker.model.clocks import StepWatch
from stoker.protocol.worker import Orders
from stoker.textfiles import write_atomically
from stoker.worker.attempts.runs import Run

log = logging.getLogger(__name__)

_LOOK_S = 0.1
_LEAST_PATIENCE_S = 15  # A server takes a few seconds to restart.
_PART_FOR_JOBS = 0.6  # of the time to wind down. The rest is for sending their files.


@dataclass(kw_only=True)
class Deadline:
    """When a pool's machine must end, by the machine's own clock."""

    deadline_file: Path  # The pilot kills everything at the time in it.
    idle_limit_s: float
    wind_down_s: float
    lifetime_ends: float = math.inf  # when the provider ends it
    most_gpus: int | None = None  # on a host that is shared, where more would not be ours
    is_ending: bool = False
    paid_until: float = math.inf
    heard_ends_by: float | None = None  # by the server's clock
    _steps: StepWatch = field(default_factory=StepWatch)

    def __post_init__(self) -> None:
        if self.deadline_file.exists():  # A worker before this one has been told.
            self.paid_until = float(self.deadline_file.read_text())

    @property
    def time_left_s(self) -> float | None:
        left = self.lifetime_ends - self.wind_down_s - time.time()
        return max(left, 0.001) if left < math.inf else None

    def give_notice(self) -> None:
        self.lifetime_ends = min(self.lifetime_ends, time.time() + self.wind_down_s)

    def hear(self, orders: Orders) -> None:
        until = self._now() + orders.ends_by - (orders.now or 0) if orders.ends_by else math.inf
        if (
            not math.isclose(until, self.paid_until, rel_tol=0, abs_tol=0.2)
            or not self.deadline_file.exists()
        ):
            self.paid_until = until
            write_atomically(self.deadline_file, str(until))
        self.heard_ends_by = orders.ends_by

    async def run(
        self,
        runs: Mapping[str, Run],
        is_connected: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        """Returns when the machine should end."""
        needed_at = time.monotonic()
        while (now := self._now()) < (ends := min(self.paid_until, self.lifetime_ends)):
            is_working = not all(run.is_over for run in runs.values())
            if is_connected() or is_working:
                needed_at = time.monotonic()
            elif time.monotonic() > needed_at + max(self.idle_limit_s, _LEAST_PATIENCE_S):
                log.info("It is idle, and has no server.")
                return
            if not self.is_ending and now >= ends - self.wind_down_s:
                log.info("Stopping its jobs, as this machine is about to end.")
                self.is_ending = True
                on_change()
            elif self.is_ending and not runs:
                return
            for run in list(runs.values()) if self.is_ending else ():
                run.stop("machine_ending", within_s=_PART_FOR_JOBS * (ends - now))
            await asyncio.sleep(_LOOK_S)

    def _now(self) -> float:
        """Reads the clock, and moves the deadlines with it if it has been set."""
        now = time.time()
        if step_s := self._steps.step(now, time.clock_gettime(time.CLOCK_BOOTTIME)):
            self.paid_until += step_s
            self.lifetime_ends += step_s
            if self.deadline_file.exists():
                write_atomically(self.deadline_file, str(self.paid_until))
        return now
