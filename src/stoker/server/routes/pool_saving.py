"""Routes that check a pool's settings, quote its cost and save it."""

import asyncio
import shutil
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from urllib.parse import urlsplit

from fastapi import APIRouter, Response

from stoker.engine.queues import check_new_name, create_queue
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.pools import LIMITS, Fleet, Offer, PoolSettings, dollars
from stoker.model.units import format_duration
from stoker.model.words import count
from stoker.protocol.pools import (
    SECRET_TABLES,
    ImportedView,
    PoolBody,
    PoolTextBody,
    SavedPoolView,
)
from stoker.providers.base import find_provider
from stoker.scaling import commands
from stoker.scaling.money import least_cost
from stoker.server.auth.vault import Vault
from stoker.server.pools.drivers import pool_secrets
from stoker.server.pools.files import parse_pool, read_pools
from stoker.server.pools.prices import review_own_price
from stoker.server.routes.context import Admin, Services
from stoker.server.routes.replies import respond
from stoker.server.views.pools import offer_view, outage

Tables = dict[str, dict[str, str]]

router = APIRouter(prefix="/pools", tags=["pools"])


@router.post("", response_model=SavedPoolView, status_code=201)
async def create_pool(caller: Admin, body: PoolBody, services: Services) -> Response:
    """Its provider, credentials and machine type are checked first."""
    return respond(await _save(caller, body, services, None), 200 if body.dry_run else 201)


@router.post("/import", response_model=ImportedView)
async def import_file(_: Admin, body: PoolTextBody) -> Response:
    """Reads a pool's TOML, or the YAML of ClearML's AWS autoscaler. Nothing is created."""
    return respond(read_pools(body.text.removeprefix("\N{BYTE ORDER MARK}")))


@router.put("/{name}", response_model=SavedPoolView)
async def update_pool(caller: Admin, name: str, body: PoolBody, services: Services) -> Response:
    """Replaces its settings. Tables of secrets that are left out stay as they are."""
    return respond(await _save(caller, body, services, name))


async def _save(
    caller: Admin, body: PoolBody, services: Services, name: str | None
) -> SavedPoolView:
    file, settings = parse_pool(body.settings)
    if name not in (None, file.name):
        raise Refused(f"The settings name the pool {file.name}, and a pool cannot be renamed.")
    state, is_new = services.writer.uncommitted_state, name is None
    commands.review(state, settings, is_new, body.revision)
    fleet = None if is_new else state.fleet(file.name)
    revision = fleet.pool.revision if fleet else None
    review_own_price(settings, fleet.pool.settings if fleet else None)
    notes = _check_queue(state, settings.queue, body.create_queue)
    stored = partial(_stored_secrets, state, fleet, services.vault)
    tables = _new_secrets(body, file.secrets(), stored)
    offers, doubts = await _find_offers(services, fleet, settings, tables.get("credentials"))
    if offers[0].has_door and not shutil.which("ssh"):
        raise Refused("The server has no `ssh`. Install OpenSSH's client there.")
    if not offers[0].has_door:
        notes += await asyncio.to_thread(_check_address, settings, services.settings.public_url)
    notes += doubts + _on_settings(settings, offers[0])
    notes += _on_cost(settings, offers[0]) + (
        _on_machines(fleet, settings, offers) if fleet else []
    )
    quote = offer_view(settings, offers)
    if body.most_hourly is not None and quote["most_hourly"] > body.most_hourly:
        raise Refused(
            f"It could now cost {dollars(quote['most_hourly'])} an hour, which is more than the "
            f"{dollars(body.most_hourly)} that was quoted. Nothing was saved. Check it again."
        )

    def store(state: State) -> None:
        commands.review(state, settings, is_new, revision)  # The provider may have taken a while.
        if _check_queue(state, settings.queue, body.create_queue):
            create_queue(state, settings.queue)
        commands.store(state, settings, offers, _sealed(tables, services.vault), is_new)

    if not body.dry_run:
        await services.act(caller, "pool create" if is_new else "pool update", file.name, store)
    return SavedPoolView(name=file.name, offer=quote, notes=notes)


def _check_queue(state: State, name: str, may_create: bool) -> list[str]:
    if may_create and all(queue.name != name for queue in state.open_queues()):
        check_new_name(state, name)
        return [f"There is no queue named {name} yet, so one is made."]
    state.queue(name)
    return []


def _stored_secrets(state: State, fleet: Fleet | None, vault: Vault, table: str) -> dict[str, str]:
    return pool_secrets(state, fleet.pool, table, vault) if fleet else {}


def _new_secrets(body: PoolBody, given: Tables, stored: Callable[[str], dict[str, str]]) -> Tables:
    """The tables that replace stored ones."""
    tables = dict(given)
    removed = {tuple(name.split(".", 1)) for name in body.remove_secrets}
    for table in SECRET_TABLES:
        has_removals = any(name[0] == table for name in removed)
        if body.keep_secrets if table in given else has_removals:
            kept = {k: v for k, v in stored(table).items() if (table, k) not in removed}
            tables[table] = kept | given.get(table, {})
    return tables


def _sealed(tables: Tables, vault: Vault) -> Tables:
    return {
        table: {key: vault.seal(value) for key, value in secrets.items()}
        for table, secrets in tables.items()
    }


async def _find_offers(
    services: Services, fleet: Fleet | None, settings: PoolSettings, keys: dict[str, str] | None
) -> tuple[Sequence[Offer], list[str]]:
    """Returns offers and notes. Limits, and keys that have failed, change without the provider."""
    state = services.writer.uncommitted_state
    stored = partial(_stored_secrets, state, fleet, services.vault, "credentials")
    if fleet is None or settings.differences(fleet.pool.settings) - LIMITS:
        return await _ask(services, settings, stored() if keys is None else keys), []
    if keys is None or (not fleet.pool.list_error and keys == stored()):
        return fleet.pool.offers, []
    try:
        return await _ask(services, settings, keys), []
    except Refused as error:
        if not outage(fleet, time.time()):
            raise
        return fleet.pool.offers, [f"Warning: the new credentials are unproven. {error}"]


async def _ask(services: Services, settings: PoolSettings, keys: dict[str, str]) -> list[Offer]:
    patience_s = services.settings.provider_timeout
    try:
        async with asyncio.timeout(patience_s):
            return await asyncio.to_thread(services.drivers.find_offers, settings, keys)
    except TimeoutError:
        raise Refused(
            f"The provider {settings.provider} did not answer within "
            f"{format_duration(patience_s)}. Check that it can be reached from the server."
        ) from None


def _check_address(settings: PoolSettings, public_url: str | None) -> list[str]:
    if not find_provider(settings.provider).is_remote:
        return []
    if public_url is None:
        raise Refused(
            "This pool's machines need the server's address. Set public_url in its config.toml, "
            "and restart it."
            + ' Or set connect = "ssh" under [ec2].'
            * (settings.provider == "ec2")
        )
    address, notes = urlsplit(public_url.partition(",")[0]), []
    try:
        port = address.port or (443 if address.scheme == "https" else 80)
        with socket.create_connection((address.hostname, port), 3) as link:
            if link.getpeername()[0] in ("127.0.0.1", "::1"):
                notes.append(f"Warning: no other machine can reach public_url, {public_url}.")
            elif address.scheme == "http":
                notes.append("Warning: public_url is plain HTTP, so the network can read secrets.")
    except (OSError, ValueError) as error:
        notes.append(f"Warning: the server cannot reach its own public_url, {public_url}: {error}.")
    return notes


def _on_settings(settings: PoolSettings, offer: Offer) -> list[str]:
    notes = []
    if settings.spot and not find_provider(settings.provider).has_spot:
        notes.append(f"Warning: {settings.provider} has no spot machines, so spot does nothing.")
    if settings.start_limit_s < offer.timing.boot_s:
        boot, limit = map(format_duration, (offer.timing.boot_s, settings.start_limit_s))
        notes.append(
            f"Warning: its machines take about {boot} to start, "
            f"but start_limit ends them after {limit}."
        )
    return notes


def _on_cost(settings: PoolSettings, offer: Offer) -> list[str]:
    notes = [f"Warning: {offer.price_warning}"] if offer.price_warning else []
    if settings.budget is None:
        notes += ["It has no budget."] if offer.hourly_price else []
    elif not offer.hourly_price:
        notes += ["Its machines have no price, so its budget limits nothing. Set hourly_price."]
    elif settings.budget < (least := least_cost(offer)):
        notes += [f"Its budget cannot pay for a machine, which needs {dollars(least)}."]
    return notes


def _on_machines(fleet: Fleet, settings: PoolSettings, offers: Sequence[Offer]) -> list[str]:
    if fleet.pool.deleting:
        return ["It is still being deleted."]
    serving = set(fleet.in_service())
    staying = len(serving.difference(commands.outdated(fleet, settings, offers)))
    if not (leaving := len(serving) - min(staying, settings.max_machines)):
        return []
    rate = sum(lease.offer.hourly_price for lease in fleet.leases.values())
    cost = f" Until then it costs up to {dollars(rate)} an hour." if rate else ""
    return [f"It gives back {count(leaving, 'machine')}, once running jobs have ended.{cost}"]
