"""Which jobs wait for which.

Edges join a record to a whole group of dependants, so an array after an array costs one edge.
Parents' ranges are split beforehand, so that a group waits for all of a record or for none of it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from stoker.engine.job_table import JobTable
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.jobs import FINISHED, WAITING, Job
from stoker.model.specs import Spec
from stoker.model.words import numbered


@dataclass(frozen=True, slots=True)
class Dependants:
    """The jobs of a submission that have the same parents: all of them, until one is changed."""

    submission_id: int
    after: Ids
    after_any: Ids

    @classmethod
    def of(cls, job: Job, spec: Spec | None = None) -> "Dependants | None":
        """None for a job with no parents. `spec` stands in for its own."""
        spec = spec or job.spec
        if not (spec.after or spec.after_any):
            return None
        return cls(job.submission.id, spec.after, spec.after_any)

    def __hash__(self) -> int:
        """Not of all of the ranges, which may be many."""
        return hash((self.submission_id, self.after.ranges[-1:], self.after_any.ranges[-1:]))

    @property
    def parents(self) -> Ids:
        return self.after | self.after_any


class Dependencies:
    def __init__(self, jobs: JobTable) -> None:
        self._jobs = jobs
        self._members: dict[Dependants, dict[int, Job]] = {}  # its unfinished records
        self._blockers: dict[Dependants, dict[int, Job]] = {}  # its unfinished parents
        self._dependants: dict[int, dict[Dependants, None]] = {}  # by blocker, in a steady order

    def add(self, job: Job) -> None:
        if (group := Dependants.of(job)) is None:
            return
        if group not in self._members:
            self._members[group], self._blockers[group] = {}, {}
            self._block(group, group.parents)
        self._members[group][job.id] = job

    def discard(self, job: Job) -> None:
        """Call it when a job finishes, and before its parents are changed."""
        if (group := Dependants.of(job)) is None:
            return
        members = self._members.get(group, {})
        if members.pop(job.id, None) and not members:
            for parent in list(self._blockers[group].values()):
                self.unblock(group, parent)
            del self._members[group], self._blockers[group]

    def follow_split(self, head: Job, tail: Job) -> None:
        for group in self.dependants(head):
            self._link(group, tail)

    def block_on(self, reopened: Ids) -> list[Dependants]:
        """Makes dependants wait for these jobs again. Returns those that were free until now."""
        were_free = []
        for group, blockers in self._blockers.items():
            if parents := group.parents & reopened:
                were_free += [] if blockers else [group]
                self._block(group, parents)
        return were_free

    def unblock(self, group: Dependants, parent: Job) -> bool:
        """Returns whether that was the last job that they waited for."""
        blockers = self._blockers.get(group, {})
        if blockers.pop(parent.id, None) is None:
            return False
        del self._dependants[parent.id][group]
        if not self._dependants[parent.id]:
            del self._dependants[parent.id]
        return not blockers

    def is_blocked(self, job: Job) -> bool:
        return (group := Dependants.of(job)) is not None and bool(self._blockers.get(group))

    def is_last_blocker(self, parent: Job) -> bool:
        return any(len(self._blockers[group]) == 1 for group in self.dependants(parent))

    def blockers(self, group: Dependants) -> Ids:
        return Ids(parent.ids for parent in self._blockers.get(group, {}).values())

    def dependants(self, parent: Job) -> list[Dependants]:
        return list(self._dependants.get(parent.id, ()))

    def members(self, group: Dependants) -> list[Job]:
        return list(self._members.get(group, {}).values())

    def check_no_circle(self, planned: Mapping[int, Dependants | None]) -> None:
        """Refuses these groups for these records, by id, if some would then wait for ever."""
        graph: dict[Dependants, set[Dependants]] = {}
        examples = {group: job_id for job_id, group in planned.items() if group}
        unseen = list(examples)
        while unseen:
            graph[group := unseen.pop()] = set()
            for parent in self._jobs.overlapping(group.parents):
                own = Dependants.of(parent) if parent.state in WAITING else None
                if above := planned.get(parent.id, own):
                    graph[group].add(above)
                    unseen += [] if above in examples else [above]
                    examples.setdefault(above, parent.id)
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            ids = sorted({examples[group] for group in error.args[1]})
            what = "each other" if ids[1:] else "itself"
            raise Refused(
                f"{numbered('Job', ids)} would wait for {what} for ever. Give another --after."
            ) from None

    def _block(self, group: Dependants, parents: Ids) -> None:
        for parent in self._jobs.overlapping(parents):
            if parent.state not in FINISHED:
                self._link(group, parent)

    def _link(self, group: Dependants, parent: Job) -> None:
        self._blockers[group][parent.id] = parent
        self._dependants.setdefault(parent.id, {})[group] = None
