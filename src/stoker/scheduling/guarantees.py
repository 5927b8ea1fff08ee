"""Which projects are below their guarantees in a pass, and whose jobs must give way to them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from stoker.model.jobs import Job
from stoker.scheduling.preemption.consent import Claim, can_be_displaced, leaving_way
from stoker.scheduling.quotas import Quotas, Scope


@dataclass(slots=True)
class Guarantees:
    quotas: Quotas
    has_room_cleared: Callable[[Job], bool]  # of a paused job, which then counts as back
    _held: dict[str, int] = field(default_factory=dict)  # thousandths of GPUs, by project
    _released: set[int] = field(default_factory=set)  # the jobs told to leave in this pass

    def is_short_of(self, project: str) -> bool:
        return self._lack(project) > 0

    def is_owed(self, job: Job) -> bool:
        return 0 < self.quotas.terms.milligpus(job) <= self._lack(job.project)

    def precedence(self, paused: Job) -> tuple[bool, bool]:
        """One that has had room cleared must come back before the job that left it."""
        is_awaited = paused.project in self.quotas.terms.guarantees and self._counts(paused)
        return not self.is_short_of(paused.project), not is_awaited

    def charge(self, job: Job, milligpus: int | None = None) -> None:
        if not (job.attempt and self._counts(job)):
            self._add(job, milligpus or self.quotas.terms.milligpus(job))

    def release(self, job: Job) -> None:
        if self._counts(job):
            self._add(job, -self.quotas.terms.milligpus(job))
            self._released.add(job.id)

    def claims(self, job: Job, tenants: Iterable[Job]) -> dict[int, Claim]:
        """By tenant, unless rank decides. Of a project's jobs, the latest are the borrowers."""
        terms, claims = self.quotas.terms, dict[int, Claim]()
        others = [one for one in tenants if one.project != job.project] if terms.guarantees else []
        is_owed, taken = self.is_owed(job), dict[str, int]()
        for tenant in sorted(others, key=lambda one: (-one.live_attempt.assigned_at, -one.id)):
            name, size, counts = tenant.project, terms.milligpus(tenant), self._counts(tenant)
            excess = -self._lack(name) - (taken.get(name, 0) if counts else -size)
            if name in terms.guarantees and size and excess <= 0:
                claims[tenant.id] = Claim.NONE
            elif is_owed and size and can_be_displaced(tenant):
                claims[tenant.id] = Claim.OWED
                taken[name] = taken.get(name, 0) + size * counts
        return claims

    def _add(self, job: Job, amount: int) -> None:
        if job.project in self.quotas.terms.guarantees:
            self._held[job.project] = self._held_by(job.project) + amount

    def _lack(self, project: str) -> int:
        guarantee = self.quotas.terms.guarantees.get(project)
        return guarantee - self._held_by(project) if guarantee else 0

    def _held_by(self, project: str) -> int:
        if project not in self._held:
            jobs = self.quotas.running.get(Scope("project", project), {}).values()
            self._held[project] = sum(j.live_attempt.milligpus for j in jobs if self._counts(j))
        return self._held[project]

    def _counts(self, job: Job) -> bool:
        if job.live_attempt.first.is_away:
            return self.has_room_cleared(job)
        return not (job.id in self._released or leaving_way(job))
