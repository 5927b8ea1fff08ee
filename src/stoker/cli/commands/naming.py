"""Which jobs a command means. With no id, it is the caller's latest."""

from bisect import bisect_left
from itertools import chain

from stoker.client.connection import Connection
from stoker.errors import Refused
from stoker.model.limits import MAX_JOBS_AT_ONCE
from stoker.model.ranges import as_ranges, without_repeats


def job_id(connection: Connection, given: int | None) -> int:
    return int(connection.get("/jobs/latest")["id"]) if given is None else given


def job_ids(connection: Connection, given: list[list[range]], whole: bool = False) -> list[range]:
    """Each id once, in the order given. `whole` widens each to its sweep or array."""
    spans = list(chain.from_iterable(given)) or as_ranges([job_id(connection, None)])
    if whole:
        spans = _whole_submissions(connection, spans)
    if (distinct := without_repeats(spans, MAX_JOBS_AT_ONCE)) is None:
        raise Refused(f"That is too many jobs; one command takes {MAX_JOBS_AT_ONCE:,}.")
    return distinct


def _whole_submissions(connection: Connection, spans: list[range]) -> list[range]:
    """Asks the server about one job of each submission."""
    found: dict[range, None] = {}
    for rest in spans:
        while rest:
            job = connection.get(f"/jobs/{rest[0]}")
            first = job["array_id"] or job["id"]
            members = range(first, first + (job["array_size"] or 1))
            found[members] = None
            rest = rest[bisect_left(rest, members.stop) :]
    return list(found)
