"""Weighs the server's orders to pause and resume on a fresh reading, and passes them on."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import cache

from stoker.model.pauses import Step
from stoker.protocol.worker import PauseOrder
from stoker.settings import Settings
from stoker.supervisor import spool
from stoker.worker.attempts.runs import Run
from stoker.worker.host import Host
from stoker.worker.pausing import safety
from stoker.worker.pausing.safety import Footprint
from stoker.worker.pausing.trials import Trials

_BUSY_CPUS = 0.5  # A cell that computes on the CPU would otherwise be stopped with no one to ask.


class Pauser:
    def __init__(
        self, runs: Mapping[str, Run], host: Host, settings: Settings, on_news: Callable[[], None]
    ) -> None:
        self._runs, self._host, self._settings, self._on_news = runs, host, settings, on_news
        self.trials = Trials(host, settings)
        self._tasks: set[asyncio.Task[None]] = set()
        self._trying: asyncio.Task[None] | None = None

    def obey(self, orders: Iterable[PauseOrder]) -> None:
        for order in orders:
            run = self._runs.get(order.id)
            if run is None or run.root is None:
                continue
            run.pauses.lends = order.lends
            run.pauses.is_wanted |= order.wants_back
            if order.note and order.note != run.pauses.note:
                run.pauses.note = order.note
                run.warn(f"this job {order.note[0].lower()}{order.note[1:]}")
            if order.step != Step.PAUSED and order.number > run.pauses.latest_order:
                run.pauses.weighing = order.number
                self._begin(self._weigh(run, order))

    def follow(self, run: Run) -> None:
        """Call it when the run has news. Its booking stays, but this worker's jobs may pass it."""
        gpus, pauses = self._host.gpus, run.pauses
        is_away = pauses.is_away and not run.is_over
        if is_away != (run.id in gpus.away) and not pauses.weighing:
            gpus.set_away(run.id, is_away)
            if is_away and run.launch and run.launch["gpu_uuids"]:
                self._begin(self._read(run.launch["gpu_uuids"]))
        if pauses.note and not pauses.stands_still:
            pauses.note = None
            run.warn("this job has resumed.")

    def inspect(self) -> None:
        """After each sample, works out which of the willing jobs could give way now."""
        spare_bytes = cache(self._spare_bytes)
        for run in self._runs.values():
            pauses = run.pauses
            if not (run.is_willing and run.root) or pauses.stands_still:
                pauses.is_safe, pauses.is_idle = None, False
                continue
            if pauses.is_wanted:
                pauses.is_wanted, pauses.used_at = False, time.monotonic()
            footprint = Footprint.of(run, self._host.gpus)
            cause = safety.obstacle(run, footprint) or self._risk(run, footprint, spare_bytes())
            is_untried = bool(footprint.indices) and self.trials.is_due(run.account)
            if is_untried:
                self._try_machine(run)
            pauses.is_safe = None if is_untried and not cause else not cause
            pauses.danger = cause
            self._mind_idleness(run, cause)

    def _mind_idleness(self, run: Run, cause: str | None) -> None:
        pauses, load, now = run.pauses, run.meter.load, time.monotonic()
        limit_s = (
            run.launch and run.launch.get("lends_when_idle") and run.launch.get("idle_limit_s")
        )
        if load and (load.cpus or 0) >= _BUSY_CPUS:
            pauses.used_at = now
        idle_s = min((load and load.idle_s) or 0, now - max(pauses.used_at, pauses.typed_at))
        pauses.is_idle = bool(limit_s and idle_s >= limit_s)
        if pauses.is_idle and cause and not run.warned_of_idleness:
            run.warn(f"this job's GPU is idle, but cannot be lent: {cause}.")
            run.warned_of_idleness = True

    def _try_machine(self, run: Run) -> None:
        if run.launch and (self._trying is None or self._trying.done()):
            self._trying = self._begin(self.trials.ensure(run.account, run.launch["gpu_uuids"]))

    def _risk(self, run: Run, footprint: Footprint, spare_bytes: int) -> str | None:
        doubt = self.trials.doubt(run.account) if footprint.indices else None
        return safety.risk(footprint, spare_bytes) or doubt

    def _spare_bytes(self) -> int:
        moving = (run.pauses.moving_bytes for run in self._runs.values() if run.pauses.is_switching)
        return max(0, self._host.spare_bytes() - sum(moving))

    async def _weigh(self, run: Run, order: PauseOrder) -> None:
        refusal: str | None = "its worker could not read its GPUs or their bookings"
        try:
            with self._host.noting_trouble():
                decide = self._pause if order.step == Step.PAUSING else self._resume
                refusal = await decide(run, order)
        finally:
            run.pauses.weighing = 0
            if refusal:
                run.pauses.refused = order.number, refusal
            run.stop_if_held()
            self.follow(run)

    async def _pause(self, run: Run, order: PauseOrder) -> str | None:
        gpus, uuids = self._host.gpus, run.launch["gpu_uuids"] if run.launch else []
        run.pauses.ordered_at = time.monotonic()
        if uuids and not order.is_forced:
            await self.trials.ensure(run.account, uuids, now=True)
        if uuids:
            await gpus.sample()
        footprint = Footprint.of(run, gpus)
        if cause := safety.obstacle(run, footprint):
            return cause
        if not order.is_forced and (cause := self._risk(run, footprint, self._spare_bytes())):
            return f"{cause}. To take the risk, add --force"
        try:
            run.spool.make_room_for_pausing()
        except OSError as error:
            return f"its steps could not be recorded ({error.strerror})"
        self._pass_on(run, order, footprint)
        return None

    async def _resume(self, run: Run, order: PauseOrder) -> str | None:
        gpus, launch = self._host.gpus, run.launch
        if launch and (uuids := launch["gpu_uuids"]):
            await gpus.sample(uuids)
            if not await gpus.take_back(run.id, uuids, launch.get("vram_bytes")):
                return "its GPU is not free"
        self._pass_on(run, order, Footprint())
        return None

    def _pass_on(self, run: Run, order: PauseOrder, footprint: Footprint) -> None:
        run.pauses.moving_bytes = footprint.vram_bytes
        run.order_pausing(
            spool.PauseOrder(
                number=order.number,
                pause=order.step == Step.PAUSING,
                lends=order.lends,
                pids=footprint.pids,
                vram_bytes=footprint.vram_bytes,
                indices=sorted(footprint.indices),
                plugin=self._settings.device_plugin,
                timeout_s=self._settings.pause_timeout,
            )
        )

    async def _read(self, uuids: Sequence[str]) -> None:
        with self._host.noting_trouble():
            await self._host.gpus.sample(uuids)

    def _begin(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._on_news())
        return task
