"""A job that is off its GPUs for a while, and what it has given up for others."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

Preempt = Literal["never", "pause", "requeue", "any"]

PAUSABLE, REQUEUEABLE = ("pause", "any"), ("requeue", "any")
DEFAULT_LEND_AFTER_S = 600.0
_MOST_SPANS = 48


class PauseCause(StrEnum):
    USER = "user"
    PREEMPT = "preempt"
    IDLE = "idle"  # A session lends its card.


class Step(StrEnum):
    """Only in the middle one is there no order that the worker has yet to answer."""

    PAUSING = "pausing"
    PAUSED = "paused"
    RESUMING = "resuming"


@dataclass(frozen=True, slots=True, kw_only=True)
class Pause:
    cause: PauseCause
    step: Step = Step.PAUSING
    wants_back: bool = False
    is_forced: bool = False
    parked_bytes: int = 0  # its VRAM, in the host's memory


@dataclass(frozen=True, slots=True, kw_only=True)
class PauseReport:
    """What a worker says of a job that has been paused, or that is willing to be."""

    order: int = 0  # the latest that it has dealt with
    refusal: str | None = None  # why that one was not carried out
    is_paused: bool = False
    paused_s: float = 0.0  # in all
    parked_bytes: int = 0
    wants_back: bool = False  # Someone has turned to a session that has lent its card.
    is_fragile: bool = False  # The driver has failed to move its memory.
    is_safe: bool | None = None  # to pause now; None until that is known
    danger: str | None = None  # why it is not
    is_idle: bool = False  # for long enough to lend its card


@dataclass(frozen=True, slots=True, kw_only=True)
class Yielded:
    """What a job has given up for others, which bounds how much more it must."""

    to_job: int | None = None  # until it runs again
    to_reservation: str | None = None  # the same
    pauses: int = 0
    paused_s: float = 0.0
    requeues: int = 0
    is_fragile: bool = False  # A pause has gone wrong, so there is to be no other.


NOTHING_YIELDED = Yielded()


class Span(NamedTuple):
    """One pause of an attempt."""

    age_s: float  # since the attempt's start
    length_s: float


def add_span(spans: list[Span], span: Span) -> None:
    """The oldest two are joined when there are many, which keeps their sum."""
    spans.append(span)
    if len(spans) > _MOST_SPANS:
        first, second = spans[:2]
        spans[:2] = [Span(second.age_s - first.length_s, first.length_s + second.length_s)]


def running_s(spans: list[Span], age_s: float) -> float:
    """For how much of its first `age_s` seconds an attempt was not paused."""
    paused_s = sum(min(span.length_s, max(0.0, age_s - span.age_s)) for span in spans)
    return max(0.0, age_s - paused_s)
