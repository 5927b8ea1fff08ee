"""Reaches a team server or its standby. One that is down is never a reason to start another."""

from __future__ import annotations

import time

from stoker.client.addresses import Address
from stoker.client.connection import PAUSE_S, Connection, check_alive
from stoker.client.http import Exchange
from stoker.errors import Refused, TimedOut, Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


_PATIENCE_S = (1, 3, 10)


class TeamConnection(Connection):
    def __init__(
        self,
        addresses: list[Address],
        token: str | None,
        note: Callable[[str], None] = lambda _: None,
        advice: str = "",
    ) -> None:
        """`advice` follows the news that it cannot be reached."""
        super().__init__(note)
        self.addresses, self.token, self._advice = addresses, clean_token(token), advice
        self.is_on_this_host = all(address.socket_path for address in addresses)

    def open(self) -> Exchange:
        """A command that is under way waits for the server to come back."""
        waited = False
        while True:
            try:
                exchange = self._try_each()
            except Unreachable as error:
                if not self.has_connected:
                    raise Unreachable(f"{error} {self._advice}".strip()) from None
                if self.deadline is not None and time.monotonic() >= self.deadline:
                    raise TimedOut(f"The time-out ran out. {error}") from None
                if not waited:
                    self.note(f"{error} Running jobs carry on. Waiting for it to come back.")
                waited = True
                time.sleep(PAUSE_S)
            else:
                if waited:
                    self.note("The server is back.")
                self.has_connected = True
                return exchange

    def _try_each(self) -> Exchange:
        """Among several addresses, the first whose server answers."""
        causes: dict[str, str] = {}
        slow = self.addresses
        for patience_s in _PATIENCE_S:
            candidates, slow = slow, []
            for address in candidates:
                try:
                    if len(self.addresses) > 1:
                        check_alive(address, patience_s)
                    link = address.connect()
                except (OSError, TimedOut, Unreachable) as error:
                    causes[address.url] = address.explain(error)
                    slow += [address] if isinstance(error, TimedOut) else []
                else:
                    self.address = address
                    self.web_address = None if address.socket_path else address.url
                    return Exchange(link, address.authority, address.prefix, self.token)
        raise Unreachable(" ".join(causes.values()))


def clean_token(token: str | None) -> str | None:
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise Refused("That is not a token. Copy the one line that `stoker token create` printed.")
    return token or None
