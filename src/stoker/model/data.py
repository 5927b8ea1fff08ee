"""A job's `--input ID:PATH[:AS]` and `--mount PATH[:AS]`, which its spec holds as text."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from stoker.errors import Refused


class Input(NamedTuple):
    job_id: int
    path: str  # within that job's folder
    place: str  # within this one's

    @classmethod
    def read(cls, text: str) -> "Input":
        job, path, place = [*text.split(":", 2), "", ""][:3]
        if not (job.isascii() and job.isdigit() and len(job) < 10 and path):
            raise Refused(f"{text!r} is not of the form ID:PATH or ID:PATH:AS.")
        return cls(int(job), _within(path), _within(place or path))


class Mount(NamedTuple):
    path: str
    place: str  # within the job's folder, or else absolute and in its container

    @classmethod
    def read(cls, text: str) -> "Mount":
        path, _, place = text.partition(":")
        path = posixpath.normpath(path)
        if not path.startswith("/") or path.startswith("//") or path == "/":
            raise Refused(f"{text!r} is not the absolute path of a folder on the worker.")
        place = posixpath.normpath(place or posixpath.basename(path))
        if place in (".", "/"):
            raise Refused(
                f"{text!r} would hide the job's own files. Give it a name after the colon."
            )
        return cls(path, place if place.startswith("/") else _within(place))


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def _within(text: str) -> str:
    path = posixpath.normpath(text)
    if path.startswith("/") or path.split("/")[0] == "..":
        raise Refused(f"{text} is outside a job's folder. Give a path within it.")
    return path
