"""Telling how jobs that were waited for have ended."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from stoker.cli.streams import note
from stoker.client.connection import Connection
from stoker.model.ranges import compact
from stoker.model.words import about_job

if TYPE_CHECKING:
    from stoker.protocol.views import JobView


def views_of(connection: Connection, ids: list[int]) -> list[JobView]:
    body = {"ids": compact(ids), "timeout_s": 0}
    return list(connection.request("POST", "/jobs/wait", body, repeatable=True)) if ids else []


def name_failures(jobs: Iterable[JobView]) -> None:
    for job in jobs:
        if job["reason"]:  # unless it has just been retried
            note(about_job(job["id"], job["reason"]["message"].partition("\n")[0]))
