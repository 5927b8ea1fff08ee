"""Sends SIGTERM to a job's processes in the order that lets its programs save.

Signalling all of them at once kills the data loaders and the `tee` of a program that is saving.
Signalling only the first leaves a program under a shell untold. So:

1. The programs, which are those that handle SIGTERM, get it. The shells and launchers above them
   are suspended, so that they start nothing more. All others run on.
2. While programs save, only what they may be waiting for gets it. `roles` has those rules.
3. With no program left, their pipelines have a few seconds to pass on the last output.
4. The rest get it, and last of all those that read another's output. A shell at a terminal
   ignores it, and so gets SIGHUP.

No process gets SIGTERM from here twice, nor does one that a program starts while it saves.
"""

import os
import select
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from stoker.supervisor import processes
from stoker.supervisor.input_watch import has_unread_sockets
from stoker.supervisor.roles import Roles
from stoker.supervisor.tree import Process, Tree, await_suspension

_LOOK_S = 0.2
_DRAIN_S = 0.25  # for a reader such as `tee` to finish by itself
_FLUSH_S = 5.0  # in all, for the pipelines of programs that have saved
_STUCK_S = 1.0
_SERVE_S = 0.05
_FORWARDING_S = 1.0  # the most that a child waits for its parent to pass the signal on


class Stop:
    """It sends no SIGKILL: that is for the caller, when the grace is over."""

    def __init__(self, list_pids: Callable[[], Iterable[int]], grace_s: float) -> None:
        self._list_pids, self._grace_s = list_pids, max(grace_s, _LOOK_S)
        self._began = time.monotonic()
        self._known: set[Process] = set()
        self._untold: set[Process] = set()
        self._saving: set[Process] = set()
        self._wrappers: dict[Process, set[Process]] = {}  # each with the programs below it
        self._pipelines: set[Process] = set()  # those that read the programs' output
        self._flush_left_s = min(_FLUSH_S, self._grace_s / 3)
        self._waits: dict[Process, tuple[bytes | None, float]] = {}  # each with its start
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._known = set(Tree(self._list_pids()))
        self._untold = set(self._known)
        self._thread.start()

    def join(self) -> None:
        """Returns promptly once the processes are gone."""
        self._thread.join()

    def _run(self) -> None:
        while (roles := self._look()).untold:
            if programs := roles.programs():
                self._tell_programs(programs, roles)
            elif roles.saving:
                self._serve_the_saving(roles)
            elif self._flush_left_s > 0 and (flushing := self._pipelines & roles.rest()):
                self._let_flush(flushing)
            else:
                self._tell_the_rest(roles)
            self._suspend_launchers()

    def _look(self) -> Roles:
        """What an untold process has started meanwhile is to be stopped too."""
        tree = Tree(self._list_pids())
        for process in tree:
            if process not in self._known and tree.parent_of(process) in self._untold:
                self._known.add(process)
                self._untold.add(process)
        return Roles(tree, self._untold, self._saving)

    def _tell_programs(self, programs: set[Process], roles: Roles) -> None:
        tree, wrappers = roles.tree, roles.wrappers_of(programs) - programs
        self._pipelines |= tree.readers_of(programs) - tree.ancestors_of(programs)
        for wrapper in tree.in_order(wrappers):
            self._wrappers.setdefault(wrapper, set()).update(programs & {*tree.below(wrapper)})
            if not roles.may_serve(wrapper):
                _send([wrapper], signal.SIGSTOP)
        _send(roles.untold - self._wrappers.keys() - programs, signal.SIGCONT)
        # A child is suspended while its parent may pass the signal on, so the two merge into one.
        inner = {program for program in programs if tree.ancestors_of([program]) & programs}
        _send(inner, signal.SIGSTOP)
        await_suspension(inner)  # With both pending, it would take SIGTERM first.
        self._mark_told(programs)
        _send(programs, signal.SIGTERM)
        until = time.monotonic() + min(_FORWARDING_S, self._grace_s / 10)
        for program in tree.in_order(programs):
            parents = tree.ancestors_of([program]) & programs
            while time.monotonic() < until and not all(p.has_dealt_with_sigterm() for p in parents):
                time.sleep(0.005)
            _send([program], signal.SIGCONT)

    def _serve_the_saving(self, roles: Roles) -> None:
        lateness = (time.monotonic() - self._began) / self._grace_s
        idle = {w for w, programs in self._wrappers.items() if roles.saving.isdisjoint(programs)}
        stuck = set(filter(self._is_stuck, roles.saving))
        awaited = roles.awaited(self._known, stuck, lateness)
        self._terminate(awaited | (idle & roles.untold), roles.tree)
        _wait_for_an_exit(roles.saving, _LOOK_S)

    def _is_stuck(self, process: Process) -> bool:
        wait, now = process.current_wait(), time.monotonic()
        if wait is None or process not in self._waits or self._waits[process][0] != wait:
            self._waits[process] = (wait, now)
        return now - self._waits[process][1] >= _STUCK_S

    def _suspend_launchers(self) -> None:
        """One such as torchrun serves its ranks, but ends them all when the first exits."""
        gone = {program for program in self._saving if not program.is_alive()}
        short_of_one = (wrapper for wrapper, programs in self._wrappers.items() if programs & gone)
        _send(self._untold.intersection(short_of_one), signal.SIGSTOP)

    def _let_flush(self, readers: Collection[Process]) -> None:
        """Their input has ended, so they exit by themselves when they have passed it on."""
        began = time.monotonic()
        _wait_for_an_exit(readers, _LOOK_S)
        self._flush_left_s -= time.monotonic() - began

    def _tell_the_rest(self, roles: Roles) -> None:
        rest = roles.rest() | {one for one in roles.untold & self._wrappers.keys() if one.is_shell}
        self._terminate(rest, roles.tree)
        _send(roles.untold - rest, signal.SIGCONT)
        until = time.monotonic() + _DRAIN_S
        while (left := until - time.monotonic()) > 0 and any(p.is_alive() for p in self._untold):
            _wait_for_an_exit([process for process in self._untold if process.is_alive()], left)

    def _terminate(self, targets: Collection[Process], tree: Tree) -> None:
        self._mark_told(targets)
        for process in tree.in_order(targets):
            _send([process], signal.SIGHUP if process.is_interactive_shell else signal.SIGTERM)
        _send(targets, signal.SIGCONT)  # A suspended process runs no handler.

    def _mark_told(self, targets: Collection[Process]) -> None:
        self._untold.difference_update(targets)
        self._saving.update(targets)


def shield_from_launchers(saving: Collection[Process], tree: Tree) -> None:
    """Keeps one such as torchrun from ending the other ranks when the first exits.

    It is suspended at once, since it might see that exit before we do. Until then it is let run
    whenever the ranks may need it: as their store, or to pass on their output.
    """
    above = {p for p in tree.ancestors_of(saving) if any(r.rank != p.rank for r in saving)}
    launchers = {process for process in above if not process.is_shell} - set(saving)
    if not launchers or len(saving) < 2:
        return
    roles = Roles(tree, (), ())
    must_run = any(map(roles.relays_output, launchers)) or any(
        p.is_interactive_shell for p in above
    )

    def shield() -> None:
        while alive := [process for process in saving if process.is_alive()]:
            is_needed = len(alive) == len(saving) and (
                must_run or has_unread_sockets(process.pid for process in launchers)
            )
            _send(launchers, signal.SIGCONT if is_needed else signal.SIGSTOP)
            _wait_for_an_exit(alive, _SERVE_S)
        _send(launchers, signal.SIGCONT)

    _send(() if must_run else launchers, signal.SIGSTOP)
    threading.Thread(target=shield, daemon=True).start()


def _send(targets: Iterable[Process], number: int) -> None:
    processes.send_signal((process.pid for process in targets if process.is_alive()), number)


def _wait_for_an_exit(awaited: Collection[Process], most_s: float) -> None:
    """Before Linux 5.3 it waits for all of that time."""
    poller, handles = select.poll(), []
    for process in awaited:
        with suppress(OSError, AttributeError):
            handles.append(os.pidfd_open(process.pid))
            poller.register(handles[-1], select.POLLIN)
    if awaited and all(process.is_alive() for process in awaited):
        poller.poll(most_s * 1000)
    for handle in handles:
        os.close(handle)
