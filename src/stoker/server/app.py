"""Puts the server together."""

import gc
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker import __version__
from stoker.aio import race
from stoker.errors import (
    Forbidden,
    NeedsSnapshot,
    NotFound,
    Refused,
    StokerError,
    TooLarge,
    Unauthorised,
)
from stoker.home import Home
from stoker.metrics.history import History
from stoker.model.limits import MAX_REQUEST_BYTES
from stoker.model.units import format_size
from stoker.protocol import worker as worker_protocol
from stoker.server import webhooks
from stoker.server.auth.browsers import Browsers
from stoker.server.auth.identity import Identify
from stoker.server.auth.vault import Vault
from stoker.server.housekeeping import keep_expiring, watch_workers
from stoker.server.listeners import Doors, Listener
from stoker.server.monitoring.recorder import Recorder
from stoker.server.pools.drivers import Fleets
from stoker.server.routes import (
    access,
    calls,
    embeds,
    files,
    job_commands,
    job_queries,
    joining,
    live,
    logs,
    measures,
    pages,
    pools,
    queues,
    sessions,
    sweeps,
    workers,
)
from stoker.server.routes.context import Services, respond
from stoker.server.storage import Files, NoRoom
from stoker.server.workers.assignments import assignment_of
from stoker.server.workers.links import Links
from stoker.server.writer import Writer
from stoker.settings import Settings
from stoker.store.reading import Reader
from stoker.store.store import Store

_STATUSES = {
    Unauthorised: 401,
    Forbidden: 403,
    NotFound: 404,
    NeedsSnapshot: 409,
    TooLarge: 413,
    Refused: 400,
    NoRoom: 507,
    StokerError: 503,
}


def create_app(services: Services) -> FastAPI:
    app = FastAPI(
        title="Stoker",
        version=__version__,
        docs_url=None,  # These pages load their scripts from a CDN.
        redoc_url=None,
        max_body_size=MAX_REQUEST_BYTES,
        # The daemon inherits a user's environment, which must not be able to turn on exporting.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={
            StokerError: _explain_error,
            RequestValidationError: _explain_invalid,
            ClientDisconnect: _explain_hang_up,
            413: _explain_too_large,
        },
    )
    app.state.services = services
    app.state.transfers = {}

    # These come first, since a router is compiled when a request first passes it.
    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok", "version": __version__}

    @app.websocket(worker_protocol.PATH)
    async def link(websocket: WebSocket) -> None:
        await services.links.serve(websocket)

    described = [Depends(HTTPBearer(auto_error=False))]  # `Identify` does the checking.
    for routes in (
        job_commands,
        sweeps,
        job_queries,
        logs,
        files,
        calls,
        queues,
        workers,
        measures,
        access,
        sessions,
        live,
        embeds,
        pools,
        joining,
    ):
        app.include_router(routes.router, prefix="/api/v1", dependencies=described)
    for uploads in (files.uploads, calls.uploads):
        app.include_router(uploads, prefix="/api/v1", dependencies=described)
    app.include_router(measures.prometheus, dependencies=described)
    app.include_router(embeds.public)
    pages.add_to(app)
    return app


async def serve(
    listeners: list[Listener], store: Store, settings: Settings, home: Home, personal: bool
) -> None:
    """Runs until the process is killed, which is safe at any moment."""
    # By default a busy loop keeps the interpreter from the commit thread for 5 ms at a time.
    sys.setswitchinterval(0.0005)
    writer = Writer(store, settings)
    gc.freeze()  # A full collection stops everything, for longer with each job that it walks.
    stored = Files(home.root if personal else settings.data_dir or home.root)
    vault = Vault(stored.key)
    assign = partial(assignment_of, vault=vault, settings=settings)
    deployment = store.read(Reader.deployment_id)
    links = Links(writer, stored, settings, deployment, assign)
    browsers = Browsers(deployment, settings.public_url)
    doors = Doors(listeners, Path(home.run, "dashboard-port"))
    if personal:
        doors.reopen()
    recorder = Recorder(writer, History(home.history), 5 * settings.sample_interval)
    fleets = Fleets(writer, vault, doors, settings.public_url, deployment, Path(home.root, "pools"))
    services = Services(
        writer, links, recorder, stored, vault, browsers, doors, fleets, settings, personal
    )
    app = Identify(partial(_refuse_large, create_app(services)), writer, browsers)
    await race(
        writer.run(),
        recorder.run(),
        watch_workers(services),
        keep_expiring(services),
        doors.serve(app),
        fleets.run(),
        webhooks.deliver(writer),
    )


async def _explain_error(request: Request, error: StokerError) -> Response:
    if isinstance(error, Forbidden):
        detail = f"{request.method} {request.url.path}: {error}"
        with suppress(StokerError):
            served: Services = request.app.state.services
            await served.act(request.state.caller, "refused", detail, lambda _: None)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return respond({"detail": str(error)}, status)


async def _explain_hang_up(_: Request, __: Exception) -> Response:
    return respond({"detail": "The upload was broken off."}, 400)


async def _explain_too_large(*_: object) -> Response:
    return respond({"detail": f"The request is over {format_size(MAX_REQUEST_BYTES)}."}, 413)


async def _refuse_large(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """The framework's own answer to a stated length names no limit. Uploads have theirs."""
    length = int(Headers(scope=scope).get("content-length", 0))
    is_large = length > MAX_REQUEST_BYTES and scope.get("method") != "PUT"
    await (await _explain_too_large() if is_large else app)(scope, receive, send)


async def _explain_invalid(_: Request, error: RequestValidationError) -> Response:
    """The default reply echoes the request, environment and all."""
    faults = [
        f"{'.'.join(map(str, fault['loc'][1:])) or 'body'}: {fault['msg']}"
        for fault in error.errors()[:3]
    ]
    return respond({"detail": f"The request is not valid. {'; '.join(faults)}."}, 422)
