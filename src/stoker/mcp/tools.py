"""What an agent can do. It reads each docstring and description, so they are written for it."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any

from pydantic import Field

from stoker.api.client import default_client
from stoker.api.jobs import change
from stoker.api.options import Options, to_fields, words_of
from stoker.client import submitting
from stoker.client.discovery import connect
from stoker.client.job_options import read_ids
from stoker.client.results import get_results
from stoker.client.sweeps import Table
from stoker.client.waiting import endings
from stoker.errors import Refused
from stoker.mcp.bounds import MOST_CHARACTERS
from stoker.model.ids import Ids
from stoker.model.ranges import compact

Answer = dict[str, Any]
JobIds = Annotated[
    int | str | list[int], Field(description='An id, a list of them, or text such as "4-9,12".')
]
Rows = Annotated[int, Field(ge=1, le=100)]

_OF_A_GPU = ("worker", "index", "model", "state", "vram_total_bytes", "vram_used_bytes", "util")
_OF_A_JOB = ("id", "name", "user", "state", "reason", "exit_code", "worker", "gpus", "ran_s")
_IN_DETAIL = ("attempts", "estimated_start_at", "progress", "usage", "report", "advice")
_MOST_SHOWN = 20
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


def list_gpus() -> Answer:
    """Every GPU, with its state, VRAM in bytes, utilisation in percent, and who holds it."""
    gpus = sorted(default_client().gpus(), key=lambda gpu: gpu["state"] != "free")
    rows = [_some(gpu, *_OF_A_GPU, "holders", "problem") for gpu in gpus]
    return {"states": Counter(gpu["state"] for gpu in gpus), "gpus": rows}


def list_jobs(finished: bool = False, name: str | None = None, limit: Rows = 20) -> Answer:
    """The jobs that run or wait, and with `finished` those that ended too. `name` is a glob."""
    jobs = default_client().jobs(finished, limit=limit, name=name)
    return {"jobs": [_some(job, *_OF_A_JOB) for job in jobs]}


def submit_job(
    command: Annotated[str | list[str], Field(description="A string runs in a shell.")],
    gpus: Annotated[int | str | None, Field(description='A count, or as in "A100:2".')] = None,
    vram: Annotated[str | None, Field(description='Part of one card, as in "8G".')] = None,
    time: Annotated[str | None, Field(description='A limit, as in "30m" or "2h".')] = None,
    name: str | None = None,
    folder: Annotated[str | None, Field(description="Where it runs. Best absolute.")] = None,
    env: dict[str, str] | None = None,
    sweep: Annotated[
        dict[str, list[str | int | float]] | None,
        Field(description="A job for each combination, with {NAME} in the command filled."),
    ] = None,
    options: Annotated[
        dict[str, Any] | None,
        Field(description=f"Any of: {', '.join(Options.__annotations__)}."),
    ] = None,
) -> Answer:
    """Queues a command and returns at once. It gets one GPU if there are any, unless gpus is 0."""
    named = {"gpus": gpus, "vram": vram, "time": time, "name": name, "chdir": folder, "env": env}
    fields = to_fields({**(options or {}), **{k: v for k, v in named.items() if v is not None}})
    if sweep:
        fields["sweep"] = [Table([key], [[str(v)] for v in many]) for key, many in sweep.items()]
    notes: list[str] = []
    connection = connect(notes.append)
    body = submitting.body_for(fields, words_of(command), connection)
    ids = submitting.send(connection, body)["ids"]
    return {"id": ids[0], "ids": _as_text(ids), "jobs": len(ids), "notes": notes}


def wait_for_jobs(ids: JobIds, timeout_s: Annotated[float, Field(ge=0, le=600)] = 50) -> Answer:
    """Waits until all have ended, or for timeout_s. If `unfinished` has any, call it again."""
    client, wanted = default_client(), _read(ids)
    news = list(endings(client.connection, wanted, timeout_s))
    good, failed, cancelled = (
        sorted(chain.from_iterable(ended[state] for ended in news))
        for state in ("succeeded", "failed", "cancelled")
    )
    left = list(wanted - Ids.of([*good, *failed, *cancelled]))
    states = {"succeeded": good, "failed": failed, "cancelled": cancelled, "unfinished": left}
    shown = [client.job(one).info() for one in [*failed, *left, *cancelled, *good][:_MOST_SHOWN]]
    return {state: _as_text(some) for state, some in states.items() if some} | {
        "jobs": [_some(job, *_OF_A_JOB, "progress") for job in shown]
    }


def job_logs(
    job_id: int,
    lines: Annotated[int, Field(ge=1, le=1000)] = 50,
    rank: Annotated[int | None, Field(description="One node, of a job that has several.")] = None,
) -> Answer:
    """The end of a job's output. Of a progress bar, only its last state is given."""
    job = default_client().job(job_id)
    state = job.state
    text = "\n".join(map(_last_drawn, job.logs(tail=lines, rank=rank).split("\n")))
    return {"state": state, "log": text[-MOST_CHARACTERS:], "is_cut": len(text) > MOST_CHARACTERS}


def why_job(job_id: int) -> Answer:
    """What a job waits for and until when, or why it ended, with what it used and any advice."""
    job = default_client().job(job_id).info()
    return _some(job, *_OF_A_JOB, *_IN_DETAIL) | {"command": shlex.join(job["command"])}


def compare_results(
    ids: JobIds,
    sort: Annotated[str | None, Field(description="A metric or parameter, lowest first.")] = None,
    descending: bool = False,
    limit: Rows = 20,
) -> Answer:
    """Each job's parameters, last metrics, time, VRAM and cost.

    A job reports metrics by appending lines such as {"step": 1, "loss": 0.5} to $STOKER_METRICS.
    """
    rows = get_results(default_client().connection, _read(ids).ranges, sort, descending)
    return {"results": rows[:limit], "left_out": len(rows[limit:])}


def cancel_job(job_id: JobIds) -> Answer:
    """Stops a job, or several, or takes them out of the queue."""
    cancelled = change(default_client().connection, "cancel", list(_read(job_id)))
    return {"cancelled": _as_text(cancelled), "jobs": len(cancelled)}


def _read(ids: JobIds) -> Ids:
    if not (text := ",".join(map(str, ids)) if isinstance(ids, list) else str(ids)):
        raise Refused("Give at least one job's id.")
    return Ids(read_ids(text))


def _as_text(ids: list[int]) -> str:
    return ",".join(map(str, compact(ids)))


def _some(view: Mapping[str, Any], *keys: str) -> Answer:
    return {key: view[key] for key in keys if view[key] not in (None, [])}


def _last_drawn(line: str) -> str:
    return _COLOURS.sub("", line.rstrip("\r").rpartition("\r")[2])
