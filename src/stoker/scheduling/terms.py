"""What projects are allowed and promised, as of one pass."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from stoker.model.jobs import Job
from stoker.model.projects import Project
from stoker.model.workers import Worker


@dataclass(frozen=True, slots=True)
class Terms:
    """Amounts are in thousandths of a GPU, so that a share counts as its part of a card."""

    projects: Mapping[str, Project] = field(default_factory=dict)
    spent: frozenset[str] = frozenset()  # those whose allowance is used up
    guarantees: Mapping[str, int] = field(default_factory=dict)
    spare: int = 0  # what is guaranteed to none
    card_bytes: int = 1  # of the smallest

    @classmethod
    def of(
        cls, projects: Mapping[str, Project], workers: Iterable[Worker], to_rent: int, now: float
    ) -> "Terms":
        spent = frozenset(name for name, one in projects.items() if one.is_spent(now))
        promised = {name: one.guaranteed_gpus for name, one in projects.items()}
        guarantees = {name: 1000 * n for name, n in promised.items() if n and name not in spent}
        sizes = [
            gpu.vram_total_bytes or 1
            for worker in (workers if guarantees else ())
            if worker.accepts_jobs and not worker.lease
            for gpu in worker.machine.gpus
            if not (gpu.problem or gpu.uuid in worker.drained_gpus)
        ]
        spare = max(0, 1000 * (len(sizes) + to_rent) - sum(guarantees.values()))
        return cls(projects, spent, guarantees, spare, min(sizes, default=1))

    def milligpus(self, job: Job) -> int:
        """That it holds, or else at most will."""
        if job.attempt:
            return job.attempt.milligpus
        share = min(1, (job.request.vram_bytes or self.card_bytes) / self.card_bytes)
        return round(1000 * job.request.total_gpus * share)

    def beyond(self, project: str, held: int) -> int:
        return max(0, held - self.guarantees.get(project, 0))
