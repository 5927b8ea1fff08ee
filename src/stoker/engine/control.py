"""Commands on jobs. Each checks all of its jobs before it changes any.

Each returns the records that it changed, so a range of any size is one step.
"""

import math
from collections.abc import Container, Iterable
from functools import partial
from operator import attrgetter

from stoker.engine import edits, pausing
from stoker.engine.dependencies import Dependants
from stoker.engine.edits import NO_EDIT, Edit
from stoker.engine.endings import failed_parent, finish_all, reopen
from stoker.engine.sizing import refresh_guess
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.jobs import ACTIVE, FINISHED, WAITING, Job, JobState
from stoker.model.placements import Stop, StopCause
from stoker.model.queues import Queue
from stoker.model.reasons import Code, Reason
from stoker.model.specs import Spec

CANCELLED = Reason(Code.CANCELLED, "Was cancelled while it ran.")
CANCELLED_UNSTARTED = Reason(Code.CANCELLED, "Was cancelled while it waited.")
REQUEUED = Reason(Code.REQUEUED, "Was stopped, to be queued again.")


def cancel(state: State, ids: Iterable[int]) -> list[Job]:
    jobs = state.take(_those_in(state, ids, WAITING | ACTIVE))
    finish_all(state, [job for job in jobs if job.state in WAITING], CANCELLED_UNSTARTED, state.now)
    for job in jobs:
        if job.state in ACTIVE and not job.cancel_requested:
            order_stop(state, job, StopCause.CANCEL)
            state.record(job, "asked to stop")
    return jobs


def requeue(state: State, ids: Iterable[int], within_s: float | None = None) -> list[Job]:
    """Stops running jobs, which then wait in their old places at no cost in retries."""
    deadline = None if within_s is None else state.now + within_s
    jobs = [job for job in state.named(ids) if job.state in ACTIVE and _is_sooner(job, deadline)]
    for job in jobs:
        order_stop(state, job, StopCause.REQUEUE, deadline)
        state.record(job, "asked to stop and wait again")
    return jobs


def cancel_waiting(state: State, ids: Iterable[int]) -> list[Job]:
    return cancel(state, _those_in(state, ids, WAITING))


def retry_failed(state: State, ids: Iterable[int], edit: Edit = NO_EDIT) -> list[Job]:
    return retry(state, _those_in(state, ids, {JobState.FAILED}), edit)


def retry_finished(state: State, ids: Iterable[int], edit: Edit = NO_EDIT) -> list[Job]:
    return retry(state, _those_in(state, ids, FINISHED), edit)


def hold_waiting(state: State, ids: Iterable[int]) -> list[Job]:
    return hold(state, _those_in(state, ids, WAITING))


def release_waiting(state: State, ids: Iterable[int]) -> list[Job]:
    return release(state, _those_in(state, ids, WAITING))


def hold(state: State, ids: Iterable[int]) -> list[Job]:
    return _switch(state, ids, JobState.HELD, "held")


def release(state: State, ids: Iterable[int]) -> list[Job]:
    return _switch(state, ids, JobState.QUEUED, "released")


def retry(state: State, ids: Iterable[int], edit: Edit = NO_EDIT) -> list[Job]:
    """Queues finished jobs again. The edit is for them, and not for dependants that come back too.

    Recall them first, with their failed dependants and all parents.
    """
    state.take(edit.all_parents)
    named = state.take(ids)
    for job in named:
        if job.state not in FINISHED:
            raise Refused(f"Job {job.id} is {job.state}. Only a finished job can be retried.")
    queue_of = partial(_queue_for_retry, state)
    admissions = dict(
        zip(named, edits.readmit(state, named, edit, queue_of, "retried"), strict=True)
    )
    others = _failed_dependants(state, {job: new.spec for job, new in admissions.items()})
    admissions |= zip(
        others, edits.readmit(state, others, NO_EDIT, queue_of, "retried"), strict=True
    )
    jobs, unnamed = sorted(admissions, key=attrgetter("id")), set(others)
    state.dependencies.check_no_circle({j.id: Dependants.of(j, admissions[j].spec) for j in jobs})
    edits.note_parents(state, named, edit)
    for job in jobs:
        changes = edits.apply(state, job, admissions[job], NO_EDIT if job in unnamed else edit)
        state.record(job, f"retried, and changed {changes}" if changes else "retried")
    reopen(state, jobs)
    for job in jobs:
        refresh_guess(state, job)
    return jobs


def require_waiting(job: Job, verb: str) -> None:
    if job.state not in WAITING:
        other = "resume" if job.pause else "cancel" if job.state in ACTIVE else "retry"
        instead = f"stoker {other} {job.id}"
        raise Refused(
            f"Job {job.id} is no longer waiting ({job.state}), so it cannot be {verb}. "
            f"Did you want `{instead}`?"
        )


def _is_sooner(job: Job, deadline: float | None) -> bool:
    """Whether a requeue would stop the job any sooner than its orders do. A cancel stands."""
    if (stop := job.live_attempt.first.stop) is None:
        return True
    return stop.cause is not StopCause.CANCEL and (deadline or math.inf) < (
        stop.deadline or math.inf
    )


def order_stop(state: State, job: Job, cause: StopCause, deadline: float | None = None) -> None:
    attempt = state.changes.attempts[job.live_attempt.id] = job.live_attempt
    if job.state is JobState.PAUSED:
        pausing.resume_to_stop(state, job)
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


def _failed_dependants(state: State, named: dict[Job, Spec]) -> list[Job]:
    """Each dependant that only these jobs, or their dependants, keep from running."""
    doomed: dict[Dependants | None, list[Job]] = {}
    for job in sorted(filter(_was_doomed, state.finished_jobs()), key=attrgetter("id")):
        if job not in named:
            doomed.setdefault(Dependants.of(job), []).append(job)
    chosen, found, known = {job.id for job in named}, list[Job](), -1
    while len(found) > known:  # Parents come first in order of id, unless a job has been changed.
        known = len(found)
        for group in [group for group in doomed if group]:
            failed_with_them = any(parent.id in chosen for parent in state.named(group.after))
            if failed_with_them and not failed_parent(state, group.after, besides=chosen):
                chosen.update(job.id for job in doomed[group])
                found += doomed.pop(group)
    for job, spec in {Dependants.of(*pair): pair for pair in reversed(named.items())}.values():
        if parent := failed_parent(state, spec.after, besides=chosen):
            raise Refused(
                f"Job {job.id} can only start after job {parent.id} succeeds, which it did "
                f"not. Retry that too: stoker retry {parent.id} {job.id}"
            )
    return found


def _was_doomed(job: Job) -> bool:
    return job.reason is not None and job.reason.code is Code.DEPENDENCY_FAILED
