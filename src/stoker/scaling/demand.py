"""Launching just the machines that the real scheduler would use."""

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.pools import STARTING, Fleet, Lease, Offer, Stage, dollars
from stoker.model.reasons import Code, Reason
from stoker.model.units import format_duration
from stoker.model.words import count
from stoker.model.workers import Worker
from stoker.scaling import leases
from stoker.scaling.money import Budget
from stoker.scheduling.planner import plan_ahead
from stoker.scheduling.rules import could_ever_fit
from stoker.scheduling.virtual_workers import virtual_worker

_RECONNECT_S = 15  # for workers to come back after the server's start


def launch_for_demand(state: State, budgets: dict[int, Budget]) -> None:
    def launch(fleet: Fleet, offer: Offer, why: str) -> Lease:
        return leases.begin(state, fleet, offer, budgets.get(fleet.pool.id), why)

    def offers(fleet: Fleet) -> list[Offer]:
        found = _open_offers(state, fleet, budgets.get(fleet.pool.id))
        fleet.obstacle = found if isinstance(found, Reason) else None
        return [] if isinstance(found, Reason) else found

    def one_more(job: Job) -> Worker | None:
        fleets = [state.fleets[pool.id] for pool in state.pools_of(job.queue_id)]
        choices = [(fleet, offer) for fleet in fleets for offer in offers(fleet)]
        for fleet, offer in sorted(choices, key=lambda choice: choice[1].hourly_price):
            if could_ever_fit(virtual_worker(fleet.pool, offer), job.request):
                return virtual_worker(fleet.pool, offer, launch(fleet, offer, f"for job {job.id}"))
        return None

    for fleet in state.fleets.values():
        while (found := offers(fleet)) and _in_service(fleet) < fleet.pool.settings.min_machines:
            launch(fleet, found[0], "to keep the pool's least number")
    state.awaited = {}
    if state.backlog:
        queues = [queue for queue in state.open_queues() if state.pools_of(queue.id)]
        plan = plan_ahead(state.demand(queues), state.plan, _expected(state), one_more)
        started = ((start.job.id, start.worker.lease) for start in plan.starts)
        state.awaited = {job: lease for job, lease in started if lease and lease.stage in STARTING}


def _in_service(fleet: Fleet) -> int:
    return sum(lease.stage in (*STARTING, Stage.RUNNING) for lease in fleet.leases.values())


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
    error = f"\n  {pool.last_error}" if pool.last_error else ""
    if pool.paused or pool.deleting:
        return Reason(
            Code.POOL_ERROR if pool.failures else Code.POOL_LIMIT,
            f"{head}, which is paused.{error}\nOpen it with: stoker pool resume {pool.name}",
        )
    if len(fleet.leases) >= pool.settings.max_machines:
        most = count(pool.settings.max_machines, "machine")
        return Reason(Code.POOL_LIMIT, f"{head}, which is at its limit of {most}.")
    is_probing = pool.failures and any(one.stage in STARTING for one in fleet.leases.values())
    if pool.retry_at > state.now or is_probing:
        when = (
            "with one machine" if is_probing else f"in {format_duration(pool.retry_at - state.now)}"
        )
        return Reason(Code.POOL_ERROR, f"{head}, which is trying again {when}.{error}")
    in_stock = [offer for offer in pool.offers if pool.sold_out.get(offer.name, 0) <= state.now]
    if not in_stock:
        return Reason(Code.POOL_ERROR, f"{head}, whose provider has no machine for it now.{error}")
    if budget and not (in_stock := list(filter(budget.can_launch, in_stock))):
        return Reason(
            Code.BUDGET,
            f"{head}, whose budget pays for no more machines.\n  {dollars(budget.spent)} of "
            f"{dollars(pool.settings.budget or 0)} is spent. Raise it, or wait for the next cycle.",
        )
    return in_stock
