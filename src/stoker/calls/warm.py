"""A warm process: it has a function's libraries loaded, and forks for each later call.

    imports   written by a call that started fresh: its libraries and the variables that it set
    preload   the same, given to a later call, which loads them and leaves a warm process behind

Its supervisor sends it each call on a socket, and adopts the fork. See `supervisor.warm`.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import importlib
import json
import os
import socket
import sys
import threading
import time
import weakref
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NoReturn

from stoker.calls import definitions, imports
from stoker.calls.files import flush_files

CHANNEL_VARIABLE = "STOKER_WARM"
IMPORTS, PRELOAD = "imports", "preload"
_ADOPTION_POLL_S = 0.0005
_MOST_BYTES = 1 << 17
_PR_SET_NAME = 15


def preload(folder: str) -> list[str] | None:
    """Returns the variables that the first call set, or None if this process may not be forked."""
    with open(f"{folder}/{PRELOAD}") as file:
        libraries, variables = json.load(file)
    if obstacle := imports.load(["cloudpickle", *libraries]):
        give_up(folder, obstacle)
    return None if obstacle else variables


def give_up(folder: str, reason: str) -> None:
    print(f"stoker: each call will start afresh, as {reason}.", file=sys.stderr)
    save_imports(folder, None)


def save_imports(folder: str, learned: list[list[str]] | None) -> None:
    with suppress(OSError), open(f"{folder}/{IMPORTS}", "w") as file:
        json.dump(learned, file)


def leave_behind(channel: socket.socket) -> bool:
    """Returns False here, and then True in a fork for each later call."""
    sys.stdout.flush()
    sys.stderr.flush()
    definitions.freeze()
    if not _fork_an_orphan(channel):
        return False
    libc, name = ctypes.CDLL(None), _read("/proc/self/comm").strip()
    libc.prctl(_PR_SET_NAME, b"stoker-warm")
    for finaliser in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finaliser.atexit = False  # What the libraries made is for every call.
    os.chdir("/")
    _take_streams([os.open(os.devnull, os.O_WRONLY) for _ in range(2)])
    order, (*streams, starter) = _serve(channel)
    libc.prctl(_PR_SET_NAME, name)
    if not os.read(starter, 1):  # Until then, its supervisor is putting it under its limits.
        imports.exit_fork(1)
    os.close(starter)
    _take_streams(streams)
    _become_call(order)
    return True


def _serve(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Returns only in a fork. It ends if a library has changed."""
    files = [path for path in imports.files_by_module().values() if imports.is_installed(path)]
    versions = _versions(files)
    while True:
        text, descriptors, _, _ = socket.recv_fds(channel, _MOST_BYTES, 3)
        if not text or _versions(files) != versions:
            imports.exit_fork(0)
        if _fork_an_orphan(channel):
            return json.loads(text), descriptors
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_an_orphan(channel: socket.socket) -> bool:
    """It becomes the supervisor's child, which is told its pid."""
    if middle := os.fork():
        os.waitpid(middle, 0)
        return False
    middle = os.getpid()
    if pid := os.fork():
        channel.send(b"%d" % pid)
        imports.exit_fork(0)
    os.setsid()
    while os.getppid() == middle:  # A call that watches its parent would take that for a death.
        time.sleep(_ADOPTION_POLL_S)
    return True


def _versions(files: list[str]) -> list[int] | None:
    try:
        return [os.stat(path).st_ctime_ns for path in files]
    except OSError:
        return None


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _take_streams(streams: list[int]) -> None:
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)


def _become_call(order: dict[str, Any]) -> None:
    os.chdir(order["folder"])
    for name, value in order["variables"].items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    importlib.invalidate_caches()
    if process := sys.modules.get("multiprocessing.process"):
        vars(process)["ORIGINAL_DIR"] = order["folder"]
    # Python seeds `random` anew by itself.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def move_paths(old: str, new: str) -> None:
    """From a folder of the first call's. Stoker itself may have come from an archive there."""
    ours = (one for name, one in sys.modules.items() if name.partition(".")[0] in imports.OURS)
    for paths in (sys.path, *(getattr(one, "__path__", []) for one in ours)):
        paths[:] = [new + p[len(old) :] if f"{p}/".startswith(f"{old}/") else p for p in paths]


def exit_quickly(code: int, inherited: Collection[str]) -> NoReturn:
    """As Python would, but it leaves the libraries be. Unloading PyTorch takes most of a second."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush_files()
    for name in [name for name in sys.modules if name not in inherited]:
        del sys.modules[name]
    vars(sys.modules["__main__"]).clear()
    gc.collect()
    flush_files()
    ctypes.CDLL(None).fflush(None)
    imports.exit_fork(code)
