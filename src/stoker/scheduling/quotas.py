"""Limits on how much may run at once: of an array, of one user in a queue, and of a queue."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stoker.errors import Refused
from stoker.model.jobs import Job
from stoker.model.queues import Queue
from stoker.model.specs import Request
from stoker.model.words import count


class Scope(NamedTuple):
    """The jobs that share a limit. An array's counts jobs, and the others count GPUs."""

    kind: Literal["array", "user", "queue"]
    name: str = ""
    queue_id: int = 0


class Limit(NamedTuple):
    scope: Scope
    most: int
    asked: int  # by the job that it is a limit on


def charges(job: Job) -> Iterator[tuple[Scope, int]]:
    """What the job counts for in each scope while it runs, the narrowest scope first."""
    if key := job.submission.limit_key:
        yield Scope("array", key), 1
    if gpus := job.request.total_gpus:
        yield Scope("user", job.user, job.queue_id), gpus
        yield Scope("queue", "", job.queue_id), gpus


def limits_on(job: Job, queue: Queue) -> list[Limit]:
    array, user, whole = job.spec.array_limit, queue.max_gpus_per_user, queue.max_gpus
    if not (array or user or whole):
        return []
    most = {"array": array, "user": user, "queue": whole}
    return [Limit(scope, n, asked) for scope, asked in charges(job) if (n := most[scope.kind])]


@dataclass(slots=True)
class Quotas:
    in_use: Counter[Scope] = field(default_factory=Counter)
    running: dict[Scope, dict[int, Job]] = field(default_factory=dict, compare=False)

    def for_a_pass(self) -> "Quotas":
        """A copy to `charge` the pass's starts to."""
        return Quotas(self.in_use.copy(), self.running)

    def without(self, jobs: Iterable[Job]) -> "Quotas":
        """A copy, as it would be if these did not count."""
        copy = self.for_a_pass()
        for job in jobs:
            copy.in_use.subtract(dict(charges(job)))
        return copy

    def charge(self, job: Job) -> None:
        for scope, amount in charges(job):
            self.in_use[scope] += amount

    def add(self, job: Job) -> None:
        self.charge(job)
        for scope, _ in charges(job):
            self.running.setdefault(scope, {})[job.id] = job

    def remove(self, job: Job) -> None:
        for scope, amount in charges(job):
            self.in_use[scope] -= amount
            del self.running[scope][job.id]
            if not self.running[scope]:
                del self.running[scope], self.in_use[scope]

    def room(self, limit: Limit) -> int:
        return limit.most - self.in_use[limit.scope]

    def obstacle(self, job: Job, queue: Queue) -> Limit | None:
        """The narrowest limit that the job would pass."""
        return next((one for one in limits_on(job, queue) if one.asked > self.room(one)), None)

    def describe(self, limit: Limit, queue: Queue) -> str:
        scope, gpus, held = limit.scope, count(limit.most, "GPU"), self.in_use[limit.scope]
        if scope.kind == "array":
            return f"its array runs {limit.most} at a time"
        if scope.kind == "user":
            allowed = f"the queue {queue.name} allows each user {gpus}"
            return f"{allowed}, and {scope.name} is using {held}"
        return f"the queue {queue.name} may use {gpus}, and is using {held}"


def quota_too_small(queue: Queue, request: Request) -> int | None:
    """The queue's quota, if the request alone is over it."""
    quota = min(filter(None, (queue.max_gpus, queue.max_gpus_per_user)), default=None)
    return quota if quota and request.total_gpus > quota else None


def check_within_quota(queue: Queue, request: Request) -> None:
    if quota := quota_too_small(queue, request):
        raise Refused(
            f"The job asks for {count(request.total_gpus, 'GPU')}, and the queue {queue.name!r} "
            f"has a quota of {quota}. Submit it with fewer, or use another queue."
        )
