"""Routes for pools."""

from typing import Annotated

import tomli_w
from fastapi import APIRouter, Query, Response

from stoker.engine.state import State
from stoker.model.pools import Level
from stoker.protocol.pools import (
    ConsoleView,
    LeaseView,
    PoolChangesBody,
    PoolView,
)
from stoker.scaling import commands
from stoker.server.pools.files import as_file
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond, respond_with_list, to_json
from stoker.server.views.jobs import timestamp
from stoker.server.views.pools import lease_view, pool_view
from stoker.store.reading import ConsoleFilter
from stoker.store.rows import Values

router = APIRouter(prefix="/pools", tags=["pools"])


@router.get("", response_model=list[PoolView])
async def list_pools(caller: Viewer, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        vault = services.vault if caller.is_admin else None
        return respond([pool_view(state, fleet, vault) for fleet in state.fleets.values()])


@router.get("/{name}", response_model=PoolView)
async def show_pool(caller: Viewer, name: str, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        vault = services.vault if caller.is_admin else None
        return respond(pool_view(state, state.fleet(name), vault))


@router.get("/{name}/file", response_class=Response)
async def export_pool(_: Admin, name: str, services: Services) -> Response:
    """Its settings as a TOML file, without its secrets."""
    async with services.writer.committed_state() as state:
        pool = state.fleet(name).pool
        table = as_file(pool.settings, state.queues[pool.queue_id].name)
    headers = {"Content-Disposition": f'attachment; filename="{pool.name}.toml"'}
    return Response(tomli_w.dumps(table, multiline_strings=True), 200, headers, "application/toml")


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
        return pool_view(state, fleet, services.vault)

    detail = f"{name}: {body.model_dump_json(exclude_none=True)}"
    return respond(await services.act(caller, "pool set", detail, change))


@router.post("/{name}/drain", response_model=PoolView)
async def drain_pool(caller: Admin, name: str, services: Services) -> Response:
    """Pauses it. Its machines take no more jobs, and end with those that they have."""

    def drain(state: State) -> PoolView:
        commands.drain(state, fleet := state.fleet(name))
        return pool_view(state, fleet, services.vault)

    return respond(await services.act(caller, "pool drain", name, drain))


@router.delete("/{name}", response_model=PoolView)
async def delete_pool(
    caller: Admin, name: str, services: Services, force: bool = False
) -> Response:
    """Its jobs are stopped and queued again. It is listed until all of its machines are gone.

    With `force` it goes at once, without its provider.
    """

    def delete(state: State) -> PoolView:
        commands.delete(state, fleet := state.fleet(name))
        left = commands.abandon(state, fleet) if force else []
        abandoned = [lease_view(state, lease) for lease in left]
        return {**pool_view(state, fleet, services.vault), "abandoned": abandoned}

    def detail(view: PoolView) -> str:
        left = " ".join(one["provider_id"] or one["id"] for one in view["abandoned"])
        return f"{name}, by force, leaving {left or 'nothing'}" if force else name

    return respond(await services.act(caller, "pool delete", detail, delete))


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
    before: Annotated[int, Query(ge=1, le=2**31 - 1)] = 2**31 - 1,
    level: Annotated[Level, Query(description="Leave out lines below this.")] = "debug",
    text: Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")] = "",
) -> Response:
    """The latest lines with an id between `after` and `before`, the oldest first."""
    wanted = ConsoleFilter(services.writer.uncommitted_state.fleet(name).pool.id, level, text)
    ids = await services.pacer.scan(
        lambda reader: reader.latest_console_ids(
            wanted, range(min(after + 1, before), before), limit
        )
    )
    pages = services.pacer.rows(ids, lambda reader, rest, n: reader.console_lines(wanted, rest, n))
    return await respond_with_list([to_json(_console_view(row)) for row in p] async for p in pages)


def _console_view(row: Values) -> ConsoleView:
    return ConsoleView(id=row["id"], at=timestamp(row["at"]), level=row["level"], text=row["text"])
