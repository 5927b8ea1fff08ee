"""Pools as the API shows them."""

import math
from collections.abc import Sequence
from typing import Literal

from stoker.engine.state import State
from stoker.model.pools import Fleet, Lease, Offer, PoolSettings, dollars
from stoker.model.reasons import Code
from stoker.protocol.pools import LeaseView, OfferView, PoolView
from stoker.scaling import money
from stoker.scaling.policy import WARN_AT
from stoker.server.pools.files import as_file
from stoker.server.views.jobs import timestamp

_LONGEST_CYCLE_H = 31 * 24


def pool_view(state: State, fleet: Fleet, for_admin: bool) -> PoolView:
    pool, now = fleet.pool, state.now
    settings = as_file(pool.settings, state.queues[pool.queue_id].name)
    for private in () if for_admin else ("startup_script", "worker", pool.settings.provider):
        settings.pop(private, None)
    view = PoolView(
        name=pool.name,
        settings=settings,
        secrets=sorted(name for owner, name in state.secrets if owner == pool.secrets_owner),
        status=_status(fleet),
        available=pool.list_error is None,
        last_error=pool.list_error or pool.last_error,
        level="debug" if pool.is_debugging else "info",
        offer=offer_view(pool.settings, pool.offers),
        budget=pool.settings.budget,
        spent=round(money.spent(fleet, now), 6),
        forecast=round(money.forecast(fleet, now), 2),
        cycle_ends_at=timestamp(money.cycle_of(now, pool.settings.cycle_day)[1]),
        machines=[lease_view(state, lease) for lease in fleet.leases.values()],
    )
    return settings | view  # type: ignore[return-value]


def offer_view(settings: PoolSettings, offers: Sequence[Offer]) -> OfferView:
    first, most_hourly = offers[0], settings.max_machines * max(o.hourly_price for o in offers)
    budget = math.inf if settings.budget is None else settings.budget
    return OfferView(
        machine_type=first.machine_type,
        gpu_model=first.shape.gpu_model if first.shape.gpus else None,
        gpus=first.shape.gpus,
        cpus=first.shape.cpus,
        memory_bytes=first.shape.memory_bytes,
        disk_bytes=first.disk_bytes,
        hourly_price=first.hourly_price,
        price_source=first.price_source,
        stand_ins=sorted({offer.machine_type for offer in offers} - {first.machine_type}),
        most_hourly=round(most_hourly, 6),
        most_per_cycle=round(min(budget, most_hourly * _LONGEST_CYCLE_H), 2),
    )


def lease_view(state: State, lease: Lease) -> LeaseView:
    worker = state.workers.get(lease.id)
    return LeaseView(
        id=lease.id,
        provider_id=lease.provider_id,
        machine_type=lease.offer.machine_type,
        zone=lease.offer.zone,
        state=lease.stage.value,
        note=lease.cause or lease.note,
        launched_at=timestamp(lease.launched_at),
        ended_at=timestamp(lease.ended_at) if lease.ended_at else None,
        paid_until=timestamp(min(lease.paid_until, 2**36)) if lease.paid_until else None,
        hourly_price=lease.offer.hourly_price,
        cost=round(money.cost(lease, 0, money.billed_until(lease, state.now)), 6),
        jobs=sorted(worker.jobs) if worker else [],
    )


def pool_problem(fleet: Fleet, now: float) -> str | None:
    pool, budget = fleet.pool, fleet.pool.settings.budget
    if pool.list_error or pool.failures:
        return pool.list_error or pool.last_error
    if budget and (spent := money.spent(fleet, now)) >= WARN_AT * budget:
        return f"{dollars(spent)} of its budget of {dollars(budget)} is spent."
    return None


def _status(fleet: Fleet) -> Literal["active", "paused", "failing", "out_of_budget", "deleting"]:
    pool, code = fleet.pool, fleet.obstacle.code if fleet.obstacle else None
    if pool.deleting or pool.paused:
        return "deleting" if pool.deleting else "paused"
    if pool.list_error or code is Code.POOL_ERROR:
        return "failing"
    return "out_of_budget" if code is Code.BUDGET else "active"
