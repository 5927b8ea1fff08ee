"""Finding a place for jobs' control groups, always inside the fork server's own."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.supervisor.cgroups import read_value, write_value
from stoker.supervisor.spool import CgroupPaths
from stoker.systemd import OWN_LEAF


@dataclass(frozen=True, slots=True)
class CgroupParents:
    """Folders in which a child can be made. None for a controller that cannot be used."""

    version: int
    memory: Path | None
    cpu: Path | None

    def child(self, name: str, memory: bool, cpu: bool) -> CgroupPaths | None:
        paths = CgroupPaths(
            version=self.version,
            memory=str(self.memory / name) if memory and self.memory else None,
            cpu=str(self.cpu / name) if cpu and self.cpu else None,
        )
        return paths if paths["memory"] or paths["cpu"] else None

    def describe(self) -> str:
        cgroup = f"cgroup v{self.version}"
        memory, cpus = cgroup if self.memory else "watchdog", cgroup if self.cpu else "affinity"
        return f"memory by {memory}, CPUs by {cpus}"


NO_CGROUPS = CgroupParents(0, None, None)


def own_cgroups(proc: Path = Path("/proc/self")) -> dict[str, Path]:
    """This process's folders by version 1 controller, and under "" its version 2 folder."""
    lines = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
    inside = {name: Path(path) for _, names, path in lines for name in names.split(",")}
    folders = {}
    for line in (proc / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, point = mount.split(" ")[3:5]
        kind, _, options = filesystem.split(" ")[:3]
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in inside and inside[name].is_relative_to(root):
                folders[name] = point / inside[name].relative_to(root)
    return folders


def find_parents(folders: dict[str, Path], our_pids: Collection[int]) -> CgroupParents:
    memory, cpu = (_if_writable(folders.get(name)) for name in ("memory", "cpu"))
    if memory or cpu:
        return CgroupParents(1, memory, cpu)
    own = folders.get("")
    parent = _if_writable(own.parent if own and own.name == OWN_LEAF else own)
    # systemd cannot restart a service whose own group has been split.
    if parent is None or (parent == own and parent.suffix == ".service"):
        return NO_CGROUPS
    with suppress(OSError):
        _enable_controllers(parent, our_pids)
    enabled = read_value(str(parent), "cgroup.subtree_control").replace("+", "").split()
    memory, cpu = (parent if name in enabled else None for name in ("memory", "cpu"))
    return CgroupParents(2, memory, cpu)


def memory_ceiling(folders: dict[str, Path]) -> int | None:
    """The tightest limit above this process, as in a container or a Slurm allocation."""
    own = folders.get("memory") or folders.get("")
    values = [
        read_value(str(folder), name)
        for folder in ([own, *own.parents] if own else [])
        for name in ("memory.limit_in_bytes", "memory.max")
    ]
    return min((int(value) for value in values if value.isdigit()), default=None)


def memory_left(folders: dict[str, Path]) -> int | None:
    """Under the limits above this process. The page cache does not count, as it would make way."""
    own, left = folders.get("memory") or folders.get(""), []
    for folder in map(str, [own, *own.parents] if own else []):
        limit = read_value(folder, "memory.limit_in_bytes") or read_value(folder, "memory.max")
        words = read_value(folder, "memory.stat").split() if limit.isdigit() else []
        if stat := dict(zip(words[::2], map(int, words[1::2]), strict=True)):
            names = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
            left.append(max(1, int(limit) - sum(stat.get(name, 0) for name in names)))
    return min(left, default=None)


def _if_writable(folder: Path | None) -> Path | None:
    return folder if folder and os.access(folder, os.W_OK) else None


def _enable_controllers(parent: Path, our_pids: Collection[int]) -> None:
    """Version 2 limits children only of a group with no processes, so ours move into a leaf."""
    offered = read_value(str(parent), "cgroup.controllers").split()
    wanted = [name for name in ("memory", "cpu") if name in offered]
    residents = {int(pid) for pid in read_value(str(parent), "cgroup.procs").split()}
    if not wanted or not residents <= set(our_pids):
        return  # The group is shared, with a login shell for example, and not ours to rearrange.
    (parent / OWN_LEAF).mkdir(exist_ok=True)
    for pid in residents:
        write_value(str(parent / OWN_LEAF), "cgroup.procs", pid)
    write_value(str(parent), "cgroup.subtree_control", " ".join(f"+{name}" for name in wanted))
