"""The server's first worker is a fork, so that the libraries of both are in memory once."""

import gc
import importlib
import os
from contextlib import suppress
from typing import NoReturn

from stoker.home import Home
from stoker.supervisor.processes import set_name

_USED_BY_BOTH = (
    "asyncio",
    "tarfile",
    "urllib.request",
    "uvloop",
    "websockets.protocol",
    "pydantic.fields",
    "pydantic.json_schema",
    "stoker.model.codec",
    "stoker.model.jobs",
    "stoker.protocol.options",
    "stoker.protocol.views",
    "stoker.protocol.worker",
)


class ForkedWorker:
    """Make it before any thread or database. It does nothing until `start`, or ends with us."""

    def __init__(self, home: Home, not_its_own: int) -> None:
        for name in _USED_BY_BOTH:
            importlib.import_module(name)
        gc.freeze()  # A collection would write to every shared page.
        theirs, self._starter = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            os.close(not_its_own)
            os.close(self._starter)
            _work_when_told(home, theirs)
        os.close(theirs)

    def start(self) -> None:
        with open(self._starter, "wb", buffering=0) as starter, suppress(BrokenPipeError):
            starter.write(b"1")

    def poll(self) -> int | None:
        """As `Popen.poll`: None while it lives."""
        try:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
        except ChildProcessError:
            return 0
        return status if pid else None


def _work_when_told(home: Home, starter: int) -> NoReturn:
    os.setsid()
    set_name("stoker-worker")
    from stoker.daemon.worker import main

    if not os.read(starter, 1):
        os._exit(0)
    os.close(starter)
    main(home)
