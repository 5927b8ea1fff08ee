"""Opening a WebSocket to a server, for a worker's link or for a stream."""

from functools import partial

from websockets.asyncio.client import ClientConnection, connect, unix_connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake

from stoker.client.addresses import Address, keep_alive

BREAKS = (OSError, InvalidHandshake, ConnectionClosed, EOFError)

_PING_S = 5
_MOST_UNREAD = 4  # messages


async def dial(address: Address, token: str | None, path: str, pings: bool) -> ClientConnection:
    """`pings` find a break sooner, but take a reader that has stalled for one."""
    is_far = address.is_tunnel or not address.socket_path
    opener = partial(unix_connect, address.socket_path) if address.socket_path else connect
    link = await opener(
        f"{'wss' if address.is_tls else 'ws'}://{address.authority}{address.prefix}{path}",
        additional_headers={"Authorization": f"Bearer {token}"} if token else {},
        ssl=address.tls_context() if address.is_tls else None,
        compression=None,
        max_size=None,
        max_queue=_MOST_UNREAD,
        proxy=None,
        ping_interval=_PING_S if pings and is_far else None,
        ping_timeout=2 * _PING_S,
        open_timeout=_PING_S if is_far else None,
        close_timeout=1,
    )
    keep_alive(link.transport.get_extra_info("socket"))
    return link
