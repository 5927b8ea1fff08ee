"""Finding, signalling and weighing the processes of a job."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from stoker import namespaces

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_prctl = ctypes.CDLL(None).prctl

# Places in /proc/PID/stat, counted from the field after the name.
STATE, PARENT, SESSION, THREADS, START_TICKS = 0, 1, 3, 17, 19
_OWN_AND_REAPED_TICKS = slice(11, 15)


def become_subreaper() -> None:
    """Orphans then become our children, so that nothing leaves the tree by forking twice."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_name(name: str) -> None:
    """So that a user's `pkill python`, meant for their jobs, does not hit Stoker as well."""
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


@cache
def only_ancestors_may_trace() -> bool:
    """As on Ubuntu, where py-spy and gdb would otherwise need root."""
    with suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as setting:
        return setting.read().strip() == "1"
    return False


def let_siblings_trace() -> None:
    """It outlasts an exec, but this process's children do not inherit it."""
    _prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getppid()), 0, 0, 0)


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def read_proc(pid: int, name: str) -> bytes:
    """Empty if the process is gone, or is not ours to look at."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def target_of(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def sockets_of(pid: int) -> set[int]:
    """Their inodes."""
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        targets = [target_of(link.path) for link in links]
        return {int(one[len("socket:[") : -1]) for one in targets if one.startswith("socket:[")}
    return set()


def tcp_sockets() -> Iterator[list[str]]:
    """The fields of each of the machine's, as in /proc/net/tcp."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            next(lines, None)
            yield from (line.split() for line in lines)


def stat(pid: int) -> list[bytes]:
    return read_proc(pid, "stat").rpartition(b")")[2].split()


def start_ticks(pid: int) -> int | None:
    """With the pid, this tells a process from a later one of the same boot."""
    fields = stat(pid)
    return int(fields[START_TICKS]) if fields else None


def session_of(pid: int) -> int | None:
    fields = stat(pid)
    return int(fields[SESSION]) if fields else None


def cpu_seconds(pids: Iterable[int]) -> float:
    """With that of the children that they have reaped."""
    return sum(int(n) for pid in pids for n in stat(pid)[_OWN_AND_REAPED_TICKS]) / _TICKS_PER_S


def members(root: int) -> list[int]:
    """The processes of a job, from its supervisor or from its container's first process."""
    if containers := namespaces.first_processes([root]):
        return [pid for pid in all_pids() if namespaces.container_of(pid) in containers]
    return descendants(root)


def descendants(root: int) -> list[int]:
    by_parent = None if _KERNEL_LISTS_CHILDREN else _children_by_parent()
    found = [root]
    for pid in found:
        found += _children(pid) if by_parent is None else by_parent.pop(pid, [])
    return found[1:]


def _read_of_threads(pid: int, name: str) -> list[bytes]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [read_proc(pid, f"task/{thread}/{name}") for thread in threads]


def thread_states(pid: int) -> set[bytes]:
    return {line.rpartition(b") ")[2][:1] for line in _read_of_threads(pid, "stat")}


def _children(pid: int) -> list[int]:
    lists = _read_of_threads(pid, "children")
    return [int(child) for listed in lists for child in listed.split()]


def _children_by_parent() -> dict[int, list[int]]:
    by_parent: dict[int, list[int]] = {}
    for pid in all_pids():
        if fields := stat(pid):
            by_parent.setdefault(int(fields[PARENT]), []).append(pid)
    return by_parent


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def resident_bytes(pid: int) -> int:
    """Cheap to read, but counts a shared page once for every process that maps it."""
    fields = read_proc(pid, "statm").split()
    return int(fields[1]) * _PAGE_BYTES if fields else 0


def proportional_bytes(pid: int) -> int:
    """Memory with each shared page split among its users, and without the page cache."""
    lines = (line.split() for line in read_proc(pid, "smaps_rollup").splitlines()[1:])
    kib = {words[0]: int(words[1]) for words in lines}
    if b"Pss_Anon:" not in kib:  # before Linux 5.3
        return min(kib.get(b"Pss:", 0), kib.get(b"Anonymous:", 0)) * 1024
    return (kib[b"Pss_Anon:"] + kib[b"Pss_Shmem:"]) * 1024
