"""Telling busy workers of the jobs that are next in line, so that they prepare meanwhile.

It is only a guess, and promises nothing: such a job may yet start on any worker.
"""

from collections.abc import Iterator
from itertools import islice

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.placements import Ability
from stoker.model.workers import Worker
from stoker.scheduling.rules import could_ever_fit

_CHOOSE_EVERY_S = 0.5
_MOST_KINDS, _MOST_OF_A_KIND, _MOST_ON_A_WORKER = 4, 16, 2


def id_ahead(job_id: int) -> str:
    """No attempt has it, as their offers count from 1."""
    return f"{job_id}.0"


def tend(state: State) -> None:
    """Call it after each pass."""
    for job_id, worker in list(state.upcoming.items()):
        job = state.jobs.get(job_id)
        is_unchanged = job and job.revision == worker.upcoming[job_id] and state.is_ready(job)
        if not (is_unchanged and worker.connected):
            _drop(state, job_id)
            state.upcoming_chosen_at = state.now  # Its worker must hear of that first.
    if state.plan.blocked and abs(state.now - state.upcoming_chosen_at) >= _CHOOSE_EVERY_S:
        state.upcoming_chosen_at = state.now
        _choose(state)


def _choose(state: State) -> None:
    heads = filter(_has_work_ahead, map(state.job, state.plan.blocked))
    wanted = [pair for head in islice(heads, _MOST_KINDS) for pair in _with_workers(state, head)]
    ids = {job.id for job, _ in wanted}
    for job, workers in (pair for pair in wanted if pair[0].id not in state.upcoming):
        worker = min(workers, key=lambda one: len(one.upcoming))
        if len(worker.upcoming) >= _MOST_ON_A_WORKER:
            if not (overtaken := worker.upcoming.keys() - ids):
                continue
            _drop(state, min(overtaken))
        worker.upcoming[job.id], state.upcoming[job.id] = job.revision, worker
        state.touched.add(worker.name)


def _has_work_ahead(job: Job) -> bool:
    spec = job.spec
    has_work = spec.workspace.kind != "path" or spec.runtime.image or spec.inputs
    return bool(has_work) and not (job.attempts or job.request.is_gang)


def _with_workers(state: State, head: Job) -> Iterator[tuple[Job, list[Worker]]]:
    """The first of its kind, one for each worker. Those whose jobs began first should end first."""
    workers = [
        worker
        for worker in state.listeners(head.queue_id)
        if worker.accepts_jobs
        and Ability.AHEAD in worker.machine.abilities
        and could_ever_fit(worker, head.request)
    ]
    workers.sort(
        key=lambda w: min((j.live_attempt.assigned_at for j in w.jobs.values()), default=0)
    )
    record = state.jobs.record_of(head.id)
    job = record and record.part(range(head.id, record.ids.stop))
    for _ in workers[:_MOST_OF_A_KIND]:
        if job and _has_work_ahead(job):
            yield job.member(job.id), workers
            job = state.backlog.behind(job)


def _drop(state: State, job_id: int) -> None:
    worker = state.upcoming.pop(job_id)
    del worker.upcoming[job_id]
    state.touched.add(worker.name)
