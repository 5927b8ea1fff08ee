"""Following jobs until their workers have answered an order to pause or resume."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from stoker.client.connection import Connection
from stoker.model.words import about_job

if TYPE_CHECKING:
    from stoker.protocol.views import JobDetailView

_FIRST_LOOK_S, _SLOWEST_LOOK_S, _WORTH_SAYING_S = 0.02, 0.5, 3


def settled(
    connection: Connection, ids: Iterable[int], note: Callable[[str], None] = lambda _: None
) -> Iterator[JobDetailView]:
    """Each once it is no longer on its way out or back, or its worker has fallen silent."""
    note_at = time.monotonic() + _WORTH_SAYING_S
    for job_id in ids:
        pause_s = _FIRST_LOOK_S
        while _is_switching(job := connection.get(f"/jobs/{job_id}")):
            if time.monotonic() > note_at:
                note_at = float("inf")
                note(f"Waiting for job {job_id}'s worker. The order stands if you press Ctrl-C.")
            time.sleep(pause_s := min(1.5 * pause_s, _SLOWEST_LOOK_S))
        yield job


def why_not_paused(job: JobDetailView) -> str | None:
    if job["state"] == "paused":
        return None
    if job["pause"] and job["silent_s"]:
        return f"Job {job['id']} is not paused yet: its worker is silent. It has the order."
    if job["pause_refusal"]:
        return f"Job {job['id']} was not paused: {job['pause_refusal']}."
    if job["state"] == "running":
        return f"Job {job['id']} was paused, and has been resumed meanwhile."
    return what_became_of(job)


def what_became_of(job: JobDetailView) -> str:
    """For one that was expected to pause or resume, and has done something else."""
    broken = job["history"][-2:] if job["state"] != "paused" else []
    for reason in (attempt["reason"] for attempt in broken):
        if reason and reason["code"] == "resume_failed":
            return (
                f"{about_job(job['id'], reason['message'])} It starts again, with no retry spent."
            )
    if job["reason"]:
        return about_job(job["id"], job["reason"]["message"])
    return f"Job {job['id']} {'has' if job['ended_at'] else 'is'} {job['state']}."


def _is_switching(job: JobDetailView) -> bool:
    pause = job["pause"]
    is_settled = pause is None or (pause["step"] == "paused" and not pause["awaits_others"])
    return not (is_settled or job["silent_s"])
