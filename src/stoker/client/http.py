"""Just enough HTTP/1.1 for our own server. Loading `http.client` takes longer than a submit.

Even `json` and its `re` take a quarter of one, so this uses the C module beneath them.
"""

from __future__ import annotations

import _json
import _socket

from stoker.errors import (
    Forbidden,
    NeedsSnapshot,
    NotFound,
    Refused,
    StokerError,
    TimedOut,
    TooLarge,
    TooMany,
    Unauthorised,
    Unreachable,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

_BLOCK = 1 << 18
_UNRESERVED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~")


def quote(text: object) -> str:
    data = str(text).encode(errors="replace")
    return "".join(chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in data)


def _to_json(value: object) -> bytes:
    """What `json.dumps` does, by the encoder that it uses."""
    strings = _json.encode_basestring_ascii
    encoder = _json.make_encoder({}, _refuse_type, strings, None, ":", ",", False, False, True)
    return "".join(encoder(value, 0)).encode()


def _refuse_type(value: object) -> None:
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


class _Decoding:
    """The settings of `json.loads`."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def _from_json(data: bytes) -> Any:
    """What `json.loads` does, by the scanner that it uses."""
    text = data.decode().strip()
    try:
        value, end = _json.make_scanner(_Decoding)(text, 0)  # type: ignore[arg-type]
    except (StopIteration, SystemError):  # The latter if `json` was never loaded.
        raise ValueError from None
    if end < len(text):
        raise ValueError
    return value


def give_up() -> None:
    raise TimedOut("The time-out ran out, and the server does not answer.")


class Exchange:
    """One request, on a connection of its own."""

    def __init__(
        self, link: _socket.socket, host: str = "stoker", prefix: str = "", token: str | None = None
    ) -> None:
        self._socket, self._prefix = link, prefix
        self._headers = f"Host: {host}\r\nConnection: close\r\n"
        self._headers += f"Authorization: Bearer {token}\r\n" if token else ""
        self._buffer = bytearray()
        self._length: int | None = None  # None for a chunked reply
        self._on_silence: Callable[[], None] = give_up
        self._only_reads = self._has_heard = False

    @property
    def next_step(self) -> str:
        """What the user should do if the request gets no answer."""
        if self._only_reads:
            return "Try again once it is back."
        return "Once it is back, check with `stoker ps` whether this took effect."

    def watch(self, seconds: float, on_silence: Callable[[], None] = give_up) -> None:
        """Calls `on_silence` whenever no byte has moved for so long. It may raise, to give up."""
        self._socket.settimeout(seconds)
        self._on_silence = on_silence

    def has_answer(self) -> bool:
        """Whether a read would return at once."""
        import select  # Late, since only a slow request needs it.

        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(0))

    def close(self) -> None:
        self._socket.close()

    def send(self, method: str, target: str, body: object = None) -> None:
        """Raises the server's refusal, if that is its answer."""
        self._only_reads = method == "GET"
        content = b"" if body is None else _to_json(body)
        self._write(
            f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._headers}"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n".encode()
            + content
        )
        try:
            status, headers = int(self._read_line().split()[1]), {}
            while header := self._read_line():
                name, _, value = header.decode("latin-1").partition(":")
                headers[name.lower()] = value.strip()
            self._length = int(headers["content-length"]) if "content-length" in headers else None
            if status >= 300:
                raise failure_of(status, self.content(), headers)
        except (ValueError, IndexError):
            raise _not_ours() from None

    def content(self) -> bytes:
        return b"".join(self._chunks())

    def json(self) -> Any:
        try:
            return _from_json(self.content())
        except ValueError:
            raise _not_ours() from None

    def json_lines(self) -> Iterator[Any]:
        import json

        return map(json.loads, filter(None, self._lines()))

    def json_items(self) -> Iterator[Any]:
        """The items of a list that has each on a line. An older server sends it all on one."""
        import json

        lines = self._lines()
        try:
            if (first := next(lines)) != b"[":
                yield from json.loads(b"".join([first, *lines]))
            while first == b"[" and (line := next(lines, b"")) != b"]":
                yield json.loads(line.removesuffix(b","))
        except ValueError:
            raise _not_ours() from None

    def _lines(self) -> Iterator[bytes]:
        rest = b""
        for chunk in self._chunks():
            *lines, rest = (rest + chunk).split(b"\n")
            yield from lines
        yield rest

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest[:_BLOCK]) :]
            except OSError as error:
                if not _is_silence(error):
                    return  # It may have refused the request without reading all of it.
                self._on_silence()

    def _chunks(self) -> Iterator[bytes]:
        if self._length is not None:
            yield self._read(self._length)
            return
        while size := int(self._read_line(), 16):
            yield self._read(size + 2)[:-2]

    def _read_line(self) -> bytes:
        while (end := self._buffer.find(b"\r\n")) < 0:
            self._receive()
        return self._read(end + 2)[:-2]

    def _read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._receive()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _receive(self) -> None:
        try:
            data = self._socket.recv(_BLOCK)
        except OSError as error:
            if not _is_silence(error):
                raise self._broken() from error
            self._on_silence()
            return
        if not data:
            raise self._broken()
        self._buffer += data
        self._has_heard = True

    def _broken(self) -> Unreachable:
        # A server that speaks TLS hangs up on plain HTTP without a word.
        is_plain = self._socket.family != _socket.AF_UNIX and not hasattr(self._socket, "cipher")
        hint = " Should its address start with https://?" * (is_plain and not self._has_heard)
        return Unreachable(f"The server went away before it answered. {self.next_step}{hint}")


def _is_silence(error: OSError) -> bool:
    """Whether it is our own time-out, and not the kernel's for a dead link."""
    return isinstance(error, TimeoutError) and error.errno is None


def _not_ours() -> StokerError:
    return StokerError("What answered is not a Stoker server. Check the address and its port.")


def failure_of(status: int, content: bytes, headers: Mapping[str, str]) -> StokerError:
    import json

    try:
        message = str(json.loads(content)["detail"])
    except (ValueError, KeyError, TypeError):
        message = f"The server answered with HTTP {status}. Check its address, and then its log."
    kinds = {401: Unauthorised, 403: Forbidden, 404: NotFound, 409: NeedsSnapshot, 413: TooLarge}
    if status in (502, 503, 504):
        return Unreachable(message)
    if status == 429 and "www-authenticate" in headers:
        return Unauthorised(message)
    if status == 429 and (wait_s := headers.get("retry-after", "")).isdecimal():
        return TooMany(message, int(wait_s))
    return kinds.get(status, Refused if 400 <= status < 500 else StokerError)(message)
