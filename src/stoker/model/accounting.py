"""The GPU time and the cost that an attempt counts for in `stoker usage`."""

from dataclasses import dataclass
from typing import Literal

from stoker.model.attempts import Attempt
from stoker.model.jobs import Job

Dimension = Literal["user", "queue_id", "pool_id"]

NO_POOL = 0


@dataclass(slots=True)
class Totals:
    """The times are in GPU-seconds."""

    jobs: int = 0
    held_s: float = 0.0
    measured_s: float = 0.0
    busy_s: float = 0.0
    cost: float = 0.0
    priced: int = 0  # how many of the attempts had a price

    def add(self, other: "Totals") -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageRecord:
    """One attempt that started. Its GPUs are means over its time, so any part can be counted."""

    job_id: int
    number: int
    user: str
    queue_id: int
    pool_id: int
    assigned_at: float
    started_at: float
    ended_at: float
    held_gpus: float
    measured_gpus: float
    busy_gpus: float
    hourly_cost: float | None

    @classmethod
    def of(cls, job: Job, attempt: Attempt, now: float) -> "UsageRecord | None":
        """A live attempt counts until now. None for one that has not started."""
        if attempt.started_at is None:
            return None
        gpus, util = attempt.gpus, attempt.usage.gpu_util_mean
        busy, seen = (0.0, 0.0) if util is None else (util / 100, attempt.measured_part(now))
        # A job that shares a card holds the part of its memory or of its time, whichever is more.
        held = gpus * max(attempt.first.gpu_share, busy)
        return cls(
            job_id=job.id,
            number=attempt.number,
            user=job.user,
            queue_id=job.queue_id,
            pool_id=attempt.first.pool_id or NO_POOL,
            assigned_at=attempt.assigned_at,
            started_at=attempt.started_at,
            ended_at=attempt.ended_at or max(now, attempt.started_at),
            held_gpus=held,
            measured_gpus=held * seen,
            busy_gpus=gpus * seen * busy,
            hourly_cost=attempt.hourly_cost,
        )

    def seconds(self, since: float) -> float:
        return max(0.0, self.ended_at - max(self.started_at, since))

    def totals(self, since: float) -> Totals:
        """It counts no job, since a job may have several records."""
        seconds, paid_s = self.seconds(since), self.ended_at - max(self.assigned_at, since)
        return Totals(
            held_s=self.held_gpus * seconds,
            measured_s=self.measured_gpus * seconds,
            busy_s=self.busy_gpus * seconds,
            cost=(self.hourly_cost or 0.0) * max(0.0, paid_s) / 3600,
            priced=int(self.hourly_cost is not None),
        )
