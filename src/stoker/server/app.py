"""Puts the server together."""

import gc
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from stoker import __version__
from stoker.aio import race
from stoker.errors import (
    Forbidden,
    StokerError,
    Unauthorised,
)
from stoker.home import Home
from stoker.interpreter import missing_installation
from stoker.metrics.history import History
from stoker.protocol import worker as worker_protocol
from stoker.server.auth.browsers import Browsers
from stoker.server.auth.identity import Identify
from stoker.server.auth.vault import Vault
from stoker.server.housekeeping import keep_expiring, watch_workers
from stoker.server.limits.bodies import LimitBodies, lift_body_limit
from stoker.server.limits.rates import Rates
from stoker.server.listeners import Listener, Listeners
from stoker.server.monitoring.recorder import Recorder
from stoker.server.notifying.delivery import deliver
from stoker.server.pacing import Pacer
from stoker.server.pools.drivers import PoolDrivers
from stoker.server.refusals import reply_to
from stoker.server.routes import (
    access,
    calls,
    embeds,
    files,
    hosts,
    job_commands,
    job_queries,
    joining,
    live,
    logs,
    measures,
    pages,
    pool_saving,
    pools,
    projects,
    queues,
    reservations,
    results,
    sessions,
    streams,
    sweeps,
    workers,
)
from stoker.server.routes.context import ServerParts
from stoker.server.routes.replies import respond
from stoker.server.storage import Files
from stoker.server.streams import Streams, hang_up
from stoker.server.tunnels.hosts import HostKeepers
from stoker.server.tunnels.ssh import Tunnels
from stoker.server.workers.assignments import assignment_of
from stoker.server.workers.links import Links
from stoker.server.writer import Writer
from stoker.settings import Settings
from stoker.store.reading import Reader
from stoker.store.store import Store


def create_app(services: ServerParts) -> FastAPI:
    app = FastAPI(
        title="Stoker",
        version=__version__,
        docs_url=None,  # These pages load their scripts from a CDN.
        redoc_url=None,
        # The daemon inherits a user's environment, which must not be able to turn on exporting.
        # A FastAPI that has no telemetry ignores the argument.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={
            StokerError: _explain_error,
            RequestValidationError: _explain_invalid,
            ClientDisconnect: _explain_hang_up,
            Exception: _explain_crash,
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
        await hang_up(websocket)  # Some releases of uvicorn leave it open.

    described = [Depends(HTTPBearer(auto_error=False))]  # `Identify` does the checking.
    for routes in (
        job_commands,
        sweeps,
        job_queries,
        logs,
        streams,
        files,
        calls,
        queues,
        projects,
        reservations,
        workers,
        hosts,
        measures,
        results,
        access,
        sessions,
        live,
        embeds,
        pools,
        pool_saving,
        joining,
    ):
        app.include_router(routes.router, prefix="/api/v1", dependencies=described)
    unlimited = [*described, Depends(lift_body_limit)]
    for uploads in (files.uploads, calls.uploads):
        app.include_router(uploads, prefix="/api/v1", dependencies=unlimited)
    app.include_router(measures.prometheus, dependencies=described)
    app.include_router(embeds.public)
    app.include_router(streams.sockets)
    pages.add_to(app)
    return app


async def serve(
    sockets: list[Listener], store: Store, settings: Settings, home: Home, personal: bool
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
    listeners = Listeners(sockets, Path(home.run, "dashboard-port"))
    if personal:
        listeners.reopen()
    recorder = Recorder(writer, History(home.history), 5 * settings.sample_interval)
    links.on_report = recorder.young_jobs.note_report
    tunnels = Tunnels(Path(home.run, "tunnels"), listeners)
    drivers = PoolDrivers(
        writer, vault, listeners, tunnels, settings.public_url, deployment, Path(home.root, "pools")
    )
    rates = Rates(settings)
    services = ServerParts(
        writer,
        links,
        Streams(writer, links),
        recorder,
        stored,
        vault,
        browsers,
        listeners,
        drivers,
        HostKeepers(writer, vault, tunnels, deployment),
        rates,
        Pacer(writer),
        settings,
        personal,
    )
    app = Identify(
        LimitBodies(create_app(services), settings.body_limit, rates), writer, browsers, rates
    )
    services.hosts.start_all()
    await race(
        writer.run(),
        recorder.run(),
        watch_workers(services),
        keep_expiring(services),
        listeners.serve(pages.answering_unknown_pages(app), settings),
        drivers.run(),
        deliver(services),
    )


async def _explain_error(request: Request, error: StokerError) -> Response:
    services: ServerParts = request.app.state.services
    if isinstance(error, Unauthorised):
        return reply_to(services.rates.count_bad_token(request, error), is_about_token=True)
    if isinstance(error, Forbidden):
        detail = f"{request.method} {request.url.path}: {error}"
        with suppress(StokerError):
            await services.act(request.state.caller, "refused", detail, lambda _: None)
    return reply_to(error)


async def _explain_crash(_: Request, __: Exception) -> Response:
    detail = missing_installation() or "The server failed unexpectedly. Its log has the cause."
    return respond({"detail": detail}, 500)


async def _explain_hang_up(_: Request, __: Exception) -> Response:
    return respond({"detail": "The upload was broken off."}, 400)


async def _explain_invalid(_: Request, error: RequestValidationError) -> Response:
    """Names the first faults. FastAPI's own reply would echo the request, environment and all."""
    faults = [
        f"{'.'.join(map(str, fault['loc'][1:]))[:200] or 'body'}: "
        + ("It has a character that it cannot take" if "pattern" in fault["type"] else fault["msg"])
        for fault in error.errors()[:3]
    ]
    return respond({"detail": f"The request is not valid. {'; '.join(faults)}."}, 422)
