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
from stoker.model.notices import Notice, is_webhook
from stoker.server.notifying import webhooks
from stoker.server.notifying.apprise import send
from stoker.server.notifying.messages import compose
from stoker.server.routes.context import Services

_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _GIVE_UP_S = 1, 300, 86400
_BATCH = 50


async def deliver(services: Services) -> None:
    writer = services.writer
    couriers: dict[str, asyncio.Task[None]] = {}
    threads = ThreadPoolExecutor(16, "webhook")
    async with asyncio.TaskGroup() as tasks:
        while True:
            async with writer.last_known_state() as state:
                turn_ended = writer.turn_ended
                couriers = {url: task for url, task in couriers.items() if not task.done()}
                for url in state.outbox.keys() - couriers.keys():
                    couriers[url] = tasks.create_task(_empty_outbox(services, url, threads))
            await turn_ended.wait()


async def _empty_outbox(services: Services, url: str, threads: ThreadPoolExecutor) -> None:
    writer, pause_s = services.writer, _FIRST_PAUSE_S
    while True:
        with suppress(StokerError):  # The database is down.
            async with writer.committed_state() as state:
                batch = list(islice(state.outbox.get(url, {}).values(), _BATCH))
            if not batch:
                return
            if settled := await _send_some(batch, services, threads):
                await writer.apply(partial(dismiss, url=url, ids=settled))
                pause_s = _FIRST_PAUSE_S
                continue
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


async def _send_some(
    notices: Sequence[Notice], services: Services, threads: ThreadPoolExecutor
) -> list[int]:
    """Returns those that need no further try."""
    settled = []
    for notice in notices:
        if time.time() < notice.at + _GIVE_UP_S and not await _send(notice, services, threads):
            break
        settled.append(notice.id)
    return settled


async def _send(notice: Notice, services: Services, threads: ThreadPoolExecutor) -> bool:
    if is_webhook(notice.url):
        return await asyncio.wrap_future(threads.submit(webhooks.post, notice))
    if message := await compose(notice, services):
        about = f"job {notice.job_id}" if notice.job_id else notice.occasion
        return await asyncio.wrap_future(
            threads.submit(send, notice.url, message, about, services.settings)
        )
    return True
