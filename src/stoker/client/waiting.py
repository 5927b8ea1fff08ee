"""Waiting for jobs to end."""

from __future__ import annotations

import copy
import time
from collections.abc import Collection, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from stoker.client.connection import Connection
from stoker.client.progress import job_bar
from stoker.errors import StillWaiting
from stoker.model.ids import Ids
from stoker.model.units import format_duration
from stoker.model.words import numbered

if TYPE_CHECKING:
    from stoker.protocol.views import EndedView

_LONGEST_POLL_S = 600.0
_GLANCE_S = 0.1
_REST_S_PER_JOB, _LONGEST_REST_S = 0.001, 0.5  # so that a long list does not keep the server busy


def endings(
    connection: Connection, ids: Collection[int], timeout_s: float | None
) -> Iterator[EndedView]:
    """The jobs as they end. It stops at the time-out."""
    pending, connection = Ids.of(ids), copy.copy(connection)
    deadline = connection.deadline = None if timeout_s is None else time.monotonic() + timeout_s
    while pending:
        left = _LONGEST_POLL_S if deadline is None else max(0.0, deadline - time.monotonic())
        body = {"ids": pending.to_json(), "timeout_s": min(left, _LONGEST_POLL_S)}
        if (ended := connection.poll("/jobs/ended", body)) is None:
            continue
        pending -= Ids(chain(*ended.values()))
        yield ended
        if deadline is not None and time.monotonic() >= deadline:
            return
        time.sleep(min(_REST_S_PER_JOB * len(pending), _LONGEST_REST_S))


def until_started(connection: Connection, job_id: int) -> None:
    """Waits only for a job that is starting, as it may be just after its submit."""
    while connection.get(f"/jobs/{job_id}")["state"] == "starting":
        time.sleep(_GLANCE_S)


def wait_with_bar(
    connection: Connection, ids: Collection[int], timeout_s: float | None
) -> tuple[list[int], list[int]]:
    """Returns the jobs that did not succeed, and those that have not ended."""
    good: list[int] = []
    bad: list[int] = []
    with job_bar("Waiting", len(ids)) as show:
        for ended in endings(connection, ids, timeout_s):
            good += ended["succeeded"]
            bad += ended["failed"] + ended["cancelled"]
            show(len(good), len(bad))
    return sorted(bad), sorted(set(ids).difference(good, bad))


def check_none_left(ids: list[int], timeout_s: float | None) -> None:
    if ids:
        waited = format_duration(timeout_s or 0)
        raise StillWaiting(f"After {waited}, still unfinished: {numbered('job', ids)}.")
