"""The CPU time and memory of each job's processes, without reading all of /proc each time."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from stoker import namespaces
from stoker.supervisor import processes

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_OWN_TICKS, _REAPED_TICKS, _RESIDENT_PAGES = slice(11, 13), slice(13, 15), 21

# Exact memory means walking a process's pages, so it is redone only after this much change.
_DRIFT = 0.1
_SAMPLES_BETWEEN_WALKS = 12


@dataclass(frozen=True, slots=True)
class TreeUse:
    cpu_seconds: float
    memory_bytes: int


@dataclass(slots=True)
class _Walk:
    processes: int
    resident_bytes: int
    memory_bytes: int
    age: int = 0


class ProcessTrees:
    """Each job's processes. Supervisors are subreapers, so a process never leaves its tree."""

    def __init__(self) -> None:
        self._roots: dict[int, int | None] = {}  # each live process's supervisor, if it has one
        self._supervisors: set[int] = set()
        self._containers: dict[str, int] = {}  # with the first process of each
        self._walks: dict[int, _Walk] = {}

    def measure(self, supervisors: Collection[int], wanted: Collection[int]) -> dict[int, TreeUse]:
        if not supervisors:
            self._roots.clear()
        if not wanted:
            return {}
        members: dict[int, list[int]] = {pid: [] for pid in wanted}
        for pid, root in self._update(set(supervisors)).items():
            if root in members and pid != root:
                members[root].append(pid)
        self._walks = {pid: walk for pid, walk in self._walks.items() if pid in supervisors}
        return {root: self._measure(root, pids) for root, pids in members.items() if pids}

    def _update(self, supervisors: set[int]) -> dict[int, int | None]:
        """Only new processes are looked at, unless there is a new supervisor for old ones."""
        pids = processes.all_pids()
        rethink = not supervisors <= self._supervisors
        # A container's first process takes over from its supervisor as the root of a tree.
        settled = supervisors & self._supervisors
        known = {
            pid: self._roots[pid]
            for pid in pids
            if pid in self._roots and (self._roots[pid] in settled or not rethink)
        }
        known |= {pid: pid for pid in supervisors}
        if supervisors != self._supervisors:
            kept = {name: pid for name, pid in self._containers.items() if pid in supervisors}
            self._containers = kept | namespaces.first_processes(supervisors - settled)
        for pid in pids:
            lineage = []
            while pid not in known and pid not in lineage and (fields := processes.stat(pid)):
                lineage.append(pid)
                pid = self._first_of_container(pid) or int(fields[processes.PARENT])
            known |= dict.fromkeys(lineage, known.get(pid))
        self._roots, self._supervisors = known, supervisors
        return known

    def _first_of_container(self, pid: int) -> int | None:
        return (
            self._containers.get(namespaces.container_of(pid) or "") if self._containers else None
        )

    def _measure(self, root: int, pids: list[int]) -> TreeUse:
        ticks, pages = sum(map(int, processes.stat(root)[_REAPED_TICKS])), 0
        for fields in filter(None, map(processes.stat, pids)):
            ticks += sum(map(int, fields[_OWN_TICKS] + fields[_REAPED_TICKS]))
            pages += int(fields[_RESIDENT_PAGES])
        return TreeUse(ticks / _TICKS_PER_S, self._memory(root, pids, pages * _PAGE_BYTES))

    def _memory(self, root: int, pids: list[int], resident: int) -> int:
        walk = self._walks.get(root)
        if (
            walk is None
            or walk.age >= _SAMPLES_BETWEEN_WALKS
            or walk.processes != len(pids)
            or abs(resident - walk.resident_bytes) > _DRIFT * walk.memory_bytes
        ):
            exact = sum(map(processes.proportional_bytes, pids))
            walk = self._walks[root] = _Walk(len(pids), resident, exact)
        walk.age += 1
        return walk.memory_bytes
