"""How fast each user may send requests, and each address bad tokens."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable

from starlette.requests import HTTPConnection

from stoker.errors import TooMany, Unauthorised
from stoker.model.access import Caller, Role
from stoker.settings import Settings

BURST_S = 10  # A caller who has been quiet may use this many seconds' allowance at once.
_BYTES_PER_REQUEST = 32 * 1024  # A body counts as one more request for each of these.
_MOST_REMEMBERED = 10_000


class RateLimit:
    """A token bucket for each key, kept as the time at which it will be full again."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_second, self._clock = per_second, clock
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def take(self, key: str) -> int:
        """Spends one and returns 0, or returns the seconds until there is one to spend."""
        wait_s = self._full_at.get(key, 0) + 1 / self.per_second - BURST_S - self._clock()
        if wait_s > 0:
            return math.ceil(wait_s)
        self.spend(key, 1)
        return 0

    def spend(self, key: str, amount: float) -> None:
        """Spends it even if that runs up a debt, which the key's next `take` waits out."""
        self._full_at[key] = (
            max(self._full_at.pop(key, 0), self._clock()) + amount / self.per_second
        )
        if len(self._full_at) > _MOST_REMEMBERED:
            self._full_at.popitem(last=False)


class Rates:
    def __init__(self, settings: Settings) -> None:
        self._requests = RateLimit(settings.user_request_rate)
        self._bad_tokens = RateLimit(settings.bad_token_rate)

    def count_request(self, caller: Caller | None) -> None:
        """Raises `TooMany` if the caller is over the limit."""
        if (user := _limited_user(caller)) and (wait_s := self._requests.take(user)):
            raise TooMany(
                f"{user} is sending over {self._requests.per_second:,} requests a second, the "
                "limit. Slow down, or ask an administrator to raise user_request_rate.",
                wait_s,
            )

    def count_body(self, caller: Caller | None, size: int) -> None:
        if user := _limited_user(caller):
            self._requests.spend(user, size / _BYTES_PER_REQUEST)

    def count_bad_token(
        self, request: HTTPConnection, error: Unauthorised
    ) -> Unauthorised | TooMany:
        """Returns the refusal to send.

        Call it only after a token has failed, so that others at the same address are not shut out.
        """
        uid = request.scope["state"].get("peer_uid")
        source = request.client.host if uid is None and request.client else f"uid {uid}"
        if wait_s := self._bad_tokens.take(source):
            return TooMany(f"{error} Too many bad tokens have come from {source}.", wait_s)
        return error


def _limited_user(caller: Caller | None) -> str | None:
    """A worker's requests follow from the jobs that it is given, so they are not limited."""
    return caller.name if caller and caller.role in (Role.USER, Role.READ_ONLY) else None
