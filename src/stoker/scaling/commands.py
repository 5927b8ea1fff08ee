"""Creating, changing, pausing and deleting pools."""

from collections.abc import Mapping, Sequence

from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.access import Secret
from stoker.model.pools import Fleet, Offer, Pool, PoolSettings
from stoker.scaling import leases

# Machines that were started under another value of one of these could no longer be found.
_PLACES = ("region", "endpoint_url", "address", "cluster", "namespace", "context", "kubeconfig")


def review(state: State, settings: PoolSettings, is_new: bool) -> None:
    state.queue(settings.queue)
    if is_new:
        if any(fleet.pool.name == settings.name for fleet in state.fleets.values()):
            raise Refused(
                f"There is already a pool named {settings.name}. Use `stoker pool update`."
            )
        return
    fleet = state.fleet(settings.name)
    before = fleet.pool.settings
    moved = [key for key in _PLACES if before.options.get(key) != settings.options.get(key)]
    moved += ["provider"] if before.provider != settings.provider else []
    if moved and fleet.leases:
        raise Refused(f"The pool's {moved[0]} cannot change while it has machines. Pause it first.")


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
    if settings.budget != pool.settings.budget:
        pool.warned_in = None
    pool.settings, pool.queue_id, pool.offers, pool.shapes = settings, queue_id, tuple(offers), {}
    _forget_failures(pool)
    for lease in fleet.leases.values():
        if settings.budget is None and lease.cause is None:
            lease.paid_until = None
            leases.save(state, lease)
        if worker := state.workers.get(lease.id):
            state.subscribe_queues(worker)
    for table, secrets in sealed.items():
        _replace_secrets(state, pool.secrets_owner, table, secrets)
    leases.save_pool(state, pool)
    leases.say(state, pool, "Created." if is_new else "Its settings were changed.")
    return fleet


def set_paused(state: State, fleet: Fleet, paused: bool) -> None:
    pool = fleet.pool
    pool.paused = paused
    if not paused:
        _forget_failures(pool)
    leases.save_pool(state, pool)
    leases.say(state, pool, "Paused: it launches nothing." if paused else "Resumed.")


def set_debugging(state: State, fleet: Fleet, is_debugging: bool) -> None:
    fleet.pool.is_debugging = is_debugging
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


def _forget_failures(pool: Pool) -> None:
    pool.failures, pool.retry_at, pool.last_error, pool.sold_out = 0, 0.0, None, {}
