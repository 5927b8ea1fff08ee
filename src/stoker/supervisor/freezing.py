"""Suspending a job's processes so that none of them notices.

A shell that sees its child stop takes the terminal back. So parents are stopped first, and
continued last.
"""

import os
import signal
from collections.abc import Callable, Collection
from contextlib import suppress

from stoker.supervisor.tree import Process, Tree, await_suspension


class Freezer:
    def __init__(self, list_pids: Callable[[], list[int]]) -> None:
        self._list_pids = list_pids
        self.frozen: list[Process] = []  # parents first; none that its user had suspended
        self._seen: set[Process] = set()

    def freeze(self, spare_jupyter: bool = False) -> bool:
        """Returns whether there were new processes. Raises PermissionError for another's."""
        count = len(self._seen)
        while new := self._unseen(tree := Tree(self._list_pids()), spare_jupyter):
            for process in new:
                self._seen.add(process)
                if not process.is_suspended():
                    _send(process, signal.SIGSTOP)
                    self.frozen.append(process)
                    await_suspension([process] if tree.children_of(process) else [])
            await_suspension(new)  # One may have been in the middle of a fork.
        return len(self._seen) > count

    def wake(self, pids: Collection[int]) -> None:
        """The next `freeze` stops them again."""
        woken = [process for process in self.frozen if process.pid in pids]
        for process in reversed(woken):
            _send(process, signal.SIGCONT)
        self.frozen = [process for process in self.frozen if process not in woken]
        self._seen.difference_update(woken)

    def thaw(self) -> None:
        self.wake({process.pid for process in self.frozen})
        self._seen.clear()

    def _unseen(self, tree: Tree, spare_jupyter: bool) -> list[Process]:
        """Jupyter's server must run on, or a browser could neither save nor ask for a cell."""
        servers = {p for p in tree if p.is_jupyter_server} if spare_jupyter else set()
        spared = servers | tree.ancestors_of(servers)
        return [process for process in tree if process not in self._seen and process not in spared]


def _send(process: Process, number: int) -> None:
    with suppress(ProcessLookupError):
        if process.is_alive():
            os.kill(process.pid, number)
