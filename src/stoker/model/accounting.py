"""The GPU time and the cost that an attempt counts for in `stoker usage`."""

from dataclasses import dataclass, field
from typing import Literal

from stoker.model.attempts import Attempt
from stoker.model.jobs import Job
from stoker.model.pauses import Span, running_s
from stoker.model.projects import NO_PROJECT
from stoker.model.timeline import Timeline, parts_after

Dimension = Literal["user", "queue_id", "pool_id", "project"]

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

    @property
    def idle_s(self) -> float:
        return self.measured_s - self.busy_s

    def add(self, other: "Totals", sign: int = 1) -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageRecord:
    """One attempt that started. Its GPUs are means over its time, and `timeline` says when."""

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
    timeline: Timeline  # With under two points, its use was even. It leaves out the pauses.
    pauses: list[Span] = field(default_factory=list)
    project: str = NO_PROJECT

    @classmethod
    def of(
        cls, job: Job, attempt: Attempt, now: float, is_heard: bool = True
    ) -> "UsageRecord | None":
        """A live attempt counts until now. None for one that has not started.

        If its worker is not heard, the time since its last sign of life is held and unmeasured.
        """
        if (started_at := attempt.started_at) is None:
            return None
        ended_at = attempt.ended_at or max(now, started_at)
        usage, ran_s, age_s = attempt.usage, attempt.ran_s(now), ended_at - started_at
        is_silent = not is_heard and attempt.paused_from_s is None
        silent_s = max(0.0, now - (attempt.seen_at or started_at)) if is_silent else 0.0
        gpus = attempt.gpus * (ran_s / age_s if age_s else 1)
        unseen = (silent_s + (usage.unmeasured_s or 0)) / ran_s if ran_s > 0 else 0.0
        util = usage.gpu_util_mean
        busy, seen = (0.0, 0.0) if util is None else (util / 100, max(0.0, 1 - unseen))
        # A job that shares a card holds the part of its memory or of its time, whichever is more.
        held = gpus * max(attempt.first.gpu_share, busy)
        tail = [p._replace(age_s=p.age_s + silent_s) for p in attempt.timeline[-1:] if silent_s]
        return cls(
            job_id=job.id,
            number=attempt.number,
            user=job.user,
            queue_id=job.queue_id,
            pool_id=attempt.first.pool_id or NO_POOL,
            project=job.project,
            assigned_at=attempt.assigned_at,
            started_at=started_at,
            ended_at=ended_at,
            held_gpus=held,
            measured_gpus=held * seen,
            busy_gpus=gpus * seen * busy,
            hourly_cost=attempt.hourly_cost,
            timeline=attempt.timeline + tail,
            pauses=list(attempt.pauses_until(now)),
        )

    def seconds(self, since: float) -> float:
        """For which it ran."""
        until_then_s = running_s(self.pauses, min(since, self.ended_at) - self.started_at)
        return running_s(self.pauses, self.ended_at - self.started_at) - until_then_s

    def totals(self, since: float) -> Totals:
        """It counts no job, since a job may have several records."""
        age_s, ran_s = self.ended_at - self.started_at, self.seconds(self.started_at)
        part = self.seconds(since) / ran_s if ran_s else 1
        measured, busy = parts_after(self.timeline, 1 - part)
        busy_s = self.busy_gpus * age_s * busy
        held_s = max(self.held_gpus * age_s * part, busy_s)
        paid_s = max(0.0, self.ended_at - max(self.assigned_at, since))
        return Totals(
            held_s=held_s,
            measured_s=min(held_s, max(busy_s, self.measured_gpus * age_s * measured)),
            busy_s=busy_s,
            cost=(self.hourly_cost or 0.0) * paid_s / 3600,
            priced=int(self.hourly_cost is not None),
        )
