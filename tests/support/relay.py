"""A stretch of network that a test can cut."""

import socket
import threading
from contextlib import suppress


class Relay:
    """While it is cut, connections stay open and bytes vanish, as when a cable is pulled."""

    def __init__(self, port):
        self._port, self._sockets, self._is_cut = port, [], False
        self.bytes_up, self._dead = 0, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True

    def mend(self):
        """Connections that lost bytes are broken, as their two ends would find."""
        broken, self._sockets, self._dead = self._sockets + self._dead, [], []
        for one in broken:
            _hang_up(one)
        self._is_cut = False

    def reroute(self):
        """New connections pass. The far ends of the old ones never learn that they are dead."""
        self._dead += self._sockets
        self._sockets, self._is_cut = [], False

    def close(self):
        _hang_up(self._listener)
        self.mend()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    if self._is_cut:
                        raise ConnectionRefusedError
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for pair in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink, is_up):
        has_lost_bytes = False
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes_up += len(data) * is_up
                if not (has_lost_bytes := has_lost_bytes or self._is_cut):
                    sink.sendall(data)
        if not (self._is_cut or sink in self._dead):
            _hang_up(sink)


def _hang_up(link):
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
    link.close()
