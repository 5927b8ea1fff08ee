"""Limits on how much may run at once: of an array, a user in a queue, a queue and a project.

A guarantee is kept by a limit on everyone else. Jobs that cannot be displaced are *firm*, and may
have only their own project's guarantee, and what is guaranteed to none.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stoker.errors import Refused
from stoker.model.jobs import Job
from stoker.model.queues import Queue
from stoker.model.specs import Request
from stoker.model.words import count
from stoker.scheduling.preemption.consent import can_be_displaced
from stoker.scheduling.terms import Terms


class Scope(NamedTuple):
    """The jobs that share a limit. An array's counts jobs, and the last two thousandths of GPUs."""

    kind: Literal["array", "user", "queue", "project", "firm", "spare"]
    name: str = ""
    queue_id: int = 0


SPARE = Scope("spare")  # what firm jobs hold beyond their projects' guarantees


class Limit(NamedTuple):
    scope: Scope
    most: int
    asked: int  # by the job that it is a limit on


@dataclass(slots=True)
class Quotas:
    in_use: Counter[Scope] = field(default_factory=Counter)
    running: dict[Scope, dict[int, Job]] = field(default_factory=dict, compare=False)
    terms: Terms = field(default_factory=Terms, compare=False)

    def for_a_pass(self) -> "Quotas":
        """A copy to `charge` the pass's starts to."""
        return Quotas(self.in_use.copy(), self.running, self.terms)

    def without(self, jobs: Iterable[Job]) -> "Quotas":
        """A copy, as it would be if these did not count."""
        copy = self.for_a_pass()
        for job in jobs:
            copy.in_use.subtract(dict(self.charges(job)))
        return copy

    def charges(self, job: Job) -> Iterator[tuple[Scope, int]]:
        """What the job counts for in each scope while it runs, the narrowest scope first."""
        if key := job.submission.limit_key:
            yield Scope("array", key), 1
        if gpus := job.request.total_gpus:
            yield Scope("user", job.user, job.queue_id), gpus
            if job.project:
                yield Scope("project", job.project), gpus
            yield Scope("queue", "", job.queue_id), gpus
            if not can_be_displaced(job):
                yield Scope("firm", job.project), self.terms.milligpus(job)

    def limits_on(self, job: Job, queue: Queue) -> list[Limit]:
        array, user, whole = job.spec.array_limit, queue.max_gpus_per_user, queue.max_gpus
        if not (array or user or whole or self.terms.projects):
            return []
        most = {"array": array, "user": user, "queue": whole, "project": self._most_of(job.project)}
        limits = []
        for scope, asked in self.charges(job):
            if scope.kind == "firm":
                limits += self._for_guarantees(job, scope, asked)
            elif (allowed := most[scope.kind]) is not None:
                limits.append(Limit(scope, allowed, asked))
        return limits

    def charge(self, job: Job, milligpus: int | None = None) -> None:
        """Give `milligpus` once its cards are chosen. Until then, it counts as the most it may."""
        for scope, amount in self.charges(job):
            self.in_use[scope] += (milligpus or amount) if scope.kind == "firm" else amount

    def add(self, job: Job) -> None:
        for scope, amount in self.charges(job):
            self.in_use[scope] += amount
            self.running.setdefault(scope, {})[job.id] = job

    def remove(self, job: Job) -> None:
        for scope, amount in self.charges(job):
            self.in_use[scope] -= amount
            del self.running[scope][job.id]
            if not self.running[scope]:
                del self.running[scope], self.in_use[scope]

    def used(self, scope: Scope) -> int:
        if scope != SPARE:
            return self.in_use[scope]
        names = {"", *self.terms.projects}
        return sum(self.terms.beyond(name, self.in_use[Scope("firm", name)]) for name in names)

    def room(self, limit: Limit) -> int:
        return limit.most - self.used(limit.scope)

    def obstacle(self, job: Job, queue: Queue) -> Limit | None:
        """The narrowest limit that the job would pass."""
        return next((one for one in self.limits_on(job, queue) if one.asked > self.room(one)), None)

    def describe(self, limit: Limit, queue: Queue) -> str:
        scope, gpus, held = limit.scope, count(limit.most, "GPU"), self.used(limit.scope)
        match scope.kind:
            case "array":
                return f"its array runs {limit.most} at a time"
            case "user":
                allowed = f"the queue {queue.name} allows each user {gpus}"
                return f"{allowed}, and {scope.name} is using {held}"
            case "queue":
                return f"the queue {queue.name} may use {gpus}, and is using {held}"
            case "project" if scope.name in self.terms.spent:
                hours = self.terms.projects[scope.name].gpu_hours
                return f"the project {scope.name} has used its {hours:g} GPU-hours for this month"
            case "project":
                return f"the project {scope.name} may use {gpus}, and is using {held}"
        return "the GPUs that are left are guaranteed to other projects"

    def _most_of(self, name: str) -> int | None:
        if name in self.terms.spent:
            return 0
        return self.terms.projects[name].max_gpus if name in self.terms.projects else None

    def _for_guarantees(self, job: Job, firm: Scope, asked: int) -> list[Limit]:
        terms, held = self.terms, self.in_use[firm]
        if not terms.guarantees or job.request.only_gpus:  # A reservation is its own promise.
            return []
        own = Limit(firm, terms.guarantees.get(firm.name, 0) + terms.spare, asked)
        extra = terms.beyond(firm.name, held + asked) - terms.beyond(firm.name, held)
        return [own, Limit(SPARE, terms.spare, extra)] if extra else [own]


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
