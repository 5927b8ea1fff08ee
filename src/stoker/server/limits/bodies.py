"""The limits on a request's body. Uploads lift them, since they have settings of their own."""

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker.errors import TooLarge
from stoker.model.units import format_size
from stoker.server.limits.json_parts import MAX_REQUEST_KEYS, JsonCounter
from stoker.server.limits.rates import Rates
from stoker.server.refusals import reply_to

_MOST_BYTES_WITH_NO_CALLER = 8 * 1024  # Signing in and joining take a few hundred.
_LIFTED = "stoker.is_upload"


class LimitBodies:
    """Refuses a stated length before any of the body is read, and anything else as it arrives.

    It must come after `Identify`.
    """

    def __init__(self, app: ASGIApp, most_bytes: int, rates: Rates) -> None:
        self._app, self._most_bytes, self._rates = app, most_bytes, rates

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = _Body(scope, receive, self._most_bytes, self._rates)
        if scope["method"] != "PUT":  # Only routing tells whether a PUT is an upload.
            try:
                body.check_size()
            except TooLarge as error:
                return await reply_to(error)(scope, receive, send)
        return await self._app(scope, body.receive, send)


async def lift_body_limit(request: Request) -> None:
    """A dependency of the routes that read their body as a stream."""
    request.scope[_LIFTED] = True


class _Body:
    def __init__(self, scope: Scope, receive: Receive, most_bytes: int, rates: Rates) -> None:
        self._scope, self._receive, self._rates = scope, receive, rates
        self._caller = scope["state"]["caller"]
        self._most_bytes = most_bytes if self._caller else _MOST_BYTES_WITH_NO_CALLER
        self._stated, self._received = int(Headers(scope=scope).get("content-length", 0)), 0
        self._parts = JsonCounter(MAX_REQUEST_KEYS)

    def check_size(self) -> None:
        if max(self._stated, self._received) > self._most_bytes:
            advice = "Send less at a time, or ask an administrator to raise body_limit."
            raise TooLarge(
                f"The request is over {format_size(self._most_bytes)}. "
                f"{advice if self._caller else 'Check its address and its fields.'}"
            )

    async def receive(self) -> Message:
        if self._scope.get(_LIFTED):
            return await self._receive()
        try:
            self.check_size()
            message = await self._receive()
            data = message.get("body", b"")
            self._received += len(data)
            self._rates.count_body(self._caller, len(data))
            self.check_size()
            self._parts.feed(data)
        except TooLarge as error:  # FastAPI would report any other kind as malformed JSON.
            raise HTTPException(413, str(error)) from None
        return message
