"""Creating, changing, pausing and deleting pools."""

from collections.abc import Mapping, Sequence

from stoker.engine.state import State
from stoker.errors import Conflict, Refused
from stoker.model.access import Secret
from stoker.model.pools import LIMITS, Fleet, Lease, Offer, Pool, PoolSettings, Stage
from stoker.scaling import leases
from stoker.scaling.money import billed_until

# Machines that were started under another value of one of these could no longer be found.
_PLACES = ("region", "endpoint_url", "address", "cluster", "namespace", "context", "kubeconfig")
_OUTDATED = "the pool's settings have changed"
_DRAINED = "its pool was drained"


def review(state: State, settings: PoolSettings, is_new: bool, revision: int | None = None) -> None:
    """`revision` is that of the settings which the new ones were made from."""
    if is_new:
        for fleet in (one for one in state.fleets.values() if one.pool.name == settings.name):
            _require_not_deleting(fleet)
            raise Refused(
                f"There is already a pool named {settings.name}. Use `stoker pool update`."
            )
        return
    fleet = state.fleet(settings.name)
    if revision not in (None, fleet.pool.revision):
        raise Conflict(
            f"Someone else has changed the pool {settings.name} meanwhile, so nothing was saved. "
            "Look at its settings now, and make your change again."
        )
    before = fleet.pool.settings
    moved = [key for key in _PLACES if before.options.get(key) != settings.options.get(key)]
    moved = ["provider"] if before.provider != settings.provider else moved
    if moved and fleet.leases:
        raise Refused(
            f"The pool's {moved[0]} cannot change while it has machines. "
            f"Drain it first: stoker pool drain {settings.name}"
        )


def store(
    state: State,
    settings: PoolSettings,
    offers: Sequence[Offer],
    sealed: Mapping[str, Mapping[str, str]],
    is_new: bool,
) -> Fleet:
    """Creates or updates a pool. Each table of secrets that is given replaces the stored one."""
    review(state, settings, is_new)
    queue_id = state.queue(settings.queue).id
    if is_new:
        _found(state, settings, queue_id)
    fleet = state.fleet(settings.name)
    pool = fleet.pool
    leases.say(state, pool, "Created." if is_new else "Its settings were changed.")
    _retire_and_reopen(state, fleet, settings, offers)
    if settings.budget != pool.settings.budget:
        pool.warned_in = None
    if settings.differences(pool.settings) - LIMITS:
        pool.shapes = {}
    pool.settings, pool.queue_id, pool.offers = settings, queue_id, tuple(offers)
    pool.revision += 1
    _forget_failures(fleet)
    for lease in fleet.leases.values():
        if settings.budget is None and leases.may_go_on(state, lease):
            lease.paid_until = lease.cut_to = None
        leases.save(state, lease)
        if worker := state.workers.get(lease.id):
            state.subscribe_queues(worker)
    for table, secrets in sealed.items():
        _replace_secrets(state, pool.secrets_owner, table, secrets)
    leases.save_pool(state, pool)
    return fleet


def outdated(fleet: Fleet, settings: PoolSettings, offers: Sequence[Offer]) -> list[Lease]:
    """The machines that the pool would not launch with these settings, or not at that price."""
    is_other_kind = settings.differences(fleet.pool.settings) - LIMITS - {"image"}
    dearest = max(offer.hourly_price for offer in offers)
    is_requoted = tuple(offers) != fleet.pool.offers
    return [
        lease
        for lease in fleet.leases.values()
        if is_other_kind or (is_requoted and lease.offer.hourly_price > dearest)
    ]


def set_paused(state: State, fleet: Fleet, paused: bool) -> None:
    _require_not_deleting(fleet)
    pool = fleet.pool
    pool.paused = paused
    leases.save_pool(state, pool)
    leases.say(state, pool, "Paused: it launches nothing." if paused else "Resumed.")
    if not paused:
        _forget_failures(fleet)
        _reopen(state, fleet, _DRAINED)


def drain(state: State, fleet: Fleet) -> None:
    """Pauses a pool, and has each of its machines end with the jobs that it now has."""
    _require_not_deleting(fleet)
    fleet.pool.paused = True
    leases.save_pool(state, fleet.pool)
    leases.say(state, fleet.pool, "Drained: it launches nothing, and takes no more jobs.")
    for lease in list(fleet.leases.values()):
        leases.retire(state, lease, _DRAINED)
        if lease.cause == leases.SURPLUS:
            lease.cause = _DRAINED  # so that a higher limit does not open it
            leases.save(state, lease)


def set_debugging(state: State, fleet: Fleet, is_debugging: bool) -> None:
    fleet.pool.is_debugging, fleet.explained = is_debugging, {}
    leases.save_pool(state, fleet.pool)
    leases.say(
        state, fleet.pool, f"The console's level is now {'debug' if is_debugging else 'info'}."
    )


def delete(state: State, fleet: Fleet) -> None:
    """Starts to delete a pool.

    It stays until its provider confirms that all its machines are gone.
    """
    fleet.pool.deleting, fleet.listed_at = True, None
    leases.save_pool(state, fleet.pool)
    leases.say(state, fleet.pool, "Being deleted.")


def abandon(state: State, fleet: Fleet) -> list[Lease]:
    """Deletes a pool without its provider, and returns the machines that may be left there."""
    fleet.pool.deleting = True
    left = [lease for lease in fleet.leases.values() if lease.calls or lease.provider_id]
    for lease in list(fleet.leases.values()):
        lease.cause = leases.ABANDONED
        leases.close(state, lease, billed_until(lease, state.now))
    finish_deleting(state, fleet)
    return left


def finish_deleting(state: State, fleet: Fleet) -> None:
    pool = fleet.pool
    pool.deleted = True
    leases.save_pool(state, pool)
    state.old_ledgers[pool.id] = state.fleets.pop(pool.id).past
    for key in [key for key in state.secrets if key[0] == pool.secrets_owner]:
        del state.secrets[key]
        state.changes.secrets[key] = None


def _require_not_deleting(fleet: Fleet) -> None:
    if fleet.pool.deleting:
        name = fleet.pool.name
        raise Refused(
            f"The pool {name} is being deleted. Wait for that, or if its provider cannot be "
            f"asked any more: stoker pool delete {name} --force"
        )


def _retire_and_reopen(
    state: State, fleet: Fleet, settings: PoolSettings, offers: Sequence[Offer]
) -> None:
    for lease in outdated(fleet, settings, offers):
        leases.retire(state, lease, _OUTDATED)
        if lease.cause in (_DRAINED, leases.SURPLUS):
            lease.cause = _OUTDATED  # so that it stays shut
    if settings.max_machines > fleet.pool.settings.max_machines:
        _reopen(state, fleet, leases.SURPLUS)


def _reopen(state: State, fleet: Fleet, cause: str) -> None:
    """Any that are then over the limit are drained again before they get a job."""
    for lease in fleet.leases.values():
        if lease.stage is Stage.DRAINING and lease.cause == cause:
            lease.stage, lease.cause = Stage.RUNNING, None
            leases.save(state, lease)


def _found(state: State, settings: PoolSettings, queue_id: int) -> None:
    """A name keeps its ledger, so that deleting a pool and making it again resets no budget."""
    namesake = next((pool.id for pool in state.pools.values() if pool.name == settings.name), None)
    pool_id = namesake or max(state.pools, default=0) + 1
    launches = state.pools[namesake].launches if namesake else 0
    pool = Pool(
        id=pool_id,
        settings=settings,
        queue_id=queue_id,
        offers=(),
        created_at=state.now,
        launches=launches,
        revision=state.pools[namesake].revision if namesake else 0,
    )
    state.pools[pool_id] = pool
    state.fleets[pool_id] = Fleet(pool, past=state.old_ledgers.pop(pool_id, []))


def _replace_secrets(state: State, owner: str, table: str, sealed: Mapping[str, str]) -> None:
    for key in [key for key in state.secrets if key[0] == owner and key[1].startswith(f"{table}.")]:
        del state.secrets[key]
        state.changes.secrets[key] = None
    for name, ciphertext in sealed.items():
        secret = Secret(
            owner=owner, name=f"{table}.{name}", ciphertext=ciphertext, updated_at=state.now
        )
        state.secrets[owner, secret.name] = state.changes.secrets[owner, secret.name] = secret


def _forget_failures(fleet: Fleet) -> None:
    pool = fleet.pool
    pool.failures, pool.retry_at, pool.sold_out = 0, 0.0, {}
    pool.shortfalls = {}
    pool.note_error(None)
    if pool.list_error:
        fleet.listed_at = None  # New keys may have mended it, so ask at once.
