"""The limit on a request's address and headers, which uvicorn would collect without end."""

import json
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stoker.model.units import format_size

_LINGER_S = 2  # Closing on a client that is still sending would lose it the reply.


class HeaderLimitProtocol(HttpToolsProtocol):
    """Counts the bytes since the parser last gave a request or a part of a body.

    That covers trailers and chunk extensions as well as headers.
    """

    def __init__(self, *arguments: Any, header_limit: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._limit = self._room = header_limit
        self._has_refused = False

    def data_received(self, data: bytes) -> None:
        while data and not self._has_refused and self._still_speaks_http():
            if not self._room:
                return self._refuse()
            allowed, data = data[: self._room], data[self._room :]
            self._room -= len(allowed)
            super().data_received(allowed)
        return None

    def on_headers_complete(self) -> None:
        self._room = self._limit
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = self._limit
        super().on_body(body)

    def _still_speaks_http(self) -> bool:
        return not self.transport.is_closing() and self.transport.get_protocol() is self

    def _refuse(self) -> None:
        detail = (
            f"The request's address and headers are over {format_size(self._limit)}. Shorten them "
            "or clear the browser's cookies, or ask an administrator to raise header_limit."
        )
        content = json.dumps({"detail": detail})
        self._has_refused = True
        self.transport.write(
            "HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
            f"content-length: {len(content)}\r\nconnection: close\r\n\r\n{content}".encode()
        )
        self.loop.call_later(_LINGER_S, self.transport.close)
