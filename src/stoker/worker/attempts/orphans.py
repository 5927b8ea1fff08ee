"""Ending the processes of a job whose supervisor is gone, so that its GPUs can be used again."""

import asyncio
import os
import signal
import time

from stoker.supervisor import processes
from stoker.supervisor.cgroups import Cgroup
from stoker.supervisor.spool import MARKER, Launch, Spool, Started, container_of
from stoker.supervisor.stager import remove_container
from stoker.supervisor.stopping import Stop

_POLL_S = 0.1


async def end_orphans(spool: Spool, launch: Launch | None, started: Started | None) -> None:
    """Ends the processes of a job whose supervisor died, and returns when none is left."""
    search = _Search(spool, started)
    search.find()  # Before any has ended, since one may be known only by its parent.
    grace_s = launch["grace_s"] if launch else 0
    kill_at = time.monotonic() + grace_s
    Stop(_Search(spool, started).find, grace_s).start()
    while pids := search.find():
        if time.monotonic() >= kill_at:
            processes.send_signal(pids, signal.SIGKILL)
        await asyncio.sleep(_POLL_S)
    if launch and container_of(launch):
        await asyncio.to_thread(remove_container, spool)
    if launch and launch["cgroup"]:
        Cgroup(launch["cgroup"]).remove()


class _Search:
    """Finds a job's processes: those with its marker, and their descendants and sessions."""

    def __init__(self, spool: Spool, started: Started | None) -> None:
        self._marker = os.fsencode(f"{MARKER}={spool.path}")
        # By pid and start time, as a pid alone may have been reused.
        self._known: set[tuple[int, int | None]] = set()
        if started and started["boot_id"] == processes.boot_id():
            self._known.add((started["pid"], started["start_ticks"]))

    def find(self) -> list[int]:
        stats = {pid: processes.stat(pid) for pid in processes.all_pids()}
        alive = {pid: s for pid, s in stats.items() if s and s[processes.STATE] != b"Z"}
        identity = {pid: (pid, int(s[processes.START_TICKS])) for pid, s in alive.items()}
        found = {pid for pid in alive if identity[pid] in self._known or self._is_marked(pid)}
        while more := {
            pid
            for pid, fields in alive.items()
            if pid not in found
            and not found.isdisjoint(int(fields[f]) for f in (processes.PARENT, processes.SESSION))
        }:
            found |= more
        self._known |= {identity[pid] for pid in found}
        return sorted(found - {os.getpid()})

    def _is_marked(self, pid: int) -> bool:
        return self._marker in processes.read_proc(pid, "environ").split(b"\0")
