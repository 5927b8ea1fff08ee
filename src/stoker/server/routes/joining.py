"""What a pool's new machine asks for before it has a worker."""

import asyncio
import hmac
from typing import Any

from fastapi import APIRouter, Response

from stoker.engine import access
from stoker.engine.state import State
from stoker.errors import Unauthorised
from stoker.model.access import Caller, Role
from stoker.model.pools import STARTING
from stoker.protocol.pools import JoinBody
from stoker.providers.base import find_provider
from stoker.server.pools import packaging
from stoker.server.routes.context import Machine, Services
from stoker.server.routes.replies import respond

router = APIRouter(tags=["pools"])


@router.post("/join", response_model=dict[str, Any])
async def join(body: JoinBody, services: Services) -> Response:
    """Trades a launch's code for a worker's token, once. The same request may be repeated."""
    if not services.writer.uncommitted_state.lease(body.id) or not hmac.compare_digest(
        body.code, services.drivers.code_for(body.id)
    ):
        raise Unauthorised("That code is not for any machine that this server is starting.")
    grant = await services.writer.apply(lambda state: _admit(state, body))
    return respond(grant | {"requirements": packaging.requirements()})


@router.get("/package", response_class=Response)
async def package(_: Machine, abi: str = "") -> Response:
    """This server's own Stoker, as a .tar.gz for site-packages."""
    return Response(await asyncio.to_thread(packaging.package, abi), media_type="application/gzip")


def _admit(state: State, body: JoinBody) -> dict[str, Any]:
    lease = state.lease(body.id)
    earlier = {token.digest for token in state.tokens.values() if token.name == body.id}
    is_anothers = body.digest in state.tokens and not earlier
    if lease is None or lease.stage not in STARTING or earlier - {body.digest} or is_anothers:
        raise Unauthorised("That code has been used.")
    settings, offer = state.pools[lease.pool_id].settings, lease.offer
    if not earlier:
        access.create_token(
            state, Caller(settings.name, Role.WORKER), lease.id, Role.WORKER, body.digest
        )
    kind = find_provider(settings.provider)
    is_sized = kind.shares_hosts or not kind.is_remote
    return {
        "gpus": offer.shape.gpus,
        "cpus": offer.shape.cpus if is_sized else None,
        "memory_bytes": offer.shape.memory_bytes if is_sized else None,
        "is_part_of_a_host": kind.shares_hosts,
        "lifetime_s": offer.lifetime_s,
        "wind_down_s": offer.timing.wind_down_s,
        "idle_limit_s": settings.idle_limit_s,
        "startup_script": settings.startup_script,
        "labels": settings.labels,
        "worker": settings.worker,
    }
