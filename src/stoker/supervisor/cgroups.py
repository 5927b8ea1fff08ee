"""One attempt's control group, in version 1 or 2."""

import os
import time
from contextlib import suppress

from stoker.supervisor.spool import CgroupPaths

_CPU_PERIOD_US = 100_000


class Cgroup:
    """In version 1 each controller has its own folder. In version 2 the two are the same."""

    def __init__(self, paths: CgroupPaths) -> None:
        self.version = paths["version"]
        self.memory, self.cpu = paths["memory"], paths["cpu"]
        self._folders = {folder for folder in (self.memory, self.cpu) if folder}

    def create(self, memory_bytes: int | None, cpus: float | None) -> None:
        for folder in self._folders:
            os.makedirs(folder, exist_ok=True)
            os.chmod(folder, 0o755)  # Libraries such as joblib read their limits here.
        if self.memory and memory_bytes:
            self._limit_memory(self.memory, memory_bytes)
        if self.cpu and cpus:
            self._limit_cpu(self.cpu, round(cpus * _CPU_PERIOD_US))

    def join(self, pid: int = 0) -> None:
        """Moves a process in, by default the calling one."""
        for folder in self._folders:
            write_value(folder, "cgroup.procs", pid)

    def out_of_memory_kills(self) -> int:
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        words = read_value(self.memory, name).split() if self.memory else []
        return int(dict(zip(words[::2], words[1::2], strict=True)).get("oom_kill", 0))

    def peak_bytes(self) -> int | None:
        name = "memory.max_usage_in_bytes" if self.version == 1 else "memory.peak"
        text = read_value(self.memory, name) if self.memory else ""
        return int(text) if text else None

    def remove(self) -> None:
        for folder in self._folders:
            for _ in range(20):  # The kernel may still be letting go of the last process.
                with suppress(OSError):
                    os.rmdir(folder)
                if not os.path.exists(folder):
                    break
                time.sleep(0.01)

    def change_memory(self, limit: int) -> None:
        """In version 1 the limit with swap must never be the lower of the two."""
        assert self.memory
        if self.version == 1:
            with suppress(OSError):
                write_value(self.memory, "memory.memsw.limit_in_bytes", limit)
        self._limit_memory(self.memory, limit)

    def _limit_memory(self, folder: str, limit: int) -> None:
        """Swap is closed too, where there is any, or a job over its limit would only crawl."""
        if self.version == 1:
            write_value(folder, "memory.limit_in_bytes", limit)
            optional = {"memory.memsw.limit_in_bytes": limit, "memory.swappiness": 0}
        else:
            write_value(folder, "memory.max", limit)
            optional = {"memory.swap.max": 0, "memory.oom.group": 1}
        for name, value in optional.items():
            with suppress(OSError):
                write_value(folder, name, value)

    def _limit_cpu(self, folder: str, quota_us: int) -> None:
        if self.version == 1:
            write_value(folder, "cpu.cfs_period_us", _CPU_PERIOD_US)
            write_value(folder, "cpu.cfs_quota_us", quota_us)
        else:
            write_value(folder, "cpu.max", f"{quota_us} {_CPU_PERIOD_US}")


def read_value(folder: str, name: str) -> str:
    """Empty if this kernel has no such file."""
    try:
        with open(os.path.join(folder, name)) as file:
            return file.read().strip()
    except OSError:
        return ""


def write_value(folder: str, name: str, value: object) -> None:
    with open(os.path.join(folder, name), "w") as file:
        file.write(str(value))
