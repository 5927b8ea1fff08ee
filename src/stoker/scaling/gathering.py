"""A gang's machines: launched together, of one type in one zone, and given back if too few come."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.pools import STARTING, Fleet, Lease, Offer, Shortfall, Stage, dollars
from stoker.model.reasons import Code, Reason
from stoker.model.units import format_duration
from stoker.model.words import count
from stoker.scaling import leases
from stoker.scaling.money import Budget, least_cost
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.planner import once_open
from stoker.scheduling.rules import could_ever_fit
from stoker.scheduling.virtual_workers import virtual_worker

_LEAST_WAIT_S, _LONGEST_WAIT_S = 60, 6 * 3600  # before a gang's next try; it doubles each time


class _Choice(NamedTuple):
    fleet: Fleet
    offer: Offer
    at_hand: list[Capacity]  # with room for it, running or on their way


class Gatherer:
    """Make a new one for each look at the demand."""

    def __init__(
        self, state: State, budgets: dict[int, Budget], open_offers: Callable[[Fleet], list[Offer]]
    ) -> None:
        self._state, self._budgets, self._open_offers = state, budgets, open_offers
        self._running: dict[str, Capacity] = {}

    def gather(self, job: Job, expected: Collection[Capacity]) -> list[Capacity]:
        choices, nodes, lacks = self._choices(job, expected), job.request.node_count, []
        for choice in choices:
            if len(choice.at_hand) >= nodes:
                return self._claim(job, choice.fleet, choice.at_hand[:nodes])
            if lack := self._lack(job, choice):
                lacks.append(lack)
            elif choice.offer in self._open_offers(choice.fleet):
                self._leave_other_zones(job, choices, choice)
                return self._claim(job, choice.fleet, choice.at_hand + self._launch(job, choice))
        if in_stock := next((one for one in choices if not self._is_sold_out(one)), None):
            self._leave_other_zones(job, list(filter(self._is_sold_out, choices)), in_stock)
        if lacks:
            self._state.lacking[job.id] = lacks[0]
        return []

    def _choices(self, job: Job, expected: Collection[Capacity]) -> list[_Choice]:
        """Those with the most machines at hand come first, and then the cheapest."""
        state, choices = self._state, []
        for pool in state.pools_of(job.queue_id):
            if pool.settings.max_machines < job.request.node_count:
                continue
            fleet = state.fleets[pool.id]
            known = {free.worker.name: free for free in (*self._running_in(fleet), *expected)}
            usable = [
                (lease.offer.name, free)
                for lease in fleet.in_service()
                if lease.for_job in (None, job.id)
                and (free := known.get(lease.id))
                and free.fits(job.request)
            ]
            choices += [
                _Choice(fleet, offer, [free for name, free in usable if name == offer.name])
                for offer in pool.offers
                if could_ever_fit(virtual_worker(pool, offer), job.request)
            ]
        return sorted(choices, key=lambda one: (-len(one.at_hand), one.offer.hourly_price))

    def _running_in(self, fleet: Fleet) -> list[Capacity]:
        workers = filter(None, map(self._state.workers.get, fleet.leases))
        for worker in workers:
            if worker.accepts_jobs and worker.name not in self._running:
                self._running[worker.name] = Capacity.of(worker)
        return [self._running[name] for name in fleet.leases if name in self._running]

    def _is_sold_out(self, choice: _Choice) -> bool:
        return choice.fleet.pool.sold_out.get(choice.offer.name, 0) > self._state.now

    def _lack(self, job: Job, choice: _Choice) -> Reason | None:
        """What keeps the pool from launching the rest, besides what keeps it from launching any."""
        fleet, pool, now = choice.fleet, choice.fleet.pool, self._state.now
        nodes, head = job.request.node_count, f"Waits for the pool {pool.name}"
        missing, budget = nodes - len(choice.at_hand), self._budgets.get(pool.id)
        if (shortfall := pool.shortfalls.get(job.id)) and shortfall.retry_at > now:
            again = f"It tries again in {format_duration(shortfall.retry_at - now)}."
            return Reason(Code.POOL_ERROR, f"{head}: {shortfall.text}.\n  {again}")
        if pool.paused:
            return None
        if self._is_sold_out(choice) and (held := _held_for(fleet, job.id)):
            left = format_duration(min(lease.gather_by or now for lease in held) - now)
            return Reason(
                Code.POOL_ERROR,
                f"{head}, whose provider has only {len(held)} of its {nodes} machines.\n"
                f"  {pool.last_error}\n  They are given back in {left}, unless the rest come.",
            )
        if missing > pool.settings.max_machines - len(fleet.leases):
            return Reason(
                Code.POOL_LIMIT,
                f"{head}: it needs {nodes} machines at once, and others are using "
                f"{len(fleet.leases) - len(choice.at_hand)} of the {pool.settings.max_machines}.",
            )
        if budget and not budget.can_launch(choice.offer, missing):
            needed = dollars(max(0.01, missing * least_cost(choice.offer)))
            return Reason(
                Code.BUDGET,
                f"{head}, whose budget does not pay for {count(missing, 'more machine')}.\n"
                f"  That needs {needed}, and {dollars(max(0.0, budget.free))} is free. "
                "Raise it, or wait for the next cycle.",
            )
        return None

    def _launch(self, job: Job, choice: _Choice) -> list[Capacity]:
        fleet, offer, at_hand = choice
        budget, why = self._budgets.get(fleet.pool.id), f"for job {job.id}"
        lefts = range(job.request.node_count - len(at_hand), 0, -1)
        new = [leases.begin(self._state, fleet, offer, budget, why, left) for left in lefts]
        return [once_open(virtual_worker(fleet.pool, offer, lease)) for lease in new]

    def _claim(self, job: Job, fleet: Fleet, chosen: list[Capacity]) -> list[Capacity]:
        """Keeps those that come first from being ended as idle. A replacement gets no more time."""
        own = [fleet.leases[free.worker.name] for free in chosen]
        deadlines = [lease.join_by for lease in own if lease.stage in STARTING]
        deadlines += [lease.gather_by for lease in own if lease.gather_by and deadlines]
        for lease in (lease for lease in own if deadlines and lease.for_job is None):
            lease.for_job, lease.gather_by = job.id, min(deadlines)
            leases.save(self._state, lease)
        return chosen

    def _leave_other_zones(self, job: Job, choices: list[_Choice], chosen: _Choice) -> None:
        for fleet, offer, _ in (one for one in choices if one is not chosen):
            held = [lease for lease in _held_for(fleet, job.id) if lease.offer.name == offer.name]
            _give_back(self._state, fleet, held, f"job {job.id} tries {chosen.offer.name} instead")


def tend_gatherings(state: State, fleet: Fleet) -> None:
    """Lets go of the machines of each gang that has started, gone or run out of time."""
    pool, awaited = fleet.pool, {lease.for_job for lease in fleet.leases.values() if lease.for_job}
    for job_id in sorted(awaited):
        held, job = _held_for(fleet, job_id), state.jobs.get(job_id)
        is_late = any((lease.gather_by or 0) <= state.now for lease in held)
        if job is None or not state.is_ready(job):
            _release(state, [lease for lease in fleet.leases.values() if lease.for_job == job_id])
        elif is_late:
            _give_up(state, fleet, job, held)
    for job_id in [job_id for job_id in pool.shortfalls if state.jobs.state_of(job_id) != "queued"]:
        del pool.shortfalls[job_id]
        leases.save_pool(state, pool)


def _give_up(state: State, fleet: Fleet, job: Job, held: list[Lease]) -> None:
    pool, nodes, limit_s = fleet.pool, job.request.node_count, fleet.pool.settings.start_limit_s
    joined = sum(lease.stage is Stage.RUNNING for lease in held)
    if not 0 < joined < nodes:  # With none, each is ended as any machine that does not start.
        _release(state, held)
        return
    said = next(filter(None, (lease.note for lease in held)), fleet.error(state.now))
    text = (
        f"only {joined} of its {nodes} machines could be had in time, and so were given back"
        f"{f' ({said})' if said else ''}"
    )
    times = known.times + 1 if (known := pool.shortfalls.get(job.id)) else 1
    wait_s = min(max(limit_s, _LEAST_WAIT_S) * 2 ** min(times - 1, 10), _LONGEST_WAIT_S)
    pool.shortfalls[job.id] = Shortfall(text=text, retry_at=state.now + wait_s, times=times)
    leases.save_pool(state, pool)
    state.record(state.take_one(job.id), leases.storable(text))
    _give_back(state, fleet, held, f"job {job.id} could get only {joined} of its {nodes} machines")


def _held_for(fleet: Fleet, job_id: int) -> list[Lease]:
    return [lease for lease in fleet.in_service() if lease.for_job == job_id]


def _give_back(state: State, fleet: Fleet, held: list[Lease], cause: str) -> None:
    _release(state, held)
    for lease in sorted(held, key=lambda lease: lease.stage not in STARTING):
        worker = state.workers.get(lease.id)
        is_spare = len(fleet.in_service()) > fleet.pool.settings.min_machines
        if is_spare and not (worker and worker.jobs):
            leases.end(state, lease, cause)


def _release(state: State, held: list[Lease]) -> None:
    for lease in held:
        lease.for_job = lease.gather_by = None
        leases.save(state, lease)
