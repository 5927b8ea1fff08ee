"""Delivering notices: in order for each address, at least once, and apart from scheduling."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice

from stoker.engine.notices import dismiss
from stoker.errors import StokerError
from stoker.model.notices import Notice
from stoker.server.notifying import webhooks
from stoker.server.writer import Writer

_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _GIVE_UP_S = 1, 300, 86400
_BATCH = 50


async def deliver(writer: Writer) -> None:
    couriers: dict[str, asyncio.Task[None]] = {}
    threads = ThreadPoolExecutor(16, "webhook")
    async with asyncio.TaskGroup() as tasks:
        while True:
            async with writer.last_known_state() as state:
                turn_ended = writer.turn_ended
                couriers = {url: task for url, task in couriers.items() if not task.done()}
                for url in state.outbox.keys() - couriers.keys():
                    couriers[url] = tasks.create_task(_empty_outbox(writer, url, threads))
            await turn_ended.wait()


async def _empty_outbox(writer: Writer, url: str, threads: ThreadPoolExecutor) -> None:
    pause_s = _FIRST_PAUSE_S
    while True:
        with suppress(StokerError):  # The database is down.
            async with writer.committed_state() as state:
                batch = list(islice(state.outbox.get(url, {}).values(), _BATCH))
            if not batch:
                return
            if settled := await asyncio.wrap_future(threads.submit(_send_some, batch)):
                await writer.apply(partial(dismiss, url=url, ids=settled))
                pause_s = _FIRST_PAUSE_S
                continue
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def _send_some(notices: Sequence[Notice]) -> list[int]:
    """Returns those that need no further try."""
    settled = []
    for notice in notices:
        if time.time() < notice.at + _GIVE_UP_S and not webhooks.post(notice):
            break
        settled.append(notice.id)
    return settled
