"""Preparing for the jobs that are next in line, while others still have the GPUs.

A job's folder is made under another name, by a supervisor like any job's, and is renamed if the
job comes here unchanged. Any failure is forgotten: the job will meet it again, and say so.
"""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stoker.errors import StokerError
from stoker.logs.reader import end_of_log, read_between
from stoker.protocol.worker import Assignment, Orders
from stoker.staging.folders import remove_tree
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import Spool
from stoker.worker.attempts.remains import attempts_in
from stoker.worker.attempts.runs import Run
from stoker.worker.attempts.spares import Spares
from stoker.worker.launch.launches import LaunchMaker
from stoker.worker.link.transfers import Transfers

_MOST_LOG_BYTES = 1 << 18
_STOP_WITHIN_S = 2


@dataclass(slots=True, eq=False)
class _Preparation:
    asked: Assignment
    is_wanted: bool = True
    run: Run | None = None
    said: str | None = None  # once its folder is ready
    claimed_by: str | None = None  # an attempt, which may be waiting for its build


class Preparer:
    def __init__(self, folder: str, maker: LaunchMaker, transfers: Transfers) -> None:
        self._folder, self._maker, self._transfers = folder, maker, transfers
        self._storage = maker.storage
        self._by_job: dict[int, _Preparation] = {}
        self._to_do: asyncio.Queue[_Preparation] = asyncio.Queue()
        self._under_way: _Preparation | None = None

    def obey(self, orders: Orders) -> None:
        arriving = {one.job_id for one in orders.new}
        for job_id, one in list(self._by_job.items()):
            if one.asked.id not in orders.upcoming and job_id not in arriving:
                self._give_up(self._by_job.pop(job_id))
        for asked in orders.ahead if self._maker.settings.prepare_ahead else ():
            if asked.job_id not in self._by_job and not asked.problem:
                self._by_job[asked.job_id] = one = _Preparation(asked)
                self._to_do.put_nowait(one)

    def claim(self, assignment: Assignment) -> str | None:
        """Gives a job what is ready for it. If that is its folder, it returns what that printed.

        A build that is under way goes on, since the job would only begin it again.
        """
        if (one := self._by_job.pop(assignment.job_id, None)) is None:
            return None
        said, asked, storage = None, one.asked, self._storage
        if _basis(asked) == _basis(assignment):
            with suppress(OSError):
                if one.said is not None:
                    os.rename(self._workspace(one), storage.workspace(assignment.workspace_name))
                    said = one.said
                self._hand_on_inputs(asked.id, assignment.id)
        one.is_wanted, one.claimed_by = False, assignment.id
        self._tidy_if_idle(one)
        return said

    def note_end(self, attempt_id: str) -> None:
        """Ends a build that went on only for that attempt."""
        if self._under_way and self._under_way.claimed_by == attempt_id:
            self._give_up(self._under_way)

    async def run(self) -> None:
        """One at a time, so that it takes little from the jobs that are running."""
        for name in attempts_in(self._folder) if os.path.isdir(self._folder) else ():
            await self._end_leftover(name)
        while True:
            one = self._under_way = await self._to_do.get()
            with suppress(StokerError, StartFailed, OSError):
                if one.is_wanted:
                    await self._prepare(one)
            one.run = self._under_way = None
            self._tidy_if_idle(one)

    async def _prepare(self, one: _Preparation) -> None:
        errand = self._errand_for(one.asked)
        await self._transfers.get_files(errand)
        is_in_place = errand.spec.workspace.kind == "path"
        if not one.is_wanted or (is_in_place and not errand.spec.runtime.image):
            return
        if is_in_place:  # Its folder is in use, so only its image is fetched.
            plain = replace(errand.spec.request, mounts=())
            errand = replace(
                errand, spec=replace(errand.spec, inputs=(), setup=None, request=plain)
            )
        elif self._may_need_a_gpu(errand):
            return
        run, has_ended = self._new_run(errand.id)
        try:
            self._launch(one, run, errand)
            await has_ended.wait()
            if run.has_ended_cleanly:
                one.said = _tail_of(Path(run.spool.log))
        finally:
            run.discard()

    def _launch(self, one: _Preparation, run: Run, errand: Assignment) -> None:
        self._maker.host.forks.revive()
        launch = self._maker.make(errand, run.spool, (), None)
        staging = launch.get("staging")
        assert staging
        staging["is_ahead"], launch["log_folder"] = True, run.spool.log
        run.start(launch, self._maker.host.forks, Spares())
        one.run = run

    def _errand_for(self, asked: Assignment) -> Assignment:
        spec = replace(asked.spec, call=None, output=None, error=None, pty=False, is_batch=False)
        spec = replace(spec, warning_signal=None)
        return replace(asked, spec=spec, workspace_name=f"{asked.workspace_name}-ahead")

    def _may_need_a_gpu(self, errand: Assignment) -> bool:
        """Only NVIDIA's driver is watched for."""
        spec, kind = errand.spec, self._maker.host.gpus.survey.kind
        is_unwatched = spec.request.gpus and kind and kind.name != "nvidia"
        return bool(spec.setup and (is_unwatched or "_VISIBLE_DEVICES" in spec.setup))

    def _new_run(self, name: str) -> tuple[Run, asyncio.Event]:
        has_ended = asyncio.Event()
        spool = Spool(os.path.join(self._folder, name))
        return Run(name, spool, lambda run: has_ended.set() if run.is_over else None), has_ended

    async def _end_leftover(self, name: str) -> None:
        """Of an earlier worker. Its folder goes when old ones are swept."""
        run, has_ended = self._new_run(name)
        run.adopt(self._maker.settings.log_limit)
        run.stop("cancel", within_s=_STOP_WITHIN_S)
        await has_ended.wait()
        run.discard()

    def _hand_on_inputs(self, source: str, target: str) -> None:
        """By links, as its folder may still be being made from them."""
        for archive in self._storage.inputs(source).glob("*[0-9]"):
            (folder := self._storage.inputs(target)).mkdir(0o700, exist_ok=True)
            (folder / archive.name).hardlink_to(archive)

    def _give_up(self, one: _Preparation) -> None:
        one.is_wanted = False
        if one.run:
            one.run.stop("cancel", within_s=_STOP_WITHIN_S)
        self._tidy_if_idle(one)

    def _tidy_if_idle(self, one: _Preparation) -> None:
        if not (one.is_wanted or one.run):
            loop = asyncio.get_running_loop()
            for folder in (self._workspace(one), self._storage.inputs(one.asked.id)):
                with suppress(FileNotFoundError):  # Renamed first, as the job may be told of again.
                    gone = folder.rename(f"{folder}-{os.urandom(4).hex()}~")
                    loop.run_in_executor(None, remove_tree, gone)

    def _workspace(self, one: _Preparation) -> Path:
        return self._storage.workspace(f"{one.asked.workspace_name}-ahead")


def _basis(assignment: Assignment) -> tuple[object, ...]:
    return assignment.spec, assignment.environment, assignment.secrets, assignment.workspace_name


def _tail_of(log: Path) -> str:
    end = end_of_log(log)
    return read_between(log, max(0, end - _MOST_LOG_BYTES), end).decode(errors="replace")
