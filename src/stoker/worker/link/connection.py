"""Keeping a connection to the server, or to whichever of its standbys leads."""

import asyncio
import itertools
import logging
import ssl
from collections.abc import Awaitable, Callable
from typing import NoReturn

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus

from stoker.client.addresses import Address
from stoker.client.dialling import BREAKS, dial
from stoker.errors import Refused
from stoker.protocol.worker import CLOSE_WRONG_VERSION, PATH
from stoker.worker.options import Membership

log = logging.getLogger(__name__)

_QUICKEST_REDIAL_S = 0.05
_SLOWEST_REDIAL_S = 0.5
_MISMATCH_PAUSE_S = 60


async def stay_connected(
    membership: Membership, converse: Callable[[ClientConnection, Address], Awaitable[None]]
) -> NoReturn:
    """Connects again after each break. Raises `Refused` where trying again cannot help."""
    pause = _QUICKEST_REDIAL_S
    complained: set[str] = set()
    for address in itertools.cycle(membership.addresses):
        try:
            async with await dial(address, membership.token, PATH, pings=True) as link:
                pause, complained = _QUICKEST_REDIAL_S, set()
                await converse(link, address)
        except BREAKS as error:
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


def _refusal(address: Address, error: Exception) -> str | None:
    if (
        isinstance(error, ConnectionClosed)
        and error.rcvd
        and error.rcvd.code == CLOSE_WRONG_VERSION
    ):
        return f"The server turned this worker away: {error.rcvd.reason}"
    if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
        if address.is_tunnel:
            return "Its token is not accepted. To give it another, run `stoker worker add` again."
        return (
            f"{address.url} does not accept this worker's token. "
            "An administrator can make one with: stoker token create NAME --worker"
        )
    is_hopeless = isinstance(error, ssl.SSLCertVerificationError) or "WRONG_VERSION" in str(error)
    return address.explain(error) if is_hopeless else None
