"""Makes the calls to providers that `stoker.scaling` asks for. Scheduling never waits for one."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stoker.engine.state import State
from stoker.errors import Refused, StokerError
from stoker.model.pools import Lease, Offer, Pool, PoolSettings, Sighting, dollars
from stoker.model.words import printable
from stoker.protocol.pools import checked
from stoker.providers.base import Context, Launch, LaunchRefused, Provider, find_provider
from stoker.scaling import leases, provider_calls
from stoker.server.auth.vault import Vault
from stoker.server.listeners import Listeners
from stoker.server.pools.prices import at_own_price, raise_understated
from stoker.server.tunnels.machines import MACHINES_URL, MachineTunnels
from stoker.server.tunnels.ssh import Tunnels
from stoker.server.writer import Writer

T = TypeVar("T")

_LOOK_S = 0.25
_REPRICE_S = 3600


def pool_secrets(state: State, pool: Pool, table: str, vault: Vault) -> dict[str, str]:
    found = (secret for (owner, _), secret in state.secrets.items() if owner == pool.secrets_owner)
    return {
        s.name.partition(".")[2]: vault.open(s.ciphertext)
        for s in found
        if s.name.startswith(f"{table}.")
    }


@dataclass(slots=True)
class PoolDrivers:
    writer: Writer
    vault: Vault
    listeners: Listeners
    tunnels: Tunnels
    public_url: str | None
    deployment: str
    folder: Path

    async def run(self) -> None:
        drivers: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                async with self.writer.last_known_state() as state:
                    turn_ended = self.writer.turn_ended
                    drivers = {key: task for key, task in drivers.items() if not task.done()}
                    for pool_id in state.fleets.keys() - drivers.keys():
                        drivers[pool_id] = tasks.create_task(_Driver(self, pool_id).run())
                await turn_ended.wait()

    def open(
        self, settings: PoolSettings, credentials: Mapping[str, str], pool_id: int
    ) -> Provider[Any]:
        kind, tag = find_provider(settings.provider), f"{self.deployment}-{pool_id}"
        options = checked(kind.options_type, settings.options, prefix=f"{settings.provider}.")
        return kind(
            Context(settings=settings, credentials=credentials, tag=tag, folder=self.folder / tag),
            options,
        )

    def find_offers(self, settings: PoolSettings, credentials: Mapping[str, str]) -> list[Offer]:
        """Asks the provider what it can launch, which also checks settings and credentials.

        It blocks.
        """
        try:
            with closing(self.open(settings, credentials, 0)) as provider:
                return at_own_price(provider.offers(), settings)
        except Refused:
            raise
        except Exception as error:  # noqa: BLE001 - a provider's own kinds are not known here
            raise Refused(
                f"The provider {settings.provider} cannot be used: {_in_words(error)}"
            ) from None

    def code_for(self, lease_id: str) -> str:
        return self.vault.sign(f"join {self.deployment} {lease_id}")


class _Driver:
    def __init__(self, drivers: PoolDrivers, pool_id: int) -> None:
        self._drivers, self._writer, self._pool_id = drivers, drivers.writer, pool_id
        self._thread = ThreadPoolExecutor(1, f"pool-{pool_id}")
        self._provider: Provider[Any] | None = None
        self._priced_at = time.monotonic()
        tag = f"{drivers.deployment}-{pool_id}"
        self._tunnels = MachineTunnels(drivers.tunnels, drivers.vault, tag, self._say)
        state = drivers.writer.uncommitted_state
        if state.pools[pool_id].created_at < state.loaded_at:  # Its prices may be of any age.
            self._priced_at = -math.inf

    async def run(self) -> None:
        with suppress(StokerError, ImportError):  # Its first call will show what is wrong.
            await self._writer.apply(partial(raise_understated, pool_id=self._pool_id))
        while (
            fleet := self._writer.uncommitted_state.fleets.get(self._pool_id)
        ) or await self._is_still_on_record():
            if fleet and provider_calls.due(fleet, time.time()):
                with suppress(StokerError):  # The database is down. The call will be due again.
                    if call := await self._writer.apply(
                        partial(provider_calls.prepare, pool_id=self._pool_id)
                    ):
                        answer = await self._make(fleet.pool, call)
                        await self._writer.apply(
                            partial(provider_calls.conclude, pool_id=self._pool_id, answer=answer)
                        )
                        continue
            await asyncio.sleep(_LOOK_S)
        self._tunnels.keep(())
        if self._provider:
            with suppress(Exception):  # The pool is gone, and has nowhere to show an error.
                await self._on_thread(self._provider.clean_up)
            await self._on_thread(self._provider.close)
        self._thread.shutdown()

    async def _is_still_on_record(self) -> bool:
        """Whether the pool exists once the turn is over.

        A failed commit may have undone its deletion.
        """
        async with self._writer.last_known_state() as state:
            return self._pool_id in state.fleets

    async def _make(self, pool: Pool, call: provider_calls.Call) -> Callable[[State], None]:
        """Makes the call, and returns the command that applies its answer."""
        verb, lease = call
        try:
            provider = await self._open(pool)
            if lease is None:
                await self._reprice(provider)
                sightings = await self._on_thread(provider.machines)
                self._tunnels.keep(filter(self._has_door, sightings))
                return partial(provider_calls.listed, pool_id=pool.id, sightings=sightings)
            if verb == "terminate":
                return partial(
                    provider_calls.terminated,
                    lease_id=lease.id,
                    output=await self._on_thread(partial(_terminate, provider, lease)),
                )
            provider_id = await self._on_thread(
                partial(provider.launch, self._order(provider, lease))
            )
            return partial(provider_calls.launched, lease_id=lease.id, provider_id=provider_id)
        except Exception as error:  # noqa: BLE001 - a provider's own kinds are not known here
            words = _in_words(error)
            if lease is None:
                return partial(provider_calls.list_failed, pool_id=pool.id, error=words)
            if verb == "launch" and isinstance(error, LaunchRefused | Refused):
                is_shortage = isinstance(error, LaunchRefused) and error.is_shortage
                return partial(
                    provider_calls.refused, lease_id=lease.id, error=words, is_shortage=is_shortage
                )
            return partial(provider_calls.unanswered, lease_id=lease.id, verb=verb, error=words)

    async def _open(self, pool: Pool) -> Provider[Any]:
        if self._provider is None or self._provider.settings is not pool.settings:
            if old := self._provider:
                await self._on_thread(old.close)
            keys = pool_secrets(
                self._writer.uncommitted_state, pool, "credentials", self._drivers.vault
            )
            self._provider = await self._on_thread(
                partial(self._drivers.open, pool.settings, keys, pool.id)
            )
        return self._provider

    async def _reprice(self, provider: Provider[Any]) -> None:
        if time.monotonic() < self._priced_at + _REPRICE_S:
            return
        self._priced_at = time.monotonic()
        with suppress(Exception):  # The last prices stand.
            offers = at_own_price(await self._on_thread(provider.offers), provider.settings)
            await self._writer.apply(partial(self._take_offers, provider.settings, offers))

    def _take_offers(self, settings: PoolSettings, offers: list[Offer], state: State) -> None:
        pool = state.pools[self._pool_id]
        if offers and pool.settings == settings:
            before, now = (max(o.hourly_price for o in some) for some in (pool.offers, offers))
            if now > before:
                text = f"A machine now costs up to {dollars(now)} an hour, from {dollars(before)}."
                leases.say(state, pool, text, "warning")
            pool.offers = tuple(offers)
            leases.save_pool(state, pool)

    def _order(self, provider: Provider[Any], lease: Lease) -> Launch:
        drivers = self._drivers
        join = {
            "id": lease.id,
            "code": drivers.code_for(lease.id),
            "url": drivers.public_url if provider.is_remote else drivers.listeners.web_address(),
            "certificate": drivers.listeners.own_certificate,
            "join_by": lease.join_by,
        }
        if not lease.offer.has_door:
            return Launch(id=lease.id, offer=lease.offer, join=join)
        join |= {"url": MACHINES_URL, "certificate": None}
        door = self._tunnels.door_for(lease.id)
        return Launch(id=lease.id, offer=lease.offer, join=join, door=door)

    def _has_door(self, sighting: Sighting) -> bool:
        lease = self._writer.uncommitted_state.lease(sighting.launch_id)
        return bool(lease and lease.offer.has_door)

    async def _say(self, text: str) -> None:
        await self._writer.apply(lambda state: leases.say(state, state.pools[self._pool_id], text))

    async def _on_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(function))


def _terminate(provider: Provider[Any], lease: Lease) -> str | None:
    assert lease.provider_id
    output = None
    with suppress(Exception):  # The want of its output must not keep a machine alive.
        output = provider.output(lease.provider_id) if lease.has_failed else None
    provider.terminate(lease.provider_id)
    return output


def _in_words(error: Exception) -> str:
    return printable(" ".join(str(error).split())[:500] or type(error).__name__)
