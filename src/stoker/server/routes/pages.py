"""The dashboard's own files. They hold no data, so they need no token."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from stoker.server.auth.browsers import PAGES

WEB = Path(__file__).parents[2] / "web"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'"
)


def add_to(app: FastAPI) -> None:
    app.mount("/assets", StaticFiles(directory=WEB / "assets", check_dir=False))
    for path in ("/", *(f"/{page}{rest}" for page in PAGES for rest in ("", "/{rest:path}"))):
        app.add_route(path, _page, include_in_schema=False)


async def _page(request: Request) -> Response:
    is_embed = request.url.path.startswith("/embed/")
    headers = {
        "Content-Security-Policy": _POLICY + ("" if is_embed else "; frame-ancestors 'none'"),
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }
    return FileResponse(WEB / "index.html", headers=headers)
