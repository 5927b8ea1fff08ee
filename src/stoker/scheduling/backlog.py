"""The jobs that are ready to start, kept so that a pass never has to walk them all."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from sortedcontainers import SortedKeyList

from stoker.model.jobs import Job
from stoker.model.specs import Request
from stoker.scheduling.preemption.consent import can_be_displaced, can_give_way

Place = tuple[int, int, int]

_LEAST_FOR_A_USER = 4


def in_order() -> "SortedKeyList[Job, Place]":
    """An empty list that keeps jobs by place. Take a job out before changing its place."""
    return SortedKeyList(key=attrgetter("place"))


class Kind(NamedTuple):
    """Jobs of one kind are interchangeable: if the first cannot start, none can."""

    queue_id: int
    user: str
    request: Request
    limit_key: str | None
    may_borrow: bool  # an idle session's card
    is_firm: bool
    project: str | None
    reservation: str | None

    @classmethod
    def of(cls, job: Job) -> "Kind":
        shared, spec = job.submission, job.spec
        ways = (can_give_way(job), not can_be_displaced(job)) if spec.preempt else (False, True)
        rights = spec.project, spec.reservation
        return cls(job.queue_id, shared.user, job.request, shared.limit_key, *ways, *rights)


class Backlog:
    def __init__(self) -> None:
        self._firsts: dict[Kind, Job] = {}
        # Only for kinds that have more, since a sorted list is large and every job may differ.
        self._rests: dict[Kind, SortedKeyList[Job, Place]] = {}
        self._heads: dict[int, dict[str, SortedKeyList[Job, Place]]] = {}  # by queue and user

    def __iter__(self) -> Iterator[Job]:
        return chain(self._firsts.values(), *self._rests.values())

    def __bool__(self) -> bool:
        return bool(self._firsts)

    def add(self, job: Job) -> None:
        kind = Kind.of(job)
        first = self._firsts.setdefault(kind, job)
        if first is job:
            self._heads_beside(job).add(job)
            return
        if job.place < first.place:
            self._replace_first(kind, first, job)
            job = first
        if kind not in self._rests:
            self._rests[kind] = in_order()
        self._rests[kind].add(job)

    def discard(self, job: Job) -> None:
        kind = Kind.of(job)
        rest = self._rests.get(kind)
        if self._firsts.get(kind) is job:
            self._replace_first(kind, job, rest.pop(0) if rest else None)
        elif rest:
            rest.discard(job)
        if rest is not None and not rest:
            del self._rests[kind]

    def heads(self, queue_id: int, most: int) -> Iterator[Job]:
        """The first job of each kind in a queue. Its users share the `most` that are given."""
        by_user = self._heads.get(queue_id, {})
        for heads in by_user.values():
            yield from heads.islice(stop=max(most // len(by_user), _LEAST_FOR_A_USER))

    def is_only(self, kind: Kind, queue_ids: Iterable[int]) -> bool:
        """Whether jobs of this kind wait, and no others in these queues."""
        heads = (one for queue_id in queue_ids for one in self._heads.get(queue_id, {}).values())
        return kind in self._firsts and sum(map(len, heads)) == 1

    def records_of(self, kind: Kind) -> Iterator[Job]:
        """In order."""
        return chain([self._firsts[kind]], self._rests.get(kind, ()))

    def behind(self, job: Job) -> Job | None:
        """The next job of the same kind, which may be the first of a range."""
        if job.size > 1:
            return job.part(job.ids[1:])
        rest = self._rests.get(Kind.of(job))
        return next(rest.irange_key(job.place, inclusive=(False, True)), None) if rest else None

    def _replace_first(self, kind: Kind, old: Job, new: Job | None) -> None:
        heads = self._heads_beside(old)
        heads.remove(old)
        if new:
            self._firsts[kind] = new
            heads.add(new)
            return
        del self._firsts[kind]
        if not heads:
            del self._heads[old.queue_id][old.user]

    def _heads_beside(self, job: Job) -> "SortedKeyList[Job, Place]":
        by_user = self._heads.setdefault(job.queue_id, {})
        if job.user not in by_user:
            by_user[job.user] = in_order()
        return by_user[job.user]
