"""stoker logs."""

from __future__ import annotations

import base64
import queue
import threading
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from stoker.cli.commands.naming import job_ids, names_several
from stoker.cli.relay import Relay, write_all
from stoker.cli.streams import note, say_json, say_json_list
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.errors import Refused, StokerError
from stoker.model.words import about_job

if TYPE_CHECKING:
    from stoker.protocol.views import LogEvent, LogPlace

_MOST_FOLLOWED = 100
_LONGEST_LINE = 1 << 16


def logs(args: Namespace) -> int:
    connection = connect(note)
    ids = list(chain(*job_ids(connection, args.ids, args.whole)))
    if args.json and names_several(args):
        outputs = (_outputs(_events(connection, one, args)) for one in ids)
        say_json_list(
            {"id": one, **part} for one, parts in zip(ids, outputs, strict=True) for part in parts
        )
    elif args.json:
        say_json(_outputs(_events(connection, ids[0], args)))
    elif args.follow and names_several(args):
        _follow_together(connection, ids, args)
    else:
        for place, one in enumerate(ids):
            if names_several(args):
                write_all(1, b"\n" * bool(place) + b"==> job %d <==\n" % one)
            _print(connection, one, args)
    return 0


def _start(connection: Connection, job_id: int, args: Namespace) -> LogPlace | None:
    if args.tail is None:
        return None
    place: LogPlace = connection.get(
        f"/jobs/{job_id}/log/tail", lines=args.tail, attempt=args.attempt, rank=args.rank
    )
    return place


def _events(connection: Connection, job_id: int, args: Namespace) -> Iterator[LogEvent]:
    return connection.log_events(
        job_id, args.follow, args.attempt, _start(connection, job_id, args), args.rank
    )


def _print(connection: Connection, job_id: int, args: Namespace) -> None:
    relay = Relay(keep_streams_apart=False, announce_starts=False)
    if start := _start(connection, job_id, args):
        relay.skip_to(start)
    job = relay.copy(connection.log_events(job_id, args.follow, args.attempt, start, args.rank))
    if job["reason"] and job["ended_at"] and (args.follow or job["started_at"] is None):
        relay.note(about_job(job["id"], job["reason"]["message"]))


def _follow_together(connection: Connection, ids: list[int], args: Namespace) -> None:
    if len(ids) > _MOST_FOLLOWED:
        raise Refused(f"That is {len(ids):,} jobs, and -f follows {_MOST_FOLLOWED}. Name fewer.")
    news: queue.Queue[bytes | str | Exception | None] = queue.Queue(len(ids))

    def follow(job_id: int) -> None:
        try:
            for lines in _labelled(job_id, _events(connection, job_id, args)):
                news.put(lines)
        except (StokerError, OSError) as error:
            news.put(error)
        news.put(None)

    for job_id in ids:
        threading.Thread(target=follow, args=[job_id], daemon=True).start()
    for _ in ids:
        for item in iter(news.get, None):
            if isinstance(item, Exception):
                raise item
            write_all(1, item) if isinstance(item, bytes) else note(item)


def _labelled(job_id: int, events: Iterable[LogEvent]) -> Iterator[bytes | str]:
    """Whole lines, each with the id before it, and then any note on how the job ended."""
    label, rest, job = b"[%d] " % job_id, b"", None
    for event in events:
        if event["type"] == "job":
            job = event["job"]
        elif event["type"] == "output":
            *lines, rest = (rest + base64.b64decode(event["base64"])).split(b"\n")
            rest = rest[rest.rfind(b"\r", 0, -1) + 1 :]  # Only a progress bar's last state counts.
            if len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            yield b"".join(label + line + b"\n" for line in lines)
    yield label + rest + b"\n" if rest else b""
    if job and job["reason"] and job["ended_at"]:
        yield about_job(job_id, job["reason"]["message"])


def _outputs(events: Iterable[LogEvent]) -> list[dict[str, object]]:
    outputs: defaultdict[int, bytearray] = defaultdict(bytearray)
    for event in events:
        if event["type"] == "output":
            outputs[event["attempt"]] += base64.b64decode(event["base64"])
    return [{"attempt": n, "output": data.decode(errors="replace")} for n, data in outputs.items()]
