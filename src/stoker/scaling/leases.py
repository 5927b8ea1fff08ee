"""The steps of a machine's life, each with its line in the pool's console."""

from stoker.engine.access import live_tokens, revoke
from stoker.engine.state import State
from stoker.engine.workers import remove_worker
from stoker.model.months import cycle_of
from stoker.model.pools import (
    STARTING,
    ConsoleLine,
    Fleet,
    Lease,
    Level,
    Offer,
    Pool,
    Stage,
    dollars,
)
from stoker.model.units import format_duration
from stoker.scaling import money

FAILURES_TO_PAUSE = 5
SURPLUS = "its pool's limit has been lowered"
ABANDONED = "its pool was deleted by force"
_FIRST_BACK_OFF_S, _LONGEST_BACK_OFF_S = 5, 300
_SOLD_OUT_S = 180
_LONGEST_CYCLE_S = 31 * 86400


def say(state: State, pool: Pool, text: str, level: Level = "info") -> None:
    if level != "debug" or pool.is_debugging:
        state.changes.console.append(
            ConsoleLine(at=state.now, pool_id=pool.id, level=level, text=storable(text))
        )


def storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()


def explain(state: State, fleet: Fleet, topic: str, text: str | None) -> None:
    """Writes a debug line, unless it would repeat the last on its topic. None ends the topic."""
    if text is None:
        fleet.explained.pop(topic, None)
    elif fleet.pool.is_debugging and fleet.explained.get(topic) != text:
        fleet.explained[topic] = text
        say(state, fleet.pool, text, "debug")


def save(state: State, lease: Lease) -> None:
    state.changes.leases[lease.id] = lease
    if worker := state.workers.get(lease.id):
        state.touch(worker)


def save_pool(state: State, pool: Pool) -> None:
    state.changes.pools[pool.id] = pool


def begin(
    state: State,
    fleet: Fleet,
    offer: Offer,
    budget: money.Budget | None,
    why: str,
    sharers: int = 1,
) -> Lease:
    """`sharers` counts this machine and those that are about to be launched with it."""
    pool = fleet.pool
    pool.launches += 1
    # The time keeps an id from coming again after a restore, and the count within a second.
    mark = f"{int(state.now) % 16**5:05x}{pool.launches % 16**3:03x}"
    lease = Lease(
        id=f"{pool.name}-{mark}",
        pool_id=pool.id,
        offer=offer,
        launched_at=state.now,
        join_by=state.now + pool.settings.start_limit_s,
    )
    if budget and budget.top_up(
        lease, pool.settings.start_limit_s + offer.timing.shutdown_s, sharers
    ):
        lease.join_by = min(lease.join_by, lease.ends_by or 0)
    fleet.leases[lease.id] = lease
    save(state, lease)
    save_pool(state, pool)
    price = f" at {dollars(offer.hourly_price)} an hour" if offer.hourly_price else ""
    say(state, pool, f"Launching {lease.id} ({offer.name}{price}) {why}.")
    return lease


def may_go_on(state: State, lease: Lease) -> bool:
    """Whether it may be given more time. One that drains may, so that its jobs can finish."""
    is_ending = lease.stage is Stage.TERMINATING or state.pools[lease.pool_id].deleting
    return not (is_ending or lease.is_running_out(state.now))


def drain(state: State, lease: Lease, cause: str) -> None:
    lease.stage, lease.cause = Stage.DRAINING, cause
    save(state, lease)
    say(state, state.pools[lease.pool_id], f"Draining {lease.id}: {cause}.")


def retire(state: State, lease: Lease, cause: str) -> None:
    """Gives a machine back once the jobs that it has are done."""
    if lease.stage in STARTING:
        end(state, lease, cause)
    elif lease.stage is Stage.RUNNING:
        drain(state, lease, cause)


def end(state: State, lease: Lease, cause: str, failed: bool = False) -> None:
    if lease.stage is Stage.TERMINATING:
        return
    pool = state.pools[lease.pool_id]
    lease.stage, lease.cause, lease.has_failed = Stage.TERMINATING, cause, failed
    save(state, lease)
    say(state, pool, f"Terminating {lease.id}: {cause}.", "warning" if failed else "info")
    if failed:
        back_off(state, pool, f"{lease.id} failed: {cause}")
    if not lease.calls and lease.provider_id is None:
        close(state, lease, state.now)


def close(state: State, lease: Lease, at: float) -> None:
    """Ends a lease. Call it only on proof that the machine is gone, or never existed."""
    fleet = state.fleets[lease.pool_id]
    lease.stage, lease.ended_at = Stage.GONE, max(at, lease.began_at)
    fleet.past.append(fleet.leases.pop(lease.id))
    fleet.past_cost.clear()
    explain(state, fleet, lease.id, None)
    save(state, lease)
    if worker := state.workers.get(lease.id):
        remove_worker(state, worker, f"is gone ({lease.cause})")
    for token in live_tokens(state) if state.tokens else ():
        if token.name == lease.id:
            revoke(state, token)
    if lease.cause == ABANDONED:
        say(state, fleet.pool, f"{lease.id} was given up, and may be left.", "warning")
    elif lease.provider_id:
        lived = format_duration(lease.ended_at - lease.began_at)
        price = dollars(money.cost(lease, 0, lease.ended_at))
        say(state, fleet.pool, f"{lease.id} is gone, after {lived} and {price}.")


def trim_past(fleet: Fleet, now: float) -> None:
    """Drops from memory, once a cycle, the leases that ended before the last cycle."""
    start = cycle_of(now, fleet.pool.settings.cycle_day)[0]
    if fleet.past_trimmed_in != start:
        oldest = start - _LONGEST_CYCLE_S
        fleet.past = [lease for lease in fleet.past if (lease.ended_at or 0) > oldest]
        fleet.past_trimmed_in, fleet.past_cost = start, {}


def back_off(state: State, pool: Pool, error: str) -> None:
    pool.failures += 1
    pool.note_error(error, state.now)
    pause_s = min(_FIRST_BACK_OFF_S * 2 ** min(pool.failures - 1, 10), _LONGEST_BACK_OFF_S)
    pool.retry_at = state.now + pause_s
    if pool.failures >= FAILURES_TO_PAUSE and not pool.paused:
        pool.paused = True
        say(state, pool, f"Paused after {pool.failures} failures in a row.", "warning")
    save_pool(state, pool)


def pass_over(state: State, pool: Pool, offer: Offer, error: str) -> None:
    """Skips a sold-out offer for a while. That is no failure, and another zone or type may do."""
    pool.sold_out[offer.name] = state.now + _SOLD_OUT_S
    pool.note_error(error, state.now)
    save_pool(state, pool)


def note_success(state: State, pool: Pool) -> None:
    if pool.failures and not pool.paused:
        pool.failures = 0
        pool.note_error(None)
        save_pool(state, pool)
