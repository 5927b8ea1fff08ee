"""Finishing a job, bringing it back, and what either means for the jobs that depend on it."""

from collections.abc import Container, Sequence

from stoker.engine.notices import announce_end
from stoker.engine.retries import restore_retries
from stoker.engine.state import State
from stoker.model.ids import Ids
from stoker.model.jobs import WAITING, Job, JobState, Submission
from stoker.model.reasons import Code, Reason


def finish(state: State, job: Job, reason: Reason | None, at: float) -> None:
    """End a job, and fail or free its dependants."""
    _end(state, job, reason, at)
    ended = [job]  # A list, not recursion: a chain of jobs may be thousands long.
    while ended:
        parent = ended.pop()
        for submission in state.dependencies.dependants(parent):
            if parent.state is not JobState.SUCCEEDED and parent.id in submission.spec.after:
                for dependant in _waiting_members(state, submission):
                    _end(state, dependant, dependency_failed(parent), state.now)
                    ended.append(dependant)
            if state.dependencies.unblock(submission, parent):
                for job in state.dependencies.members(submission):
                    if job.state is JobState.QUEUED:
                        state.backlog.add(job)


def reopen(state: State, jobs: Sequence[Job]) -> None:
    """Puts finished jobs at the back of their queues. Parents must come before dependants."""
    for job in jobs:
        with state.editing(job):
            job.enter(JobState.QUEUED)
            job.rank, job.queued_at = state.next_rank(job.size), state.now
            job.attempt = job.reason = job.ended_at = None
            restore_retries(job)
    for submission in state.dependencies.block_on(Ids(job.ids for job in jobs)):
        for dependant in _waiting_members(state, submission):
            state.backlog.discard(dependant)


def failed_parent(state: State, submission: Submission, besides: Container[int] = ()) -> Job | None:
    """A job that had to succeed for this submission to start, and did not."""
    parents = (parent for parent in state.named(submission.spec.after) if parent.id not in besides)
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
    state.record(job, end.value)
    announce_end(state, job)


def _waiting_members(state: State, submission: Submission) -> list[Job]:
    return [job for job in state.dependencies.members(submission) if job.state in WAITING]
