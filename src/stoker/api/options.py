"""A job's options as keywords. They are read by the command line's own table."""

import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol, TypedDict

from stoker.client import job_options
from stoker.errors import Refused
from stoker.model.ranges import compact

Fields = dict[str, Any]
Reader = Callable[[job_options.Option, str], Fields]


class HasId(Protocol):
    @property
    def id(self) -> int: ...


Duration = str | timedelta
Jobs = int | HasId | Iterable[int | HasId]


class Options(TypedDict, total=False):
    """As the flags of `stoker submit`. Sizes and durations are text, such as "8G" and "2h"."""

    gpus: int | str | None
    nodes: int | None
    vram: str | None
    min_vram: str | None
    cpus: float | None
    memory: str | None
    worker: str | None
    labels: Mapping[str, str]
    within: str | None
    queue: str
    priority: int
    project: str
    reservation: str | None
    hold: bool
    after: Jobs
    after_any: Jobs
    begin: str | datetime | timedelta | None
    at_once: int | None
    time: Duration | None
    idle_limit: Duration | None
    on_idle: Literal["stop", "pause"]
    preempt: Literal["never", "pause", "requeue", "any"] | None
    grace: Duration
    retries: int
    signal: str | None
    continue_: int
    on_lost: Literal["wait", "requeue"]
    pty: bool
    detached_limit: Duration
    like: int | HasId
    chdir: str | os.PathLike[str]
    output: str | os.PathLike[str] | None
    error: str | os.PathLike[str] | None
    workspace: Literal["path", "snapshot"]
    git: str | None
    setup: str | None
    rebuild: bool
    fresh: bool
    image: str | None
    keep: str | Sequence[str | os.PathLike[str]]
    inputs: str | Sequence[str]
    mounts: str | Sequence[str | os.PathLike[str]]
    name: str | None
    env: Mapping[str, str | None]  # None leaves a variable out.
    secrets: str | Sequence[str]
    copy_env: bool
    notify: str | None
    notify_on: str
    notify_each: bool


_FLAGS = {"labels": "--label", "secrets": "--secret", "inputs": "--input", "mounts": "--mount"}


def to_fields(options: Mapping[str, object]) -> Fields:
    given = {
        name: value for name, value in _known(options) if value is not None and value is not False
    }
    return _read_all(given, lambda option, text: option.read(text))


def to_changes(options: Mapping[str, object]) -> Fields:
    """For a job that exists. None clears an option."""
    from stoker.client.job_changes import read_change

    given = {name: "none" if value is None else value for name, value in _known(options)}
    return _read_all({name: v for name, v in given.items() if v is not False}, read_change)


def _known(options: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for name, value in options.items():
        if name not in Options.__annotations__:
            close = difflib.get_close_matches(name, Options.__annotations__, n=1)
            raise Refused(
                f"There is no option {name}." + f" Did you mean {''.join(close)}?" * len(close)
            )
        yield name, value


def _read_all(options: Mapping[str, object], read: Reader) -> Fields:
    fields: Fields = {}
    for name, value in options.items():
        try:
            job_options.merge(fields, _read(name, value, read))
        except Refused as error:
            raise Refused(f"{name}: {error}") from None
    return fields


def flag_for(keyword: str) -> str:
    """A keyword that Python reserves is written with `_` at its end."""
    return _FLAGS.get(keyword) or f"--{keyword.removesuffix('_').replace('_', '-')}"


def words_of(command: str | Sequence[object]) -> list[str]:
    if isinstance(command, str | os.PathLike):
        return [os.fspath(command)]
    if not isinstance(command, Sequence):
        raise Refused("A command is a list or a string. For a function, use @stoker.task.")
    return [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in command]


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


def _read(name: str, value: object, read: Reader) -> Fields:
    if name in ("after", "after_any") and value != "none":
        return {name: ids_of(value)}
    if name == "like":
        value = getattr(value, "id", value)
    if name == "env" and isinstance(value, Mapping):
        return {name: {key: text if text is None else str(text) for key, text in value.items()}}
    if name == "time" and isinstance(value, int | float):
        raise Refused(f'{value} has no unit. Write "{value}s" or "{value}m", or give a timedelta.')
    fields: Fields = {}
    for text in _texts(value):
        job_options.merge(fields, read(job_options.BY_FLAG[flag_for(name)], text))
    return fields


def _texts(value: object) -> list[str]:
    if isinstance(value, timedelta):
        return [f"{value.total_seconds():f}s"]
    if isinstance(value, Mapping):
        return [f"{key}={text}" for key, text in value.items()]
    return list(map(str, value)) if isinstance(value, list | tuple | set) else [str(value)]
