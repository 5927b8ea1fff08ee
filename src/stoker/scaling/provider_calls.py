"""What to ask of a pool's provider next, and what its answers mean.

A pool makes one call at a time. A launch is recorded before it is asked for, and may be asked for
again under the same id. Only a refusal of its first call, or the provider's list, shows that a
machine does not exist.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from stoker.engine.state import State
from stoker.model.pools import STARTING, Fleet, Lease, Sighting, Stage
from stoker.model.words import count, printable
from stoker.scaling import leases
from stoker.scaling.commands import finish_deleting
from stoker.scaling.money import billed_until

Call = tuple[Literal["launch", "terminate"], Lease] | tuple[Literal["list"], None]

_LAST_WORDS = re.compile(
    r"stoker: this machine ends: (?!its time is up)(.{1,500})\.\s*$", re.MULTILINE
)
_LINES_KEPT = 5
_CALM = 6  # times less often are lists asked for when no machine is starting or ending


def due(fleet: Fleet, now: float) -> Call | None:
    """Finds the next call that the provider needs, without changing anything."""
    poll_s, listed_at = fleet.pool.offers[0].timing.poll_s, fleet.listed_at
    if listed_at is None:
        return "list", None
    for lease in fleet.leases.values():
        is_rested = now >= (lease.end_asked_at or 0) + poll_s
        if (
            lease.stage is Stage.TERMINATING
            and lease.provider_id
            and not lease.told_to_end
            and is_rested
        ):
            return "terminate", lease
    is_calm = all(lease.stage is Stage.RUNNING for lease in fleet.leases.values())
    if now >= listed_at + poll_s * (_CALM if is_calm and not fleet.pool.deleting else 1):
        return "list", None
    for lease in fleet.leases.values():
        has_looked = listed_at > (lease.called_at or 0) and not fleet.pool.list_error
        if lease.stage is Stage.LAUNCHING and (not lease.calls or has_looked):
            return "launch", lease
    return None


def prepare(state: State, pool_id: int) -> Call | None:
    """Records that a call is about to be made. Make it only once this is committed."""
    fleet = state.fleets.get(pool_id)
    if fleet is None or (call := due(fleet, state.now)) is None:
        return None
    fleet.asked_at = state.now
    if call[1] is None:
        return call
    verb, lease = call
    if verb == "launch":
        lease.billed_from = lease.billed_from if lease.calls else state.now
        lease.calls, lease.called_at = lease.calls + 1, state.now
        leases.save(state, lease)
    else:
        lease.end_asked_at = state.now
    return verb, replace(lease)


def conclude(state: State, pool_id: int, answer: Callable[[State], None]) -> None:
    """Applies the outcome of a call, unless the pool was deleted by force meanwhile."""
    if fleet := state.fleets.get(pool_id):
        fleet.asked_at = None
        answer(state)


def launched(state: State, lease_id: str, provider_id: str) -> None:
    if lease := state.lease(lease_id):
        lease.provider_id, lease.called_at, lease.note = provider_id, state.now, None
        lease.stage = Stage.BOOTING if lease.stage is Stage.LAUNCHING else lease.stage
        leases.save(state, lease)
        leases.say(state, state.pools[lease.pool_id], f"{lease.id} is {provider_id}.", "debug")


def refused(state: State, lease_id: str, error: str, is_shortage: bool) -> None:
    if not (lease := state.lease(lease_id)):
        return
    pool = state.pools[lease.pool_id]
    if is_shortage:
        leases.pass_over(state, pool, lease.offer, error)
    else:
        leases.back_off(state, pool, error)
    leases.say(state, pool, f"{lease.id} was refused: {error}", "warning")
    if lease.calls == 1:
        lease.cause = error
        leases.close(state, lease, state.now)
    else:
        leases.end(state, lease, "an earlier call may have started it")


def unanswered(state: State, lease_id: str, verb: str, error: str) -> None:
    if lease := state.lease(lease_id):
        pool = state.pools[lease.pool_id]
        lease.called_at, is_news = state.now, error != pool.last_error
        pool.note_error(error, state.now)
        lease.note = error if verb == "launch" else lease.note
        leases.save(state, lease)
        if is_news:
            text = f"The call to {verb} {lease.id} failed, and will be repeated: {error}"
            leases.say(state, pool, text, "warning")


def terminated(state: State, lease_id: str, output: str | None) -> None:
    if lease := state.lease(lease_id):
        fleet = state.fleets[lease.pool_id]
        lease.told_to_end, lease.called_at, fleet.listed_at = True, state.now, None
        leases.save(state, lease)
        if output:
            leases.say(state, fleet.pool, f"The last output of {lease.id}:\n{output}", "warning")
            _learn_cause(state, fleet, lease, output)


def _learn_cause(state: State, fleet: Fleet, lease: Lease, output: str) -> None:
    """Puts the machine's own last words in place of the provider's "it has ended"."""
    pool = fleet.pool
    if pool.last_error != f"{lease.id} failed: {lease.cause}":
        return
    if causes := _LAST_WORDS.findall(output):
        lease.cause = printable(causes[-1])
        pool.last_error = f"{lease.id} failed: {lease.cause}"
    pool.last_output = leases.storable("\n".join(output.strip().splitlines()[-_LINES_KEPT:]))
    leases.save_pool(state, pool)


def list_failed(state: State, pool_id: int, error: str) -> None:
    fleet = state.fleets[pool_id]
    if fleet.pool.list_error != error:
        leases.say(state, fleet.pool, f"The provider cannot be asked: {error}", "warning")
    fleet.listed_at, fleet.pool.list_error = state.now, error


def listed(state: State, pool_id: int, sightings: Sequence[Sighting]) -> None:
    fleet = state.fleets[pool_id]
    pool = fleet.pool
    if pool.list_error:
        leases.say(state, pool, "The provider answers again.")
        leases.save_pool(state, pool)
    fleet.listed_at, fleet.answered_at, pool.list_error = state.now, state.now, None
    alive = count(sum(one.state != "gone" for one in sightings), "machine")
    leases.explain(state, fleet, "list", f"The provider lists {alive}.")
    by_id = {one.launch_id: one for one in sorted(sightings, key=lambda one: one.state != "gone")}
    for sighting in by_id.values():
        if sighting.state != "gone" and sighting.launch_id not in fleet.leases:
            _adopt_stray(state, fleet, sighting)
    for lease in list(fleet.leases.values()):
        if found := by_id.get(lease.id):
            _seen(state, lease, found)
        else:
            _missing(state, lease)
    if pool.deleting and not fleet.leases:
        finish_deleting(state, fleet)


def _seen(state: State, lease: Lease, sighting: Sighting) -> None:
    if lease.provider_id is None:
        launched(state, lease.id, sighting.provider_id)
    _correct_launch_time(state, lease, sighting)
    if sighting.state in ("ended", "gone"):
        _ended_by_itself(state, lease, sighting.note)
    if sighting.state == "gone":
        leases.close(
            state, lease, min(sighting.ended_at or state.now, billed_until(lease, state.now))
        )
        return
    is_alive = sighting.state != "ended"
    lease.seen_at = state.now if is_alive else lease.seen_at
    lease.ended_at = sighting.ended_at and max(
        sighting.ended_at, lease.seen_at or 0, lease.began_at
    )
    if lease.told_to_end and state.now > (lease.called_at or 0) + 2 * lease.offer.timing.shutdown_s:
        lease.told_to_end = False  # Ask again.
    note = sighting.note if sighting.state == "pending" else None
    if note and note != lease.note:
        leases.say(state, state.pools[lease.pool_id], f"{lease.id} is pending: {note}")
    lease.note = note


def _correct_launch_time(state: State, lease: Lease, sighting: Sighting) -> None:
    """Only the first sighting counts, and a provider's fast clock cannot put it past our call."""
    at = min(sighting.launched_at or 0, lease.called_at or 0)
    if lease.seen_at is None and at > lease.began_at:
        lease.billed_from = at
        leases.save(state, lease)


def _missing(state: State, lease: Lease) -> None:
    last_sign = max(lease.called_at or 0, lease.seen_at or 0)
    worker = state.workers.get(lease.id)
    if state.now < last_sign + lease.offer.timing.lag_s or lease.stage is Stage.LAUNCHING:
        return
    if lease.stage is Stage.TERMINATING and (lease.told_to_end or lease.provider_id is None):
        leases.close(state, lease, billed_until(lease, state.now))
    elif not (worker and worker.connected):
        _ended_by_itself(state, lease, "its provider no longer lists it")


def _ended_by_itself(state: State, lease: Lease, note: str | None) -> None:
    cause = lease.cause or "it has ended" + (f": {note}" if note else "")
    leases.end(state, lease, cause, failed=lease.stage in STARTING)


def _adopt_stray(state: State, fleet: Fleet, sighting: Sighting) -> None:
    """Puts a machine with our tags and no record, as after a restore, into the ledger."""
    earlier = next((lease for lease in fleet.past if lease.id == sighting.launch_id), None)
    if (
        earlier
        and earlier.told_to_end
        and state.now < (earlier.ended_at or 0) + earlier.offer.timing.lag_s
    ):
        return  # The list is behind.
    if earlier:
        fleet.past.remove(earlier)
        fleet.past_cost.clear()
    fleet.leases[sighting.launch_id] = lease = Lease(
        id=sighting.launch_id,
        pool_id=fleet.pool.id,
        offer=earlier.offer if earlier else fleet.pool.offers[-1],
        launched_at=earlier.began_at
        if earlier
        else min(sighting.launched_at or state.now, state.now),
        join_by=state.now,
        paid_until=state.now,
        provider_id=sighting.provider_id,
    )
    leases.end(state, lease, "it has this pool's tags, but is not on record")
