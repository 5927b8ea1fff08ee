"""Routes that check a pool's settings, quote its cost and save it."""

import asyncio
import socket
from urllib.parse import urlsplit

from fastapi import APIRouter, Response

from stoker.errors import Refused
from stoker.model.pools import Offer, PoolSettings, dollars
from stoker.protocol.pools import (
    ImportedView,
    PoolBody,
    PoolTextBody,
    SavedPoolView,
)
from stoker.providers.base import find_provider
from stoker.scaling import commands
from stoker.scaling.money import least_time_s
from stoker.server.pools.drivers import pool_secrets
from stoker.server.pools.files import parse_pool, read_pools
from stoker.server.routes.context import Admin, Services
from stoker.server.routes.replies import respond
from stoker.server.views.pools import offer_view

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
