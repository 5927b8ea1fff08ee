"""Who each request is from. This is settled before any of its body is read."""

import os
import pwd
import secrets
import time
from collections.abc import Mapping

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker.errors import Forbidden, TooMany, Unauthorised
from stoker.model.access import Caller, Role, Token, Use, digest_of
from stoker.server.auth.browsers import Browsers, is_page
from stoker.server.limits.rates import Rates
from stoker.server.refusals import reply_to
from stoker.server.writer import Writer

SIGN_IN_PATH = "/api/v1/session"


class Identify:
    """Puts the caller in each request's state, and refuses unknown callers and hasty ones."""

    def __init__(self, app: ASGIApp, writer: Writer, browsers: Browsers, rates: Rates) -> None:
        self._app, self._writer, self._browsers, self._rates = app, writer, browsers, rates

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        try:
            caller = scope["state"]["caller"] = self._identify(request)
            self._rates.count_request(caller)
        except Unauthorised as error:
            refusal = reply_to(self._rates.count_bad_token(request, error), is_about_token=True)
        except (Forbidden, TooMany) as error:
            refusal = reply_to(error)
        else:
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        return await refusal(scope, receive, send)

    def _identify(self, request: HTTPConnection) -> Caller | None:
        """Finds the caller.

        None for the few paths that hold nothing, or check a token of their own.
        """
        path, method = request.scope["path"], request.scope.get("method")
        uid, tokens = request.scope["state"].get("peer_uid"), self._writer.uncommitted_state.tokens
        pid = request.scope["state"].get("peer_pid")
        if path in ("/healthz", "/api/v1/join"):
            return None
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        if (worker := request.scope["state"].get("tunnel_of")) is not None:
            return _worker_behind(worker, find_token(tokens, text, Use.BEARER))
        if (method == "GET" and is_page(path)) or (method, path) == ("POST", SIGN_IN_PATH):
            self._browsers.check(request, may_come_from_elsewhere=method == "GET")
            return None
        if scheme.lower() == "bearer":
            token = find_token(tokens, text, Use.BEARER)
            return Caller(token.name, token.role, token, on_this_host=uid is not None, pid=pid)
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
        return Caller(account_name(uid), role, on_this_host=True, pid=pid)


def _worker_behind(tunnel_of: str, token: Token) -> Caller:
    if (token.name, token.role) != (tunnel_of, Role.WORKER):
        raise Forbidden("A tunnel admits only its own worker's token.")
    return Caller(token.name, token.role, token)


def new_token_text() -> str:
    return f"stoker_{secrets.token_hex(32)}"


def find_token(tokens: Mapping[str, Token], text: str, use: Use) -> Token:
    token = tokens.get(digest_of(text.strip()))
    if token is None or token.use is not use:
        raise Unauthorised("That token is not one of this server's. Ask an administrator for one.")
    if not token.is_valid(time.time()):
        what = "has been revoked" if token.revoked_at else "has expired"
        if use is Use.SESSION:
            raise Unauthorised(f"Your sign-in {what}. Sign in again.")
        raise Unauthorised(f"That token {what}. Ask for a new one.")
    return token


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
