"""What /proc says of a job's processes: their signals, their pipes and their family."""

import os
import re
import signal
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from stoker.supervisor import processes

_SHELLS = re.compile(r"(ba|da|z|k|mk|a|c|tc|fi)?sh")
# These handle SIGTERM only to end their children, some with a signal to each child's whole group.
_LAUNCHERS = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate(-launch)?|deepspeed(\.launcher\.\w+)?"
    r"|horovodrun|mpirun|mpiexec(\.\w+)?|prterun|orterun|hydra_pmi_proxy"
    r"|uvx?|poetry|pdm|hatch|pipenv|pixi|(micro)?mamba|conda|timeout|make|tini|dumb-init|script"
)
_INTERPRETERS = re.compile(r"python.*|julia|R|lua.*")
_JUPYTER = re.compile(r"jupyter(-?(lab|notebook|server|nbclassic|hub-singleuser)|_server)?")
_RANK_VARIABLES = (b"LOCAL_RANK=", b"OMPI_COMM_WORLD_RANK=")
_SCRIPT_BYTES = 1 << 16
_STOP_PATIENCE_S = 1.0


class Process:
    """One process as it was when first looked at. It is never equal to a later one of its pid."""

    def __init__(self, pid: int, stat_fields: list[bytes]) -> None:
        self.pid, self.parent_pid = pid, int(stat_fields[processes.PARENT])
        self._start_ticks = stat_fields[processes.START_TICKS]

    def __hash__(self) -> int:
        return self.pid

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Process) and other._identity == self._identity

    @property
    def _identity(self) -> tuple[int, bytes]:
        return self.pid, self._start_ticks

    def is_alive(self) -> bool:
        fields = processes.stat(self.pid)
        return _is_running(fields) and fields[processes.START_TICKS] == self._start_ticks

    def is_suspended(self) -> bool:
        return processes.stat(self.pid)[:1] in ([b"T"], [b"t"])

    @cached_property
    def words(self) -> list[str]:
        """Its program and its arguments that are not options, each without its folder."""
        words = os.fsdecode(processes.read_proc(self.pid, "cmdline")).split("\0")
        return [os.path.basename(word) for word in words if word and word[0] != "-"] or [""]

    @cached_property
    def may_save(self) -> bool:
        return self.handles(signal.SIGTERM) and not self.is_interactive_shell

    def handles(self, number: int) -> bool:
        """A data loader has only the handlers that it inherited, or that PyTorch gave it."""
        handled = self._signals(b"SigCgt") | self._signals(b"SigBlk")
        awaits_signals = b"sigtimedwait" in processes.read_proc(self.pid, "wchan")
        return (number in handled or awaits_signals) and not self.is_data_loader

    @cached_property
    def handles_every_signal(self) -> bool:
        """As any Go program does, and bash with a trap on EXIT. That shows no wish to save."""
        return {signal.SIGTRAP, signal.SIGSYS} <= self._signals(b"SigCgt")

    def current_wait(self) -> bytes | None:
        """A mark that lasts while it is blocked on another. None if it works, or merely sleeps."""
        status = processes.read_proc(self.pid, "status")
        found = re.search(rb"State:\s*S.*\nvoluntary_ctxt_switches:\s*(\d+)", status, re.DOTALL)
        is_timed = b"nanosleep" in processes.read_proc(self.pid, "wchan")
        return found[1] if found and not is_timed else None

    def has_dealt_with_sigterm(self) -> bool:
        """Any of its threads may be the one that passes it on."""
        if signal.SIGTERM in self._signals(b"ShdPnd"):
            return False
        return processes.thread_states(self.pid).isdisjoint((b"R", b"D"))

    @cached_property
    def is_in_background(self) -> bool:
        """Of a shell's child, which the shell then starts with SIGINT ignored."""
        return signal.SIGINT in self._signals(b"SigIgn")

    def script_traps(self, number: int) -> bool:
        name = signal.Signals(number).name.removeprefix("SIG").encode()
        trap = re.compile(rb"\btrap\b.*(%b|\b%d)\b" % (name, number), re.IGNORECASE)
        return any(trap.search(line[:500]) for line in self._script_lines)

    @cached_property
    def _script_lines(self) -> list[bytes]:
        """Of bash, which has its script on its command line or open as descriptor 255."""
        text, script = processes.read_proc(self.pid, "cmdline"), f"/proc/{self.pid}/fd/255"
        with suppress(OSError):
            if os.path.isfile(script):
                with open(os.open(script, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                    text += file.read(_SCRIPT_BYTES) or b""
        return re.split(rb"[\n\0]", text)

    @cached_property
    def is_traced(self) -> bool:
        """As by strace or a debugger, without which it cannot go on."""
        return bool(re.search(rb"TracerPid:\s*[1-9]", processes.read_proc(self.pid, "status")))

    @cached_property
    def is_interpreter(self) -> bool:
        return bool(_INTERPRETERS.fullmatch(self.words[0]))

    def is_fork_of(self, parent: "Process") -> bool:
        """It then has its parent's handlers, whether it wants them or not."""
        return self.words == parent.words or self.is_of_multiprocessing

    @cached_property
    def is_of_multiprocessing(self) -> bool:
        """A worker that was spawned, a fork server, or a worker of that."""
        return b"from multiprocessing." in processes.read_proc(self.pid, "cmdline")

    @cached_property
    def is_shell(self) -> bool:
        return bool(_SHELLS.fullmatch(self.words[0]))

    @cached_property
    def is_interactive_shell(self) -> bool:
        """It ignores SIGTERM. Job control makes it ignore SIGTTOU too, which tells it."""
        has_terminal = processes.target_of(f"/proc/{self.pid}/fd/0").startswith("/dev/pts/")
        return self.is_shell and has_terminal and signal.SIGTTOU in self._signals(b"SigIgn")

    @cached_property
    def is_known_launcher(self) -> bool:
        return any(map(_LAUNCHERS.fullmatch, self._program_names))

    @cached_property
    def is_jupyter_server(self) -> bool:
        return any(map(_JUPYTER.fullmatch, self._program_names))

    @property
    def _program_names(self) -> list[str]:
        return self.words[:2] if self.words[0].startswith("python") else self.words[:1]

    @cached_property
    def is_data_loader(self) -> bool:
        """PyTorch's worker handles SIGTERM only to die of it, which then fails its parent.

        Before PyTorch 2.4 it has no name, and is known by the crash signals that it handles.
        """
        caught = self._signals(b"SigCgt")
        crashes = caught & {signal.SIGBUS, signal.SIGSEGV, signal.SIGFPE, signal.SIGILL}
        is_named = processes.read_proc(self.pid, "comm") == b"pt_data_worker\n"
        return is_named or crashes == {signal.SIGBUS, signal.SIGSEGV, signal.SIGFPE}

    @cached_property
    def waits_for_a_child(self) -> bool:
        return processes.read_proc(self.pid, "wchan") in (b"do_wait", b"kernel_wait4")

    @cached_property
    def rank(self) -> bytes | None:
        variables = processes.read_proc(self.pid, "environ").split(b"\0")
        return next(
            (v.partition(b"=")[2] for v in variables if v.startswith(_RANK_VARIABLES)), None
        )

    @cached_property
    def outputs(self) -> list[str]:
        """What its stdout and stderr lead to, such as `pipe:[123]`."""
        return [processes.target_of(f"/proc/{self.pid}/fd/{number}") for number in (1, 2)]

    @cached_property
    def pipes_read(self) -> set[str]:
        pipes = set()
        with suppress(OSError), os.scandir(f"/proc/{self.pid}/fd") as links:
            for link in links:
                with suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IRUSR:
                        pipes.add(processes.target_of(link.path))
        return {pipe for pipe in pipes if pipe.startswith("pipe:")}

    def reads(self, writer: "Process") -> bool:
        return not self.pipes_read.isdisjoint(writer.outputs)

    def _signals(self, kind: bytes) -> set[int]:
        found = re.search(kind + rb":\s*(\w+)", processes.read_proc(self.pid, "status"))
        mask = int(found[1], 16) if found else 0
        return {number for number in range(1, 32) if mask >> (number - 1) & 1}


class Tree:
    """The live processes of a job. It yields parents before their children."""

    def __init__(self, pids: Iterable[int]) -> None:
        found = ((pid, processes.stat(pid)) for pid in pids)
        self._by_pid = {pid: Process(pid, fields) for pid, fields in found if _is_running(fields)}
        self._children: dict[Process | None, list[Process]] = {}
        for process in self._by_pid.values():
            self._children.setdefault(self.parent_of(process), []).append(process)

    def __iter__(self) -> Iterator[Process]:
        return iter(self.below(None))

    def in_order(self, some: Collection[Process]) -> list[Process]:
        return [process for process in self if process in some]

    def parent_of(self, process: Process) -> Process | None:
        return self._by_pid.get(process.parent_pid)

    def ancestors_of(self, some: Iterable[Process]) -> set[Process]:
        found = list(filter(None, map(self.parent_of, some)))
        for process in found:
            found += filter(None, [self.parent_of(process)])
        return set(found)

    def readers_of(self, writers: Iterable[Process]) -> set[Process]:
        """Those that read the writers' output through pipes, at any remove, and their children."""
        queue, readers = list(writers), set[Process]()
        for writer in queue:
            for process in self:
                is_new = process not in readers and process != writer
                if is_new and process.reads(writer):
                    readers.add(process)
                    queue.append(process)
        feeding = self.ancestors_of(writers)
        return readers.union(*(self.below(reader) for reader in readers - feeding))

    def children_of(self, parent: Process) -> list[Process]:
        return self._children.get(parent, [])

    def below(self, top: Process | None) -> list[Process]:
        found = list(self._children.get(top, ()))
        for process in found:
            found += self._children.get(process, ())
        return found


def describe_leftovers(tree: Tree) -> list[str]:
    """Each by its program and first argument only, since everyone can see why a job ended."""
    return [f"{' '.join(process.words[:2])[:60]} (pid {process.pid})" for process in tree]


def _is_running(stat_fields: list[bytes]) -> bool:
    """A process whose first thread has exited shows as a zombie while the others run."""
    return bool(stat_fields) and (
        stat_fields[processes.STATE] != b"Z" or int(stat_fields[processes.THREADS]) > 1
    )


def await_suspension(some: Iterable[Process]) -> None:
    """One that is deep in the kernel is not waited for. It stops before it runs again."""
    until = time.monotonic() + _STOP_PATIENCE_S
    for process in some:
        while process.is_alive() and not process.is_suspended() and time.monotonic() < until:
            time.sleep(0.001)
