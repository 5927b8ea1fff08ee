"""Tells which container a process is in. What `exec` starts there has no ancestor inside it."""

import os
import re
from collections.abc import Iterable


def container_of(pid: int) -> str | None:
    """A name that the processes of one container share. None for a process in none."""
    if len(_pids_of(pid)) < 2:
        return None
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:  # It is another account's.
        return _read(pid, "cgroup") or None


def first_processes(pids: Iterable[int]) -> dict[str, int]:
    """Those of the processes that are the first of a container, by `container_of`."""
    firsts = (pid for pid in pids if _pids_of(pid)[1:][-1:] == ["1"])
    return {container: pid for pid in firsts if (container := container_of(pid))}


def _pids_of(pid: int) -> list[str]:
    """As each namespace knows it, from ours down to its own."""
    found = re.search(r"^NSpid:(.*)", _read(pid, "status"), re.MULTILINE)
    return found[1].split() if found else []


def _read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
