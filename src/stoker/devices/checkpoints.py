"""Taking processes off their GPUs and putting them back, one announced step at a time."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

import psutil

from stoker.devices.plugin import DevicePlugin, DriverFailed, ProcessState
from stoker.devices.probe_child import read_device
from stoker.devices.readings import Reading
from stoker.model.units import format_size

Sizes = dict[str, dict[str, int]]  # by pid, as JSON has it, and then by the GPU's UUID

_LISTS_LAG_S = 2.0


class Checkpoints:
    def __init__(
        self, plugin: DevicePlugin, indices: Collection[int], announce: Callable[[str], None]
    ) -> None:
        self._plugin, self._indices, self._announce = plugin, indices, announce
        self._driver = plugin.checkpointer()

    def lock(self, pids: Collection[int], timeout_s: float) -> Sizes:
        """Returns what each holds, which can then no longer change."""
        if set(self._states(pids).values()) != {ProcessState.RUNNING}:
            raise DriverFailed("its CUDA process has ended, or something else has locked it")
        for pid in pids:
            self._announce("lock")
            self._driver.lock(pid, timeout_s)
        sizes: Sizes = {str(pid): {} for pid in pids}
        for reading in self._read():
            for process in (one for one in reading.processes or () if one.pid in pids):
                sizes[str(process.pid)][reading.uuid or ""] = process.vram_bytes or 0
        return sizes

    def checkpoint(self, pids: Collection[int]) -> None:
        for pid in pids:
            self._announce("checkpoint")
            self._driver.checkpoint(pid)

    def bring_back(self, sizes: Sizes) -> None:
        """From whatever state each is in, so it also undoes a pause that failed halfway."""
        states = self._states([int(pid) for pid in sizes])
        if ProcessState.FAILED in states.values():
            self._announce("restore")
            raise DriverFailed("the driver has given its CUDA process up")
        parked = [pid for pid, state in states.items() if state is ProcessState.CHECKPOINTED]
        if parked:
            self._check_room(sum((Counter(sizes[str(pid)]) for pid in parked), Counter()))
        for pid in parked:
            self._announce("restore")
            self._driver.restore(pid)
        for pid in (pid for pid, state in states.items() if state is not ProcessState.RUNNING):
            self._announce("unlock")
            self._driver.unlock(pid)

    def check_gone(self, pids: Collection[int]) -> None:
        """One of them may have made its first CUDA call since they were listed."""
        self._announce("check")
        until = time.monotonic() + _LISTS_LAG_S
        while left := {p.pid for one in self._read() for p in one.processes or ()} & {*pids}:
            if time.monotonic() > until:
                raise DriverFailed(f"its process {min(left)} was still on the GPU")
            time.sleep(_LISTS_LAG_S / 20)

    def _check_room(self, needed: Counter[str]) -> None:
        """At the last moment, since a single restore without room strands a process for good."""
        self._announce("room")
        readings = {reading.uuid: reading for reading in self._read()}
        for uuid, size in needed.items():
            if (reading := readings.get(uuid)) is None or reading.problem:
                raise DriverFailed("its GPU cannot be read")
            if reading.vram_free_bytes is not None and reading.vram_free_bytes < size:
                free = format_size(reading.vram_free_bytes)
                raise DriverFailed(f"it needs {format_size(size)} of VRAM, and {free} is free")

    def _states(self, pids: Collection[int]) -> dict[int, ProcessState]:
        self._announce("state")
        return {pid: self._driver.state(pid) for pid in pids if _is_alive(pid)}

    def _read(self) -> list[Reading]:
        return [one for index in self._indices for one in read_device(self._plugin, index, False)]


def _is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False
