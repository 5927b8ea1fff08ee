"""One run of a job, and how it ended."""

from dataclasses import dataclass, field
from typing import Literal

from stoker.model.pauses import Span, running_s
from stoker.model.placements import Placement, StopCause
from stoker.model.reasons import Reason
from stoker.model.timeline import Timeline
from stoker.model.usage import Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How an attempt ended. With no reason, it succeeded."""

    reason: Reason | None = None
    exit_code: int | None = None  # 128+n for a signal; None if it never ran or was lost
    signal: int | None = None
    # For a failed start, where the cause is plain. A missing program could be either's fault.
    blame: Literal["job", "machine"] | None = None
    left_running: tuple[str, ...] | None = None  # what was ended after its command had exited
    shut_down: bool | None = None  # systemd stopped it in good order, as at a reboot
    may_have_finished: bool | None = None  # It is lost, but is not to be run again unasked.


@dataclass(slots=True, kw_only=True)
class Attempt:
    """One run of a job. It is live, and holds its resources, until it has an outcome."""

    id: str
    job_id: int
    number: int
    placements: tuple[Placement, ...]  # by rank; the planner makes only one
    assigned_at: float
    started_at: float | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None
    usage: Usage = field(default_factory=Usage)
    timeline: Timeline = field(default_factory=list)  # while it is live
    seen_at: float | None = None  # its last sign of life, while it is live
    pauses: list[Span] = field(default_factory=list)  # those that are over
    paused_from_s: float | None = None  # its age when the present one began

    @property
    def first(self) -> Placement:
        """Rank 0, which stands for the attempt wherever one worker is shown."""
        return self.placements[0]

    @property
    def gpus(self) -> int:
        return sum(len(placement.gpu_uuids) for placement in self.placements)

    @property
    def hourly_cost(self) -> float | None:
        costs = [one.hourly_cost for one in self.placements if one.hourly_cost is not None]
        return sum(costs) if costs else None

    @property
    def stop_cause(self) -> StopCause | None:
        return self.first.stop.cause if self.first.stop else None

    def age_s(self, now: float) -> float:
        return (
            0.0 if self.started_at is None else max(0.0, (self.ended_at or now) - self.started_at)
        )

    def pauses_until(self, now: float) -> list[Span]:
        if (began_s := self.paused_from_s) is None:
            return self.pauses
        return [*self.pauses, Span(began_s, max(0.0, self.age_s(now) - began_s))]

    def ran_s(self, now: float) -> float:
        """Without its pauses, as its time limit counts."""
        return running_s(self.pauses_until(now), self.age_s(now))

    def paused_s(self, now: float) -> float:
        return self.age_s(now) - self.ran_s(now)

    def on(self, worker: str) -> Placement:
        for placement in self.placements:
            if placement.worker == worker:
                return placement
        raise LookupError(f"attempt {self.id} is not on {worker}")

    def cost(self, since: float, now: float) -> float | None:
        hours = max(0.0, (self.ended_at or now) - max(self.assigned_at, since)) / 3600
        return self.hourly_cost and self.hourly_cost * hours
