"""The worker's WebSocket.

Both sides send state, not commands, so a reconnection needs no recovery of its own. The worker
reports an ended attempt until the server's orders no longer list it, which means that the end is
committed. An attempt that is missing from the orders is never stopped for that, unless it is a
gang's rank that has no process yet.

Reports and orders are JSON text. Logs go up as binary messages, all of them before the report of
their attempt's end, so a job that has ended has its whole log.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from stoker.logs.reader import Piece
from stoker.model.codec import decode
from stoker.model.machines import Machine, Want
from stoker.model.reports import AttemptReport
from stoker.model.specs import Environment, Spec

PATH = "/api/v1/link"
VERSION = 2
CLOSE_WRONG_VERSION = 4000


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """Worker to server: all that it has."""

    version: int = VERSION
    name: str
    machine: Machine
    attempts: tuple[AttemptReport, ...]
    declined: tuple[str, ...] = ()  # of `Orders.pledged`, those that it will never start
    refreshed: int = 0  # the latest `Orders.refresh` that these readings answer
    deployment: str | None = None  # the server that gave it its attempts
    personal: bool | None = None  # It shares the server's home, and so sends no logs.


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    id: str  # the placement's
    job_id: int
    number: int
    rank: int = 0
    hosts: tuple[str, ...] = ()  # a gang's addresses, by rank
    port: int | None = None  # on which a gang meets
    array_index: int | None
    gpu_uuids: tuple[str, ...]
    gpu_indices: tuple[int, ...] = ()
    vram_bytes: int | None = None  # to book on each; None for the whole of it
    spec: Spec
    environment: Environment
    repeats_environment: bool = False  # of the successor before it, and so is sent none
    user: str
    workspace_name: str  # the same for each attempt of a job, and for no other job
    secrets: dict[str, str] = field(default_factory=dict)
    git_login: tuple[str, str] | None = None
    shares_output: bool = False  # Other jobs of its array write to the same file.
    shares_error: bool = False
    array_id: int | None = None
    snapshot_limit: int
    result_limit: int
    problem: str | None = None  # why it must fail without starting


@dataclass(frozen=True, slots=True, kw_only=True)
class StopOrder:
    id: str
    cause: str  # a `StopCause`, or one that a newer server has
    within_s: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class StepOrder:
    """For a gang's rank."""

    id: str
    step: int  # the last `StartStep` that it may take


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitsOrder:
    """For a placement whose job has been changed, perhaps since its assignment was sent."""

    id: str
    time_limit_s: float | None = None
    idle_limit_s: float | None = None
    may_pause: bool = False
    lends_when_idle: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class PauseOrder:
    """For a placement that is paused, or on its way in or out."""

    id: str
    number: int  # A `PauseReport` names the one that it answers.
    step: str  # a `Step`
    lends: bool = False
    wants_back: bool = False
    is_forced: bool = False
    note: str | None = None  # for someone at its terminal


@dataclass(frozen=True, slots=True, kw_only=True)
class StreamOrder:
    """Asks the worker to dial a stream. See `protocol.streams`."""

    id: str
    placement_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Fetch:
    """Asks for what a job wrote. The worker answers over HTTP, at `transfers/ID`."""

    id: str
    user: str
    workspace_name: str
    keep: tuple[str, ...]
    of_gang: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Orders:
    """Server to worker: all that it should have."""

    live: tuple[str, ...] = ()
    new: tuple[Assignment, ...] = ()  # the live attempts that it has not been sent or reported
    # It may start each that is pledged, in order, in the place of one that is followed.
    pledged: tuple[str, ...] = ()
    successors: tuple[Assignment, ...] = ()  # those that it has not been sent, with no GPUs
    followed: tuple[str, ...] = ()  # With none, every pledge is withdrawn.
    # Jobs that are next in line, which it may prepare for.
    upcoming: tuple[str, ...] = ()
    ahead: tuple[Assignment, ...] = ()  # those that it has not been sent, with no GPUs
    # Any that is live and in neither of these should run.
    stops: tuple[StopOrder, ...] = ()
    stop: tuple[str, ...] = ()  # as a cancel; it is all that a worker without the ability reads
    wants: tuple[Want, ...] = ()
    quarantined: tuple[int, ...] = ()  # the indices of the cards whose faults are committed
    jobs_waiting: bool = False
    refresh: int = 0  # goes up to ask for fresh readings
    fetches: tuple[Fetch, ...] = ()
    steps: tuple[StepOrder, ...] = ()
    limits: tuple[LimitsOrder, ...] = ()
    pauses: tuple[PauseOrder, ...] = ()
    streams: tuple[StreamOrder, ...] = ()
    report_every_s: float | None = None
    # For a pool's machine: when its paid time ends, and the time now, both by the server's clock.
    ends_by: float | None = None
    now: float | None = field(default=None, compare=False)
    # These are only in the first orders of a connection.
    deployment: str | None = None
    log_offsets: dict[str, int] | None = None  # what the server has of each log, and of points
    queues: tuple[str, ...] | None = None  # those that it listens to, and that exist
    refusal: str | None = None  # why the worker may not join


def encode_log(attempt_id: str, pieces: Sequence[Piece]) -> bytes:
    head = [attempt_id, [(piece.offset, piece.stderr, len(piece.data)) for piece in pieces]]
    return b"".join([json.dumps(head).encode(), b"\n", *(piece.data for piece in pieces)])


def decode_log(message: bytes) -> tuple[str, list[Piece]]:
    """Raises ValueError if it is malformed."""
    head, _, data = message.partition(b"\n")
    attempt_id, layout = decode(tuple[str, list[tuple[int, bool, int]]], head.decode())
    pieces, start = [], 0
    for offset, stderr, size in layout:
        if not 0 <= offset < 10**15:
            raise ValueError(f"{offset} is no offset in a log")
        pieces.append(Piece(offset, stderr, data[start : start + size]))
        start += size
    return attempt_id, pieces
