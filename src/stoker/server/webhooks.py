"""Delivering notices: in order for each address, at least once, and apart from scheduling."""

import asyncio
import html
import json
import logging
import ssl
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from urllib.parse import unquote, urlsplit

from stoker import __version__
from stoker.engine.notices import dismiss
from stoker.errors import Forbidden, StokerError
from stoker.model.access import Caller
from stoker.model.notices import Notice
from stoker.server.views.jobs import timestamp
from stoker.server.writer import Writer
from stoker.settings import check_webhook

log = logging.getLogger(__name__)

_ANSWER_S = 10
_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _GIVE_UP_S = 1, 300, 86400
_BATCH = 50
_WORTH_REPEATING = (408, 425, 429)


def check_allowed(url: str, caller: Caller, allowed: Sequence[str]) -> None:
    """Refuses an address that is not allowed, or a user could call anything in reach."""
    path = unquote(urlsplit(check_webhook(url)).path)
    is_under = any(url == top or url.startswith(top.rstrip("/") + "/") for top in allowed)
    if not (caller.is_admin or (is_under and not any(way in path for way in ("..", "\\", "%")))):
        raise Forbidden(
            "The server may not call that address. An administrator can add it, or the start of "
            "it, to allowed_webhooks."
        )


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
        if time.time() < notice.at + _GIVE_UP_S and not _deliver(notice):
            break
        settled.append(notice.id)
    return settled


def _deliver(notice: Notice) -> bool:
    """False if it failed in a way that another try may mend."""
    import httpx  # Late, since most servers have no webhook.

    host = urlsplit(notice.url).hostname
    headers = {"Content-Type": "application/json", "User-Agent": f"stoker/{__version__}"}
    trust = ssl.create_default_context()  # The system's certificates include a lab's own.
    try:
        # No redirect is followed, as it would lead to an address that no administrator allowed.
        with httpx.stream(
            "POST",
            notice.url,
            content=_body(notice),
            headers=headers,
            timeout=_ANSWER_S,
            verify=trust,
        ) as answer:
            status = answer.status_code
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError) as error:
        log.warning("The webhook at %s failed: %s", host, error)  # A SOCKS proxy needs a module.
        return False
    if status >= 300:
        log.warning("The webhook at %s failed: HTTP %d", host, status)
    return status < 500 and status not in _WORTH_REPEATING


def _body(notice: Notice) -> str:
    text = html.escape(notice.text, quote=False)  # Chat programs read <!channel> as an order.
    head = {"id": notice.id, "event": notice.occasion, "at": timestamp(notice.at), "text": text}
    return json.dumps(head | notice.facts)
