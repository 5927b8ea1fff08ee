"""The live jobs that may give way, or have. With none, a pass spends nothing on pre-emption."""

from collections import Counter
from dataclasses import dataclass, field

from stoker.model.jobs import Job
from stoker.model.queues import Queue
from stoker.scheduling.preemption.consent import can_give_way, is_short


@dataclass(slots=True)
class Tenants:
    by_worker: dict[str, dict[int, Job]] = field(default_factory=dict)
    paused: dict[int, Job] = field(default_factory=dict)  # those that are to come back
    priorities: Counter[int] = field(default_factory=Counter)
    sessions: int = 0  # that lend their cards when idle

    def add(self, job: Job) -> None:
        attempt = job.live_attempt
        if attempt.first.is_released:
            return
        if job.pause or attempt.stop_cause or job.preempt != "never" or job.spec.on_idle == "pause":
            for placement in attempt.holders:
                self.by_worker.setdefault(placement.worker, {})[job.id] = job
                self._count(job, 1)
        if attempt.first.is_away and not attempt.first.is_shelved:
            self.paused[job.id] = job

    def discard(self, job: Job) -> None:
        for placement in job.live_attempt.holders:
            here = self.by_worker.get(placement.worker, {})
            if here.pop(job.id, None):
                self._count(job, -1)
                if not here:
                    del self.by_worker[placement.worker]
        self.paused.pop(job.id, None)

    def may_yield_to(self, job: Job, queue: Queue) -> bool:
        """A quick filter, which must keep every job that one of them would give way to."""
        if not self.by_worker:
            return False
        lowest = min(self.priorities)
        if job.priority > lowest or (job.priority == lowest and is_short(job, queue)):
            return True
        return bool(self.sessions) and can_give_way(job)

    def _count(self, job: Job, sign: int) -> None:
        self.sessions += sign * (job.spec.on_idle == "pause")
        self.priorities[job.priority] += sign
        if not self.priorities[job.priority]:
            del self.priorities[job.priority]
