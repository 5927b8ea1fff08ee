"""Jobs, and the states that they pass through."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from stoker.model import sweeps
from stoker.model.attempts import Attempt
from stoker.model.pauses import NOTHING_YIELDED, Pause, Preempt, Yielded
from stoker.model.placements import StopCause
from stoker.model.projects import NO_PROJECT
from stoker.model.reasons import Reason
from stoker.model.specs import Environment, Request, Spec
from stoker.model.words import printable

RANK_STEP = 1 << 20  # between neighbours in a queue, which leaves room to move jobs in between


class JobState(StrEnum):
    QUEUED = "queued"
    HELD = "held"
    STARTING = "starting"
    RUNNING = "running"
    PAUSED = "paused"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


WAITING = frozenset({JobState.QUEUED, JobState.HELD})
ACTIVE = frozenset({JobState.STARTING, JobState.RUNNING, JobState.PAUSED, JobState.STOPPING})
FINISHED = frozenset({JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED})

TRANSITIONS: dict[JobState, frozenset[JobState]] = {
    JobState.QUEUED: frozenset(
        {JobState.HELD, JobState.STARTING, JobState.FAILED, JobState.CANCELLED}
    ),
    JobState.HELD: frozenset({JobState.QUEUED, JobState.FAILED, JobState.CANCELLED}),
    JobState.STARTING: FINISHED | {JobState.QUEUED, JobState.RUNNING, JobState.STOPPING},
    JobState.RUNNING: FINISHED | {JobState.QUEUED, JobState.PAUSED, JobState.STOPPING},
    JobState.PAUSED: FINISHED | {JobState.QUEUED, JobState.RUNNING, JobState.STOPPING},
    # A job that ends by itself is also stopping while the processes that it left are ended.
    JobState.STOPPING: FINISHED | {JobState.QUEUED},
    **dict.fromkeys(FINISHED, frozenset({JobState.QUEUED})),
}


RunGroup = tuple[str, str]  # a user and a job name: runs that are expected to be alike
Overrides = dict[str, Any]  # by field name, with values as in JSON


@dataclass(frozen=True, slots=True, kw_only=True)
class Defaults:
    """What a queue filled in when it admitted a job. Later changes to the queue do not reach it."""

    time_limit_s: float | None = None
    idle_limit_s: float | None = None
    image: str | None = None
    preempt: Preempt | None = None


NO_DEFAULTS = Defaults()


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Submission:
    """One submit: a job, or an array of jobs with consecutive ids that share everything here."""

    id: int  # of its first job
    size: int
    key: str  # chosen by the client, so that a repeated request adds nothing
    user: str
    submitted_at: float
    spec: Spec  # as it was asked for
    environment: Environment

    def __eq__(self, other: object) -> bool:
        """By id, since each read of the store makes another object."""
        return isinstance(other, Submission) and other.id == self.id

    def __hash__(self) -> int:
        return self.id

    @property
    def job_ids(self) -> range:
        return range(self.id, self.id + self.size)

    @property
    def is_sweep(self) -> bool:
        return self.size > 1 and bool(self.spec.sweep or self.spec.call)

    @property
    def limit_key(self) -> str | None:
        """The jobs with one key share an `array_limit`."""
        if not self.spec.array_limit:
            return None
        return f"{self.user}/{self.spec.limit_group}" if self.spec.limit_group else str(self.id)


@dataclass(slots=True, kw_only=True, eq=False)
class Job:
    """A job, or a range of an array's jobs that are alike and have never been offered a start.

    A range has the id, rank and index of its first member. `State.take` splits it.
    """

    id: int
    size: int = 1
    submission: Submission
    spec: Spec  # the submission's, with the next two applied
    overrides: Overrides | None = None
    defaults: Defaults = NO_DEFAULTS
    revision: int = 0  # goes up when its spec or its queue changes
    queue_id: int
    priority: int
    rank: int  # sparse, so that a move changes one row
    state: JobState
    request: Request  # the spec's, until a measurement changes its VRAM
    queued_at: float
    outgrew_guess: bool = False  # `--vram auto` guessed too low, and must not guess again
    array_index: int | None = None
    index_step: int = 1  # from one member's `array_index` to the next one's
    parameters: dict[str, str] | None = None  # its own, in a sweep
    attempt: Attempt | None = None  # the live one, or the one that finished the job
    attempts: int = 0
    offers: int = 0  # attempts, and those that a worker refused; makes attempt ids unique
    pledged_to: str | None = None  # the worker that may start it unasked, as its latest offer
    is_in_doubt: bool = False  # That worker is out of touch. This is not stored.
    retries_used: int = 0
    requeues_used: int = 0
    continues_used: int = 0
    yielded: Yielded = NOTHING_YIELDED
    cost: float | None = None  # of its attempts that have ended
    last_worker: str | None = None  # where its workspace and checkpoints are
    reason: Reason | None = None  # why it ended; why it waits is worked out on demand
    ended_at: float | None = None

    @property
    def name(self) -> str:
        return (
            printable(sweeps.fill(self.spec.name, self.parameters))
            if self.parameters
            else self.spec.name
        )

    @property
    def command(self) -> tuple[str, ...]:
        if self.parameters is None:
            return self.spec.command
        if self.spec.sweep == "lines":
            return (self.parameters[sweeps.LINE],)
        return sweeps.fill_command(self.spec.command, self.parameters)

    @property
    def keep(self) -> tuple[str, ...]:
        return tuple(sweeps.fill(path, self.parameters or {}) for path in self.spec.keep)

    @property
    def output(self) -> str | None:
        return self._own_file(self.spec.output)

    @property
    def error(self) -> str | None:
        return self._own_file(self.spec.error)

    def _own_file(self, pattern: str | None) -> str | None:
        """A name or a value cannot lead it to another folder."""
        if pattern is None:
            return None
        marks = {
            "j": str(self.id),
            "A": str(self.submission.id),
            "a": str(self.array_index or 0),
            "x": self.name.replace("/", "_"),
            "u": self.user,
            "%": "%",
        }
        path = re.sub(r"%(.)", lambda found: marks.get(found[1], found[0]), pattern)
        values = {name: text.replace("/", "_") for name, text in (self.parameters or {}).items()}
        return sweeps.fill(path, values)

    def shares(self, pattern: str | None) -> bool:
        """Whether the other jobs of its array write to the same file."""
        if not pattern or self.submission.size == 1:
            return False
        return {"j", "a"}.isdisjoint(re.findall(r"%(.)", pattern))

    @property
    def environment(self) -> Environment:
        shared, values = self.submission.environment, self.parameters
        if self.overrides and "env" in self.overrides:
            shared = replace(shared, chosen=shared.chosen | self.overrides["env"])
        if values is None or self.spec.sweep == "lines":
            return shared
        chosen = {name: text and sweeps.fill(text, values) for name, text in shared.chosen.items()}
        return replace(shared, chosen={**chosen, **sweeps.variables(values)})

    @property
    def key(self) -> str:
        """Its id alone could be given again, by a server that was restored."""
        mark = f"{self.submission.key} {self.submission.submitted_at}"
        return f"{self.id}-{hashlib.sha256(mark.encode()).hexdigest()[:8]}"

    @property
    def user(self) -> str:
        return self.submission.user

    @property
    def project(self) -> str:
        return self.spec.project or NO_PROJECT

    @property
    def run_group(self) -> RunGroup:
        return self.submission.user, self.spec.name

    @property
    def place(self) -> tuple[int, int, int]:
        """Sorts jobs into the order in which they are offered a start."""
        return -self.priority, self.rank, self.id

    @property
    def live_attempt(self) -> Attempt:
        assert self.attempt is not None, f"job {self.id} is {self.state}"
        return self.attempt

    @property
    def pause(self) -> Pause | None:
        return self.attempt.first.pause if self.attempt else None

    @property
    def preempt(self) -> Preempt:
        return self.spec.preempt or "never"

    @property
    def cancel_requested(self) -> bool:
        return self.attempt is not None and self.attempt.stop_cause is StopCause.CANCEL

    @property
    def ids(self) -> range:
        return range(self.id, self.id + self.size)

    @property
    def ranks(self) -> range:
        return range(self.rank, self.rank + self.size * RANK_STEP, RANK_STEP)

    def part(self, ids: range) -> "Job":
        """Those of its members. Unless they are all of it, this is a copy, and only for reading."""
        if len(ids) == self.size:
            return self
        skipped = ids.start - self.id
        index = (self.array_index or 0) + skipped * self.index_step
        return replace(
            self, id=ids.start, size=len(ids), rank=self.ranks[skipped], array_index=index
        )

    def member(self, job_id: int) -> "Job":
        return self.part(range(job_id, job_id + 1))

    def members(self) -> Iterator["Job"]:
        return map(self.member, self.ids)

    def enter(self, state: JobState) -> None:
        assert state in TRANSITIONS[self.state], f"job {self.id}: {self.state} to {state}"
        self.state = state
