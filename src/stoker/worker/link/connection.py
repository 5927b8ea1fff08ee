"""Keeping a connection to the server, or to whichever of its standbys leads."""

import asyncio
import itertools
import logging
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from websockets.asyncio.client import ClientConnection, connect, unix_connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from stoker.client.addresses import Address
from stoker.errors import Refused
from stoker.protocol.worker import CLOSE_WRONG_VERSION, PATH
from stoker.worker.options import Membership

log = logging.getLogger(__name__)

_QUICKEST_REDIAL_S = 0.05
_SLOWEST_REDIAL_S = 0.5
_PING_S = 5
_MISMATCH_PAUSE_S = 60


async def stay_connected(
    membership: Membership, converse: Callable[[ClientConnection], Awaitable[None]]
) -> NoReturn:
    """Connects again after each break. Raises `Refused` where trying again cannot help."""
    pause = _QUICKEST_REDIAL_S
    complained: set[str] = set()
    for address in itertools.cycle(membership.addresses):
        try:
            async with _dial(address, membership.token) as link:
                pause, complained = _QUICKEST_REDIAL_S, set()
                await converse(link)
        except (OSError, InvalidHandshake, ConnectionClosed, EOFError) as error:
            is_one_of_several = isinstance(error, ssl.SSLError) and len(membership.addresses) > 1
            if not is_one_of_several and (refusal := _refusal(address, error)):
                if not membership.personal:
                    raise Refused(refusal) from None
                log.error(refusal)  # Half of the daemon was upgraded. Its next stop mends that.
                await asyncio.sleep(_MISMATCH_PAUSE_S)
            elif address.url not in complained and not membership.personal:
                log.warning("%s Jobs carry on, and this keeps trying.", address.explain(error))
                complained.add(address.url)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _SLOWEST_REDIAL_S)
    raise AssertionError


def _dial(address: Address, token: str | None) -> connect:
    opener = partial(unix_connect, address.socket_path) if address.socket_path else connect
    return opener(
        f"{'wss' if address.is_tls else 'ws'}://{address.authority}{address.prefix}{PATH}",
        additional_headers={"Authorization": f"Bearer {token}"} if token else {},
        ssl=address.tls_context() if address.is_tls else None,
        compression=None,
        max_size=None,
        proxy=None,
        ping_interval=None if address.socket_path else _PING_S,
        ping_timeout=2 * _PING_S,
        open_timeout=None if address.socket_path else _PING_S,
        close_timeout=1,
    )


def _refusal(address: Address, error: Exception) -> str | None:
    if (
        isinstance(error, ConnectionClosed)
        and error.rcvd
        and error.rcvd.code == CLOSE_WRONG_VERSION
    ):
        return f"The server turned this worker away: {error.rcvd.reason}"
    if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
        return (
            f"{address.url} does not accept this worker's token. "
            "An administrator can make one with: stoker token create NAME --worker"
        )
    is_hopeless = isinstance(error, ssl.SSLCertVerificationError) or "WRONG_VERSION" in str(error)
    return address.explain(error) if is_hopeless else None
