"""The tasks of a submitit job on one node, inside that job."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Client, Connection, Listener, wait
from pathlib import Path
from typing import Any, ClassVar

import cloudpickle
from submitit import JobEnvironment
from submitit.core import plugins
from submitit.core.utils import DelayedSubmission
from submitit.helpers import TorchDistributedEnvironment

_TO_BE_CONTINUED = 3


class StokerJobEnvironment(JobEnvironment):
    _env: ClassVar[dict[str, str]] = {
        "job_id": "STOKER_JOB_ID",
        "num_nodes": "STOKER_NODE_COUNT",
        "node": "STOKER_NODE_RANK",
        "num_tasks": "SUBMITIT_NUM_TASKS",
        "global_rank": "SUBMITIT_GLOBAL_RANK",
        "local_rank": "SUBMITIT_LOCAL_RANK",
    }

    @property
    def hostnames(self) -> list[str]:
        return os.environ["STOKER_HOSTS"].split(",")


def can_checkpoint(delayed: DelayedSubmission) -> bool:
    return any(hasattr(delayed.function, n) for n in ("checkpoint", "__submitit_checkpoint__"))


def run(
    folder: str, each: int, key: bytes, saves: str | None, delayed: DelayedSubmission
) -> list[bytes]:
    """On the first node, the pickled outcome of every task."""
    job = _enter(folder, each)
    saved = None
    if saves:
        saved = Path(saves.format(index=os.environ["STOKER_ARRAY_INDEX"]), "next.pkl").absolute()
        saved.parent.mkdir(parents=True, exist_ok=True)
        delayed = DelayedSubmission.load(saved) if saved.exists() else delayed
    task = partial(_run_task, delayed, saved, job.node * each)
    links = _meet(job, key)
    outcomes = [task(0)] if each == 1 else _run_side_by_side(task, each)
    if job.node:  # Only the first node's result reaches the caller.
        links[0].send(outcomes)
        return []
    outcomes += [outcome for link in links for outcome in _outcomes_from(link)]
    if saved:
        saved.unlink(missing_ok=True)
    return outcomes


def _enter(folder: str, each: int) -> StokerJobEnvironment:
    job = StokerJobEnvironment()
    known: Any = plugins.get_job_environments()
    known[job.name()] = job  # Where Stoker is not installed, no entry point names it.
    os.environ.update(
        SUBMITIT_EXECUTOR=job.name(),
        SUBMITIT_FOLDER=folder,
        SUBMITIT_NUM_TASKS=str(each * job.num_nodes),
    )
    for name in ("MASTER_ADDR", "MASTER_PORT"):  # submitit's `export` refuses to replace them.
        os.environ.pop(name, None)
    _keep_export_within_the_job()
    return job


def _keep_export_within_the_job() -> None:
    """It would give task N the machine's card N, and a port that another program may have."""
    export, own = TorchDistributedEnvironment.export, os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def export_own(
        self: Any, set_cuda_visible_devices: bool = True, overwrite: bool = False
    ) -> Any:
        if set_cuda_visible_devices:
            os.environ["CUDA_VISIBLE_DEVICES"] = "".join(own.split(",")[self.local_rank :][:1])
        self.master_port = int(os.environ["PET_MASTER_PORT"])
        return export(self, False, overwrite)

    TorchDistributedEnvironment.export = export_own  # type: ignore[method-assign]


def _run_task(delayed: DelayedSubmission, saved: Path | None, first: int, local: int) -> bytes:
    os.environ.update(SUBMITIT_LOCAL_RANK=str(local), SUBMITIT_GLOBAL_RANK=str(first + local))
    if saved and first + local:
        signal.signal(JobEnvironment._usr_sig(), lambda *_: None)
    elif saved:
        for number in (JobEnvironment._usr_sig(), signal.SIGTERM):
            signal.signal(number, partial(_checkpoint, delayed, saved, os.getpid()))
    outcome: bytes = cloudpickle.dumps(("success", delayed.result()))
    return outcome


def _checkpoint(delayed: DelayedSubmission, saved: Path, pid: int, number: int, _: object) -> None:
    """A data loader that the task has forked has this handler too."""
    if os.getpid() != pid:
        if number == signal.SIGTERM:
            os._exit(128 + number)
        return
    for one in (JobEnvironment._usr_sig(), signal.SIGTERM):
        signal.signal(one, signal.SIG_IGN)
    if successor := delayed._checkpoint_function():
        successor.dump(draft := saved.with_suffix(".draft"))
        draft.replace(saved)
        print("stoker: its checkpoint is saved.", file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(_TO_BE_CONTINUED)  # An exception would be taken for the function's own.


def _run_side_by_side(task: Callable[[int], bytes], count: int) -> list[bytes]:
    """The first to fail fails the job, which stops the others."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # It must outlast a task that is saving.
    running = {}
    for local in range(count):
        answers, answer = multiprocessing.Pipe(duplex=False)
        multiprocessing.get_context("fork").Process(
            target=_answer, args=(task, local, answer)
        ).start()
        answer.close()
        running[answers] = local
    outcomes = [b""] * count
    try:
        while running:
            ready: Any = wait(list(running))[0]
            local = running.pop(ready)
            outcomes[local] = _outcome_from(ready, local)
    finally:
        for process in multiprocessing.active_children() if running else ():
            process.terminate()
    return outcomes


def _answer(task: Callable[[int], bytes], local: int, answer: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        answer.send(task(local))
    except Exception:  # noqa: BLE001 - whatever it is, the caller gets it
        answer.send(traceback.format_exc())


def _outcome_from(answers: Connection, local: int) -> bytes:
    try:
        answer = answers.recv()
    except EOFError:
        answer = "It exited without a result."
    if isinstance(answer, bytes):
        return answer
    raise ChildProcessError(f"Task {local} of this node failed:\n{answer}")


def _outcomes_from(link: Connection) -> list[bytes]:
    """A node that has failed must be the one to be blamed, so this one waits to be stopped."""
    with suppress(EOFError, OSError):
        return list(link.recv())
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while True:
        signal.pause()


def _meet(job: StokerJobEnvironment, key: bytes) -> list[Connection]:
    """The first node's links to the others in order, or another's link to it.

    They are made before the tasks start, so that the job's port is then free for those.
    """
    meeting = job.hostnames[0], int(os.environ["PET_MASTER_PORT"])
    while job.node:
        with suppress(ConnectionRefusedError):
            link = Client(meeting, authkey=key)
            link.send(job.node)
            link.recv()
            return [link]
        time.sleep(0.05)
    links: dict[int, Connection] = {}
    if job.num_nodes > 1:
        with Listener(meeting, backlog=job.num_nodes, authkey=key) as listener:
            while len(links) < job.num_nodes - 1:
                with suppress(multiprocessing.AuthenticationError, EOFError):
                    link = listener.accept()
                    links[link.recv()] = link
    for link in links.values():
        link.send("begin")
    return [links[node] for node in sorted(links)]
