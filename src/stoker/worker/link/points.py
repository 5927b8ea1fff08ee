"""Sending jobs' metrics to the server, from wherever it says that it has read up to."""

import asyncio
import os
import time
from collections.abc import Mapping
from pathlib import Path

from websockets.asyncio.client import ClientConnection

from stoker.curves.lines import PRINTED, REPORTED, write_points
from stoker.curves.printed import Printed
from stoker.logs.reader import Piece, end_of_log, read_between
from stoker.protocol.worker import encode_log
from stoker.supervisor.spool import Launch
from stoker.worker.attempts.runs import Run
from stoker.worker.launch.calls import open_own_file
from stoker.worker.link.uploads import Uploader

_POLL_S = 1.0
_BLOCK_BYTES = 128 << 10  # which is also the longest line
_TAIL_BYTES = 1024
_MOST_BEHIND_BYTES = 4 << 20  # A flood of output must not hold up a job's end.


class _Follower:
    """Reads one attempt's file of metrics or, while that is empty, its log."""

    def __init__(self, attempt_id: str, launch: Launch, offsets: Mapping[str, int]) -> None:
        self._id, self._file, self._log = attempt_id, launch.get("metrics"), launch["log_folder"]
        self._reported = offsets.get(f"{attempt_id}/{REPORTED}", 0)
        self._printed = offsets.get(f"{attempt_id}/{PRINTED}", 0)
        self._lost = 0  # bytes that the job has cut from its file, by opening it to write
        self._tail = b""  # of what has been read, to tell when that happens
        self._parser = Printed()

    def read(self, is_last: bool) -> bytes | None:
        """A message, which is empty if what was read had no points. None if there is no more."""
        if lines := self._read_file(is_last):
            return self._message(REPORTED, self._reported, lines)
        if self._reported:
            return None
        end = end_of_log(Path(self._log))
        start = max(self._printed, end - _MOST_BEHIND_BYTES)
        stop = min(end, start + _BLOCK_BYTES)
        data = read_between(Path(self._log), start, stop) if start < stop else b""
        if is_whole := is_last and stop == end:
            self._printed = stop
        else:
            size = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            unread = len(data) - size if size or stop == end else 0
            data, self._printed = data[:size], stop - unread
        if points := self._parser.read(data, is_whole):
            return self._message(PRINTED, self._printed + is_whole, write_points(points))
        return b"" if stop < end else None

    def _read_file(self, is_last: bool) -> bytes:
        if not (self._file and (file := open_own_file(Path(self._file)))):
            return b""
        with file:
            if self._was_rewritten(file.fileno()):
                self._lost, self._tail = self._reported, b""
            data = os.pread(file.fileno(), _BLOCK_BYTES, self._reported - self._lost)
        whole = data[: data.rfind(b"\n") + 1]
        data = whole or (data if is_last or len(data) == _BLOCK_BYTES else b"")
        self._reported, self._tail = self._reported + len(data), (self._tail + data)[-_TAIL_BYTES:]
        return data

    def _was_rewritten(self, file: int) -> bool:
        end, size = self._reported - self._lost, len(self._tail)
        return os.fstat(file).st_size < end or os.pread(file, size, end - size) != self._tail

    def _message(self, source: str, end: int, lines: bytes) -> bytes:
        return encode_log(f"{self._id}/{source}", [Piece(end, False, lines)])


class PointUploader(Uploader):
    async def run(self, link: ClientConnection, offsets: Mapping[str, int]) -> None:
        due_at = 0.0
        followers: dict[str, _Follower] = {}
        while True:
            self.news.clear()
            if is_due := time.monotonic() >= due_at:
                due_at = time.monotonic() + _POLL_S
                self._complete &= self._runs.keys()
                followers = {k: v for k, v in followers.items() if k in self._runs}
            for run in [one for one in self._runs.values() if is_due or one.is_over]:
                if run.launch and self._is_to_send(run):
                    follower = followers.get(run.id) or _Follower(run.id, run.launch, offsets)
                    await self._send_all(link, run, followers.setdefault(run.id, follower))
            await self._rest(due_at - time.monotonic())

    async def _send_all(self, link: ClientConnection, run: Run, follower: _Follower) -> None:
        """A job that writes without a rest gets only its share of the time."""
        is_last, until = run.is_over, time.monotonic() + _POLL_S / 4
        while not run.has_left_no_output and (message := follower.read(is_last)) is not None:
            await (link.send(message) if message else asyncio.sleep(0))
            if time.monotonic() > until:
                self.news.set()
                return
        if is_last:
            self._finish(run)
