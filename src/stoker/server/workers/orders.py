"""What one connection to a worker has been told, and what to tell it next. It does no I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter

from stoker.engine.pause_waits import why_paused
from stoker.engine.state import State
from stoker.engine.successors import offer_of
from stoker.engine.upcoming import id_ahead
from stoker.model.jobs import Job
from stoker.model.pauses import PAUSABLE, Pause, PauseCause, Step
from stoker.model.placements import Ability, Placement, Stop
from stoker.model.reasons import Reason
from stoker.model.specs import Environment
from stoker.model.words import printable
from stoker.model.workers import Worker
from stoker.protocol.worker import (
    Assignment,
    Fetch,
    LimitsOrder,
    Orders,
    PauseOrder,
    StepOrder,
    StopOrder,
    StreamOrder,
)
from stoker.scheduling.wants import wants_on

_NO_VARIABLES = Environment()
_LEAST_NOTICE_S = 0.001  # A supervisor reads 0 as no deadline.

Assign = Callable[[State, Job, Placement], Assignment]


@dataclass(slots=True)
class OrderTracker:
    name: str
    known: set[str]  # the attempts that the worker has, or has been sent
    report_every_s: float
    stale: tuple[str, ...] = ()  # those that were given up while it was away
    fetches: dict[str, Fetch] = field(default_factory=dict)
    streams: dict[str, StreamOrder] = field(default_factory=dict)
    refresh: int = 0
    last: Orders | None = None
    last_desired: list[Stop] = field(default_factory=list)  # Orders compare without deadlines.

    def next_orders(self, state: State, assign: Assign) -> Orders | None:
        """None if they would be as before. Otherwise they must be sent, or the connection end."""
        worker = state.workers[self.name]
        placements = sorted(worker.live_placements(), key=lambda pair: pair[0].place)
        stops = [_stop_order(one.id, one.stop, state.now) for _, one in placements if one.stop]
        knows_causes = Ability.STOP_CAUSES in worker.machine.abilities
        pledged = sorted(worker.successors.values(), key=attrgetter("place"))
        orders = Orders(
            pledged=tuple(map(offer_of, pledged)),
            followed=worker.followed,
            upcoming=tuple(map(id_ahead, worker.upcoming)),
            live=tuple(placement.id for _, placement in placements),
            stops=tuple(stops) if knows_causes else (),
            stop=(*self.stale, *(order.id for order in stops if not knows_causes)),
            wants=wants_on(worker, state.plan),
            quarantined=tuple(g.index for g in worker.machine.gpus if g.uuid in worker.quarantine),
            jobs_waiting=bool(state.backlog),
            refresh=self.refresh,
            fetches=tuple(self.fetches.values()),
            steps=tuple(
                StepOrder(id=one.id, step=gang.step)
                for job, one in placements
                if (gang := job.live_attempt.gang)
            ),
            limits=tuple(_limits_order(job, one) for job, one in placements if job.overrides),
            pauses=tuple(
                _pause_order(state, j, one, one.pause) for j, one in placements if one.pause
            ),
            streams=tuple(self.streams.values()),
            report_every_s=self.report_every_s,
            ends_by=worker.lease.ends_by if worker.lease else None,
            now=state.now if worker.lease else None,
        )
        desired = [one.stop for _, one in placements if one.stop]
        if orders == self.last and desired == self.last_desired:
            return None
        new = tuple(assign(state, job, one) for job, one in placements if one.id not in self.known)
        unsent = (job for job in pledged if offer_of(job) not in self.known)
        successors = _abridged([assign(state, j, _nowhere(offer_of(j), worker)) for j in unsent])
        untold = (state.job(one) for one in worker.upcoming if id_ahead(one) not in self.known)
        ahead = tuple(assign(state, job, _nowhere(id_ahead(job.id), worker)) for job in untold)
        self.last, self.last_desired = orders, desired
        self.known = {*orders.live, *orders.pledged, *orders.upcoming}
        return replace(orders, new=new, successors=successors, ahead=ahead)


def _abridged(successors: list[Assignment]) -> tuple[Assignment, ...]:
    """An environment is most of an assignment, and an array's jobs share one."""
    rest = (
        replace(one, environment=_NO_VARIABLES, repeats_environment=True)
        if one.environment is before.environment
        else one
        for before, one in pairwise(successors)
    )
    return (*successors[:1], *rest)


def _nowhere(placement_id: str, worker: Worker) -> Placement:
    """For a job that is still waiting."""
    pool_id = worker.lease.pool_id if worker.lease else None
    return Placement(
        id=placement_id, worker=worker.name, gpu_uuids=(), gpu_indices=(), pool_id=pool_id
    )


def _limits_order(job: Job, placement: Placement) -> LimitsOrder:
    spec = job.spec
    return LimitsOrder(
        id=placement.id,
        time_limit_s=spec.time_limit_s,
        idle_limit_s=spec.idle_limit_s,
        may_pause=spec.preempt in PAUSABLE and not job.request.is_gang,
        lends_when_idle=spec.on_idle == "pause",
    )


def _pause_order(state: State, job: Job, placement: Placement, pause: Pause) -> PauseOrder:
    is_told = job.spec.pty and pause.step is Step.PAUSED and not placement.stop
    return PauseOrder(
        id=placement.id,
        number=placement.pause_orders,
        step=pause.step,
        lends=pause.cause is PauseCause.IDLE,
        wants_back=pause.wants_back,
        is_forced=pause.is_forced,
        note=_note(why_paused(state, job, pause), pause) if is_told else None,
    )


def _note(reason: Reason, pause: Pause) -> str:
    """It may name another user's job, and is written to a terminal as it is."""
    lines = reason.message.split("\n")
    return printable(lines[0] if pause.wants_back else " ".join(lines))


def _stop_order(placement_id: str, stop: Stop, now: float) -> StopOrder:
    """Its deadline travels as a duration, since the worker's clock may differ."""
    within_s = None if stop.deadline is None else max(_LEAST_NOTICE_S, stop.deadline - now)
    return StopOrder(id=placement_id, cause=stop.cause, within_s=within_s)
