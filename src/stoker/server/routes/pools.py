"""Routes for pools."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from stoker.engine.state import State
from stoker.protocol.pools import (
    ConsoleView,
    LeaseView,
    PoolChangesBody,
    PoolView,
)
from stoker.scaling import commands
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond, respond_with_list, to_json
from stoker.server.views.jobs import timestamp
from stoker.server.views.pools import lease_view, pool_view
from stoker.store.rows import Values

router = APIRouter(prefix="/pools", tags=["pools"])


@router.get("", response_model=list[PoolView])
async def list_pools(caller: Viewer, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond(
            [pool_view(state, fleet, caller.is_admin) for fleet in state.fleets.values()]
        )


@router.get("/{name}", response_model=PoolView)
async def show_pool(caller: Viewer, name: str, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond(pool_view(state, state.fleet(name), caller.is_admin))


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
