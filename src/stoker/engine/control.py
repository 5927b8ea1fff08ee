"""Commands on jobs. Each checks all of its jobs before it changes any.

Each returns the records that it changed, so a range of any size is one step.
"""

import math
from collections.abc import Container, Iterable
from functools import cache

from stoker.engine.admitting import accept, readmit
from stoker.engine.endings import failed_parent, finish, reopen
from stoker.engine.sizing import refresh_guess
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.jobs import ACTIVE, FINISHED, WAITING, Job, JobState, Overrides, Submission
from stoker.model.overrides import OVERRIDABLE
from stoker.model.placements import Stop, StopCause
from stoker.model.queues import Queue
from stoker.model.reasons import Code, Reason
from stoker.model.words import listing

CANCELLED = Reason(Code.CANCELLED, "Was cancelled while it ran.")
CANCELLED_UNSTARTED = Reason(Code.CANCELLED, "Was cancelled while it waited.")
REQUEUED = Reason(Code.REQUEUED, "Was stopped, to be queued again.")


def cancel(state: State, ids: Iterable[int]) -> list[Job]:
    jobs = state.take(_those_in(state, ids, WAITING | ACTIVE))
    # Dependants first, or they would fail with their parent instead of being cancelled.
    for job in reversed(jobs):
        if job.state in WAITING:
            finish(state, job, CANCELLED_UNSTARTED, state.now)
        elif not job.cancel_requested:
            _order_stop(state, job, StopCause.CANCEL)
            state.record(job, "asked to stop")
    return jobs


def requeue(state: State, ids: Iterable[int], within_s: float | None = None) -> list[Job]:
    """Stops running jobs, which then wait in their old places at no cost in retries."""
    deadline = None if within_s is None else state.now + within_s
    jobs = [job for job in state.named(ids) if job.state in ACTIVE and _is_sooner(job, deadline)]
    for job in jobs:
        _order_stop(state, job, StopCause.REQUEUE, deadline)
        state.record(job, "asked to stop and wait again")
    return jobs


def cancel_waiting(state: State, ids: Iterable[int]) -> list[Job]:
    return cancel(state, _those_in(state, ids, WAITING))


def retry_failed(state: State, ids: Iterable[int]) -> list[Job]:
    return retry(state, _those_in(state, ids, {JobState.FAILED}))


def retry_finished(state: State, ids: Iterable[int]) -> list[Job]:
    return retry(state, _those_in(state, ids, FINISHED))


def hold_waiting(state: State, ids: Iterable[int]) -> list[Job]:
    return hold(state, _those_in(state, ids, WAITING))


def release_waiting(state: State, ids: Iterable[int]) -> list[Job]:
    return release(state, _those_in(state, ids, WAITING))


def hold(state: State, ids: Iterable[int]) -> list[Job]:
    return _switch(state, ids, JobState.HELD, "held")


def release(state: State, ids: Iterable[int]) -> list[Job]:
    return _switch(state, ids, JobState.QUEUED, "released")


def retry(state: State, ids: Iterable[int]) -> list[Job]:
    """Queues finished jobs again.

    Recall them first, with their failed dependants and all parents.
    """
    named = state.take(ids)
    for job in named:
        if job.state not in FINISHED:
            raise Refused(f"Job {job.id} is {job.state}. Only a finished job can be retried.")
    jobs = _with_failed_dependants(state, named)
    admissions = readmit(state, ((job, _queue_for_retry(state, job)) for job in jobs), "retried")
    for job, admission in zip(jobs, admissions, strict=True):
        with state.editing(job):
            accept(job, admission)
    reopen(state, jobs)
    for job in jobs:
        refresh_guess(state, job)
        state.record(job, "retried")
    return jobs


def update(state: State, ids: Iterable[int], overrides: Overrides) -> list[Job]:
    """Changes options of waiting jobs, which keep their places."""
    if fixed := sorted(overrides.keys() - OVERRIDABLE):
        raise Refused(f"A job's {listing(fixed)} cannot be changed. Submit it again.")
    named = state.named(ids)
    for job in named:
        require_waiting(job, "changed")
    moves = ((job, state.queues[job.queue_id]) for job in named)
    admissions, jobs = readmit(state, moves, "changed", overrides), state.take(ids)
    for job, admission in zip(jobs, admissions, strict=True):
        with state.editing(job):
            accept(job, admission)
        refresh_guess(state, job)
        state.record(job, f"changed: {listing(sorted(overrides))}")
    return jobs


def require_waiting(job: Job, verb: str) -> None:
    if job.state not in WAITING:
        instead = f"stoker {'cancel' if job.state in ACTIVE else 'retry'} {job.id}"
        raise Refused(
            f"Job {job.id} is no longer waiting ({job.state}), so it cannot be {verb}. "
            f"Did you want `{instead}`?"
        )


def _is_sooner(job: Job, deadline: float | None) -> bool:
    """Whether a requeue would stop the job any sooner than its orders do. A cancel stands."""
    if (stop := job.live_attempt.first.stop) is None:
        return True
    return stop.cause is StopCause.REQUEUE and (deadline or math.inf) < (stop.deadline or math.inf)


def _order_stop(state: State, job: Job, cause: StopCause, deadline: float | None = None) -> None:
    attempt = state.changes.attempts[job.live_attempt.id] = job.live_attempt
    with state.editing(job):
        for placement in attempt.placements:
            placement.stop = Stop(cause, deadline)
        if job.state is not JobState.STOPPING:
            job.enter(JobState.STOPPING)


def _queue_for_retry(state: State, job: Job) -> Queue:
    queue = state.queues[job.queue_id]
    if not queue.deleted:
        return queue
    for namesake in state.open_queues():
        if namesake.name == queue.name:
            return namesake
    raise Refused(
        f"Job {job.id} was in the queue {queue.name!r}, which is deleted, so nothing was "
        f"retried. Submit it again, or have an administrator run: stoker queue create {queue.name}"
    )


def _those_in(state: State, ids: Iterable[int], states: Container[JobState]) -> Ids:
    return Ids(job.ids for job in state.named(ids) if job.state in states)


def _switch(state: State, ids: Iterable[int], target: JobState, verb: str) -> list[Job]:
    jobs = state.named(ids)
    for job in jobs:
        require_waiting(job, verb)
    changed = state.take(Ids(job.ids for job in jobs if job.state is not target))
    for job in changed:
        with state.editing(job):
            job.enter(target)
            job.queued_at = state.now
        state.record(job, verb)
    return changed


def _with_failed_dependants(state: State, named: list[Job]) -> list[Job]:
    """The named jobs, and each dependant that only they or their dependants keep from running."""
    doomed = {job.id: job for job in state.finished_jobs() if _was_doomed(job)}
    asked = {job.id: job for job in named}
    chosen: dict[int, Job] = {}

    # A submission's jobs share their parents, which come before them all in order of id.
    @cache
    def obstacle(submission: Submission) -> Job | None:
        return failed_parent(state, submission, besides=chosen)

    @cache
    def failed_with_them(submission: Submission) -> bool:
        return any(parent.id in chosen for parent in state.named(submission.spec.after))

    for job_id, job in sorted((doomed | asked).items()):
        if job_id in asked and (parent := obstacle(job.submission)):
            raise Refused(
                f"Job {job.id} can only start after job {parent.id} succeeds, which it did "
                f"not. Retry that too: stoker retry {parent.id} {job.id}"
            )
        if job_id in asked or (failed_with_them(job.submission) and not obstacle(job.submission)):
            chosen[job_id] = job
    return list(chosen.values())


def _was_doomed(job: Job) -> bool:
    return job.reason is not None and job.reason.code is Code.DEPENDENCY_FAILED
