"""Who must give way to whom, how, and how often."""

from enum import Enum, auto

from stoker.model.jobs import Job, JobState
from stoker.model.pauses import PAUSABLE, REQUEUEABLE, PauseCause, Step
from stoker.model.placements import StopCause
from stoker.model.queues import Queue
from stoker.model.specs import Spec

MAX_REQUEUES = 3
FREE_PAUSES, PAUSES_PER_HOUR = 4, 4  # of its running
FREE_PAUSED_S, PAUSED_PART = 3600, 0.5
_HEED_REFUSAL_S = 300


class Way(Enum):
    """How a job leaves its room."""

    AWAY = auto()  # It is paused already, and only has to wait for longer.
    LEND = auto()
    PAUSE = auto()
    REQUEUE = auto()


class Claim(Enum):
    """A job's right to a tenant's room."""

    OWED = auto()
    BY_RANK = auto()
    NONE = auto()


def is_short(job: Job, queue: Queue) -> bool:
    limit_s = job.spec.time_limit_s
    return bool(limit_s and queue.short_time_s and limit_s <= queue.short_time_s)


def may_be_paused(job: Job) -> bool:
    """By what is known before it runs. Its worker has the last word."""
    return job.request.gpus <= 1 and not (job.request.is_gang or job.yielded.is_fragile)


def can_give_way(job: Job) -> bool:
    """As a job must, in order to borrow a session's card."""
    may_requeue = job.preempt in REQUEUEABLE and job.yielded.requeues < MAX_REQUEUES
    return may_requeue or (job.preempt in PAUSABLE and may_be_paused(job))


def allows_displacing(spec: Spec) -> bool:
    is_small = spec.request.gpus <= 1 and not spec.request.is_gang
    return spec.preempt in REQUEUEABLE or (spec.preempt in PAUSABLE and is_small)


def can_be_displaced(job: Job) -> bool:
    """For a guarantee or a reservation, which heed no bound on how often it has been."""
    return allows_displacing(job.spec) and not (job.yielded.is_fragile and job.preempt == "pause")


def outranks(job: Job, other: Job, queue: Queue) -> bool:
    """`queue` is the first job's."""
    if job.priority != other.priority:
        return job.priority > other.priority
    return other.preempt != "never" and is_short(job, queue) and not is_short(other, queue)


def leaving_way(job: Job) -> Way | None:
    """How it is leaving, if it has been told to give way and has yet to."""
    placement = job.live_attempt.first
    if placement.stop:
        return Way.REQUEUE if placement.stop.cause is StopCause.PREEMPT else None
    pause = placement.pause
    is_leaving = pause and pause.step is Step.PAUSING and pause.cause is not PauseCause.USER
    return Way.PAUSE if is_leaving else None


def is_lending(job: Job) -> bool:
    return bool(job.pause and job.pause.cause is PauseCause.IDLE and not job.pause.wants_back)


def is_returning_session(job: Job) -> bool:
    return bool(job.pause and job.pause.cause is PauseCause.IDLE and job.pause.wants_back)


def way_for(
    job: Job, tenant: Job, queues: dict[int, Queue], now: float, claim: Claim = Claim.BY_RANK
) -> Way | None:
    """How a tenant would make room for the job. None if it need not, or cannot."""
    placement = tenant.live_attempt.first
    is_outranked = claim is Claim.OWED or (
        claim is Claim.BY_RANK and outranks(job, tenant, queues[job.queue_id])
    )
    if placement.is_away and claim is Claim.OWED and not placement.is_shelved:
        return Way.AWAY
    if placement.is_away:
        return Way.AWAY if _waits_on_for(job, tenant, is_outranked, now) else None
    if way := leaving_way(tenant):
        return way if is_outranked or tenant.yielded.to_job == job.id else None
    if tenant.state is not JobState.RUNNING or placement.pause:
        return None
    is_idle = placement.pause_report and placement.pause_report.is_idle
    if is_idle and _is_safe_to_pause(tenant, now) and can_give_way(job):
        return Way.LEND
    is_owed = claim is Claim.OWED or _has_borrowed_from(job, tenant, queues)
    return way_of(tenant, is_owed, now) if is_outranked or is_owed else None


def way_of(tenant: Job, is_owed: bool, now: float) -> Way | None:
    """How a running job would leave. Room that is owed is given however often it has been."""
    is_safe = _is_safe_to_pause(tenant, now)
    if tenant.preempt in PAUSABLE and is_safe is not False:
        return Way.PAUSE if is_safe and (is_owed or _may_pause_again(tenant, now)) else None
    may_requeue = is_owed or tenant.yielded.requeues < MAX_REQUEUES
    return Way.REQUEUE if tenant.preempt in REQUEUEABLE and may_requeue else None


def why_it_stays(job: Job, tenant: Job, queues: dict[int, Queue], now: float) -> str | None:
    """For a tenant that one might expect to make room for the job, and that does not."""
    placement, report = tenant.live_attempt.first, tenant.live_attempt.first.pause_report
    if way_for(job, tenant, queues, now) or placement.stop or placement.is_shelved:
        return None
    if (is_lending(tenant) or (report and report.is_idle)) and not can_give_way(job):
        return "is idle, but lends its GPU only to a job that can give it back: see --preempt"
    if tenant.preempt == "never" or not outranks(job, tenant, queues[job.queue_id]):
        return None
    if tenant.preempt != "pause" or placement.pause or _is_safe_to_pause(tenant, now):
        is_spent = placement.is_away or tenant.state is JobState.RUNNING
        return "has given way as much as it must for now" if is_spent else None
    cause = placement.pause_refusal or (report and report.danger)
    if tenant.request.is_gang:
        cause = f"it has {tenant.request.nodes} nodes"
    elif tenant.request.gpus > 1:
        cause = f"it has {tenant.request.gpus} GPUs"
    elif tenant.yielded.is_fragile:
        cause = "a pause of it has gone wrong before"
    return f"would give way, but cannot be paused: {cause}" if cause else None


def has_time_to_give(job: Job, now: float) -> bool:
    attempt, given_s = job.live_attempt, job.yielded.paused_s
    if job.pause and job.pause.cause is PauseCause.PREEMPT and attempt.paused_from_s is not None:
        given_s += attempt.age_s(now) - attempt.paused_from_s
    return given_s < FREE_PAUSED_S + PAUSED_PART * attempt.ran_s(now)


def _waits_on_for(job: Job, paused: Job, is_outranked: bool, now: float) -> bool:
    pause = paused.pause
    if pause is None or paused.live_attempt.first.is_shelved:
        return False
    if pause.cause is PauseCause.IDLE:
        may_borrow = is_lending(paused) and can_give_way(job)
        return may_borrow or (is_outranked and paused.preempt in PAUSABLE)
    return is_outranked and has_time_to_give(paused, now)


def _has_borrowed_from(session: Job, tenant: Job, queues: dict[int, Queue]) -> bool:
    """Not if the tenant could have had the card anyway, or they would take it by turns."""
    return is_returning_session(session) and not (
        session.preempt in PAUSABLE and outranks(tenant, session, queues[tenant.queue_id])
    )


def _is_safe_to_pause(job: Job, now: float) -> bool | None:
    """None while its worker has yet to find out."""
    placement = job.live_attempt.first
    was_refused = placement.refused_at is not None and now < placement.refused_at + _HEED_REFUSAL_S
    if was_refused or placement.pause_report is None or not may_be_paused(job):
        return False
    return placement.pause_report.is_safe


def _may_pause_again(job: Job, now: float) -> bool:
    allowed = FREE_PAUSES + PAUSES_PER_HOUR * job.live_attempt.ran_s(now) / 3600
    return job.yielded.pauses + 1 <= allowed and has_time_to_give(job, now)
