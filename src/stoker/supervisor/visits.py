"""The supervisor's socket, on which its worker joins the terminal or starts a command in the job.

Each message is `DATA` and bytes, or a JSON object. A visit's first message says what it is for.
"""

import json
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stoker.supervisor.poller import Poller
from stoker.supervisor.spool import Spool

DATA = b"."
MOST_DATA_BYTES = 1 << 15
MOST_MESSAGE_BYTES = 1 << 18

Message = dict[str, Any]
Host = Callable[[socket.socket, Message, list[int]], None]  # It must close all that it is given.


class Visits:
    def __init__(self, spool: Spool, poller: Poller, host: Host) -> None:
        self._poller, self._host = poller, host
        self._listener = new_socket()
        self._unheard: set[socket.socket] = set()
        with suppress(OSError), spool.socket_address() as address:  # The job runs all the same.
            self._listener.bind(address)
            self._listener.listen()
            poller.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        for link in (self._listener, *self._unheard):
            end_visit(link, self._poller)

    def _accept(self) -> None:
        with suppress(OSError):
            link, _ = self._listener.accept()
            link.setblocking(False)
            self._unheard.add(link)
            self._poller.watch(link.fileno(), partial(self._hear, link))

    def _hear(self, link: socket.socket) -> None:
        try:
            text, descriptors, _, _ = socket.recv_fds(link, MOST_MESSAGE_BYTES, 3)
        except BlockingIOError:
            return
        except OSError:
            text = b""
        self._unheard.remove(link)
        self._poller.forget(link.fileno())
        if text:
            self._host(link, json.loads(text), descriptors)
        else:
            link.close()


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def receive(link: socket.socket) -> bytes | None:
    """None if nothing has come, and empty once the visitor has left."""
    try:
        return link.recv(MOST_DATA_BYTES + len(DATA))
    except BlockingIOError:
        return None
    except OSError:
        return b""


def tell(link: socket.socket, **message: object) -> None:
    with suppress(OSError):
        link.send(json.dumps(message).encode())


def end_visit(link: socket.socket, poller: Poller) -> None:
    poller.forget(link.fileno())
    link.close()
