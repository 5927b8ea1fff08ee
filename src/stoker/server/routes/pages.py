"""The dashboard's own files. They hold no data, so they need no token."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker.server.auth.browsers import PAGES, is_page

WEB = Path(__file__).parents[2] / "web"

_NOT_PAGES = ("/api/", "/metrics", "/healthz", "/openapi.json")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'"
)


def add_to(app: FastAPI) -> None:
    app.mount("/assets", StaticFiles(directory=WEB / "assets", check_dir=False))
    for path in ("/", *(f"/{page}{rest}" for page in PAGES for rest in ("", "/{rest:path}"))):
        app.add_route(path, _page, include_in_schema=False)


def answering_unknown_pages(app: ASGIApp) -> ASGIApp:
    """Gives a browser the dashboard, which says that there is no such page, in place of JSON."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and not is_page(path := scope["path"]):
            request = Request(scope)
            if not path.startswith(_NOT_PAGES) and "text/html" in request.headers.get("accept", ""):
                return await (await _page(request, 404))(scope, receive, send)
        return await app(scope, receive, send)

    return answer


async def _page(request: Request, status: int = 200) -> Response:
    is_embed = request.url.path.startswith("/embed/")
    headers = {
        "Content-Security-Policy": _POLICY + ("" if is_embed else "; frame-ancestors 'none'"),
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }
    return FileResponse(WEB / "index.html", status, headers)
