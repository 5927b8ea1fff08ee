"""The worker: keeps one connection to the server, and samples the GPUs."""

import asyncio
import hashlib
import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from websockets.asyncio.client import ClientConnection

from stoker.aio import race
from stoker.client.addresses import Address
from stoker.devices.bookings import BookingsLocked
from stoker.errors import Refused
from stoker.home import Home
from stoker.logs.expiry import ExpiryClock
from stoker.model.codec import decode, encode
from stoker.model.machines import IDLE_SLOWDOWN
from stoker.model.words import listing
from stoker.protocol.worker import Orders, Report
from stoker.settings import Settings
from stoker.textfiles import write_atomically
from stoker.worker.attempts.runner import Runner
from stoker.worker.attempts.runs import Run
from stoker.worker.deadline import Deadline
from stoker.worker.host import Host
from stoker.worker.launch.launches import LaunchMaker
from stoker.worker.link.connection import stay_connected
from stoker.worker.link.identity import read_id
from stoker.worker.link.points import PointUploader
from stoker.worker.link.transfers import Transfers
from stoker.worker.link.uploads import LogUploader
from stoker.worker.monitoring.enforcement import Enforcer
from stoker.worker.options import Membership, WorkerOptions
from stoker.worker.storage import Storage
from stoker.worker.streams.serving import Streams

log = logging.getLogger(__name__)

_GLANCE_S = 0.1  # between looks at what is about to change: a neighbour's booking, a job's traces
_BATCH_S = 0.04
_LOCKED_S = 0.02
_SWEEP_S = 3600


class Worker:
    def __init__(
        self,
        membership: Membership,
        home: Home,
        options: WorkerOptions,
        settings: Settings,
        deadline: Deadline | None = None,
    ) -> None:
        self._deadline = deadline
        self._membership, self._settings = membership, settings
        party = hashlib.sha256(os.fsencode(os.path.realpath(home.root))).hexdigest()[:12]
        self._host = Host(party, home.root, options, settings, membership, deadline)
        self._news, self._resample = asyncio.Event(), asyncio.Event()
        self._storage = Storage(home.root)
        self._transfers = Transfers(membership, self._storage)
        logs = home.logs if membership.personal else None
        maker = LaunchMaker(party, logs, membership, settings, self._host, self._storage)
        self._runner = Runner(home.spool, maker, self._transfers, self._note_news)
        self._enforcer = Enforcer(self._host.gpus, settings.sample_interval)
        self._uploader, self._points = self._make_uploaders()
        self._streams = Streams(membership, self._runner.runs)
        self._deployment_file = Path(home.root, "deployment")
        self._deployment = read_id(self._deployment_file)
        self._expiry_clock = ExpiryClock(Path(home.root, "worker-clock"))
        self._answers: dict[str, asyncio.Task[None]] = {}  # to fetches
        self._orders: Orders | None = None  # None until the server answers on this connection
        self._next_try: asyncio.TimerHandle | None = None  # at taking a place among the waiters
        self._refreshed = 0
        self._full_sample_due = 0.0

    async def run(self) -> None:
        self._runner.adopt()
        await self._sample()
        deadline, runs = self._deadline, self._runner.runs
        await race(
            *(
                [deadline.run(runs, lambda: self._orders is not None, self._news.set)]
                if deadline
                else []
            ),
            stay_connected(self._membership, self._converse),
            self._keep_sampling(),
            self._runner.start_gpu_jobs(),
            self._runner.keep_ready(),
            self._runner.preparer.run(),
            self._keep_sweeping(),
        )

    async def _converse(self, link: ClientConnection, address: Address) -> None:
        self._streams.address = address
        self._host.note_link(link.local_address)
        self._uploader, self._points = self._make_uploaders()
        try:
            await link.send(encode(self._report()))
            first = decode(Orders, await link.recv(decode=True))
            self._join(first)
            tasks = [self._keep_obeying(link), self._keep_reporting(link)]
            tasks.append(self._points.run(link, first.log_offsets or {}))
            if not self._membership.personal:
                tasks.append(self._uploader.run(link, first.log_offsets or {}))
            await race(*tasks)
        finally:
            self._orders, self._refreshed, self._transfers.live = None, 0, ()
            self._runner.successors.decline_all()
            self._host.gpus.waiter.leave()

    def _make_uploaders(self) -> tuple[LogUploader, PointUploader]:
        parts = self._runner.runs, self._runner.may_upload, self._news.set
        return LogUploader(*parts), PointUploader(*parts)

    def _join(self, first: Orders) -> None:
        if first.refusal:
            raise Refused(f"The server turned this worker away. {first.refusal}")
        if not self._membership.personal:
            queues = listing(first.queues or ()) or "none. Warning: no queue that it names exists"
            log.info(
                "Connected to the server as %s. Its queues: %s.", self._membership.name, queues
            )
            if first.deployment and first.deployment != self._deployment:
                with suppress(Refused):  # The disk is full.
                    write_atomically(self._deployment_file, first.deployment)
                self._deployment = first.deployment
        self._obey(first)

    async def _keep_obeying(self, link: ClientConnection) -> None:
        while True:
            self._obey(decode(Orders, await link.recv(decode=True)))

    async def _keep_reporting(self, link: ClientConnection) -> None:
        while True:
            assert self._orders
            await _wait(self._news, self._orders.report_every_s or self._settings.lost_after / 3)
            if self._runner.successors.some_wait.is_set():  # The server is then in no one's way.
                await _wait(self._runner.successors.none_waits, _BATCH_S)
            self._news.clear()
            await link.send(encode(self._report()))

    def _note_news(self) -> None:
        self._uploader.news.set()  # First, so that an end whose log is all sent takes one report.
        self._points.news.set()
        self._news.set()

    def _report(self) -> Report:
        runs, personal, orders = self._runner.runs, self._membership.personal, self._orders
        may_pause = any(run.pauses.is_safe for run in runs.values())
        return Report(
            name=self._membership.name,
            machine=self._host.describe(
                (*orders.live, *orders.pledged) if orders else runs, may_pause
            ),
            declined=self._runner.successors.declined(runs),
            attempts=self._runner.reports(self._has_sent_all_of),
            refreshed=self._refreshed,
            deployment=self._deployment,
            personal=personal or None,
        )

    def _has_sent_all_of(self, run: Run) -> bool:
        has_log = self._membership.personal or self._uploader.has_sent_all_of(run)
        return has_log and self._points.has_sent_all_of(run)

    def _obey(self, orders: Orders) -> None:
        was_busy = self._is_busy()
        is_asked = orders.refresh != (self._orders.refresh if self._orders else 0)
        self._orders, self._transfers.live = orders, orders.live
        if self._deadline:
            self._deadline.hear(orders)
        self._runner.obey(orders)
        self._streams.obey(orders.streams)
        self._uploader.news.set()  # A successor's log and points wait until it is listed.
        self._points.news.set()
        self._answers = {
            fetch.id: self._answers.get(fetch.id)
            or asyncio.create_task(self._transfers.answer(fetch))
            for fetch in orders.fetches
        }
        self._forget_known_faults()
        self._keep_place()
        if is_asked:  # The driver may be slow, and the server may only want a sign of life.
            self._news.set()
        if orders.refresh != self._refreshed or self._host.gpus.waiter.is_waiting or not was_busy:
            self._resample.set()

    async def _keep_sweeping(self) -> None:
        keep_s = self._settings.keep_workspaces or math.inf
        await asyncio.to_thread(self._expiry_clock.now)
        while True:
            await asyncio.sleep(min(_SWEEP_S, keep_s / 2))
            now = await asyncio.to_thread(self._expiry_clock.now)
            running = [run.launch for run in self._runner.runs.values() if run.launch]
            await asyncio.to_thread(self._storage.sweep, now - keep_s, running)

    def _forget_known_faults(self) -> None:
        """Stops jobs on faulty GPUs, then forgets the faults that the server has recorded."""
        self._enforcer.stop_doomed(list(self._runner.runs.values()))
        for index in self._orders.quarantined if self._orders else ():
            self._host.gpus.faults.pop(index, None)

    def _keep_place(self) -> None:
        if self._runner.has_unbooked_offers():
            return  # The server no longer lists their wants, but they still need the place.
        if self._next_try:
            self._next_try.cancel()
        with self._host.noting_trouble():
            try:
                wants = self._orders.wants if self._orders else ()
                self._host.gpus.waiter.wait_for(wants, may_block=False)
            except BookingsLocked:
                self._next_try = asyncio.get_running_loop().call_later(_LOCKED_S, self._keep_place)

    def _is_busy(self) -> bool:
        return bool(self._runner.runs or (self._orders and self._orders.jobs_waiting))

    async def _keep_sampling(self) -> None:
        while True:
            await self._wait_until_due(time.monotonic())
            await self._sample()

    async def _wait_until_due(self, sampled_at: float) -> None:
        """Waits for the next sample, watching meanwhile for other Stokers letting go of GPUs."""
        gpus = self._host.gpus
        while not (self._orders and self._orders.refresh != self._refreshed):
            interval = self._settings.sample_interval * (1 if self._is_busy() else IDLE_SLOWDOWN)
            if gpus.has_lingering_use():
                interval = min(interval, _GLANCE_S)
            left = sampled_at + interval - time.monotonic()
            if left <= 0:
                return
            self._resample.clear()
            await _wait(self._resample, min(left, _GLANCE_S) if gpus.waiter.is_waiting else left)
            self._keep_place()
            with self._host.noting_trouble():
                if gpus.waiter.is_waiting and gpus.refresh_bookings():
                    self._news.set()

    async def _sample(self) -> None:
        asked = self._orders.refresh if self._orders else 0
        # What changes slowly or costs much is read only at the idle pace, or when someone asks.
        brief = asked == self._refreshed and time.monotonic() < self._full_sample_due
        with self._host.noting_trouble():
            await self._host.gpus.sample(brief=brief)
        if not brief:
            pause = (IDLE_SLOWDOWN - 0.5) * self._settings.sample_interval
            self._full_sample_due = time.monotonic() + pause
            self._host.host_stats.sample()
        self._enforcer.inspect(list(self._runner.runs.values()), brief)
        self._runner.pauser.inspect()
        self._forget_known_faults()
        if self._orders:
            self._runner.forget_all_but(self._orders.live)
        self._refreshed = asked
        self._news.set()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
