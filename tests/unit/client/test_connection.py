import socket
from concurrent.futures import ThreadPoolExecutor

from stoker.client import connection
from stoker.client.addresses import Address
from stoker.client.http import Exchange


class Direct(connection.Connection):
    def open(self):
        return Exchange(self.address.connect())


def test_an_answer_is_taken_while_the_probe_still_waits_for_its_own(monkeypatch):
    monkeypatch.setattr(connection, "_SILENCE_S", 0.01)
    monkeypatch.setattr(connection, "_PROBE_S", 3600)
    notes = []
    with ThreadPoolExecutor() as threads, socket.create_server(("127.0.0.1", 0)) as server:
        client = Direct(notes.append)
        client.address = Address(f"http://127.0.0.1:{server.getsockname()[1]}")
        answer = threads.submit(client.get, "/me")
        with server.accept()[0] as request, server.accept()[0] as probe:
            assert probe.recv(12) == b"GET /healthz"
            request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n42")
            assert answer.result(timeout=60) == 42
    assert notes == []
