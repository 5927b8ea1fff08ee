"""A job's options as keywords. They are read by the command line's own table."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, Protocol, TypedDict

from stoker.client import job_options
from stoker.errors import Refused
from stoker.model.ranges import compact

Fields = dict[str, Any]


class HasId(Protocol):
    @property
    def id(self) -> int: ...


Duration = str | timedelta
Jobs = int | HasId | Iterable[int | HasId]


class Options(TypedDict, total=False):
    """As the flags of `stoker submit`. Sizes and durations are text, such as "8G" and "2h"."""

    gpus: int | str | None
    vram: str | None
    min_vram: str | None
    cpus: float | None
    memory: str | None
    worker: str | None
    labels: Mapping[str, str]
    queue: str
    priority: int
    hold: bool
    after: Jobs
    after_any: Jobs
    at_once: int | None
    time: Duration | None
    idle_limit: Duration | None
    grace: Duration
    retries: int
    on_lost: Literal["wait", "requeue"]
    workspace: Literal["path", "snapshot"]
    git: str | None
    setup: str | None
    rebuild: bool
    image: str | None
    keep: str | Sequence[str | os.PathLike[str]]
    name: str | None
    env: Mapping[str, str | None]  # None leaves a variable out.
    secrets: str | Sequence[str]
    copy_env: bool
    notify: str | None


_FLAGS = {"labels": "--label", "secrets": "--secret"}


def to_fields(options: Mapping[str, object]) -> Fields:
    fields: Fields = {}
    for name, value in options.items():
        if name not in Options.__annotations__:
            close = difflib.get_close_matches(name, Options.__annotations__, n=1)
            raise Refused(
                f"There is no option {name}." + f" Did you mean {''.join(close)}?" * len(close)
            )
        try:
            if value is not None and value is not False:
                job_options.merge(fields, _read(name, value))
        except Refused as error:
            raise Refused(f"{name}: {error}") from None
    return fields


def flag_for(keyword: str) -> str:
    """A keyword that Python reserves is written with `_` at its end."""
    return _FLAGS.get(keyword) or f"--{keyword.removesuffix('_').replace('_', '-')}"


def ids_of(jobs: object) -> list[int | str]:
    """Jobs or their ids, as a request carries them."""
    if isinstance(jobs, range):
        return compact(jobs)
    many = jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]
    ids: list[Any] = [getattr(job, "id", job) for job in many]
    if not all(isinstance(one, int) for one in ids):
        raise Refused("Give a job, its id, or a list of those.")
    return compact(ids)


def indices_of(indices: Iterable[int]) -> Sequence[int | str]:
    """As a request carries them. What is not a whole number is left for the server to judge."""
    if isinstance(indices, range):
        return compact(indices)
    listed = list(indices)
    return compact(listed) if all(isinstance(index, int) for index in listed) else listed


def _read(name: str, value: object) -> Fields:
    if name in ("after", "after_any"):
        return {name: ids_of(value)}
    if name == "env" and isinstance(value, Mapping):
        return {name: {key: text if text is None else str(text) for key, text in value.items()}}
    if name == "time" and isinstance(value, int | float):
        raise Refused(f'{value} has no unit. Write "{value}s" or "{value}m", or give a timedelta.')
    fields: Fields = {}
    for text in _texts(value):
        job_options.merge(fields, job_options.BY_FLAG[flag_for(name)].read(text))
    return fields


def _texts(value: object) -> list[str]:
    if isinstance(value, timedelta):
        return [f"{value.total_seconds():f}s"]
    if isinstance(value, Mapping):
        return [f"{key}={text}" for key, text in value.items()]
    return list(map(str, value)) if isinstance(value, list | tuple | set) else [str(value)]
