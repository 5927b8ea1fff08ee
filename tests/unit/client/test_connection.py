import json
import socket
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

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


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())


@given(
    st.recursive(
        LEAVES, lambda part: st.lists(part) | st.dictionaries(st.text(), part), max_leaves=8
    )
)
def test_a_body_is_written_as_the_json_module_would(value):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        Exchange(ours).send("POST", "/", [value])
        body = theirs.recv(1 << 16).partition(b"\r\n\r\n")[2]
    assert body.decode() == json.dumps([value], separators=(",", ":"))
