"""The worker's end of the fork server."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence

from stoker.supervisor.spool import Spool


class ForkServer:
    def __init__(self) -> None:
        self._process, self._channel = _spawn()

    def supervise(self, spool: Spool, descriptors: Sequence[int]) -> None:
        """The descriptors stay open while in transit, so the attempt has a pulse from now on."""
        if self._process.poll() is not None:
            self._channel.close()
            self._process, self._channel = _spawn()
        socket.send_fds(self._channel, [os.fsencode(spool.path)], descriptors)


def _spawn() -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stoker.supervisor", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return process, ours
