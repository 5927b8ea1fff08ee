"""What one connection to a worker has been told, and what to tell it next. It does no I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.protocol.worker import Assignment, Fetch, Orders
from stoker.scheduling.wants import wants_on

Assign = Callable[[State, Job], Assignment]


@dataclass(slots=True)
class Briefing:
    name: str
    known: set[str]  # the attempts that the worker has, or has been sent
    report_every_s: float
    stale: tuple[str, ...] = ()  # those that were given up while it was away
    fetches: dict[str, Fetch] = field(default_factory=dict)
    refresh: int = 0
    last: Orders | None = None

    def next_orders(self, state: State, assign: Assign) -> Orders | None:
        """None if they would be as before. Otherwise they must be sent, or the connection end."""
        worker = state.workers[self.name]
        jobs = sorted(worker.jobs.values(), key=lambda job: job.place)
        orders = Orders(
            live=tuple(job.live_attempt.id for job in jobs),
            stop=(*self.stale, *(job.live_attempt.id for job in jobs if job.cancel_requested)),
            wants=wants_on(worker, state.plan),
            quarantined=tuple(g.index for g in worker.machine.gpus if g.uuid in worker.quarantine),
            jobs_waiting=bool(state.backlog),
            refresh=self.refresh,
            fetches=tuple(self.fetches.values()),
            report_every_s=self.report_every_s,
            ends_by=worker.lease.ends_by if worker.lease else None,
            now=state.now if worker.lease else None,
        )
        if orders == self.last:
            return None
        new = tuple(assign(state, job) for job in jobs if job.live_attempt.id not in self.known)
        self.last, self.known = orders, set(orders.live)
        return replace(orders, new=new) if new else orders
