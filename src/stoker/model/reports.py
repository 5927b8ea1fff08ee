"""What a worker says of each attempt that it has."""

from dataclasses import dataclass, field
from enum import StrEnum

from stoker.model.attempts import Outcome
from stoker.model.jobs import Job
from stoker.model.pauses import PauseReport
from stoker.model.usage import Load, Usage


class Phase(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    ENDED = "ended"
    REFUSED = "refused"


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptReport:
    """Of one placement. Times are ages, so that only the server's clock has to be right."""

    id: str
    phase: Phase
    started_ago_s: float | None = None
    ended_ago_s: float | None = None
    steady: bool | None = None  # Its ages are by a clock that is never set.
    job_key: str | None = None  # A restored database may give its job's id to another.
    # What it holds, for a restored database that has its job as still waiting.
    gpu_uuids: tuple[str, ...] | None = None
    vram_bytes: int | None = None
    preparing: bool = False  # It has started, but its command has not.
    has_succeeded: bool = False  # but its end is held back until its files are with the server
    has_old_supervisor: bool = False  # see `Placement`
    pid: int | None = None
    enforcement: str | None = None
    outcome: Outcome | None = None
    usage: Usage = field(default_factory=Usage)
    load: Load | None = None
    pause: PauseReport | None = None
    step: int = 0  # the last `StartStep` that a gang's rank has done
    unreached: str | None = None  # why it cannot reach rank 0

    @property
    def job_id(self) -> int:
        return _number(self.id.partition(".")[0])

    def may_be_of(self, job: Job | None, now: float) -> bool:
        """False if it is of another job with the same id. Those that 0.1.0 started have no key."""
        if job is None or self.job_key:
            return job is None or self.job_key == job.key
        is_live = job.attempt and job.attempt.id == self.id and not job.attempt.outcome
        return is_live or now - (self.started_ago_s or 0) + 1 >= job.submission.submitted_at

    @property
    def offer(self) -> int:
        return _number(self.id.partition(".")[2].partition(".")[0])


def _number(text: str) -> int:
    """0 for part of an id that no server can have given."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
