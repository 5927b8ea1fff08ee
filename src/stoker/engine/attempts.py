"""An attempt's life: offered to a worker, then refused, or started and ended."""

from dataclasses import replace

from stoker.engine import (
    estimates,
    pausing,
    preempting,
    reservations,
    retries,
    sizing,
    successors,
    upcoming,
)
from stoker.engine.control import CANCELLED, CANCELLED_UNSTARTED, REQUEUED
from stoker.engine.endings import finish
from stoker.engine.notices import announce_start
from stoker.engine.state import State
from stoker.model.accounting import UsageRecord
from stoker.model.attempts import Attempt, Gang, Node, Outcome
from stoker.model.jobs import Job, JobState
from stoker.model.machines import Machine
from stoker.model.placements import Placement, StopCause, with_rank
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport
from stoker.scheduling.plans import Spot, Start


def schedule(state: State) -> bool:
    """Plans, and carries the plan out. False if the last plan still stood."""
    state.wake_due_jobs()
    reservations.advance(state)
    if not state.changes and state.planner.is_current(state.now):
        state.plan.starts, state.plan.displacements, state.plan.resumes = [], [], []
        successors.tend(state)
        return False
    if state.projects or state.changes.projects:
        state.renew_terms()
    plan = state.planner.plan(state.demand(state.open_queues()))
    starts = successors.hold_back(state, plan.starts)
    plan.starts = [replace(start, job=state.take_one(start.job.id)) for start in starts]
    for start in plan.starts:
        _offer(state, start)
        successors.note_start(state, start)
    for displacement in plan.displacements:
        preempting.displace(state, displacement)
    for job in plan.resumes:
        pausing.order_resume(state, job)
    successors.tend(state)
    upcoming.tend(state)
    return True


def adopt(state: State, start: Start, report: AttemptReport) -> None:
    """Takes up an attempt of a waiting job, which its worker has begun already."""
    job, worker = start.job, start.spots[0].worker
    with state.editing(job):
        job.offers, job.pledged_to, job.is_in_doubt = report.offer - 1, None, False
        if job.state is JobState.HELD:
            job.enter(JobState.QUEUED)
    worker.leftovers -= {report.id}
    _offer(state, start)
    job.live_attempt.assigned_at = state.now - (report.started_ago_s or 0)


def _offer(state: State, start: Start) -> None:
    job = start.job
    with state.editing(job):
        job.enter(JobState.STARTING)
        if job.yielded.to_job or job.yielded.to_reservation:
            job.yielded = replace(job.yielded, to_job=None, to_reservation=None)
        job.attempts += 1
        job.offers += 1
        while _is_left_over(f"{job.id}.{job.offers}", start):  # from before a restore
            job.offers += 1
        attempt_id = f"{job.id}.{job.offers}"
        job.attempt = Attempt(
            id=attempt_id,
            job_id=job.id,
            number=job.attempts,
            placements=tuple(_placement(attempt_id, *at, job) for at in enumerate(start.spots)),
            assigned_at=state.now,
            gang=Gang(nodes=tuple(map(_node, start.spots))) if job.request.is_gang else None,
        )
    if start.as_short:
        job.attempt.first.short_s = state.queues[job.queue_id].short_time_s
    state.changes.attempts[job.attempt.id] = job.attempt
    state.charge(job, 1)


def _is_left_over(attempt_id: str, start: Start) -> bool:
    spots = enumerate(start.spots)
    return any(with_rank(attempt_id, rank) in spot.worker.leftovers for rank, spot in spots)


def _placement(attempt_id: str, rank: int, spot: Spot, job: Job) -> Placement:
    placement = Placement(
        id=with_rank(attempt_id, rank),
        rank=rank,
        worker=spot.worker.name,
        gpu_uuids=tuple(gpu.uuid for gpu in spot.gpus),
        gpu_indices=tuple(gpu.index for gpu in spot.gpus),
        vram_bytes=spot.vram_bytes,
        millicpus=job.request.booked_millicpus,
        memory_bytes=job.request.booked_memory_bytes,
        card_bytes=spot.card_bytes,
    )
    if lease := spot.worker.lease:
        placement.pool_id = lease.pool_id
        placement.hourly_cost = lease.offer.hourly_price * _part_of(spot.worker.machine, placement)
    return placement


def _node(spot: Spot) -> Node:
    return Node(address=spot.worker.machine.address or spot.worker.name)


def _part_of(machine: Machine, placement: Placement) -> float:
    if gpus := len(placement.gpu_uuids):
        return gpus * placement.gpu_share / len(machine.gpus)
    return min(1.0, placement.millicpus / 1000 / machine.cpus)


def withdraw(state: State, job: Job) -> None:
    """Undoes an attempt that its worker refused. The job keeps its place."""
    attempt = job.live_attempt
    state.charge(job, -1)
    state.changes.attempts.pop(attempt.id, None)
    state.changes.withdrawn_attempts.append(attempt.id)
    with state.editing(job):
        job.enter(JobState.QUEUED)
        job.attempts -= 1
        job.attempt = None
    if attempt.stop_cause is StopCause.CANCEL:
        finish(state, job, CANCELLED_UNSTARTED, state.now)


def mark_started(state: State, job: Job, at: float) -> None:
    attempt = job.live_attempt
    attempt.started_at = max(at, attempt.assigned_at)
    state.changes.attempts[attempt.id] = attempt
    if job.state is JobState.STARTING:
        with state.editing(job):
            job.enter(JobState.RUNNING)
        announce_start(state, job)


def mark_stopping(state: State, job: Job) -> None:
    """Notes that the worker is stopping the job for its own reason, such as a time limit."""
    if job.state is not JobState.STOPPING:
        with state.editing(job):
            job.enter(JobState.STOPPING)


def release(state: State, job: Job) -> None:
    """Hands on the room of an attempt that has only its files left to send.

    Not if another job waits only for those, and would lose its turn. One that has failed keeps
    its room too, since its retry would.
    """
    attempt = job.live_attempt
    if attempt.first.is_released or job.pause or state.dependencies.is_last_blocker(job):
        return
    with state.editing(job):
        attempt.first.is_released = True
    state.changes.attempts[attempt.id] = attempt


def mark_ended(state: State, job: Job, outcome: Outcome, at: float) -> None:
    attempt = job.live_attempt
    own = outcome.reason if attempt.gang else true_cause(state, attempt.first, outcome.reason)
    reason = _ordered_end(state, job, outcome) or own
    attempt.outcome = replace(outcome, reason=reason)
    for placement in attempt.placements:
        placement.load = None
    attempt.ended_at = max(at, attempt.started_at or attempt.assigned_at)
    state.changes.attempts[attempt.id] = attempt
    state.planner.guards.pop(job.id, None)
    state.charge(job, -1)
    state.refund(job, state.now - attempt.ended_at)
    is_broken = bool(outcome.reason and outcome.reason.code is Code.RESUME_FAILED)
    if attempt.first.pause_orders:
        with state.editing(job):
            pausing.note_end(job, is_broken, state.now)
    if record := UsageRecord.of(job, attempt, state.now):
        state.changes.usage.append(record)
        job.last_worker = attempt.first.worker
    attempt.timeline, attempt.seen_at = [], None
    if (cost := attempt.cost(0, state.now)) is not None:
        job.cost = (job.cost or 0) + cost
    if reason and not job.cancel_requested and retries.try_again(state, job, outcome, reason):
        return
    if reason and outcome.may_have_finished and not job.cancel_requested:
        advice = f"It may have finished, or still run. To run it again: stoker retry {job.id}"
        reason = replace(reason, message=f"{reason.message}\n{advice}")
    if reason and reason.code is Code.TIME_LIMIT and job.spec.continues:
        advice = f"Its --continue {job.spec.continues} is used up. To go on: stoker retry {job.id}"
        reason = replace(reason, message=f"{reason.message}\n{advice}")
    finish(state, job, reason, attempt.ended_at)
    if reason is None:
        sizing.learn(state, job)
        estimates.learn(state, job)


def _ordered_end(state: State, job: Job, outcome: Outcome) -> Reason | None:
    """A cancel always counts. A requeue does not if the job succeeded before it was stopped."""
    match job.live_attempt.stop_cause:
        case StopCause.CANCEL:
            return CANCELLED
        case StopCause.REQUEUE if outcome.reason:
            return REQUEUED
        case StopCause.PREEMPT if outcome.reason:
            return preempting.preempted(state, job)
    return None


def true_cause(state: State, placement: Placement, reason: Reason | None) -> Reason | None:
    """Blames the budget or a failed GPU, where one of those is why the job ended."""
    if reason and reason.code is Code.WORKER_LOST and _is_out_of_budget(state, placement):
        return Reason(Code.BUDGET, "Was stopped, as its pool's budget was about to run out.")
    if reason is None or reason.code not in (Code.EXIT_CODE, Code.SIGNAL, Code.CUDA_OOM):
        return reason
    quarantine = state.workers[placement.worker].quarantine
    for uuid, index in zip(placement.gpu_uuids, placement.gpu_indices, strict=True):
        if uuid in quarantine:
            return Reason(Code.GPU_FAULT, f"Died with its GPU {index}: {quarantine[uuid]}.")
    return _name_intruders(state, placement, reason) if reason.code is Code.CUDA_OOM else reason


def _is_out_of_budget(state: State, placement: Placement) -> bool:
    lease = state.workers[placement.worker].lease
    if lease is None or state.pools[lease.pool_id].deleting:
        return False
    return lease.is_running_out(state.now)


def _name_intruders(state: State, placement: Placement, reason: Reason) -> Reason:
    """Adds the outside processes on its GPUs to an out-of-memory reason, before the advice."""
    lines = [
        f"  GPU {gpu.label} was also in use {gpu.outside.describe()}."
        for gpu in state.workers[placement.worker].machine.gpus
        if gpu.uuid in placement.gpu_uuids and gpu.outside
    ]
    facts, _, advice = reason.message.rpartition("\n")
    return replace(reason, message="\n".join([facts, *lines, advice])) if lines else reason
