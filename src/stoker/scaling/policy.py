"""What each pool should do now about the machines that it has."""

from stoker.engine.attempts import schedule
from stoker.engine.notices import announce
from stoker.engine.state import State
from stoker.model.months import cycle_of
from stoker.model.pools import STARTING, Fleet, Lease, Stage, dollars
from stoker.model.units import format_duration
from stoker.model.workers import Closure, Worker
from stoker.scaling import leases
from stoker.scaling.demand import launch_for_demand
from stoker.scaling.gathering import tend_gatherings
from stoker.scaling.money import Budget
from stoker.scheduling.virtual_workers import shape_seen

WARN_AT = 0.8
_DELETING = "its pool is being deleted"


def schedule_and_scale(state: State) -> bool:
    """Welcomes new machines, schedules, then scales, so each can get a job before it is idle."""
    for fleet in state.fleets.values():
        for lease in fleet.leases.values():
            if (
                lease.stage in STARTING
                and (worker := state.workers.get(lease.id))
                and worker.connected
            ):
                _welcome(state, fleet, lease, worker)
        _retire_surplus(state, fleet)
    has_planned = schedule(state)
    budgets = {}
    for pool_id, fleet in list(state.fleets.items()):
        leases.trim_past(fleet, state.now)
        if (limit := fleet.pool.settings.budget) is not None:
            budgets[pool_id] = _mind_budget(state, fleet, limit)
        tend_gatherings(state, fleet)
        for lease in list(fleet.leases.values()):
            _tend(state, fleet, lease)
    if state.fleets and (has_planned or state.changes):
        launch_for_demand(state, budgets)
    return has_planned


def _retire_surplus(state: State, fleet: Fleet) -> None:
    """Those that lose the least go: machines that are still starting, then the least busy."""

    def worth(lease: Lease) -> tuple[int, float]:
        worker = state.workers.get(lease.id)
        return len(worker.jobs) if worker else -1, -lease.offer.hourly_price

    most = fleet.pool.settings.max_machines
    if len(fleet.leases) > most:
        for lease in sorted(fleet.in_service(), key=worth, reverse=True)[most:]:
            leases.retire(state, lease, leases.SURPLUS)


def _mind_budget(state: State, fleet: Fleet, limit: float) -> Budget:
    pool, budget = fleet.pool, Budget(fleet, limit, state.now)
    going_on = [lease for lease in fleet.leases.values() if leases.may_go_on(state, lease)]
    changed = budget.cut_back()
    changed += filter(
        budget.take_back, (one for one in going_on if _knows_its_deadline(state, one))
    )
    for lease in [*changed, *filter(budget.top_up, going_on)]:
        leases.save(state, lease)
    cycle = cycle_of(state.now, pool.settings.cycle_day)[0]
    if budget.spent >= WARN_AT * limit > 0 and pool.warned_in != cycle:
        pool.warned_in = cycle
        leases.save_pool(state, pool)
        text = f"{dollars(budget.spent)} of the budget of {dollars(limit)} is spent."
        leases.say(state, pool, text, "warning")
        text, spent = f"The pool {pool.name}: {text}", round(budget.spent, 2)
        announce(state, "budget_warning", text, pool=pool.name, spent=spent, budget=limit)
    return budget


def _knows_its_deadline(state: State, lease: Lease) -> bool:
    worker = state.workers.get(lease.id)
    return bool(worker and worker.connected and worker.machine.ends_by == lease.ends_by)


def _tend(state: State, fleet: Fleet, lease: Lease) -> None:
    worker = state.workers.get(lease.id)
    if lease.stage is Stage.TERMINATING:
        return
    if lease.stage in STARTING or worker is None:
        _tend_start(state, fleet, lease)
        return
    _heed_notice(state, fleet, lease, worker)
    if lease.stage is Stage.DRAINING:
        is_late = lease.ends_by is not None and state.now >= lease.ends_by
        if is_late or worker.lost or not worker.jobs:
            leases.end(state, lease, lease.cause or "it is drained")
    elif worker.lost:
        silence = format_duration(state.now - worker.last_seen_at)
        leases.end(state, lease, f"its worker has been silent for {silence}", failed=True)
    else:
        _tend_idleness(state, fleet, lease, worker)


def _welcome(state: State, fleet: Fleet, lease: Lease, worker: Worker) -> None:
    pool, offer = fleet.pool, lease.offer
    lease.stage, lease.joined_at, lease.note = Stage.RUNNING, state.now, None
    pool.shapes[offer.machine_type] = shape_seen(worker.machine, offer.shape)
    leases.save(state, lease)
    leases.save_pool(state, pool)
    leases.say(
        state,
        pool,
        f"{lease.id} has joined, after {format_duration(state.now - lease.launched_at)}.",
    )


def _tend_start(state: State, fleet: Fleet, lease: Lease) -> None:
    pool = fleet.pool
    if pool.deleting:
        leases.end(state, lease, _DELETING)
    elif not lease.calls and (
        pool.paused
        or pool.retry_at > state.now
        or pool.sold_out.get(lease.offer.name, 0) > state.now
    ):
        leases.end(state, lease, "it was not yet asked for, and the pool is holding back")
    elif state.now >= lease.join_by:
        cause = f"it did not join within {format_duration(lease.join_by - lease.launched_at)}"
        if lease.join_by < lease.launched_at + pool.settings.start_limit_s - 1:
            cause += ", which was all that the budget could pay for"
        if lease.note:  # It was never given a place, which is a shortage.
            leases.pass_over(state, pool, lease.offer, lease.note)
        leases.end(
            state, lease, f"{cause} ({lease.note})" if lease.note else cause, failed=not lease.note
        )


def _heed_notice(state: State, fleet: Fleet, lease: Lease, worker: Worker) -> None:
    """The worker stops its own jobs as its time runs out, so that it would with no server too."""
    timing = lease.offer.timing
    if fleet.pool.deleting and lease.cause != _DELETING:
        last = state.now + timing.wind_down_s + timing.shutdown_s
        lease.paid_until = min(last, lease.paid_until or last)
        leases.drain(state, lease, _DELETING)
    if lease.stage is not Stage.RUNNING:
        return
    if lease.is_running_out(state.now):
        leases.drain(state, lease, "the budget pays for no more of its time")
    elif worker.machine.is_ending:
        leases.drain(state, lease, "it has had notice from its provider")


def _tend_idleness(state: State, fleet: Fleet, lease: Lease, worker: Worker) -> None:
    pool, fault = fleet.pool, _fault_from_the_start(lease, worker)
    if not fault and state.now > (lease.joined_at or 0) + 2 * lease.offer.timing.boot_s:
        leases.note_success(state, pool)
    if worker.jobs:
        lease.idle_since = None
        if not lease.has_worked:
            lease.has_worked = True
            leases.save(state, lease)
        return
    if lease.idle_since is None:
        lease.idle_since = state.now
    if (idle_s := state.now - lease.idle_since) < pool.settings.idle_limit_s or lease.for_job:
        return
    serving = sum(one.stage is Stage.RUNNING for one in fleet.leases.values())
    # One that is only out of touch has until it is lost.
    is_of_use = worker.closure in (None, Closure.DISCONNECTED, Closure.SILENT)
    if serving <= pool.settings.min_machines and not pool.paused and is_of_use:
        leases.explain(state, fleet, lease.id, f"{lease.id} is idle, and stays for min_machines.")
    elif fault:
        leases.end(state, lease, fault, failed=True)
    else:
        leases.note_success(state, pool)
        leases.end(state, lease, f"it has been idle for {format_duration(idle_s)}")


def _fault_from_the_start(lease: Lease, worker: Worker) -> str | None:
    """A machine that could not do what it was started for must not be started over and over."""
    if lease.has_worked:
        return None
    machine, promised = worker.machine, lease.offer.shape.gpus
    sound = sum(not gpu.problem for gpu in machine.gpus)
    short = f"it has {sound} of its {promised} GPUs" if sound < promised else None
    return machine.problem or machine.driver_problem or short
