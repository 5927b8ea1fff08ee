"""Samples the server's state into the history, on a thread that scheduling never waits for."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from stoker.errors import StokerError
from stoker.metrics.history import TIERS, Batch, History, Point, add_sample
from stoker.model.statistics import Statistic
from stoker.server.monitoring.figures import samples
from stoker.server.monitoring.young_jobs import YoungJobs
from stoker.server.writer import Writer

T = TypeVar("T")

_FLUSH_S = 30
_SAMPLES_AT_ONCE, _PAUSE_S = 250, 0.05


class Recorder:
    def __init__(self, writer: Writer, history: History, interval_s: float) -> None:
        self._writer, self._history, self._interval_s = writer, history, interval_s
        self._batch: Batch = {}
        self.young_jobs = YoungJobs()
        self._thread = ThreadPoolExecutor(1, "history")

    async def run(self) -> None:
        """Samples at a steady beat. Sampling at each report would give busy moments more weight."""
        flushed_at = time.monotonic()
        while True:
            await asyncio.sleep(self._interval_s)
            with suppress(StokerError):  # While the database is down, the history has a gap.
                await self._sample()
            now = time.monotonic()
            if now >= flushed_at + min(_FLUSH_S, 6 * self._interval_s):
                flushed_at = now
                await self._flush()

    async def expire(self, now: float) -> None:
        await self._on_thread(lambda: self._history.expire(now))

    async def read(self, scope: str, subject: str, period_s: int) -> dict[Statistic, list[Point]]:
        await self._flush()
        return await self._on_thread(
            lambda: self._history.read(scope, subject, period_s, time.time())
        )

    async def age_s(self, scope: str, subject: str) -> int:
        """How far back a period must go to have all of a subject's history."""
        await self._flush()
        first = await self._on_thread(lambda: self._history.first_reading(scope, subject))
        return min(math.ceil(time.time() - first) if first else 0, TIERS[-1].kept_s)

    async def _sample(self) -> None:
        """Takes one sample, with pauses, so that a large fleet delays no job."""
        async with self._writer.committed_state() as state:
            at = state.now
        for count, (series, value) in enumerate(samples(state), 1):
            add_sample(self._batch, series, at, value)
            if count % _SAMPLES_AT_ONCE == 0:
                await asyncio.sleep(_PAUSE_S)

    async def _flush(self) -> None:
        batch, self._batch = self._batch, {}
        if batch:
            await self._on_thread(lambda: self._history.add(batch))

    async def _on_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function)
