"""Routes for pools."""

import asyncio
import socket
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Query, Response

from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.pools import Offer, PoolSettings, dollars
from stoker.protocol.pools import (
    ConsoleView,
    ImportedView,
    LeaseView,
    PoolBody,
    PoolChangesBody,
    PoolTextBody,
    PoolView,
    SavedPoolView,
)
from stoker.providers.base import find_provider
from stoker.scaling import commands
from stoker.scaling.money import least_time_s
from stoker.server.pools.drivers import pool_secrets
from stoker.server.pools.files import parse_pool, read_pools
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond, respond_with_list, to_json
from stoker.server.views.jobs import timestamp
from stoker.server.views.pools import lease_view, offer_view, pool_view
from stoker.store.rows import Values

router = APIRouter(prefix="/pools", tags=["pools"])


@router.get("", response_model=list[PoolView])
async def list_pools(caller: Viewer, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond(
            [pool_view(state, fleet, caller.is_admin) for fleet in state.fleets.values()]
        )


@router.post("", response_model=SavedPoolView, status_code=201)
async def create_pool(caller: Admin, body: PoolBody, services: Services) -> Response:
    """Its provider, credentials and machine type are checked first."""
    return respond(await _save(caller, body, services, None), 200 if body.dry_run else 201)


@router.post("/import", response_model=ImportedView)
async def import_file(_: Admin, body: PoolTextBody) -> Response:
    """Reads a pool's TOML, or the YAML of ClearML's AWS autoscaler. Nothing is created."""
    return respond(read_pools(body.text.removeprefix("\N{BYTE ORDER MARK}")))


@router.get("/{name}", response_model=PoolView)
async def show_pool(caller: Viewer, name: str, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond(pool_view(state, state.fleet(name), caller.is_admin))


@router.put("/{name}", response_model=SavedPoolView)
async def update_pool(caller: Admin, name: str, body: PoolBody, services: Services) -> Response:
    """Replaces its settings. Tables of secrets that are left out stay as they are."""
    return respond(await _save(caller, body, services, name))


@router.patch("/{name}", response_model=PoolView)
async def change_pool(
    caller: Admin, name: str, body: PoolChangesBody, services: Services
) -> Response:
    """Pause or resume it, or set the level of its console."""

    def change(state: State) -> PoolView:
        fleet = state.fleet(name)
        if body.paused is not None:
            commands.set_paused(state, fleet, body.paused)
        if body.level is not None:
            commands.set_debugging(state, fleet, body.level == "debug")
        return pool_view(state, fleet, for_admin=True)

    detail = f"{name}: {body.model_dump_json(exclude_none=True)}"
    return respond(await services.act(caller, "pool set", detail, change))


@router.delete("/{name}", response_model=PoolView)
async def delete_pool(caller: Admin, name: str, services: Services) -> Response:
    """Its jobs are stopped and queued again. It is listed until all of its machines are gone."""

    def delete(state: State) -> PoolView:
        commands.delete(state, fleet := state.fleet(name))
        return pool_view(state, fleet, for_admin=True)

    return respond(await services.act(caller, "pool delete", name, delete))


@router.get("/{name}/ledger", response_model=list[LeaseView])
async def ledger(_: Viewer, name: str, services: Services) -> Response:
    """Every machine of this billing cycle at least, with its time and its cost."""
    async with services.writer.committed_state() as state:
        fleet = state.fleet(name)
        leases = [*fleet.past, *fleet.leases.values()]
    views = (to_json(lease_view(state, lease)) for lease in leases)
    return await respond_with_list(services.pacer.walk(views))


@router.get("/{name}/console", response_model=list[ConsoleView])
async def console(
    _: Admin,
    name: str,
    services: Services,
    after: Annotated[int, Query(ge=0, le=2**31 - 1)] = 0,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 200,
) -> Response:
    pool_id = services.writer.uncommitted_state.fleet(name).pool.id
    ids = await services.writer.query(lambda r: r.latest_console_ids(pool_id, after, limit))
    pages = services.pacer.rows(ids, lambda reader, rest, n: reader.console_lines(pool_id, rest, n))
    return await respond_with_list([to_json(_console_view(row)) for row in p] async for p in pages)


def _console_view(row: Values) -> ConsoleView:
    return ConsoleView(id=row["id"], at=timestamp(row["at"]), level=row["level"], text=row["text"])


async def _save(
    caller: Admin, body: PoolBody, services: Services, name: str | None
) -> SavedPoolView:
    file, settings = parse_pool(body.settings)
    if name not in (None, file.name):
        raise Refused(f"The settings name the pool {file.name}, and a pool cannot be renamed.")
    state, is_new = services.writer.uncommitted_state, name is None
    commands.review(state, settings, is_new)

    def stored(table: str) -> dict[str, str]:
        pool = None if is_new else state.fleet(file.name).pool
        return pool_secrets(state, pool, table, services.vault) if pool else {}

    tables = file.secrets()
    if body.keep_secrets:
        tables = {table: stored(table) | given for table, given in tables.items()}
    credentials = tables.get("credentials", stored("credentials"))
    notes = await asyncio.to_thread(_check_address, settings, services.settings.public_url)
    offers = await asyncio.to_thread(services.drivers.find_offers, settings, credentials)
    if not body.dry_run:
        sealed = {
            table: {key: services.vault.seal(value) for key, value in secrets.items()}
            for table, secrets in tables.items()
        }
        await services.act(
            caller,
            "pool create" if is_new else "pool update",
            file.name,
            lambda state: commands.store(state, settings, offers, sealed, is_new),
        )
    return SavedPoolView(
        name=file.name,
        offer=offer_view(settings, offers),
        notes=notes + _on_budget(settings, offers[0]),
    )


def _check_address(settings: PoolSettings, public_url: str | None) -> list[str]:
    if not find_provider(settings.provider).is_remote:
        return []
    if public_url is None:
        raise Refused(
            "This pool's machines need the server's address. Set public_url in its config.toml, "
            "and restart it."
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


def _on_budget(settings: PoolSettings, offer: Offer) -> list[str]:
    least = least_time_s(offer) * offer.hourly_price / 3600
    if settings.budget is None:
        return ["It has no budget."] if offer.hourly_price else []
    if not offer.hourly_price:
        return ["Its machines have no price, so its budget limits nothing. Set hourly_price."]
    return [f"Its budget cannot pay for a machine, which needs {dollars(least)}."] * (
        settings.budget < least
    )
