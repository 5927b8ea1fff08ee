"""The attempts on this machine: adopting, starting, stopping and forgetting them."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import replace

from stoker.errors import StokerError
from stoker.logs.writer import LogWriter
from stoker.model.reports import AttemptReport, Phase
from stoker.protocol.worker import Assignment, Orders
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import Launch, Spool
from stoker.worker.attempts.runs import Run
from stoker.worker.launch import calls
from stoker.worker.launch.forks import ForkServer
from stoker.worker.launch.launches import LaunchMaker
from stoker.worker.link.transfers import Transfers

_TIDY_S = 0.02
_START_NEWS_S = 0.03  # A job that ends within this is reported once, and not twice.


class Runner:
    def __init__(
        self,
        spool_folder: str,
        maker: LaunchMaker,
        transfers: Transfers,
        on_change: Callable[[], None],
    ) -> None:
        self.runs: dict[str, Run] = {}
        self._spool_folder, self._host, self._maker = spool_folder, maker.host, maker
        self._transfers, self._on_change = transfers, on_change
        self._forks = ForkServer()
        self._awaiting_gpus: asyncio.Queue[tuple[list[str], list[Assignment]]] = asyncio.Queue()
        self._jobs_wait = False

    def adopt(self) -> None:
        for attempt_id in sorted(os.listdir(self._spool_folder)):
            self._add(attempt_id).adopt()
        # The server offers these again, unless a reboot means that they may have run after all.
        for run in [run for run in self.runs.values() if run.phase is Phase.REFUSED]:
            self.runs.pop(run.id).discard()

    def obey(self, orders: Orders) -> None:
        self._jobs_wait = orders.jobs_waiting
        new = [assignment for assignment in orders.new if assignment.id not in self.runs]
        for assignment in new:
            self._add(assignment.id)
        for attempt_id in self.runs.keys() & orders.stop:
            self.runs[attempt_id].stop("cancel")
        for assignment in new:
            if assignment.problem:
                self.runs[assignment.id].fail(StartFailed(assignment.problem, "job"))
            elif _needs_files(assignment):
                self._add_chore(self.runs[assignment.id], self._download(assignment))
        self._queue([one for one in new if not _needs_files(one)])
        live = set(orders.live)
        for run in [run for run in self.runs.values() if run.is_over and run.id not in live]:
            for chore in run.chores:
                chore.cancel()
            # Later, since the next job's start would otherwise wait for the disk.
            asyncio.get_running_loop().call_later(_TIDY_S, self._discard, self.runs.pop(run.id))

    def reports(self, has_sent_log: Callable[[Run], bool]) -> tuple[AttemptReport, ...]:
        """An end is held back until all that belongs to it is with the server."""
        return tuple(
            replace(run.report(), phase=Phase.RUNNING, outcome=None)
            if run.phase is Phase.ENDED and (run.chores or not has_sent_log(run))
            else run.report()
            for run in self.runs.values()
        )

    def has_unbooked_offers(self) -> bool:
        return any(
            run.launch is None and run.phase is not Phase.ENDED for run in self.runs.values()
        )

    async def start_gpu_jobs(self) -> None:
        """The worker has the last word: the server chose from readings that may be seconds old."""
        while True:
            uuids, batch = await self._awaiting_gpus.get()
            with self._host.noting_trouble():
                await self._host.gpus.freshen(uuids)
            refusing = False
            for assignment in batch:
                if refusing:  # Otherwise it would overtake the job that was refused.
                    self._refuse(assignment)
                else:
                    refusing = not self._start(assignment)

    def _discard(self, run: Run) -> None:
        run.discard()
        if (folder := self._maker.shelves.call(run.id)).exists():
            asyncio.get_running_loop().run_in_executor(None, calls.clear, folder)

    def _queue(self, assignments: list[Assignment]) -> None:
        for assignment in assignments:
            if not assignment.gpu_uuids:  # These need not wait for a driver, which may be hung.
                self._start(assignment)
        if with_gpus := [assignment for assignment in assignments if assignment.gpu_uuids]:
            self._awaiting_gpus.put_nowait(
                ([u for one in with_gpus for u in one.gpu_uuids], with_gpus)
            )

    async def _download(self, assignment: Assignment) -> None:
        run = self.runs[assignment.id]
        try:
            await self._transfers.get_files(assignment)
        except StokerError as error:
            if not run.is_over:
                run.fail(StartFailed(f"its files cannot be had. {error}", "job"))
        except OSError as error:
            self._host.note_trouble(f"it cannot store a job's folder ({error.strerror})")
            run.refuse()
        else:
            self._queue([assignment])

    def _start(self, assignment: Assignment) -> bool:
        run = self.runs.get(assignment.id)
        if run is None or run.is_over:
            return True  # It was cancelled on the way.
        gpus, uuids = self._host.gpus, assignment.gpu_uuids
        with self._host.noting_trouble():
            what = f"job {assignment.job_id} ({assignment.spec.name})"
            run.hold = (
                gpus.book(assignment.id, what, uuids, assignment.vram_bytes) if uuids else None
            )
            if run.hold or not uuids:
                others = [r.launch for r in self.runs.values() if r.launch and not r.is_over]
                try:
                    run.start(self._maker.make(assignment, run.spool, others), self._forks)
                except StartFailed as failure:
                    run.fail(failure)
                return True
        run.refuse()
        return False

    def _refuse(self, assignment: Assignment) -> None:
        if run := self.runs.get(assignment.id):
            run.refuse()

    def _add(self, attempt_id: str) -> Run:
        spool = Spool(os.path.join(self._spool_folder, attempt_id))
        run = self.runs[attempt_id] = Run(attempt_id, spool, self._changed)
        return run

    async def _look_for_fault(self, launch: Launch) -> None:
        """A failure is held back until its GPUs are read: it may be theirs, and not the job's."""
        with self._host.noting_trouble():
            await self._host.gpus.sample(launch["gpu_uuids"])

    async def _send_results(self, run: Run, launch: Launch) -> None:
        remarks = await self._transfers.put_return(run.id) if launch.get("is_call") else []
        if results := launch.get("results"):
            remarks += await self._transfers.put_results(run.id, results)
        with closing(LogWriter.resume(launch["log_folder"], launch["log_limit"])) as log:
            for remark in remarks:
                log.write_note(remark)

    def _add_chore(self, run: Run, work: Coroutine[None, None, None]) -> None:
        chore = asyncio.create_task(work)
        run.chores.add(chore)
        chore.add_done_callback(run.chores.discard)
        chore.add_done_callback(lambda _: self._on_change())

    def _changed(self, run: Run) -> None:
        if run.root:
            self._host.gpus.supervisors[run.id] = run.root
        else:
            self._host.gpus.supervisors.pop(run.id, None)
        if run.launch and run.phase is Phase.ENDED:
            self._wind_up(run, run.launch)
        elif run.launch and run.phase is Phase.REFUSED:
            self._host.note_trouble("a job's supervisor died before it began")
        if run.phase is Phase.RUNNING:
            asyncio.get_running_loop().call_later(_START_NEWS_S, self._announce_start, run)
        else:
            self._on_change()

    def _announce_start(self, run: Run) -> None:
        if not run.is_over:
            self._on_change()

    def _wind_up(self, run: Run, launch: Launch) -> None:
        if launch["gpu_uuids"]:
            self._host.gpus.note_released(launch["gpu_uuids"])
            self._host.gpus.turn.leave()
            if run.has_failed:
                self._add_chore(run, self._look_for_fault(launch))
            elif self._jobs_wait:  # The next one needs a reading, which can be taken meanwhile.
                self._awaiting_gpus.put_nowait((launch["gpu_uuids"], []))
        if (launch.get("results") or launch.get("is_call")) and not run.is_preparing:
            self._add_chore(run, self._send_results(run, launch))
        if (staging := launch.get("staging")) and staging["workspace"]:
            with suppress(OSError):
                os.utime(staging["workspace"])  # It is kept for a time from now.


def _needs_files(assignment: Assignment) -> bool:
    return bool(assignment.spec.workspace.digest or assignment.spec.call)
