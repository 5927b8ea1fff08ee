"""Holds a job to its memory and CPUs: by cgroup where one can be written, otherwise by hand."""

import os
import time

from stoker.supervisor import inheritance, processes
from stoker.supervisor.cgroups import Cgroup
from stoker.supervisor.spool import Launch, container_of

_QUICKEST_CHECK_S = 0.1
_SLOWEST_CHECK_S = 1.0
_CHECK_SHARE_OF_A_CORE = 0.02


class Limits:
    def __init__(self, launch: Launch) -> None:
        container = container_of(launch)
        self._engine = container["engine"] if container else None  # which then holds the limits
        self._asked_for_memory = launch["memory_bytes"]
        self.memory_bytes = None if container else launch["memory_bytes"]
        self.check_interval_s = _QUICKEST_CHECK_S
        self._cpus = launch["cpus"]
        self._vram_enforcement = launch.get("vram_enforcement")
        self._cgroup = _create_cgroup(launch)
        self._cores = [] if self._cgroup and self._cgroup.cpu else launch["cores"]
        self._inherited = inheritance.changes_for(launch.get("inheritance"))
        self._watched_peak: int | None = None

    @property
    def needs_entering(self) -> bool:
        return bool(self._cgroup or self._cores or self._inherited)

    def enter(self) -> None:
        """Runs in the job's first process, between fork and exec."""
        if self._cgroup:
            self._cgroup.join()
        for change in self._inherited:
            change()
        if self._cores:
            os.sched_setaffinity(0, self._cores)

    def admit(self, pid: int) -> None:
        """For a fork of a warm process, which has inherited the rest."""
        if self._cgroup:
            self._cgroup.join(pid)
        if self._cores:
            os.sched_setaffinity(pid, self._cores)

    def describe(self) -> str | None:
        cgroup = f"cgroup v{self._cgroup.version}" if self._cgroup else ""
        parts = []
        if self._asked_for_memory:
            holder = self._engine or (cgroup if self._memory_cgroup else "watchdog")
            parts.append(f"memory by {holder}")
        if self._cpus:
            parts.append(f"CPUs by {self._engine or ('affinity' if self._cores else cgroup)}")
        if self._vram_enforcement:
            parts.append(self._vram_enforcement)
        return ", ".join(parts) or None

    def memory_is_exceeded(self) -> bool:
        if not self.memory_bytes:
            return False
        if cgroup := self._memory_cgroup:
            # The count includes kills for the whole machine's want of memory.
            peak = cgroup.peak_bytes() or self.memory_bytes
            return cgroup.out_of_memory_kills() > 0 and peak >= 0.9 * self.memory_bytes
        return self._watch(self.memory_bytes)

    def change_memory(self, size: int) -> None:
        if cgroup := self._memory_cgroup:
            cgroup.change_memory(size)
        self.memory_bytes = self.memory_bytes and size

    def fits_again(self, pids: list[int]) -> bool:
        """Whether its own limit could be put back without killing it."""
        return sum(map(processes.proportional_bytes, pids)) < (self._asked_for_memory or 0)

    def memory_peak_bytes(self) -> int | None:
        """Only where it passed the limit: a cgroup's own peak counts the page cache as well."""
        cgroup = self._memory_cgroup
        return cgroup.peak_bytes() if cgroup and self.memory_is_exceeded() else self._watched_peak

    def release(self) -> None:
        if self._cgroup:
            self._cgroup.remove()

    @property
    def _memory_cgroup(self) -> Cgroup | None:
        return self._cgroup if self._cgroup and self._cgroup.memory else None

    def _watch(self, limit: int) -> bool:
        began = time.process_time()
        pids = processes.descendants(os.getpid())
        if sum(map(processes.resident_bytes, pids)) > limit:
            # Forks and exits shift shared pages between processes, so a sum must hold up twice.
            used = sum(map(processes.proportional_bytes, pids))
            if used > limit:
                used = min(used, sum(map(processes.proportional_bytes, pids)))
            if used > limit:
                self._watched_peak = max(used, self._watched_peak or 0)
        affordable = (time.process_time() - began) / _CHECK_SHARE_OF_A_CORE
        self.check_interval_s = min(max(affordable, _QUICKEST_CHECK_S), _SLOWEST_CHECK_S)
        return self._watched_peak is not None


def _create_cgroup(launch: Launch) -> Cgroup | None:
    if not launch["cgroup"]:
        return None
    cgroup = Cgroup(launch["cgroup"])
    try:
        cgroup.create(launch["memory_bytes"], launch["cpus"])
    except OSError:
        cgroup.remove()
        return None
    return cgroup
