"""Dials a stream for each that the server orders, and hands it to what it asks for."""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from websockets.asyncio.client import ClientConnection

from stoker.client.addresses import Address
from stoker.client.dialling import BREAKS, dial
from stoker.errors import NotRunning, StokerError
from stoker.protocol.streams import WORKER_PATH, refusal_of
from stoker.protocol.worker import StreamOrder
from stoker.worker.attempts.runs import Run
from stoker.worker.options import Membership
from stoker.worker.streams import entering, listing, ports, terminal

log = logging.getLogger(__name__)

_SERVERS = {
    "terminal": terminal.serve,
    "enter": entering.serve,
    "port": ports.serve,
    "ports": ports.serve_list,
    "processes": listing.serve,
}


class Streams:
    def __init__(self, membership: Membership, runs: Mapping[str, Run]) -> None:
        self.address: Address = membership.addresses[0]  # of the server that leads
        self._token, self._runs = membership.token, runs
        self._ordered: set[str] = set()
        self._open: set[asyncio.Task[None]] = set()

    def obey(self, orders: Sequence[StreamOrder]) -> None:
        """A stream outlasts its order, which stands only until the worker has dialled."""
        for order in orders:
            if order.id not in self._ordered:
                self._open.add(task := asyncio.create_task(self._serve(order)))
                task.add_done_callback(self._open.discard)
        self._ordered = {order.id for order in orders}

    async def _serve(self, order: StreamOrder) -> None:
        path = WORKER_PATH.format(stream_id=order.id)
        with suppress(*BREAKS):
            async with await dial(self.address, self._token, path, pings=False) as stream:
                await stream.send(await self._last_word(order, stream))
                # Closing first could lose what a slow client has yet to read.
                async for _ in stream:
                    pass

    async def _last_word(self, order: StreamOrder, stream: ClientConnection) -> str:
        request, run = json.loads(await stream.recv()), self._runs.get(order.placement_id)
        try:
            if run is None or run.root is None:
                raise NotRunning("The job has just ended.")
            return await _SERVERS[request["kind"]](stream, run, request)
        except StokerError as error:
            return refusal_of(error)
        except (OSError, ValueError, LookupError, TypeError) as error:
            log.info("A stream of job %s failed: %.300r", order.placement_id, error)
            return refusal_of(StokerError(f"The job's worker failed: {error}."))
