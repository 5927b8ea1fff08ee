"""The retry policy: whether a job whose attempt failed is queued again, and what that costs it.

| The attempt | Costs |
| --- | --- |
| did not start, and another worker may do better | nothing |
| was stopped by a budget, a shutdown, `stoker requeue` or a more urgent job | nothing |
| was broken by a pause | nothing |
| lost its worker or its GPU | one of the free requeues |
| outgrew the VRAM that Stoker guessed | nothing |
| reached its time limit | one of the job's `--continue`, while it has any |
| failed in any other way | one of the job's `--retries` |
"""

from dataclasses import replace

from stoker.engine import sizing, start_failures
from stoker.engine.state import State
from stoker.model.attempts import Outcome
from stoker.model.jobs import Job, JobState
from stoker.model.pauses import Yielded
from stoker.model.reasons import Code, Reason

MAX_FREE_REQUEUES = 3
_NOT_ITS_FAULT = frozenset({Code.BUDGET, Code.REQUEUED, Code.PREEMPTED, Code.RESUME_FAILED})
_NOUNS = {Code.REQUEUED: "a requeue", Code.PREEMPTED: "giving way"}
_MACHINE_FAULTS = frozenset({Code.WORKER_LOST, Code.GPU_FAULT})


def try_again(state: State, job: Job, outcome: Outcome, reason: Reason) -> bool:
    """Queues the job again if the policy allows. Otherwise the caller must finish it."""
    cost = start_failures.try_elsewhere(state, job, outcome) or consume_retry(job, outcome, reason)
    if cost is None:
        return False
    with state.editing(job):
        job.enter(JobState.QUEUED)
        growth = sizing.grow(job, reason)
        job.attempt, job.queued_at = None, state.now
    state.record(job, f"queued again after {_NOUNS.get(reason.code, reason.code)} ({cost}){growth}")
    return True


def consume_retry(job: Job, outcome: Outcome, reason: Reason) -> str | None:
    """Uses up a requeue or a retry, and says which. None if there is none left."""
    if reason.code in _NOT_ITS_FAULT or outcome.shut_down:
        return "no retry spent"
    may_run_again = not outcome.may_have_finished or job.spec.on_lost == "requeue"
    if reason.code in _MACHINE_FAULTS and may_run_again:
        if job.requeues_used < MAX_FREE_REQUEUES:
            job.requeues_used += 1
            return f"free requeue {job.requeues_used} of {MAX_FREE_REQUEUES}"
    elif job.spec.vram_auto and sizing.outgrew_booking(job, reason):
        return "no retry spent, as Stoker guessed its size"
    elif reason.code is Code.TIME_LIMIT and job.continues_used < job.spec.continues:
        job.continues_used += 1
        return f"continuation {job.continues_used} of {job.spec.continues}"
    elif job.retries_used < job.spec.retries:
        job.retries_used += 1
        return f"retry {job.retries_used} of {job.spec.retries}"
    return None


def restore_retries(job: Job) -> None:
    """Gives a job that a user retries all of its chances back. Call it inside `editing`."""
    job.retries_used = job.requeues_used = job.continues_used = 0
    job.yielded = Yielded(is_fragile=job.yielded.is_fragile)
    job.request = replace(job.request, not_on=(), apart=())
