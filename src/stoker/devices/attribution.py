"""Splitting the use of a GPU between Stoker's bookings and everyone else."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from stoker import namespaces
from stoker.devices.bookings import Entry
from stoker.devices.readings import GpuProcess, Reading
from stoker.model.machines import OutsideProcess
from stoker.model.units import MIB

# Even an empty card has a little memory in use that belongs to no process.
_UNLISTED_NOISE_BYTES = 64 * MIB


@dataclass(slots=True)
class Occupancy:
    booked: dict[str, list[GpuProcess]] = field(default_factory=dict)  # by the booking's key
    outside: list[OutsideProcess] = field(default_factory=list)  # seen to be someone else's
    # Use that cannot be traced: the driver does not list it, or, as in a container, gives a pid
    # that means nothing here.
    untraced: list[OutsideProcess] = field(default_factory=list)
    desktop_bytes: int | None = None  # None if it drives no desktop

    def measured_bytes(self, key: str) -> int:
        return sum(process.vram_bytes or 0 for process in self.booked.get(key, []))


@dataclass(frozen=True, slots=True)
class _Origin:
    lineage: tuple[int, ...]  # the process and its ancestors; empty if it cannot be seen from here
    user: str | None = None
    command: str | None = None
    container: str | None = None

    def holders_among(self, holders: Mapping[int, str]) -> set[str]:
        """The keys of its bookings. It has two under a `stoker exec` that is itself in a job."""
        keys = {holders[pid] for pid in self.lineage if pid in holders}
        if keys or not self.container:
            return keys
        first = namespaces.first_processes(holders).get(self.container)
        return {holders[first]} if first else set()


class Tracer:
    """Remembers each process while it stays on a GPU, and so knows it even as it exits."""

    def __init__(self, desktop_bytes: int) -> None:
        """A process that only draws, with less than `desktop_bytes`, is a desktop and no user."""
        self._desktop_bytes = desktop_bytes
        self._origins: dict[int, _Origin] = {}

    def keep_only(self, readings: Iterable[Reading]) -> None:
        """Call after each survey, since pids are reused."""
        listed = {process.pid for reading in readings for process in reading.processes or ()}
        self._origins = {pid: origin for pid, origin in self._origins.items() if pid in listed}

    def attribute(self, reading: Reading, bookings: Sequence[Entry]) -> Occupancy:
        occupancy = Occupancy()
        holders = {pid: booking.key for booking in bookings for pid in booking.pids}
        for process in reading.processes or ():
            origin = self._origin(process.pid)
            size = process.vram_bytes or 0
            if keys := origin.holders_among(holders):
                for key in keys:
                    occupancy.booked.setdefault(key, []).append(process)
            elif process.graphics_only and size < self._desktop_bytes:
                occupancy.desktop_bytes = (occupancy.desktop_bytes or 0) + size
            else:
                group = occupancy.outside if _is_alive(origin) else occupancy.untraced
                group.append(_as_outsider(process, origin))
        listed = sum(process.vram_bytes or 0 for process in reading.processes or ())
        unlisted = (reading.vram_used_bytes or 0) - listed
        if unlisted > _UNLISTED_NOISE_BYTES:
            occupancy.untraced.append(OutsideProcess(pid=None, vram_bytes=unlisted))
        return occupancy

    def _origin(self, pid: int) -> _Origin:
        if pid not in self._origins:
            self._origins[pid] = _look_up(pid)
        return self._origins[pid]


def _look_up(pid: int) -> _Origin:
    lineage: list[int] = []
    user = command = None
    container = namespaces.container_of(pid)
    with suppress(psutil.Error, ValueError):
        process = psutil.Process(pid)
        user, command = process.username(), _command_of(process)
        while pid and pid not in lineage:
            lineage.append(pid)
            pid = psutil.Process(pid).ppid()
    return _Origin(tuple(lineage), user, command, container)


def _command_of(process: psutil.Process) -> str:
    """`python train.py` says more than `python`. Further arguments may hold secrets."""
    name = process.name()
    with suppress(psutil.Error):
        scripts = [word for word in process.cmdline()[1:4] if word.endswith((".py", ".jl", ".R"))]
        return " ".join([name, *(script.rpartition("/")[2] for script in scripts[:1])])
    return name


def _is_alive(origin: _Origin) -> bool:
    try:
        return bool(origin.lineage) and psutil.Process(origin.lineage[0]).status() != "zombie"
    except psutil.Error:
        return False


def _as_outsider(process: GpuProcess, origin: _Origin) -> OutsideProcess:
    return OutsideProcess(
        pid=process.pid,
        user=origin.user,
        command=origin.command,
        vram_bytes=process.vram_bytes,
        util=process.util,
    )
