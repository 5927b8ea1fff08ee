"""Launching just the machines that the real scheduler would use."""

from collections.abc import Collection

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.pools import STARTING, Fleet, Lease, Offer, Stage, dollars
from stoker.model.reasons import Code, Reason
from stoker.model.units import format_duration
from stoker.model.words import count
from stoker.model.workers import Worker
from stoker.scaling import leases
from stoker.scaling.gathering import Gatherer
from stoker.scaling.money import Budget, least_cost
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.planner import plan_ahead
from stoker.scheduling.rules import could_ever_fit
from stoker.scheduling.virtual_workers import virtual_worker

_RECONNECT_S = 15  # for workers to come back after the server's start
_CAUSES = {
    Code.POOL_LIMIT: "it is paused or at its limit",
    Code.POOL_ERROR: "it is holding back after a failure or a shortage",
    Code.BUDGET: "its budget pays for no other",
}


def launch_for_demand(state: State, budgets: dict[int, Budget]) -> None:
    launcher = _Launcher(state, budgets)
    for fleet in state.fleets.values():
        least = fleet.pool.settings.min_machines
        while (found := launcher.offers(fleet)) and len(fleet.in_service()) < least:
            launcher.launch(fleet, found[0], "to keep the pool's least number")
    state.awaited, state.lacking = {}, {}
    if state.backlog:
        queues = [queue for queue in state.open_queues() if state.pools_of(queue.id)]
        plan = plan_ahead(state.demand(queues), state.plan, _expected(state), launcher)
        started = ((one.job.id, spot.worker.lease) for one in plan.starts for spot in one.spots)
        state.awaited = {job: lease for job, lease in started if lease and lease.stage in STARTING}
    for fleet in state.fleets.values():
        _explain_demand(state, fleet)


class _Launcher:
    def __init__(self, state: State, budgets: dict[int, Budget]) -> None:
        self._state, self._budgets = state, budgets
        self._gatherer = Gatherer(state, budgets, self.offers)

    def launch(self, fleet: Fleet, offer: Offer, why: str) -> Lease:
        return leases.begin(self._state, fleet, offer, self._budgets.get(fleet.pool.id), why)

    def offers(self, fleet: Fleet) -> list[Offer]:
        found = _open_offers(self._state, fleet, self._budgets.get(fleet.pool.id))
        fleet.obstacle = found if isinstance(found, Reason) else None
        return [] if isinstance(found, Reason) else found

    def one_more(self, job: Job) -> Worker | None:
        fleets = [self._state.fleets[pool.id] for pool in self._state.pools_of(job.queue_id)]
        choices = [(fleet, offer) for fleet in fleets for offer in self.offers(fleet)]
        for fleet, offer in sorted(choices, key=lambda choice: choice[1].hourly_price):
            if could_ever_fit(virtual_worker(fleet.pool, offer), job.request):
                lease = self.launch(fleet, offer, f"for job {job.id}")
                return virtual_worker(fleet.pool, offer, lease)
        return None

    def gather(self, job: Job, expected: Collection[Capacity]) -> list[Capacity]:
        return self._gatherer.gather(job, expected)


def _explain_demand(state: State, fleet: Fleet) -> None:
    queue = state.queues[fleet.pool.queue_id]
    if fleet.obstacle:
        why = _CAUSES[fleet.obstacle.code]
    elif state.tallies[queue.id].queued:
        why = f"no job that waits in {queue.name} would start on one"
    else:
        why = f"no job waits in {queue.name}"
    leases.explain(state, fleet, "demand", f"Launches no more machines: {why}.")


def _expected(state: State) -> list[Worker]:
    """The workers that will soon have room: machines that boot, and those briefly out of touch."""
    booting = [
        virtual_worker(fleet.pool, lease.offer, lease)
        for fleet in state.fleets.values()
        for lease in fleet.leases.values()
        if lease.stage in STARTING
    ]
    is_early = state.now < state.loaded_at + _RECONNECT_S
    absent = [w for w in state.workers.values() if not (w.connected or w.lost or w.draining)]
    return booting + [
        w for w in absent if (w.lease.stage is Stage.RUNNING if w.lease else is_early)
    ]


def _open_offers(state: State, fleet: Fleet, budget: Budget | None) -> list[Offer] | Reason:
    """What the pool may launch now, or else why nothing."""
    pool, head = fleet.pool, f"Waits for the pool {fleet.pool.name}"
    error = f"\n  {cause}" if (cause := fleet.error(state.now)) else ""
    if pool.paused or pool.deleting:
        return Reason(
            Code.POOL_ERROR if pool.failures else Code.POOL_LIMIT,
            f"{head}, which is paused.{error}\nOpen it with: stoker pool resume {pool.name}",
        )
    if len(fleet.leases) >= pool.settings.max_machines:
        most = count(pool.settings.max_machines, "machine")
        ending = len(fleet.leases) - len(fleet.in_service())
        more = f"\n  {count(ending, 'machine')} must end first." if ending else ""
        if shut := [name for name in fleet.leases if (w := state.workers.get(name)) and w.draining]:
            more += f"\n  {shut[0]} is drained. Open it with: stoker undrain {shut[0]}"
        return Reason(Code.POOL_LIMIT, f"{head}, which is at its limit of {most}.{more}")
    is_probing = pool.failures and any(one.stage in STARTING for one in fleet.leases.values())
    if pool.retry_at > state.now or is_probing:
        when = (
            "with one machine" if is_probing else f"in {format_duration(pool.retry_at - state.now)}"
        )
        return Reason(Code.POOL_ERROR, f"{head}, which is trying again {when}.{error}")
    in_stock = [offer for offer in pool.offers if pool.sold_out.get(offer.name, 0) <= state.now]
    if not in_stock:
        return Reason(Code.POOL_ERROR, f"{head}, whose provider has no machine for it now.{error}")
    if budget and not any(map(budget.can_launch, in_stock)):
        return Reason(
            Code.BUDGET,
            f"{head}, whose budget pays for no more machines.\n  "
            f"{_account(fleet, budget, in_stock)} Raise it, or wait for the next cycle.",
        )
    return [offer for offer in in_stock if not budget or budget.can_launch(offer)]


def _account(fleet: Fleet, budget: Budget, offers: list[Offer]) -> str:
    text = f"{dollars(budget.spent)} of {dollars(fleet.pool.settings.budget or 0)} is spent"
    if budget.set_aside >= 0.005:
        text += f", and {dollars(budget.set_aside)} is set aside for "
        text += count(len(fleet.leases), "running machine")
    return f"{text}. A new one needs {dollars(max(0.01, min(map(least_cost, offers))))}."
