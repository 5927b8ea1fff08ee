"""Who each request is from. This is settled before any of its body is read."""

import asyncio
import os
import pwd
import secrets
import socket
import struct
import time
from collections.abc import Mapping

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stoker.errors import Forbidden, Unauthorised
from stoker.model.access import Caller, Role, Token, Use, digest_of
from stoker.server.auth.browsers import Browsers, is_page
from stoker.server.writer import Writer

SIGN_IN_PATH = "/api/v1/session"
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class PeerProtocol(HttpToolsProtocol):
    """For a Unix socket, where the kernel vouches for the caller's uid."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        link = transport.get_extra_info("socket")
        answer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.app_state = {**self.app_state, "peer_uid": _CREDENTIALS.unpack(answer)[1]}


class Identify:
    def __init__(self, app: ASGIApp, writer: Writer, browsers: Browsers) -> None:
        self._app, self._writer, self._browsers = app, writer, browsers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            scope["state"]["caller"] = self._identify(HTTPConnection(scope))
        except (Unauthorised, Forbidden) as error:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})
            status = 401 if isinstance(error, Unauthorised) else 403
            refusal = JSONResponse({"detail": str(error)}, status, {"WWW-Authenticate": "Bearer"})
            return await refusal(scope, receive, send)
        return await self._app(scope, receive, send)

    def _identify(self, request: HTTPConnection) -> Caller | None:
        """None for the few paths that hold nothing, or that check a token of their own."""
        path, method = request.scope["path"], request.scope.get("method")
        uid, tokens = request.scope["state"].get("peer_uid"), self._writer.glimpse.tokens
        if path in ("/healthz", "/api/v1/join"):
            return None
        if (method == "GET" and is_page(path)) or (method, path) == ("POST", SIGN_IN_PATH):
            self._browsers.check(request, may_come_from_elsewhere=method == "GET")
            return None
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            token = find_token(tokens, text, Use.BEARER)
            return Caller(token.name, token.role, token, on_this_host=uid is not None)
        if method and (cookie := request.cookies.get(self._browsers.cookie_name)):
            self._browsers.check(request, may_come_from_elsewhere=False)
            token = find_token(tokens, cookie, Use.SESSION)
            return Caller(token.name, token.role, token)
        if uid is None:
            raise Unauthorised(
                "This server needs a token. Ask an administrator for one, and then run "
                "`stoker login URL` or set STOKER_TOKEN."
            )
        role = Role.ADMIN if uid in (0, os.geteuid()) else Role.USER
        return Caller(account_name(uid), role, on_this_host=True)


def new_token_text() -> str:
    return f"stoker_{secrets.token_hex(32)}"


def find_token(tokens: Mapping[str, Token], text: str, use: Use) -> Token:
    token = tokens.get(digest_of(text.strip()))
    if token is None or token.use is not use:
        raise Unauthorised("That token is not one of this server's. Ask an administrator for one.")
    if not token.is_valid(time.time()):
        what = "has been revoked" if token.revoked_at else "has expired"
        raise Unauthorised(f"That token {what}. Ask for a new one.")
    return token


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
