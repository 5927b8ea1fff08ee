"""Finishing a job, bringing it back, and what either means for the jobs that depend on it."""

from collections.abc import Container, Sequence

from stoker.engine.dependencies import Dependants
from stoker.engine.notices import announce_end
from stoker.engine.retries import restore_retries
from stoker.engine.state import State
from stoker.model.ids import Ids
from stoker.model.jobs import WAITING, Job, JobState
from stoker.model.reasons import Code, Reason


def finish(state: State, job: Job, reason: Reason | None, at: float) -> None:
    """Ends a job, and fails or frees its dependants."""
    finish_all(state, [job], reason, at)


def finish_all(state: State, jobs: Sequence[Job], reason: Reason | None, at: float) -> None:
    """Each ends for this reason, even one that depends on another of them."""
    for job in jobs:
        _end(state, job, reason, at)
    ended = list(jobs)  # A list, not recursion: a chain of jobs may be thousands long.
    while ended:
        parent = ended.pop()
        for group in state.dependencies.dependants(parent):
            if parent.state is not JobState.SUCCEEDED and parent.id in group.after:
                for dependant in _waiting_members(state, group):
                    _end(state, dependant, dependency_failed(parent), state.now)
                    ended.append(dependant)
            if state.dependencies.unblock(group, parent):
                for job in filter(state.is_ready, state.dependencies.members(group)):
                    state.backlog.add(job)


def reopen(state: State, jobs: Sequence[Job]) -> None:
    """Puts finished jobs at the back of their queues."""
    for job in jobs:
        with state.editing(job):
            job.enter(JobState.QUEUED)
            job.rank, job.queued_at = state.next_rank(job.size), state.now
            job.attempt = job.reason = job.ended_at = None
            restore_retries(job)
    for group in state.dependencies.block_on(Ids(job.ids for job in jobs)):
        for dependant in _waiting_members(state, group):
            state.backlog.discard(dependant)


def failed_parent(state: State, after: Ids, besides: Container[int] = ()) -> Job | None:
    """One of these jobs that has ended without succeeding."""
    parents = (parent for parent in state.named(after) if parent.id not in besides)
    return next((p for p in parents if p.state in (JobState.FAILED, JobState.CANCELLED)), None)


def dependency_failed(parent: Job) -> Reason:
    how = "was cancelled" if parent.state is JobState.CANCELLED else "failed"
    return Reason(
        Code.DEPENDENCY_FAILED,
        f"Never started, because job {parent.id} ({parent.name}) {how}.\n"
        f"Retrying that job brings this one back too: stoker retry {parent.id}",
    )


def _end(state: State, job: Job, reason: Reason | None, at: float) -> None:
    if reason is None:
        end = JobState.SUCCEEDED
    else:
        end = JobState.CANCELLED if reason.code is Code.CANCELLED else JobState.FAILED
    with state.editing(job):
        job.enter(end)
        job.reason, job.ended_at = reason, at
        job.pledged_to, job.is_in_doubt = None, False
    state.record(job, end.value)
    announce_end(state, job)


def _waiting_members(state: State, group: Dependants) -> list[Job]:
    return [job for job in state.dependencies.members(group) if job.state in WAITING]
