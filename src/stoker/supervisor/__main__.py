"""The fork server, which keeps a supervisor ready: a fresh interpreter costs 40 ms.

Each message on the socket is a spool's path, with its pulse, its control pipe and any bookings.
A fork costs more than a short job does, so a supervisor that is done waits a little for another.
"""

import os
import resource
import select
import signal
import socket
import struct
import sys
import traceback
from array import array
from contextlib import suppress
from typing import NoReturn

from stoker.supervisor.processes import set_name
from stoker.supervisor.spool import Spool
from stoker.supervisor.supervisor import Sequel, supervise
from stoker.supervisor.warm import Warm
from stoker.systemd import SCOPE_STOP_SIGNAL

_MAX_PATH = 4096
_MAX_DESCRIPTORS = 8
_LINGER = struct.pack("ll", 0, 500_000)  # seconds and microseconds
_FORK_AGAIN_MS = 500
_BUSY, _IDLE, _WORKER_IS_GONE = b"-", b"+", b"!"


def serve(channel: socket.socket) -> None:
    """Until the worker is gone. Each supervisor says how it is through a pipe of its own."""
    set_name("stoker-job")
    _forget_inherited_signals()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the supervisors.
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _LINGER)
    poller, pipes, idle = select.poll(), set[int](), set[int]()
    file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (file_limits[1],) * 2)  # There is a pipe for each.
    while True:
        if not idle and (pipe := _fork_supervisor(channel, pipes, file_limits)) is not None:
            idle.add(pipe)
            pipes.add(pipe)
            poller.register(pipe, select.POLLIN)
        for pipe, _ in poller.poll(None if idle else _FORK_AGAIN_MS):
            news = os.read(pipe, 4096)[-1:]
            if news == _WORKER_IS_GONE:
                return
            (idle.add if news == _IDLE else idle.discard)(pipe)
            if not news:
                poller.unregister(pipe)
                pipes.remove(pipe)
                os.close(pipe)


def _settle_in_scope(channel: socket.socket) -> None:
    """The worker splits the scope's cgroup meanwhile, which it can do only before any fork."""
    signal.signal(SCOPE_STOP_SIGNAL, lambda *_: os._exit(0))
    channel.send(b"1")
    channel.recv(1)


def _fork_supervisor(
    channel: socket.socket, others: set[int], file_limits: tuple[int, int]
) -> int | None:
    """None while there is no file, process or memory to be had."""
    try:
        ours, theirs = os.pipe()
    except OSError:
        return None
    try:
        if os.fork() == 0:
            for pipe in (ours, *others):
                os.close(pipe)
            resource.setrlimit(resource.RLIMIT_NOFILE, file_limits)
            _take_jobs(channel, theirs)
    except OSError:
        os.close(ours)
        return None
    finally:
        os.close(theirs)
    return ours


def _forget_inherited_signals() -> None:
    """A daemon started under nohup or with `&` must not pass ignored signals on to its jobs."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _take_jobs(channel: socket.socket, to_server: int) -> NoReturn:
    def say(news: bytes) -> None:
        with suppress(BrokenPipeError):  # The fork server is gone.
            os.write(to_server, news)

    warm = Warm()
    try:
        os.setsid()
        (poller := select.poll()).register(channel, select.POLLIN)
        while not (message := _receive(channel, socket.MSG_DONTWAIT)):
            poller.poll()
        while message:
            path, descriptors = message
            say(_BUSY if path else _WORKER_IS_GONE)
            is_fit, line = supervise(Spool(path), warm, *descriptors) if path else Sequel()
            while is_fit and line:
                is_fit, line = _take_call(line, warm)
            if not is_fit:
                break
            say(_IDLE)
            message = _receive(channel, 0)
    except BaseException:  # noqa: BLE001 - a fork must never return into the server's loop
        traceback.print_exc()
    warm.end()
    os._exit(0)


def _take_call(line: socket.socket, warm: Warm) -> Sequel:
    """The worker closes the line when it has no more use for the warm process."""
    path, descriptors = "", list[int]()
    with line, suppress(ConnectionError):
        path, descriptors = _receive(line, 0) or (path, descriptors)
    return supervise(Spool(path), warm, *descriptors) if path else Sequel()


def _receive(channel: socket.socket, flags: int) -> tuple[str, list[int]] | None:
    """A message wakes only one of those that block here, where it would wake all that poll."""
    try:
        room = socket.CMSG_LEN(_MAX_DESCRIPTORS * array("i").itemsize)
        path, extras, _, _ = channel.recvmsg(_MAX_PATH, room, flags)
    except BlockingIOError:
        return None
    return os.fsdecode(path), [one for _, _, data in extras for one in array("i", data)]


if __name__ == "__main__":
    to_worker = socket.socket(fileno=int(sys.argv[1]))
    if sys.argv[2:] == ["scoped"]:
        _settle_in_scope(to_worker)
    serve(to_worker)
