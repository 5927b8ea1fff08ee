"""Whether a paused job has room to come back. It can only have its own GPUs."""

from collections.abc import Iterable

from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.placements import Holding, Placement
from stoker.model.workers import Worker
from stoker.scheduling.preemption.consent import is_returning_session
from stoker.scheduling.rules import Obstacle

_TRY_AGAIN_S = 3.0


def in_use(worker: Worker, leaving: Iterable[Job] = ()) -> list[Holding]:
    """Without the claims of paused jobs."""
    ids = {job.id for job in leaving}
    return [one.holding for job, one in worker.placements() if not (one.is_away or job.id in ids)]


def obstacle(job: Job, worker: Worker, others: list[Holding]) -> Obstacle | None:
    """A drained worker is not closed to it, since that one waits for its jobs to end."""
    placement = job.live_attempt.first
    if not worker.connected or worker.overdue:
        return Obstacle.CLOSED
    if len(gpus_of(job, worker)) < len(placement.gpu_uuids) or blocked_gpus(job, worker, others):
        return Obstacle.GPUS
    free = max(0, worker.machine.millicpus - sum(other.millicpus for other in others))
    return Obstacle.CPUS if min(placement.millicpus, worker.machine.millicpus) > free else None


def gpus_of(job: Job, worker: Worker) -> list[Gpu]:
    return [gpu for gpu in worker.machine.gpus if gpu.uuid in job.live_attempt.first.gpu_uuids]


def blocked_gpus(job: Job, worker: Worker, others: list[Holding]) -> list[Gpu]:
    def is_blocked(gpu: Gpu) -> bool:
        shares = [other.vram_bytes for other in others if gpu.uuid in other.gpu_uuids]
        wanted = job.live_attempt.first.vram_bytes
        return None in shares or not gpu.room_to_return(job.id, wanted, sum(filter(None, shares)))

    return list(filter(is_blocked, gpus_of(job, worker)))


def was_just_refused(placement: Placement, now: float) -> bool:
    return placement.refused_at is not None and now < placement.refused_at + _TRY_AGAIN_S


def precedence(job: Job) -> tuple[object, ...]:
    """Someone waits at a session that has asked, and no one at one that has not."""
    return not is_returning_session(job), not (job.pause and job.pause.wants_back), *job.place
