"""Sending logs to the server, from wherever it says that its copies end."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from websockets.asyncio.client import ClientConnection

from stoker.logs.reader import read_log
from stoker.protocol.worker import encode_log
from stoker.worker.attempts.runs import Run

_POLL_S = 0.1


class Uploader:
    """Make one for each connection, as only the server knows what got through."""

    def __init__(
        self,
        runs: Mapping[str, Run],
        may_send: Callable[[Run], bool],
        on_complete: Callable[[], None],
    ) -> None:
        self._runs, self._may_send, self._on_complete = runs, may_send, on_complete
        self._complete: set[str] = set()
        self.news = asyncio.Event()

    def has_sent_all_of(self, run: Run) -> bool:
        return run.launch is None or run.id in self._complete

    def _is_to_send(self, run: Run) -> bool:
        return not self.has_sent_all_of(run) and self._may_send(run)

    def _finish(self, run: Run) -> None:
        self._complete.add(run.id)
        self._on_complete()

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds if self._runs else None):
                await self.news.wait()


class LogUploader(Uploader):
    async def run(self, link: ClientConnection, offsets: dict[str, int]) -> None:
        while True:
            self.news.clear()
            self._complete &= self._runs.keys()
            offsets = {name: offsets.get(name, 0) for name in self._runs}
            sent = [await self._send_some(link, run, offsets) for run in list(self._runs.values())]
            if any(sent):
                await asyncio.sleep(0)
                continue
            await self._rest(_POLL_S)

    async def _send_some(self, link: ClientConnection, run: Run, offsets: dict[str, int]) -> bool:
        if run.launch is None or not self._is_to_send(run):
            return False
        was_final = run.is_over and not run.chores
        if pieces := read_log(Path(run.launch["log_folder"]), offsets.get(run.id, 0)):
            offsets[run.id] = pieces[-1].end
            await link.send(encode_log(run.id, pieces))
        elif was_final:
            self._finish(run)
        return bool(pieces)
