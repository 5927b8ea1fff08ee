"""The stand-in's checkpoint calls: `checkpoints.py RIG VERB PID` prints a code and a state.

They behave as NVIDIA's are reported to. A call on a suspended process blocks, and a restore
without room strands the process for good. These keys of the rig's `driver` add faults:

    VERB_error   what that call returns, for state, lock, checkpoint, restore or unlock
    hang         the verb that blocks for as long as it is named; the file `hanging` then exists
    stays        1 leaves a checkpointed process on its card
"""

import fcntl
import sys
import time
from pathlib import Path

from rig import Rig, is_alive

RUNNING, LOCKED, CHECKPOINTED = range(3)
OUT_OF_MEMORY, NOT_INITIALIZED, OPERATING_SYSTEM, ILLEGAL_STATE = 2, 3, 304, 401
NEEDS = {"lock": RUNNING, "checkpoint": LOCKED, "restore": CHECKPOINTED, "unlock": LOCKED}


class Process:
    def __init__(self, rig, pid):
        self.rig, self.pid, self._lock = rig, pid, rig.root / "locked" / str(pid)

    @property
    def state(self):
        return CHECKPOINTED if self._claims("parked") else int(self._lock.exists())

    def call(self, verb):
        while self._is_suspended() or self.rig.get("driver").get("hang") == verb:
            (self.rig.root / "hanging").touch()
            time.sleep(0.02)
        with (self.rig.root / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            code = self._fault(verb) or (verb != "state" and getattr(self, verb)()) or 0
        while self._is_copying():
            time.sleep(0.01)
        return code

    def lock(self):
        self._lock.touch()

    def unlock(self):
        self._lock.unlink()

    def checkpoint(self):
        if not self.rig.get("driver").get("stays"):
            self._move("procs", "parked", "checkpoint")

    def restore(self):
        stranded = self.rig.root / f"stranded{self.pid}"
        if stranded.exists():
            return OPERATING_SYSTEM
        if any(self.rig.free_mib(gpu, part) < mib for _, gpu, part, mib, _ in self._rows("parked")):
            stranded.touch()
            return OUT_OF_MEMORY
        return self._move("parked", "procs", "restore")

    def _fault(self, verb):
        if not (is_alive(self.pid) and self._claims("procs") + self._claims("parked")):
            return NOT_INITIALIZED
        if error := int(self.rig.get("driver").get(f"{verb}_error", 0)):
            return error
        return ILLEGAL_STATE if NEEDS.get(verb, self.state) != self.state else 0

    def _move(self, source, target, event):
        if any(row["pid"] == self.pid for row in self.rig.ledger()):
            self.rig.record(event, "", [row[1:3] for row in self._rows(source)], self.pid)
        for claim in self._claims(source):
            claim.rename(self.rig.root / target / claim.name)

    def _is_copying(self):
        """For a job that keeps its VRAM in its own memory meanwhile, as a real one does."""
        copied = self.rig.get(f"copy{self.pid}").get("state", self.state == CHECKPOINTED)
        return is_alive(self.pid) and int(copied) != (self.state == CHECKPOINTED)

    def _is_suspended(self):
        return is_alive(self.pid) and ") T " in Path(f"/proc/{self.pid}/stat").read_text()

    def _claims(self, folder):
        return list((self.rig.root / folder).glob(f"{self.pid}.*"))

    def _rows(self, folder):
        return [tuple(map(int, claim.name.split("."))) for claim in self._claims(folder)]


if __name__ == "__main__":
    process = Process(Rig(sys.argv[1]), int(sys.argv[3]))
    print(process.call(sys.argv[2]), process.state)
