"""Finding and ending what earlier landings left running."""

import os
import signal
import socket
import struct
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_ANSWER_S = 3
_PATIENCE_S = 60  # A supervisor gives its job its grace.


def run_from(folder: Path) -> list[int]:
    """Those whose program is in it."""
    start = os.fsencode(folder) + b"/"
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if _read(pid, "cmdline").startswith(start)]


def end(pids: Collection[int]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in _alive(pids):
            with suppress(OSError):
                os.kill(pid, number)
        until = time.monotonic() + _PATIENCE_S
        while _alive(pids) and time.monotonic() < until:
            time.sleep(0.02)


def running_jobs(spool: str) -> list[str]:
    """Only while a job runs does anyone read its control pipe."""
    found = []
    for control in Path(spool).glob("*/control"):
        with suppress(OSError):
            os.close(os.open(control, os.O_WRONLY | os.O_NONBLOCK))
            found.append(control.parent.name.partition(".")[0])
    return found


def has_live_tunnel(address: str) -> bool:
    """Whether a server answers through it."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as link:
        link.settimeout(_ANSWER_S)
        link.connect(address)
        link.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        return link.recv(4) == b"HTTP"
    return False


def end_stale_tunnel(address: str) -> None:
    """sshd may take hours to notice that its client has gone, and transfers would wait as long.

    The process at the socket is the one that sshd forked for that login alone.
    """
    with suppress(OSError), socket.socket(socket.AF_UNIX) as link:
        link.settimeout(1)
        link.connect(address)
        answer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if (pid := _CREDENTIALS.unpack(answer)[0]) and _read(pid, "comm").startswith(b"sshd"):
            os.kill(pid, signal.SIGTERM)


def _alive(pids: Collection[int]) -> list[int]:
    """One that has ended has no command line, even before it is reaped."""
    return [pid for pid in pids if _read(pid, "cmdline")]


def _read(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
