"""Requests that are too large or too many get a refusal that names the cause."""

import hashlib
import http.client
import json
import os
import signal
import socket
from contextlib import closing, suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from stoker.pidlock import holder
from stoker.protocol.worker import PATH, VERSION
from tests.conftest import _box_maker, _team_maker
from tests.support.box import PATIENCE_S

JOB = {"command": ["true"], "workspace": {"path": "/"}, "hold": True}


def ask(team, method, path, body=None, token=None, **headers):
    headers |= {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    with closing(http.client.HTTPConnection("127.0.0.1", team.port, timeout=PATIENCE_S)) as link:
        with suppress(ConnectionError):
            link.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, headers
            )
        answer = link.getresponse()
        content = json.load(answer)
        detail = content.get("detail") if isinstance(content, dict) else None
        return answer.status, detail, answer.headers


def keys(number):
    return {f"k{place}": 0 for place in range(number)}


@pytest.mark.parametrize("path", ["/api/v1/join", "/api/v1/session"])
@pytest.mark.parametrize("length", ["stated", "unstated"])
def test_a_caller_with_no_token_may_send_only_a_little(lab, path, length):
    data = json.dumps(keys(5000)).encode()
    body = data if length == "stated" else iter([data])
    status, detail, _ = ask(lab, "POST", path, body, Origin=lab.url)
    assert (status, detail[:26]) == (413, "The request is over 8 KiB.")


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda: {"command": [1] * 1_000_000}, 422, "command.0: Input should be a valid string."),
        (lambda: {"sweep": {"rows": [[1] * 10] * 50_000}}, 422, "rows.0.0: Input should be a v"),
        (lambda: {"command": [[]] * 1_000_000}, 413, "over 250,000 lists and objects"),
        (lambda: keys(50_000), 413, "over 20,000 keys"),
        (lambda: {"env": keys(50_000)}, 413, "over 20,000 keys"),
    ],
)
def test_a_body_with_very_many_faults_is_refused_at_the_first(lab, change, status, cause):
    answer = ask(lab, "POST", "/api/v1/jobs", JOB | change(), lab.ada.token)
    assert answer[0] == status
    assert cause in answer[1]
    assert ";" not in answer[1]


def test_punctuation_inside_arguments_is_not_counted(lab):
    body = JOB | {"command": ["echo", '{"a":' * 25_000], "dry_run": True, "gpus": 0}
    assert ask(lab, "POST", "/api/v1/jobs", body, lab.ada.token)[:2] == (200, None)


@pytest.mark.parametrize(("size", "status"), [(60_000, 200), (70_000, 431), (8 << 20, 431)])
def test_headers_and_addresses_are_limited(lab, size, status):
    for answer in (
        ask(lab, "GET", "/healthz", Padding="x" * size),
        ask(lab, "GET", f"/healthz?{'x' * size}"),
    ):
        assert answer[0] == status
        assert status == 200 or "header_limit" in answer[1]


def test_trailers_count_as_headers(lab):
    head = "POST /api/v1/join HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
    with socket.create_connection(("127.0.0.1", lab.port), PATIENCE_S) as link:
        link.sendall(head.encode() + b"a: b\r\n" * 50_000)
        assert link.recv(12) == b"HTTP/1.1 431"


@pytest.mark.parametrize(
    ("role", "change", "refusal"),
    [
        ("user", lambda: {"attempts": [1] * 1000}, "needs a worker's token"),
        ("worker", lambda: {"attempts": [{}] * 1_000_000}, "over 250,000 lists and objects"),
        ("worker", lambda: keys(250_000), "over 200,000 keys"),
    ],
)
def test_a_workers_messages_are_limited(lab, role, change, refusal):
    name = f"sender-{hashlib.sha256(refusal.encode()).hexdigest()[:6]}"
    headers = {"Authorization": f"Bearer {lab.token(name, role)}"}
    with connect(
        f"ws://127.0.0.1:{lab.port}{PATH}", additional_headers=headers, proxy=None
    ) as link:
        link.send(json.dumps({"version": VERSION, "name": name} | change()))
        assert refusal in json.loads(link.recv(PATIENCE_S))["refusal"]
        with pytest.raises(ConnectionClosed):
            link.recv(PATIENCE_S)


@pytest.fixture(scope="module")
def strict(tmp_path_factory, nvml_library):
    for make_box in _box_maker(tmp_path_factory.mktemp("strict"), nvml_library):
        for make in _team_maker(make_box):
            yield make(user_request_rate="2", bad_token_rate="1")


def flood(team, *request, **headers):
    """The first 429, or None."""
    answers = (ask(team, *request, **headers) for _ in range(100))
    return next((answer for answer in answers if answer[0] == 429), None)


def test_bad_tokens_are_slowed_but_a_good_one_from_the_same_address_works(strict):
    token = strict.token("good")
    for request in (
        ("GET", "/api/v1/me", None, "wrong"),
        ("POST", "/api/v1/session", {"token": "wrong"}),
        ("GET", "/embed/wrong/data", None, "wrong"),
    ):
        _, detail, headers = flood(strict, *request, Origin=strict.url)
        assert "not one of this server's" in detail
        assert "Too many bad tokens have come from 127.0.0.1" in detail
        assert headers["Retry-After"] == "1"
    assert ask(strict, "GET", "/api/v1/me", None, token)[0] == 200
    assert ask(strict, "POST", "/api/v1/session", {"token": token}, Origin=strict.url)[0] == 200


def test_one_users_haste_slows_no_one_else(strict):
    hasty = strict.user("hasty")
    _, detail, headers = flood(strict, "GET", "/api/v1/me", None, hasty.token)
    assert "over 2 requests a second" in detail
    assert headers["Retry-After"] == "1"
    assert ask(strict, "GET", "/api/v1/me", None, strict.token("calm"))[0] == 200
    assert flood(strict, "GET", "/api/v1/me", None, strict.token("boss", "admin")) is None


def test_a_command_waits_out_the_limit_on_its_rate(strict):
    hasty = strict.user("patient")
    assert flood(strict, "GET", "/api/v1/me", None, hasty.token)
    assert hasty.json("ps") == []


@pytest.mark.thorough
def test_commands_say_that_the_server_is_frozen_and_give_up(box):
    held = box.submit("--hold", "true")
    server = holder(box.home.server_lock)
    os.kill(server, signal.SIGSTOP)
    try:
        commands = (["ps"], ["logs", held], ["submit", "true"], ["fetch", held])
        for command in [box.spawn(*words) for words in commands]:
            errors = command.communicate()[1]
            assert command.returncode == 1
            assert "does not answer. Running jobs carry on" in errors
            assert "may be suspended or overloaded" in errors
            assert "submit" in command.args or "took effect" not in errors
    finally:
        os.kill(server, signal.SIGCONT)
    assert [job["id"] for job in box.json("ps", "-a")] == [held]


def test_a_user_may_queue_and_store_only_so_much_and_an_administrator_more(make_team):
    team = make_team(user_job_limit="5", user_queue_limit="1M", user_storage_limit="300K")
    ada, bo, boss = team.user("ada"), team.user("bo"), team.token("boss", "admin")

    def submit(token, **fields):
        body = JOB | {"workspace": {"path": "/", "kind": "path"}} | fields
        return ask(team, "POST", "/api/v1/jobs", body, token)[:2]

    assert submit(ada.token, array=["1-4"], key="once")[0] == 201
    status, detail = submit(ada.token, array=[1, 2])
    assert (status, detail[:32]) == (429, "You have 4 unfinished jobs, and ")
    assert submit(ada.token, array=["1-4"], key="once")[0] == 201
    assert submit(boss, array=["1-9"])[0] == 201
    ada.stoker("cancel", "1-4")
    assert submit(ada.token, array=[1, 2])[0] == 201
    assert "user_job_limit" in ada.stoker("retry", "1-4", code=2).stderr

    large = [{f"V{n}": letter * 100_000 for n in range(4)} for letter in "aabc"]
    answers = [submit(bo.token, env=variables) for variables in large]
    assert [status for status, _ in answers] == [201, 201, 201, 429]
    assert "user_queue_limit" in answers[-1][1]

    for code in (0, 2):
        (bo.work / "data").write_bytes(os.urandom(200_000))
        done = bo.stoker("submit", "--workspace=snapshot", "true", code=code)
    assert "user_storage_limit" in done.stderr
