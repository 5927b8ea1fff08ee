"""Tells the programs of a job that is being stopped from their wrappers, pipes and helpers."""

import signal
from collections.abc import Collection, Iterable

from stoker.supervisor.tree import Process, Tree


def handlers_of(number: int, tree: Tree) -> list[Process]:
    """Those that handle a signal by their own choice. A launcher's handler would end its ranks."""
    return [
        process
        for process in tree
        if process.handles(number)
        and not (process.is_known_launcher and tree.children_of(process))
        and not (process.is_shell and _has_only_a_shells_handler(process, number))
    ]


def _has_only_a_shells_handler(shell: Process, number: int) -> bool:
    is_own_doing = shell.handles_every_signal or number == signal.SIGINT
    return shell.is_interactive_shell or (is_own_doing and not shell.script_traps(number))


class Roles:
    """At one moment. `untold` have yet to get SIGTERM, and `saving` have had it and live on."""

    def __init__(
        self, tree: Tree, untold: Collection[Process], saving: Collection[Process]
    ) -> None:
        self.tree = tree
        self.untold = {process for process in tree if process in untold}
        self.saving = {process for process in tree if process in saving}

    def programs(self) -> set[Process]:
        """Those that handle SIGTERM of their own accord, and so should have it now."""
        found = {
            process
            for process in self.untold
            if process.may_save and not (self._is_wrapper(process) or self._is_helper(process))
        }
        # A tool such as gzip handles it only to clean up. A script may be the trainer.
        return found - {
            p for p in self.tree.readers_of(found | self.saving) if not p.is_interpreter
        }

    def wrappers_of(self, programs: Collection[Process]) -> set[Process]:
        relays = {process for process in self.tree.readers_of(programs) if not process.is_shell}
        return (self.tree.ancestors_of(programs) & self.untold) - relays

    def may_serve(self, wrapper: Process) -> bool:
        """Whether its children may need it to run: as their ranks' store, or to pass on output."""
        if (parent := self.tree.parent_of(wrapper)) and parent.words[0] == "script":
            return True  # `script` suspends itself along with its child.
        children = self.tree.children_of(wrapper)
        has_ranks = any(child.rank != wrapper.rank for child in children)
        traces = any(child.is_traced for child in children) and not wrapper.is_traced
        return not wrapper.is_shell and (
            self.relays_output(wrapper) or traces or (has_ranks and self._is_launcher(wrapper))
        )

    def relays_output(self, wrapper: Process) -> bool:
        children = self.tree.children_of(wrapper)
        outputs = {output for child in children for output in child.outputs} - {*wrapper.outputs}
        return any(output.startswith(("pipe:", "socket:", "/dev/pts/")) for output in outputs)

    def awaited(
        self, known: Collection[Process], stuck: Collection[Process], lateness: float
    ) -> set[Process]:
        """What the saving processes may be waiting for. The later it is, the less is spared.

        `known` are from before the stop, `stuck` have been blocked for a while, and `lateness` is
        the part of the grace that has passed.
        """
        found: set[Process] = set()
        for parent in self.saving:
            children = self.tree.children_of(parent)
            if all(child in known for child in children):  # It has started nothing since.
                some = (child for child in children if self._may_hold_up(child, parent, lateness))
                found.update(one for child in some for one in (child, *self.tree.below(child)))
        for helper in filter(self._is_helper, self.untold):
            if lateness >= 1 / 3 or self.tree.parent_of(helper) in stuck:
                found.add(helper)
        if lateness >= 2 / 3:
            found.update(p for p in self.untold if p.may_save and p.is_shell)
        return (found & self.untold) - self._pipes_of(self.saving) - self._loaders()

    def rest(self) -> set[Process]:
        """With nothing saving. Those that the others may yet need are left for last."""
        return self.untold - self.tree.readers_of(self.untold) - self._loaders() or self.untold

    def _may_hold_up(self, child: Process, parent: Process, lateness: float) -> bool:
        if self._has_saver(child):
            return False
        if parent.waits_for_a_child:
            is_a_sidecar = parent.is_shell and child.is_in_background
            return not (is_a_sidecar and self.saving.intersection(self.tree.below(parent)))
        if parent.reads(child):
            return lateness >= 1 / 3
        return lateness >= 2 / 3 and not (child.is_fork_of(parent) or self._loaders_of(parent))

    def _is_wrapper(self, process: Process) -> bool:
        if process.is_shell:  # A trap on EXIT cleans up what the program may still need.
            return process.handles_every_signal and not process.script_traps(signal.SIGTERM)
        return self._is_launcher(process) and any(map(self._has_saver, self.tree.below(process)))

    def _is_launcher(self, process: Process) -> bool:
        """Lightning's first rank starts only the others, and is a program."""
        starts_ranks = any(child.rank == b"0" for child in self.tree.children_of(process))
        return process.is_known_launcher or (starts_ranks and process.rank is None)

    def _is_helper(self, process: Process) -> bool:
        """One whose handler is not its own choice, under a program that is not waiting for it."""
        parent = self.tree.parent_of(process)
        if not (process.may_save and parent and (parent.may_save or parent in self.saving)):
            return False
        if parent.is_shell or parent.waits_for_a_child or self._is_launcher(parent):
            return False
        is_another_rank = process.rank != parent.rank
        return not is_another_rank and (process.is_fork_of(parent) or process.handles_every_signal)

    def _has_saver(self, top: Process) -> bool:
        family = (top, *self.tree.below(top))
        return any(p in self.saving or (p.may_save and not p.is_shell) for p in family)

    def _pipes_of(self, programs: Iterable[Process]) -> set[Process]:
        """Their neighbours in a pipeline, on either side."""
        feeders = {
            process
            for program in programs
            for process in self.untold
            if program.reads(process) and process not in self.tree.below(program)
        }
        return feeders | self.tree.readers_of(programs)

    def _loaders(self) -> set[Process]:
        """Those of the processes that may yet save."""
        owners = (process for process in self.tree if process.may_save or process in self.saving)
        return {process for owner in owners for process in self._loaders_of(owner)}

    def _loaders_of(self, owner: Process) -> list[Process]:
        """Its data loaders, with what they have started, and any fork server that started them."""
        found: list[Process] = []
        for child in self.tree.children_of(owner):
            family = [child, *self.tree.below(child)]
            has_loaders = any(process.is_data_loader for process in self.tree.children_of(child))
            is_server = child.is_of_multiprocessing and has_loaders and not child.may_save
            found += family if child.is_data_loader or is_server else []
        return found
