import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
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
def test_a_body_is_written_and_a_reply_read_as_the_json_module_would(value):
    ours, theirs = socket.socketpair()
    reply = f" {json.dumps(value)}\n"
    with ours, theirs:
        theirs.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(reply)}\r\n\r\n{reply}".encode())
        (exchange := Exchange(ours)).send("POST", "/", [value])
        assert repr(exchange.json()) == repr(json.loads(reply))
        body = theirs.recv(1 << 16).partition(b"\r\n\r\n")[2]
    assert body.decode() == json.dumps([value], separators=(",", ":"))


@pytest.mark.parametrize("reply", [b"", b"<html>", b'{"a" 1}', b"404 page", b'"\xff"'])
def test_a_reply_that_is_not_json_is_named_though_the_json_module_is_not_loaded(reply):
    script = f"""
from stoker.client.http import Exchange
Exchange.content = lambda _: {reply!r}
Exchange(None).json()
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "is not a Stoker server" in said.splitlines()[-1]
