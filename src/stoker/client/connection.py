"""Requests to a server, which ride out its restarts."""

from __future__ import annotations

import time

from stoker.client.http import Exchange, give_up, quote
from stoker.errors import ServerFrozen, StokerError, TimedOut, TooMany, Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator, Mapping
    from typing import Any

    from stoker.client.addresses import Address
    from stoker.protocol.views import LogEvent, LogPlace

ONLY_ONCE = ("retry", "requeue", "update")  # commands that must not be sent again after a cut
TRIES = 8
PAUSE_S = 0.2
_SILENCE_S, _SILENCE_WHILE_WAITING_S = 5, 60  # before it asks whether the server is alive
_PROBE_S, _PROBES, _GLANCE_S = 5, 3, 0.05
_LONGEST_BACK_OFF_S = 10


class Connection:
    is_on_this_host = True
    token: str | None = None
    address: Address  # at which it was last reached
    web_address: str | None = None  # at which it was last reached, if a browser could too

    def __init__(self, note: Callable[[str], None]) -> None:
        self.deadline: float | None = None  # monotonic; for a server that is stopped or frozen
        self.note = note
        self.has_connected = False

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", path + _query_string(query), repeatable=True)

    def items(self, path: str, **query: object) -> Iterator[Any]:
        """As `get` for a list, but one item at a time, so that a long one takes little memory."""
        for tries_left in reversed(range(TRIES)):
            exchange = self._open_watched(waits=False)
            try:
                exchange.send("GET", f"/api/v1{path}{_query_string(query)}")
            except (Unreachable, TooMany) as error:
                if isinstance(error, ServerFrozen) or not tries_left:
                    raise
                if isinstance(error, TooMany):
                    self._back_off(error)
            else:
                yield from exchange.json_items()
                return
            finally:
                exchange.close()

    def request(self, method: str, path: str, body: object = None, repeatable: bool = False) -> Any:
        """A repeatable request is sent again if the server dies before it answers."""
        for _ in range(TRIES - 1 if repeatable else 0):
            try:
                return self._request_once(method, path, body)
            except _Cut:
                continue
        try:
            return self._request_once(method, path, body)
        except _Cut as cut:
            raise Unreachable(*cut.args) from None

    def poll(self, path: str, body: object) -> Any:
        """A request that may take long. None if the server went away meanwhile."""
        try:
            return self._request_once("POST", path, body, waits=True)
        except _Cut:
            time.sleep(PAUSE_S)
            return None

    def log_events(
        self,
        job_id: int,
        follow: bool,
        only_attempt: int | None = None,
        start: LogPlace | None = None,
        rank: int | None = None,
    ) -> Generator[LogEvent, None, None]:
        """Each byte comes once, however often the stream is cut."""
        place = start or {"attempt": only_attempt or 1, "offset": 0}
        cuts = 0
        while True:
            how = {"follow": follow, "only": only_attempt is not None, "rank": rank}
            query = _query_string({**place, **how})
            exchange = self._open_watched(waits=False)
            try:
                exchange.send("GET", f"/api/v1/jobs/{job_id}/log{query}")
                self._watch(exchange, waits=follow)
                for event in exchange.json_lines():
                    if event["type"] == "end":
                        return
                    if event["type"] == "output":
                        end = event["offset"] + _decoded_length(event["base64"])
                        place = {"attempt": event["attempt"], "offset": end}
                    yield event
            except ServerFrozen:
                if not follow:
                    raise
            except Unreachable:
                if not follow and (cuts := cuts + 1) == TRIES:
                    raise
                time.sleep(PAUSE_S)
            except TooMany as error:
                self._back_off(error)
            finally:
                exchange.close()

    def find_server(self) -> Address:
        """The address of one that answers, for a request that another client will make."""
        try:
            self._request_once("GET", "/healthz", None, prefix="")
        except _Cut as cut:
            raise Unreachable(*cut.args) from None
        return self.address

    def _request_once(
        self, method: str, path: str, body: object, waits: bool = False, prefix: str = "/api/v1"
    ) -> Any:
        while True:
            exchange = self._open_watched(waits)
            try:
                exchange.send(method, prefix + path, body)
                return exchange.json()
            except ServerFrozen:
                raise
            except Unreachable as error:
                raise _Cut(*error.args) from None
            except TooMany as error:
                self._back_off(error)
            finally:
                exchange.close()

    def _open_watched(self, waits: bool) -> Exchange:
        self._watch(exchange := self.open(), waits)
        return exchange

    def _watch(self, exchange: Exchange, waits: bool) -> None:
        """Tells a frozen server from a slow request. One that `waits` for jobs never gives up."""
        address, failures = self.address, 0

        def on_silence() -> None:
            nonlocal failures
            is_alive = _shows_life(address, exchange, self._at_most(_PROBE_S))
            failures = 0 if is_alive else failures + 1
            if failures and self.deadline is not None and time.monotonic() >= self.deadline:
                raise TimedOut("The time-out ran out, and the server does not answer.")
            if failures == 1:
                self.note("The server does not answer. Running jobs carry on. Still waiting.")
            if failures == _PROBES and not waits:
                raise ServerFrozen(
                    "The server still does not answer. It may be suspended or overloaded. "
                    + exchange.next_step
                )

        is_patient = waits and self.deadline is None
        silence_s = _SILENCE_WHILE_WAITING_S if is_patient else self._at_most(_SILENCE_S)
        exchange.watch(silence_s, on_silence)

    def _at_most(self, seconds: float) -> float:
        """Cuts a wait so that it ends about a second past the deadline."""
        if self.deadline is None:
            return seconds
        return min(seconds, max(0.0, self.deadline - time.monotonic()) + 1)

    def _back_off(self, error: TooMany) -> None:
        """A brief excess of requests is waited out. Any other refusal is raised."""
        if error.retry_after_s > _LONGEST_BACK_OFF_S:
            raise error
        if error.retry_after_s > 1:
            self.note(f"{error} Trying again in {error.retry_after_s:g}s.")
        time.sleep(error.retry_after_s)

    def open(self) -> Exchange:
        raise NotImplementedError


def check_alive(
    address: Address, patience_s: float, on_silence: Callable[[], None] = give_up
) -> None:
    """A frozen server still takes connections, so it must also answer."""
    exchange = Exchange(address.connect(), address.authority, address.prefix)
    try:
        exchange.watch(patience_s, on_silence)
        exchange.send("GET", "/healthz")
    finally:
        exchange.close()


def _shows_life(address: Address, asked: Exchange, patience_s: float) -> bool:
    """Whether the server answers a probe, or the request itself, which may well come first."""
    give_up_at = time.monotonic() + patience_s

    def on_silence() -> None:
        if asked.has_answer() or time.monotonic() >= give_up_at:
            give_up()

    try:
        check_alive(address, _GLANCE_S, on_silence)
    except (OSError, StokerError):
        return asked.has_answer()
    return True


class _Cut(Exception):
    """The server was reached, and went away before it answered."""


def _query_string(query: Mapping[str, object]) -> str:
    lists = {name: value if isinstance(value, list) else [value] for name, value in query.items()}
    pairs = [f"{name}={quote(one)}" for name in lists for one in lists[name] if one is not None]
    return "?" + "&".join(pairs) if pairs else ""


def _decoded_length(text: str) -> int:
    return len(text) // 4 * 3 - text.count("=", -2)
