"""Following a `--pty` job: its waits and its end as `run` does, and each attempt's terminal."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from stoker.cli.attaching import Attachment
from stoker.cli.relay import Relay
from stoker.cli.streams import detach_key
from stoker.client.connection import Connection
from stoker.client.streams import Streams
from stoker.model.units import format_duration

if TYPE_CHECKING:
    from stoker.protocol.views import JobView, LogPlace


def follow_terminal(
    connection: Connection, relay: Relay, job_id: int, seen: JobView | None = None
) -> JobView | None:
    """Returns the job once it has ended, or None if the user has detached.

    A job that has been `seen` before is joined with its recent screen, and not from its start.
    """
    streams, key = Streams(connection, job_id), detach_key()[0]
    is_under_way = seen is not None and seen["state"] in ("running", "paused", "stopping")
    joined = max(0, seen["attempts"] - (seen["worker"] is not None)) if seen else 0
    place: LogPlace = {"attempt": joined + 1, "offset": 0}
    while True:
        if seen and is_under_way:
            job = seen
        else:
            with closing(connection.log_events(job_id, follow=True, start=place)) as events:
                job = relay.copy(events, until=partial(_has_new_terminal, joined))
        if job["ended_at"]:
            return job
        limit = format_duration(job["request"]["detached_limit_s"])
        relay.note(f"{key} detaches. Once detached and idle for {limit}, the job is stopped.")
        joined = job["attempts"]
        attachment = Attachment(streams, joined, None if is_under_way else 0)
        is_detached, is_under_way = attachment.run(), False
        place = {"attempt": joined, "offset": attachment.offset or 0}
        relay.skip_to(place, attachment.console.is_mid_line)
        if is_detached:
            relay.note(f"Job {job_id} carries on. Return to it with: stoker attach {job_id}")
            return None


def _has_new_terminal(joined: int, job: JobView) -> bool:
    return job["state"] in ("running", "paused") and job["attempts"] > joined
