"""Running totals for a queue, so that no one has to walk it to know its length or its wait."""

from dataclasses import dataclass

from stoker.model.jobs import ACTIVE, Job, JobState


@dataclass(slots=True)
class Tally:
    queued: int = 0
    held: int = 0
    active: int = 0
    paused: int = 0  # of the active
    queued_at_sum_ms: int = 0  # An integer, since a float would drift as jobs come and go.

    def count(self, job: Job, sign: int) -> None:
        jobs = sign * job.size
        if job.state is JobState.QUEUED:
            self.queued += jobs
            self.queued_at_sum_ms += jobs * round(job.queued_at * 1000)
        elif job.state is JobState.HELD:
            self.held += jobs
        elif job.state in ACTIVE:
            self.active += jobs
            self.paused += jobs * (job.state is JobState.PAUSED)

    @property
    def running(self) -> int:
        return self.active - self.paused

    def mean_wait_s(self, now: float) -> float | None:
        """How long the jobs that are queued now have waited so far."""
        return max(0.0, now - self.queued_at_sum_ms / 1000 / self.queued) if self.queued else None

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.queued + other.queued,
            self.held + other.held,
            self.active + other.active,
            self.paused + other.paused,
            self.queued_at_sum_ms + other.queued_at_sum_ms,
        )
