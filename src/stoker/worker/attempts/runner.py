"""The attempts on this machine: adopting, starting, stopping and forgetting them."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Iterable
from contextlib import closing, suppress
from dataclasses import replace

from stoker.errors import Refused, StokerError
from stoker.logs.writer import LogWriter
from stoker.model.pauses import PAUSABLE
from stoker.model.reports import AttemptReport, Phase
from stoker.protocol.worker import Assignment, Orders
from stoker.staging.folders import remove_tree
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.locks import lock_for_life
from stoker.supervisor.spool import Launch, Spool
from stoker.worker.attempts.ahead import Preparer
from stoker.worker.attempts.meeting import Meeting, PortTaken
from stoker.worker.attempts.remains import attempts_in
from stoker.worker.attempts.runs import Run
from stoker.worker.attempts.spares import Spares
from stoker.worker.attempts.successors import Successors
from stoker.worker.launch import calls
from stoker.worker.launch.launches import LaunchMaker
from stoker.worker.link.transfers import Transfers
from stoker.worker.pausing.pauser import Pauser

log = logging.getLogger(__name__)

_TIDY_S = 0.02
_READ_AHEAD_S = 0.025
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
        self._awaiting_gpus: asyncio.Queue[tuple[list[str], list[Assignment]]] = asyncio.Queue()
        self._jobs_wait = False
        self._spares = Spares()
        self.preparer = Preparer(f"{spool_folder}-ahead", maker, transfers)
        self.successors = Successors()
        self.pauser = Pauser(self.runs, self._host, maker.settings, on_change)

    def adopt(self) -> None:
        if not lock_for_life(self._spool_folder):
            raise Refused(f"Another worker is using {self._spool_folder}. End that process first.")
        self._spares.find_in(self._spool_folder)
        self._spares.clear()
        for attempt_id in attempts_in(self._spool_folder):
            self._add(attempt_id).adopt(self._maker.settings.log_limit)
        # The server offers these again, unless a reboot means that they may have run after all.
        for run in [run for run in self.runs.values() if run.phase is Phase.REFUSED]:
            self.runs.pop(run.id).discard()

    def obey(self, orders: Orders) -> None:
        self._jobs_wait = orders.jobs_waiting
        new = [assignment for assignment in orders.new if assignment.id not in self.runs]
        self.preparer.obey(orders)
        for assignment in new:
            run = self._add(assignment.id)
            run.said_ahead = self.preparer.claim(assignment)
            run.meeting = Meeting(self._on_change) if assignment.hosts else None
        self._follow_steps(orders)
        self.pauser.obey(orders.pauses)
        self._pass_on(orders, unwanted=self.successors.obey(orders, self.runs))
        for assignment in new:
            if assignment.problem:
                self.runs[assignment.id].fail(StartFailed(assignment.problem, "job"))
            elif _needs_files(assignment):
                self._add_chore(self.runs[assignment.id], self._download(assignment))
        self._queue([one for one in new if not _needs_files(one)])
        self.forget_all_but(orders.live)
        if self.successors.declined(self.runs):
            self._on_change()

    def _pass_on(self, orders: Orders, unwanted: set[str]) -> None:
        for attempt_id in self.runs.keys() & {*orders.stop, *unwanted}:
            self.runs[attempt_id].stop("cancel")
        for order in orders.stops:
            if order.id in self.runs:
                self.runs[order.id].obey(order)
        for limits in orders.limits:
            if limits.id in self.runs:
                self.runs[limits.id].change_limits(limits)

    def _follow_steps(self, orders: Orders) -> None:
        for order in orders.steps:
            if order.id in self.runs:
                self.runs[order.id].take_step(order.step)
        for run in [run for run in self.runs.values() if run.meeting and run.launch is None]:
            if run.id not in orders.live and not run.is_over:  # Its gang was withdrawn.
                run.refuse()

    def forget_all_but(self, listed: Iterable[str]) -> None:
        """Forgets the attempts that are over, unless the server still lists them."""
        live = {*listed, *self.successors.pledged}
        for run in [run for run in self.runs.values() if run.is_over and run.id not in live]:
            for chore in run.chores:
                chore.cancel()
            # Later, since the next job's start would otherwise wait for the disk.
            asyncio.get_running_loop().call_later(_TIDY_S, self._discard, self.runs.pop(run.id))

    def reports(self, has_sent_log: Callable[[Run], bool]) -> tuple[AttemptReport, ...]:
        """Reports each attempt. An end is held back until its log and files are with the server."""
        return tuple(
            replace(
                run.report(), phase=Phase.RUNNING, outcome=None, has_succeeded=not run.has_failed
            )
            if run.phase is Phase.ENDED and (run.chores or not has_sent_log(run))
            else run.report()
            for run in self.runs.values()
        )

    def may_upload(self, run: Run) -> bool:
        """The server takes a successor's log and points only once it has heard of it."""
        return self.successors.is_listed(run.id) or run.has_left_no_output

    def has_unbooked_offers(self) -> bool:
        return any(
            not (run.launch or run.hold) and run.phase is not Phase.ENDED
            for run in self.runs.values()
        )

    async def start_gpu_jobs(self) -> None:
        """Starts GPU jobs after a fresh reading, as the server's may be seconds old."""
        while True:
            uuids, batch = await self._awaiting_gpus.get()
            with self._host.noting_trouble():
                await self._host.gpus.freshen(uuids)
            refusing = False
            for assignment in batch:
                if refusing:  # Otherwise it would overtake the job that was refused.
                    self._refuse(assignment)
                else:
                    refusing = not await self._book_and_start(assignment)

    async def keep_ready(self) -> None:
        """Keeps spools and fresh readings at hand for as long as successors wait."""
        while True:
            if self.successors.none_waits.is_set():
                self._spares.clear()
            await self.successors.some_wait.wait()
            launches = (run.launch for run in self.runs.values() if run.launch and not run.is_over)
            with self._host.noting_trouble():
                await self._host.gpus.read_ahead([u for one in launches for u in one["gpu_uuids"]])
            await asyncio.sleep(_READ_AHEAD_S)

    def _discard(self, run: Run) -> None:
        if self.successors.some_wait.is_set() and run.has_ended_cleanly:
            self._spares.keep(run.spool)
        else:
            run.discard()
        if run.launch is None or run.launch.get("staging"):
            remove_tree(self._maker.storage.inputs(run.id))
        if (folder := self._maker.storage.call(run.id)).exists():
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
            if _may_have_kept_files(assignment):
                run.kept = await self._transfers.get_kept(assignment)
        except StokerError as error:
            if not run.is_over:
                run.fail(StartFailed(f"its files cannot be had. {error}", "job"))
        except OSError as error:
            self._host.note_trouble(f"it cannot store a job's folder ({error.strerror})")
            run.refuse()
        except Exception as error:  # Or the job would hold its GPUs as starting for ever.
            log.exception("Job %s's files could not be fetched.", assignment.job_id)
            if not run.is_over:
                run.fail(StartFailed(f"its files cannot be had. {error!r}", "job"))
        else:
            self._queue([assignment])

    async def _book_and_start(self, assignment: Assignment) -> bool:
        """Books the GPUs and starts the attempt. False if it had to be refused."""
        run, hold = self.runs.get(assignment.id), None
        if run and not run.is_over:
            what, uuids = f"job {assignment.job_id} ({assignment.spec.name})", assignment.gpu_uuids
            with self._host.noting_trouble():
                hold = await self._host.gpus.book(run.id, what, uuids, assignment.vram_bytes)
        if run is None or run.is_over:  # It was cancelled on the way.
            if hold:
                hold.release()
            return True
        if hold is None:
            run.refuse()
            return False
        run.hold = hold
        if assignment.spec.preempt in PAUSABLE or assignment.spec.on_idle == "pause":
            account = assignment.user if self._maker.membership.run_as_submitter else None
            with self._host.noting_trouble():  # Once it runs, its card may have no room for this.
                await self.pauser.trials.ensure(account, assignment.gpu_uuids)
        return self._start(assignment)

    def _start(self, assignment: Assignment) -> bool:
        run = self.runs.get(assignment.id)
        if run is None or run.is_over:
            return True  # It was cancelled on the way.
        if run.meeting:
            run.waiting = asyncio.create_task(self._meet_and_launch(run, run.meeting, assignment))
            return True
        return self._launch(run, assignment)

    async def _meet_and_launch(self, run: Run, meeting: Meeting, assignment: Assignment) -> None:
        ports = {one.launch["port"] for one in self.runs.values() if one.launch and not one.is_over}
        with suppress(PortTaken), self._host.noting_trouble():
            if assignment.rank or assignment.port not in ports:
                await meeting.attend(assignment)
                self._launch(run, assignment)
                return
        run.refuse()

    def _launch(self, run: Run, assignment: Assignment) -> bool:
        with self._host.noting_trouble():
            others = [r.launch for r in self.runs.values() if r.launch and not r.is_over]
            interface = run.meeting.interface if run.meeting else None
            self._host.forks.revive()
            try:
                launch = self._maker.make(assignment, run.spool, others, run.kept, interface)
                if run.said_ahead is not None and (staging := launch.get("staging")):
                    staging["said_ahead"], staging["inputs"] = run.said_ahead, []
                run.line = self._host.forks.warm.open_line(
                    assignment, self._maker.storage.call(run.id)
                )
                run.start(launch, self._host.forks, self._spares)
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
        """Reads a failed job's GPUs before its end is reported, since the fault may be theirs."""
        with self._host.noting_trouble():
            await self._host.gpus.sample(launch["gpu_uuids"])

    async def _send_results(self, run: Run, launch: Launch) -> None:
        remarks = await self._transfers.put_return(run.id) if launch.get("is_call") else []
        if results := launch.get("results"):
            remarks += await self._transfers.put_results(run.id, launch.get("job_key"), results)
        with closing(LogWriter.resume(launch["log_folder"], launch["log_limit"])) as log:
            for remark in remarks:
                log.write_note(remark)

    def _add_chore(self, run: Run, work: Coroutine[None, None, None]) -> None:
        chore = asyncio.create_task(work)
        run.chores.add(chore)
        chore.add_done_callback(run.chores.discard)
        chore.add_done_callback(lambda _: self._on_change())

    def _changed(self, run: Run) -> None:
        self._tell_gpus_of(run)
        self.pauser.follow(run)
        if run.launch and not run.is_preparing:
            self._note_restored(run.launch)
        if run.launch and run.phase is Phase.ENDED:
            self._wind_up(run, run.launch)
        elif run.launch and run.phase is Phase.REFUSED:
            self._host.note_trouble("a job's supervisor died before it began")
        if run.is_over:
            self._hand_over(run)
            self.preparer.note_end(run.id)
        if run.is_over and run.line:
            self._host.forks.warm.note_end(run.line)
            run.line = None
        if run.phase is Phase.RUNNING and not run.meeting:  # A gang's other ranks wait for news.
            asyncio.get_running_loop().call_later(_START_NEWS_S, self._announce_start, run)
        else:
            self._on_change()

    def _hand_over(self, run: Run) -> None:
        """Begins a successor in its place, if it ended cleanly. That is booked as any other job."""
        launch = run.launch
        if not (launch and run.has_ended_cleanly and (found := self.successors.take_after(run.id))):
            self.successors.decline_all()  # The server will have room to give out.
            return
        gpus = tuple(launch["gpu_uuids"])
        self._add(found.id).offered = assignment = replace(
            found,
            gpu_uuids=gpus,
            gpu_indices=tuple(launch.get("gpu_indices", ())),
            vram_bytes=launch.get("vram_bytes"),
        )
        if assignment.problem:
            self.runs[assignment.id].refuse()
        else:
            self._queue([assignment])

    def _tell_gpus_of(self, run: Run) -> None:
        gpus, launch = self._host.gpus, run.launch
        if run.root is None:
            gpus.supervisors.pop(run.id, None)
            gpus.stop_keeping_booked(run.id)
            return
        gpus.supervisors[run.id] = run.root
        if launch and launch["gpu_uuids"]:
            what = run.hold.entry.what if run.hold else f"job {run.id.partition('.')[0]}"
            gpus.keep_booked(run.id, what, launch["gpu_uuids"], launch.get("vram_bytes"), run.pids)

    def _note_restored(self, launch: Launch) -> None:
        staging = launch.get("staging")
        if staging and (kept := staging.pop("kept", None)) and kept["archive"]:
            self._transfers.note_restored(launch["job_key"], kept)

    def _announce_start(self, run: Run) -> None:
        if not run.is_over:
            self._on_change()

    def _wind_up(self, run: Run, launch: Launch) -> None:
        if launch["gpu_uuids"]:
            self._host.gpus.note_released(launch["gpu_uuids"])
            self._host.gpus.waiter.leave()
            if run.has_failed:
                self._add_chore(run, self._look_for_fault(launch))
            elif (
                self._jobs_wait and self.successors.none_waits.is_set()
            ):  # The next one needs a reading, which can be taken meanwhile.
                self._awaiting_gpus.put_nowait((launch["gpu_uuids"], []))
        if (launch.get("results") or launch.get("is_call")) and not run.is_preparing:
            self._add_chore(run, self._send_results(run, launch))
        if (staging := launch.get("staging")) and staging["workspace"]:
            with suppress(OSError):
                os.utime(staging["workspace"])  # It is kept for a time from now.


def _needs_files(assignment: Assignment) -> bool:
    spec = assignment.spec
    has_files = spec.workspace.digest or spec.call or spec.inputs
    return bool(has_files or _may_have_kept_files(assignment))


def _may_have_kept_files(assignment: Assignment) -> bool:
    """True even with no `--keep`, since a pool's machine sends all that a job wrote."""
    return assignment.number > 1 and assignment.spec.workspace.kind != "path"
