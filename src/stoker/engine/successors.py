"""Pledging brief jobs to a worker, which starts each as one before it ends, without asking.

It is done only where the scheduler could decide nothing else: one kind of job waits, one worker
can run it, and each takes the place of another of its kind. A pledged job is still queued. Until
its worker has declined it or reported it, no pass may start it.
"""

import math
from collections.abc import Collection, Iterable
from itertools import chain, islice

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.placements import Ability
from stoker.model.workers import Closure, Worker
from stoker.scheduling.backlog import Kind
from stoker.scheduling.plans import Start
from stoker.scheduling.rules import is_allowed

BRIEF_S = 2.0  # Longer jobs would gain nothing, and leave theirs in doubt at any break.
_LEAD_S = 0.15  # of work, for a worker to go on with between reports
_MOST = 96


def offer_of(job: Job) -> str:
    """The id that a pledged job's attempt will have."""
    return f"{job.id}.{job.offers}"


def pledged_job(worker: Worker, job_id: int, attempt_id: str) -> Job | None:
    job = worker.successors.get(job_id)
    return job if job and offer_of(job) == attempt_id else None


def hold_back(state: State, starts: list[Start]) -> list[Start]:
    """Withdraws the pledges of jobs that have found room, and returns the starts that can go on."""
    held: set[Kind] = set()
    going = []
    for start in starts:
        if name := start.job.pledged_to:
            held.add(Kind.of(start.job))
            _follow(state, state.workers[name], ())
        if held and Kind.of(start.job) in held:
            state.planner.reconsider()
            for spot in start.spots:
                state.touch(spot.worker)
        else:
            going.append(start)
    return going


def note_start(state: State, start: Start) -> None:
    """A pass has found that all of its kind that run there are within their quotas."""
    worker = start.spots[0].worker
    if Ability.SUCCESSORS in worker.machine.abilities and _pace_s(state, start.job):
        state.chains[worker.name] = Kind.of(start.job)


def bar(state: State) -> None:
    """Withdraws every pledge, and makes none until a pass has started another job."""
    state.chains = dict.fromkeys(state.chains)


def tend(state: State) -> None:
    """Call it after each pass."""
    for name, kind in list(state.chains.items()):
        worker = state.workers[name]
        if kind and (line := _line_for(state, worker, kind)):
            _pledge(state, worker, *line)
            continue
        _follow(state, worker, ())
        if worker.closure in (Closure.DISCONNECTED, Closure.SILENT):
            _doubt(state, worker)
        if not (worker.successors or (kind and worker.jobs)):
            del state.chains[name]


def void(state: State, jobs: Iterable[Job], doubt: str | None = None) -> None:
    """They wait as any others again. `doubt` says why they may have run all the same."""
    for job in list(jobs):
        if doubt:
            state.record(job, f"may have started on {job.pledged_to}, which {doubt}")
        with state.editing(job):
            job.pledged_to, job.is_in_doubt = None, False


def _line_for(state: State, worker: Worker, kind: Kind) -> tuple[list[Job], list[int]] | None:
    """The jobs that may be followed, and the ids of those that are to be pledged too."""
    is_withdrawing = worker.successors and not worker.followed
    if is_withdrawing or state.chain_bars or not _is_foregone(state, worker, kind):
        return None
    running = [job for job in worker.jobs.values() if _may_be_followed(state, job, kind)]
    if not running:
        return None
    depth = len(running) * math.ceil(_LEAD_S / (_pace_s(state, running[0]) or _LEAD_S))
    ids = chain.from_iterable(job.ids for job in state.backlog.records_of(kind))
    front = list(islice(ids, max(min(depth, _MOST), len(worker.successors))))
    if worker.successors.keys() != set(front[: len(worker.successors)]):
        return None
    return running, front[len(worker.successors) :]


def _is_foregone(state: State, worker: Worker, kind: Kind) -> bool:
    """Whether any room that a job of this kind leaves on the worker must go to the next."""
    is_plain = not (worker.lease or worker.drained_gpus or worker.quarantine or state.reservations)
    has_terms = any(one.guaranteed_gpus or one.gpu_hours for one in state.projects.values())
    return (
        is_plain
        and worker.accepts_jobs
        and not (has_terms or kind.request.is_gang or state.queues[kind.queue_id].paused)
        and state.backlog.is_only(kind, worker.listens)
        and kind.queue_id in worker.listens
        and not any(one.pause or one.stop for _, one in worker.placements())
        and not state.pools_of(kind.queue_id)
        and not any(_could_run(other, kind) for other in state.workers.values() if other != worker)
    )


def _could_run(worker: Worker, kind: Kind) -> bool:
    return kind.queue_id in worker.listens and is_allowed(worker, kind.request)


def _may_be_followed(state: State, job: Job, kind: Kind) -> bool:
    is_young = state.now - job.live_attempt.assigned_at < BRIEF_S
    return is_young and Kind.of(job) == kind and bool(_pace_s(state, job))


def _pace_s(state: State, job: Job) -> float | None:
    """How long the latest runs of its name took. None unless all were brief."""
    times = state.run_times.get(job.run_group, (BRIEF_S,))
    return max(0.001, sum(times) / len(times)) if max(times) < BRIEF_S else None


def _pledge(state: State, worker: Worker, running: list[Job], ids: Collection[int]) -> None:
    """All have the same dependants, so that none of those comes free while a successor waits."""
    dependants = state.dependencies.dependants
    awaiting = dependants(running[0])
    for job_id in ids:
        record = state.jobs.record_of(job_id)
        assert record
        if not _needs_no_files(record) or dependants(record) != awaiting:
            break
        with state.editing(job := state.take_one(job_id)):
            job.pledged_to, job.offers = worker.name, job.offers + 1
            while offer_of(job) in worker.leftovers:  # from before a restore
                job.offers += 1
    pledged = worker.successors.values()
    if not pledged or any(dependants(job) != awaiting for job in pledged):
        _follow(state, worker, ())
        return
    live = (job.live_attempt.id for job in running if dependants(job) == awaiting)
    _follow(state, worker, (*live, *(offer_of(job) for job in pledged if _pace_s(state, job))))


def _needs_no_files(job: Job) -> bool:
    spec = job.spec
    return spec.workspace.kind == "path" and not (spec.call or spec.inputs or job.attempts)


def _follow(state: State, worker: Worker, ids: tuple[str, ...]) -> None:
    if worker.followed != ids:
        worker.followed = ids
        state.touched.add(worker.name)


def _doubt(state: State, worker: Worker) -> None:
    """Lets other jobs pass them, should another worker come."""
    for job in [job for job in worker.successors.values() if not job.is_in_doubt]:
        with state.editing(job):
            job.is_in_doubt = True
    if worker.lost:
        willing = (job for job in worker.successors.values() if job.spec.on_lost == "requeue")
        void(state, willing, "is silent")
