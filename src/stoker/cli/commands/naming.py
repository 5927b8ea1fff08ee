"""Which jobs a command means. With no id, it is the caller's latest."""

from argparse import Namespace
from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain

from stoker.client.connection import Connection
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.limits import MAX_JOBS_AT_ONCE
from stoker.model.ranges import as_ranges, without_repeats

_SELECTORS = ("name", "state", "queue", "user")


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


def has_selectors(args: Namespace) -> bool:
    return any(vars(args).get(name) for name in (*_SELECTORS, "all"))


def chosen_ids(connection: Connection, args: Namespace, states: Sequence[str]) -> list[range]:
    """By ids, by selectors, or by both. `states` are those that a selector means by default."""
    if not has_selectors(args):
        return job_ids(connection, args.ids, args.whole)
    query = {name: vars(args).get(name) for name in _SELECTORS}
    query["state"] = query["state"] or list(states)
    found = Ids.from_json(connection.get("/jobs/ids", **query)["ids"])
    if args.ids:
        found &= Ids(chain(*job_ids(connection, args.ids, args.whole)))
    elif args.whole:
        return _whole_submissions(connection, list(found.ranges))
    return list(found.ranges)


def names_several(args: Namespace) -> bool:
    """By how it was asked, so that a script gets the same form of answer each time."""
    return bool(args.whole) or sum(len(span) for spans in args.ids for span in spans) > 1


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
