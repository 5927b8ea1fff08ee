"""What the worker knows of one attempt's pauses: its supervisor's record, and its own decisions."""

import time
from dataclasses import dataclass, field

from stoker.model.pauses import PauseReport
from stoker.supervisor.spool import Pausing


@dataclass(slots=True)
class Pauses:
    record: Pausing = field(
        default_factory=lambda: Pausing(taken=0, done=0, is_paused=False, paused_s=0.0)
    )
    weighing: int = 0  # the number of an order that it has yet to refuse or pass on
    passed_on: int = 0
    refused: tuple[int, str] = (0, "")
    moving_bytes: int = 0  # into the host's memory
    is_safe: bool | None = None
    danger: str | None = None
    is_idle: bool = False
    lends: bool = False
    is_wanted: bool = False  # It has been asked back, which counts as a use.
    note: str | None = None  # the latest that its terminal was given
    # Monotonic times.
    ordered_at: float = 0.0
    typed_at: float = 0.0
    used_at: float = 0.0  # in any other way

    @property
    def latest_order(self) -> int:
        return max(self.weighing, self.passed_on, self.refused[0], self.record["taken"])

    @property
    def is_switching(self) -> bool:
        return max(self.passed_on, self.record["taken"]) > self.record["done"]

    @property
    def is_away(self) -> bool:
        return self.record["is_paused"] and not self.is_switching

    @property
    def stands_still(self) -> bool:
        return self.record["is_paused"] or self.is_switching

    def paused_s(self, ended_at: float | None = None) -> float:
        since, now = self.record.get("since"), ended_at or time.monotonic()
        return self.record["paused_s"] + (max(0.0, now - since) if since else 0.0)

    def report(self, ended_at: float | None) -> PauseReport:
        record, was_typed_at = self.record, self.lends and self.typed_at > self.ordered_at
        answers = (record["done"], record.get("refusal")), self.refused
        order, refusal = max(answers, key=lambda answer: answer[0])
        return PauseReport(
            order=order,
            refusal=refusal or None,
            is_paused=record["is_paused"],
            paused_s=round(self.paused_s(ended_at), 3),
            parked_bytes=record.get("parked_bytes", 0),
            wants_back=record["is_paused"] and (record.get("wants_back") or was_typed_at),
            is_fragile=record.get("is_fragile", False),
            is_safe=self.is_safe,
            danger=self.danger,
            is_idle=self.is_idle,
        )
