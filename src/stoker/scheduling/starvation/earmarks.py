"""What the guard keeps free for a blocked job during one pass."""

from dataclasses import dataclass, field

from stoker.model.jobs import Job
from stoker.model.machines import Gpu
from stoker.model.placements import Holding
from stoker.model.queues import Queue
from stoker.model.workers import Worker
from stoker.scheduling.capacity import Capacity, holding_for
from stoker.scheduling.quotas import Limit, Quotas, Scope


@dataclass(frozen=True, slots=True)
class Earmark:
    """Room on a worker."""

    job: Job
    worker: Worker
    gpus: tuple[Gpu, ...]
    vram_bytes: int | None = None
    is_promise: bool = False  # Others are giving way for it, and this is none of the guard's.

    @property
    def holding(self) -> Holding:
        return holding_for(self.job.request, (gpu.uuid for gpu in self.gpus), self.vram_bytes)

    def take_from(self, free: Capacity) -> None:
        free.take(self.job.request, [gpu.uuid for gpu in self.gpus], self.vram_bytes)


@dataclass(slots=True)
class QuotaEarmarks:
    """Room in quotas."""

    _jobs: dict[Scope, dict[int, tuple[Job, int]]] = field(default_factory=dict)

    def __contains__(self, job_id: int) -> bool:
        return any(job_id in jobs for jobs in self._jobs.values())

    def copy(self) -> "QuotaEarmarks":
        return QuotaEarmarks({scope: dict(jobs) for scope, jobs in self._jobs.items()})

    def add(self, job: Job, limits: list[Limit]) -> None:
        for limit in limits:
            self._jobs.setdefault(limit.scope, {})[job.id] = job, limit.asked

    def discard(self, job: Job) -> None:
        for jobs in self._jobs.values():
            jobs.pop(job.id, None)

    def obstacle(self, job: Job, queue: Queue, quotas: Quotas) -> tuple[Limit, Job | None] | None:
        """The narrowest limit that the job would pass, and the job whose earmark is the cause."""
        for limit in quotas.limits_on(job, queue):
            if (left := quotas.room(limit) - limit.asked) < 0:
                return limit, None
            others = [
                one for one in self._jobs.get(limit.scope, {}).values() if one[0].id != job.id
            ]
            if sum(asked for _, asked in others) > left:
                return limit, others[0][0]
        return None
