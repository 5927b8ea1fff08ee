"""An attempt's life: offered to a worker, then refused, or started and ended."""

from dataclasses import replace

from stoker.engine import estimates, sizing
from stoker.engine import start_failures as suspicion
from stoker.engine.control import CANCELLED, CANCELLED_UNSTARTED
from stoker.engine.endings import finish
from stoker.engine.state import State
from stoker.model.jobs import Attempt, Job, JobState, Outcome
from stoker.model.reasons import MAX_FREE_REQUEUES, NOT_THE_JOBS_FAULT, Code, Reason
from stoker.model.workers import Worker
from stoker.scheduling.fairness import milligpus_of
from stoker.scheduling.planner import Start


def schedule(state: State) -> bool:
    """Whether there was any need of a pass."""
    if not state.changes and state.planner.is_current(state.now):
        state.plan.starts = []
        return False
    for start in state.planner.plan(state.demand(state.open_queues())).starts:
        _offer(state, start)
    return True


def _offer(state: State, start: Start) -> None:
    job = start.job
    with state.editing(job):
        job.enter(JobState.STARTING)
        job.attempts += 1
        job.offers += 1
        job.attempt = Attempt(
            id=f"{job.id}.{job.offers}",
            job_id=job.id,
            number=job.attempts,
            worker=start.worker.name,
            gpu_uuids=tuple(gpu.uuid for gpu in start.gpus),
            gpu_indices=tuple(gpu.index for gpu in start.gpus),
            assigned_at=state.now,
            vram_bytes=start.vram_bytes,
            card_bytes=min((gpu.vram_total_bytes or 0 for gpu in start.gpus), default=0) or None,
        )
    if lease := start.worker.lease:
        job.attempt.pool_id = lease.pool_id
        job.attempt.hourly_cost = lease.offer.hourly_price * _part_of_machine(job, start.worker)
    state.changes.attempts[job.attempt.id] = job.attempt
    _charge(state, job, 1)


def _part_of_machine(job: Job, worker: Worker) -> float:
    machine = worker.machine
    if job.request.gpus:
        return job.request.gpus * job.live_attempt.gpu_share / len(machine.gpus)
    return min(1.0, job.request.booked_millicpus / 1000 / machine.cpus)


def _charge(state: State, job: Job, sign: int) -> None:
    held = sign * milligpus_of(job.live_attempt)
    state.changes.accounts[job.user] = state.accounts.change(job.user, held, state.now)


def withdraw(state: State, job: Job) -> None:
    """The worker refused it. That was no attempt, and the job keeps its place."""
    attempt = job.live_attempt
    _charge(state, job, -1)
    state.changes.attempts.pop(attempt.id, None)
    state.changes.withdrawn_attempts.append(attempt.id)
    with state.editing(job):
        job.enter(JobState.QUEUED)
        job.attempts -= 1
        job.attempt = None
    if job.cancel_requested:
        finish(state, job, CANCELLED_UNSTARTED, state.now)


def mark_started(state: State, job: Job, at: float, pid: int | None, how: str | None) -> None:
    attempt = job.live_attempt
    attempt.started_at, attempt.pid, attempt.enforcement = max(at, attempt.assigned_at), pid, how
    state.changes.attempts[attempt.id] = attempt
    if job.state is JobState.STARTING:
        with state.editing(job):
            job.enter(JobState.RUNNING)


def mark_stopping(state: State, job: Job) -> None:
    """The worker is stopping it for a reason of its own, such as its time limit."""
    if job.state is not JobState.STOPPING:
        with state.editing(job):
            job.enter(JobState.STOPPING)


def mark_ended(state: State, job: Job, outcome: Outcome, at: float) -> None:
    attempt = job.live_attempt
    reason = CANCELLED if job.cancel_requested else _true_cause(state, attempt, outcome.reason)
    attempt.outcome, attempt.load = replace(outcome, reason=reason), None
    attempt.ended_at = max(at, attempt.started_at or attempt.assigned_at)
    state.changes.attempts[attempt.id] = attempt
    state.planner.claims.pop(job.id, None)
    _charge(state, job, -1)
    if attempt.started_at is not None:
        job.last_worker = attempt.worker
    if (cost := attempt.cost(0, state.now)) is not None:
        job.cost = (job.cost or 0) + cost
    why = None
    if reason and not job.cancel_requested:
        why = suspicion.try_elsewhere(state, job, outcome) or _spend_another_go(job, reason)
    if reason and why:
        with state.editing(job):
            job.enter(JobState.QUEUED)
            growth = sizing.grow(job, reason)
            job.attempt, job.queued_at = None, state.now
        state.record(job, f"queued again after {reason.code} ({why}){growth}")
        return
    finish(state, job, reason, attempt.ended_at)
    if reason is None:
        sizing.learn(state, job)
        estimates.learn(state, job)


def _true_cause(state: State, attempt: Attempt, reason: Reason | None) -> Reason | None:
    """A job that crashes on a GPU that has failed is not to blame."""
    if reason and reason.code is Code.WORKER_LOST and _is_out_of_budget(state, attempt):
        return Reason(Code.BUDGET, "Was stopped, as its pool's budget was about to run out.")
    if reason is None or reason.code not in (Code.EXIT_CODE, Code.SIGNAL, Code.CUDA_OOM):
        return reason
    quarantine = state.workers[attempt.worker].quarantine
    for uuid, index in zip(attempt.gpu_uuids, attempt.gpu_indices, strict=True):
        if uuid in quarantine:
            return Reason(Code.GPU_FAULT, f"Died with its GPU {index}: {quarantine[uuid]}.")
    return _name_intruders(state, attempt, reason) if reason.code is Code.CUDA_OOM else reason


def _is_out_of_budget(state: State, attempt: Attempt) -> bool:
    lease = state.workers[attempt.worker].lease
    if lease is None or state.pools[lease.pool_id].deleting:
        return False
    return lease.is_running_out(state.now)


def _name_intruders(state: State, attempt: Attempt, reason: Reason) -> Reason:
    """Ahead of the advice to change the job, which may have been no fault of its own."""
    lines = [
        f"  GPU {gpu.label} was also in use {gpu.outside.describe()}."
        for gpu in state.workers[attempt.worker].machine.gpus
        if gpu.uuid in attempt.gpu_uuids and gpu.outside
    ]
    facts, _, advice = reason.message.rpartition("\n")
    return replace(reason, message="\n".join([facts, *lines, advice])) if lines else reason


def _spend_another_go(job: Job, reason: Reason) -> str | None:
    """Uses up a requeue or a retry, and says which. None if there is none left."""
    if reason.code is Code.BUDGET:
        return "no retry spent"
    if reason.code in NOT_THE_JOBS_FAULT:
        if job.requeues_used < MAX_FREE_REQUEUES:
            job.requeues_used += 1
            return f"free requeue {job.requeues_used} of {MAX_FREE_REQUEUES}"
    elif job.spec.vram_auto and sizing.outgrew_booking(job, reason):
        return "no retry spent, as Stoker guessed its size"
    elif job.retries_used < job.spec.retries:
        job.retries_used += 1
        return f"retry {job.retries_used} of {job.spec.retries}"
    return None
