"""A job's terminal. It outlives its viewers, the worker and the server.

Viewers get the same bytes as the log, so one that is cut off goes on from its offset, here or in
the log. A slow viewer slows the job, as with ssh, but one that has stalled is passed over.
"""

import json
import math
import os
import socket
import termios
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from stoker.logs.screen import Scrollback
from stoker.supervisor import processes, visits
from stoker.supervisor.output import Output
from stoker.supervisor.poller import Poller
from stoker.supervisor.spool import TerminalSpec
from stoker.supervisor.visits import DATA, MOST_DATA_BYTES, Message

_USUAL_SIZE = [24, 80]
_MOST_BYTES_BEHIND = 1 << 17
_STALLED_AFTER_S = 2.0
_HOLD_S = 0.02  # for what may be the start of a secret. An echo must not wait for the next key.
_REDRAW_S = 0.05
_LOOKS_PER_LIMIT = 10
_BUSY_PART_OF_A_CORE, _NOISE_S = 0.02, 0.025


class _Viewer:
    def __init__(self, link: socket.socket, offset: int) -> None:
        self.link, self.offset = link, offset
        self.unsent: deque[bytes] = deque()  # messages, which go before the output from `offset`
        self.served_at = time.monotonic()
        self.size = [0, 0]


class Terminal:
    def __init__(
        self, spec: TerminalSpec, output: Output, poller: Poller, pids: Callable[[], list[int]]
    ) -> None:
        self._output, self._poller, self._pids = output, poller, pids
        # The job's end stays open here too, so that ours never reads as closed.
        self._master, self.slave = os.openpty()
        os.set_blocking(self._master, False)
        self._scrollback = Scrollback()
        self._viewers: list[_Viewer] = []
        self._size = spec["size"] if len(spec["size"]) == 2 and all(spec["size"]) else _USUAL_SIZE
        self._limit_s, self._cpu_s = spec["detached_limit_s"], 0.0
        # Monotonic times.
        self._active_at = self._looked_at = time.monotonic()
        self._let_go_at = self._redraw_at = self._resume_at = math.inf
        resize(self._master, self._size)
        output.on_write = self._show
        self._watch_master()

    @property
    def is_abandoned(self) -> bool:
        return not self._viewers and self._looked_at >= self._active_at + self._limit_s

    @property
    def next_deadline(self) -> float:
        return min(self._let_go_at, self._redraw_at, self._resume_at, self._look_at)

    def postpone(self, paused_s: float) -> None:
        """A pause does not count as idleness."""
        self._active_at = min(self._active_at + paused_s, time.monotonic())

    def act_on_deadlines(self, now: float) -> None:
        if now >= self._let_go_at:
            self._let_go_at = math.inf
            self._output.feed(b"")
        if now >= self._redraw_at:
            self._redraw_at = math.inf
            resize(self._master, self._size)
        if now >= self._resume_at:
            self._watch_master()
        if now >= self._look_at:
            self._look_for_work(now)

    def attach(self, link: socket.socket, request: Message) -> None:
        """From the request's offset if that is still kept, and otherwise with the recent screen."""
        with suppress(OSError):  # It types into the terminal by itself.
            socket.send_fds(link, [b"{}"], [self._master])
        self._viewers.append(viewer := _Viewer(link, request.get("offset") or 0))
        is_replay = request.get("offset") is None or viewer.offset not in self._scrollback
        if is_replay:
            self._skip_ahead(viewer)
        else:
            viewer.unsent.append(json.dumps({"offset": viewer.offset}).encode())
        if size := request.get("size"):
            viewer.size = size
            self._resize(size, redraw=is_replay)
        self._serve(viewer)

    def close(self) -> None:
        """What a viewer has not had by now, it reads in the log."""
        while self._read():
            pass
        self._output.feed(b"")
        for viewer in list(self._viewers):
            self._detach(viewer)
        self._poller.forget(self._master)
        os.close(self._master)
        os.close(self.slave)

    @property
    def _look_at(self) -> float:
        return math.inf if self._viewers else self._looked_at + self._limit_s / _LOOKS_PER_LIMIT

    def _look_for_work(self, now: float) -> None:
        """A program may compute for hours without printing."""
        before, self._cpu_s = self._cpu_s, processes.cpu_seconds(self._pids())
        if self._cpu_s - before > max(_BUSY_PART_OF_A_CORE * (now - self._looked_at), _NOISE_S):
            self._active_at = now
        self._looked_at = now

    def _watch_master(self) -> None:
        behind = (v for v in self._viewers if self._scrollback.end - v.offset > _MOST_BYTES_BEHIND)
        until = max((viewer.served_at + _STALLED_AFTER_S for viewer in behind), default=0.0)
        self._resume_at = until if until > time.monotonic() else math.inf
        self._poller.watch(self._master, self._on_master, read=self._resume_at == math.inf)

    def _on_master(self) -> None:
        self._read()
        self._watch_master()

    def _read(self) -> bool:
        """Whether there was anything to read."""
        try:
            data = os.read(self._master, MOST_DATA_BYTES)
        except OSError:
            return False
        self._output.feed(data)
        self._active_at = time.monotonic()
        self._let_go_at = self._active_at + _HOLD_S if self._output.is_holding else math.inf
        return bool(data)

    def _resize(self, size: list[int], redraw: bool = False) -> None:
        """A program draws its screen again only if the size differs, so it does for a moment."""
        if not all(size):
            return
        if redraw and self._size == size:
            resize(self._master, (size[0] + 1, size[1]))
            self._redraw_at = time.monotonic() + _REDRAW_S
        else:
            resize(self._master, size)
        self._size = size

    def _show(self, output: bytes) -> None:
        self._scrollback.add(output)
        for viewer in list(self._viewers):
            self._serve(viewer)

    def _skip_ahead(self, viewer: _Viewer) -> None:
        replay, viewer.offset = self._scrollback.replay(), self._scrollback.end
        viewer.unsent.append(json.dumps({"offset": None}).encode())
        for start in range(0, len(replay), MOST_DATA_BYTES):
            viewer.unsent.append(DATA + replay[start : start + MOST_DATA_BYTES])
        viewer.unsent.append(json.dumps({"offset": viewer.offset}).encode())

    def _serve(self, viewer: _Viewer) -> None:
        try:
            while viewer.unsent or self._refill(viewer):
                viewer.link.send(viewer.unsent[0])
                viewer.unsent.popleft()
                viewer.served_at = time.monotonic()
        except BlockingIOError:
            pass
        except OSError:
            self._detach(viewer)
            return
        handler = partial(self._on_viewer, viewer)
        self._poller.watch(viewer.link.fileno(), handler, write=bool(viewer.unsent))

    def _refill(self, viewer: _Viewer) -> bool:
        """Whether there is more for it."""
        if viewer.offset not in self._scrollback:
            self._skip_ahead(viewer)
        elif data := self._scrollback.read(viewer.offset, MOST_DATA_BYTES):
            viewer.unsent.append(DATA + data)
            viewer.offset += len(data)
        return bool(viewer.unsent)

    def _on_viewer(self, viewer: _Viewer) -> None:
        message = visits.receive(viewer.link)
        if message == b"":
            self._detach(viewer)
        elif message is None:
            self._serve(viewer)
        else:
            viewer.size = json.loads(message)["size"]
            self._resize(viewer.size)
        self._watch_master()

    def _detach(self, viewer: _Viewer) -> None:
        self._viewers.remove(viewer)
        self._active_at = self._looked_at = time.monotonic()
        visits.end_visit(viewer.link, self._poller)
        if self._viewers:
            self._resize(self._viewers[-1].size)


def resize(descriptor: int, size: Sequence[int]) -> None:
    termios.tcsetwinsize(descriptor, (min(size[0], 0xFFFF), size[1]))
