"""One run of a job, and how it ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from stoker.model.pauses import Span, running_s
from stoker.model.placements import Placement, StartStep, StopCause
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
    blame: Literal["job", "machine", "folder"] | None = None
    left_running: tuple[str, ...] | None = None  # what was ended after its command had exited
    shut_down: bool | None = None  # systemd stopped it in good order, as at a reboot
    may_have_finished: bool | None = None  # It is lost, but is not to be run again unasked.
    # Only for a gang's rank.
    last_error: str | None = None  # in its log
    is_echo: bool | None = None  # That error only says that another rank does not answer.


@dataclass(slots=True, kw_only=True)
class Node:
    """How one rank of a gang fares. It holds its room until all have ended."""

    address: str
    done: int = 0  # see `StartStep`
    unreached: str | None = None
    usage: Usage = field(default_factory=Usage)
    seen_at: float | None = None
    is_stopping: bool = False
    outcome: Outcome | None = None
    ended_at: float | None = None
    has_left: bool = False  # Its worker is lost or gone, so it holds nothing.


@dataclass(slots=True, kw_only=True)
class Gang:
    """What an attempt on several nodes has besides its placements."""

    nodes: tuple[Node, ...]  # by rank
    step: StartStep = StartStep.BOOK  # the latest that was ordered
    blamed: int | None = None  # the rank whose failure ended it

    @property
    def can_be_withdrawn(self) -> bool:
        return self.step < StartStep.PREPARE and not any(node.outcome for node in self.nodes)


@dataclass(slots=True, kw_only=True)
class Attempt:
    """One run of a job. It is live, and holds its resources, until it has an outcome."""

    id: str
    job_id: int
    number: int
    placements: tuple[Placement, ...]  # by rank
    assigned_at: float
    started_at: float | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None
    usage: Usage = field(default_factory=Usage)
    timeline: Timeline = field(default_factory=list)  # while it is live
    seen_at: float | None = None  # its last sign of life, while it is live
    pauses: list[Span] = field(default_factory=list)  # those that are over
    paused_from_s: float | None = None  # its age when the present one began
    gang: Gang | None = None
    # For `--vram auto`, and not stored: the jobs on its card, summed over so many seconds.
    company_s: float = field(default=0.0, compare=False)
    watched_s: float = field(default=0.0, compare=False)

    @property
    def first(self) -> Placement:
        """Rank 0, which stands for the attempt wherever one worker is shown."""
        return self.placements[0]

    @property
    def decisive(self) -> Placement:
        """The one whose end is the attempt's."""
        return self.placements[(self.gang and self.gang.blamed) or 0]

    @property
    def holders(self) -> Sequence[Placement]:
        """The placements that have room on a worker while it is live."""
        if self.gang is None:
            return self.placements
        return [one for one in self.placements if not self.gang.nodes[one.rank].has_left]

    @property
    def live_placements(self) -> list[Placement]:
        return [one for one in self.holders if not self.has_ended_on(one)]

    def has_ended_on(self, placement: Placement) -> bool:
        return bool(self.outcome or (self.gang and self.gang.nodes[placement.rank].outcome))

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

    @property
    def milligpus(self) -> int:
        """A share counts as its part of a card."""
        return round(1000 * self.gpus * self.first.gpu_share)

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
