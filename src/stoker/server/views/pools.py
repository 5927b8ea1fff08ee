"""Pools as the API shows them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.months import cycle_of
from stoker.model.pools import Fleet, Lease, Offer, PoolSettings, Stage, dollars
from stoker.model.reasons import Code
from stoker.model.units import format_duration
from stoker.model.words import count
from stoker.protocol.pools import LeaseView, OfferView, PoolView
from stoker.scaling import money
from stoker.scaling.policy import WARN_AT
from stoker.server.auth.vault import Vault
from stoker.server.pools.files import as_file
from stoker.server.views.jobs import timestamp

_LONGEST_CYCLE_H = 31 * 24
_HUNG_S = 10  # A provider that takes longer over a call is shown as not answering.


def pool_view(state: State, fleet: Fleet, vault: Vault | None) -> PoolView:
    """`vault` is given for an administrator, who sees more."""
    pool, now = fleet.pool, state.now
    settings = as_file(pool.settings, state.queues[pool.queue_id].name)
    for private in () if vault else ("startup_script", "worker", pool.settings.provider):
        settings.pop(private, None)
    error, waiting = fleet.error(now), state.tallies[pool.queue_id].queued
    silence, host = outage(fleet, now), state.secrets.get((pool.secrets_owner, "git.host"))
    budget = pool.settings.budget
    view = PoolView(
        name=pool.name,
        settings=settings,
        secrets=sorted(name for owner, name in state.secrets if owner == pool.secrets_owner),
        status=_status(fleet, now),
        revision=pool.revision,
        git_host=_opened(vault, host.ciphertext) if vault and host else None,
        available=silence is None,
        answered_at=timestamp(fleet.answered_at) if fleet.answered_at else None,
        last_error=silence or error,
        last_error_at=timestamp(at)
        if error and not silence and (at := pool.last_error_at)
        else None,
        last_output=pool.last_output if vault and error and not silence else None,
        warnings=_warnings(fleet, now),
        waiting_jobs=waiting,
        obstacle=_obstacle(fleet, waiting) if waiting else None,
        level="debug" if pool.is_debugging else "info",
        offer=offer_view(pool.settings, pool.offers, fleet.in_service()),
        budget=budget,
        spent=round(money.spent(fleet, now), 6),
        set_aside=0 if budget is None else round(money.Budget(fleet, budget, now).set_aside, 6),
        hourly_cost=round(_hourly_cost(fleet, now), 6),
        forecast=round(money.forecast(fleet, now), 2),
        cycle_ends_at=timestamp(cycle_of(now, pool.settings.cycle_day)[1]),
        machines=[lease_view(state, lease) for lease in fleet.leases.values()],
    )
    return settings | view  # type: ignore[return-value]


def offer_view(
    settings: PoolSettings, offers: Sequence[Offer], kept: Sequence[Lease] = ()
) -> OfferView:
    """`kept` are machines in service, which keep the price of their launch."""
    dearest = max(offer.hourly_price for offer in (*offers, *(lease.offer for lease in kept)))
    first, most_hourly = offers[0], settings.max_machines * dearest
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
        price_warning=_price_warning(offers),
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
        note=lease.cause or lease.note or ("it is drained" if worker and worker.draining else None),
        launched_at=timestamp(lease.began_at),
        ended_at=timestamp(lease.ended_at) if lease.ended_at else None,
        paid_until=timestamp(min(lease.paid_until, 2**36)) if lease.paid_until else None,
        hourly_price=lease.offer.hourly_price,
        cost=round(money.cost(lease, 0, money.billed_until(lease, state.now)), 6),
        jobs=sorted(worker.jobs) if worker else [],
    )


def pool_problem(fleet: Fleet, now: float) -> str | None:
    failure = fleet.error(now) if fleet.pool.failures else None
    return outage(fleet, now) or failure or _budget_warning(fleet, now)


def outage(fleet: Fleet, now: float) -> str | None:
    if fleet.asked_at and (waited_s := now - fleet.asked_at) > _HUNG_S:
        return f"The provider has not answered a call for {format_duration(waited_s)}."
    return fleet.pool.list_error


def _obstacle(fleet: Fleet, waiting: int) -> str | None:
    """What its jobs are told, less the error, which is shown by itself."""
    if fleet.obstacle is None or fleet.pool.deleting:
        return None
    lines = [line.strip() for line in fleet.obstacle.message.splitlines()]
    text = " ".join(line for line in lines if line != fleet.pool.last_error)
    return text.replace("Waits", "It waits" if waiting == 1 else "They wait", 1)


def _warnings(fleet: Fleet, now: float) -> list[str]:
    found = (
        _budget_warning(fleet, now),
        _price_warning(fleet.pool.offers),
        _leftover_cost(fleet, now),
    )
    return list(filter(None, found))


def _budget_warning(fleet: Fleet, now: float) -> str | None:
    budget = fleet.pool.settings.budget
    if budget and (spent := money.spent(fleet, now)) >= WARN_AT * budget:
        return f"{dollars(spent)} of its budget of {dollars(budget)} is spent."
    return None


def _price_warning(offers: Sequence[Offer]) -> str | None:
    return next(filter(None, (offer.price_warning for offer in offers)), None)


def _leftover_cost(fleet: Fleet, now: float) -> str | None:
    """What a pool that is paused, or that was made smaller or cheaper, goes on costing."""
    pool, cost, kept = fleet.pool, _hourly_cost(fleet, now), fleet.in_service()
    has = f"It still has {count(len(fleet.leases), 'machine')}"
    has += f", at {dollars(cost)} an hour" if cost else ""
    if pool.paused and kept:
        return f"{has}, and goes on taking jobs. To stop that: `stoker pool drain {pool.name}`"
    quote = offer_view(pool.settings, pool.offers, kept)["most_hourly"]
    if fleet.leases and not pool.deleting and (pool.paused or cost > quote + 1e-6):
        is_working = any(lease.stage is Stage.DRAINING for lease in fleet.leases.values())
        until = (
            "the jobs that are running have ended"
            if is_working
            else "its provider confirms the end"
        )
        return f"{has}, until {until}."
    return None


def _hourly_cost(fleet: Fleet, now: float) -> float:
    billed = (lease for lease in fleet.leases.values() if money.billed_until(lease, now) >= now)
    return sum(lease.offer.hourly_price for lease in billed)


def _opened(vault: Vault, ciphertext: str) -> str | None:
    with suppress(Refused):  # The key has been lost, which must not hide the pool.
        return vault.open(ciphertext)
    return None


def _status(
    fleet: Fleet, now: float
) -> Literal["active", "paused", "failing", "out_of_budget", "deleting"]:
    pool, code = fleet.pool, fleet.obstacle.code if fleet.obstacle else None
    if pool.deleting or pool.paused:
        return "deleting" if pool.deleting else "paused"
    if outage(fleet, now) or code is Code.POOL_ERROR:
        return "failing"
    return "out_of_budget" if code is Code.BUDGET and not fleet.in_service() else "active"
