"""`enter`, `forward` and `notebook`, and who may use them."""

import hashlib
import json
import os
import random
import socket
import sys
import threading
import uuid
from contextlib import suppress

import httpx
import psutil
import pytest
from websockets.sync.client import connect

import stoker
from tests.support.box import PATIENCE_S, until
from tests.support.components import free_port, jupyter_program
from tests.support.terminal import Terminal

# It echoes, or for "flood" writes for ever, and says on which port.
SERVER = """
import socket, sys, threading
server = socket.create_server((sys.argv[1], 0), family=socket.AF_INET6 if ":" in sys.argv[1] else 2)
print(server.getsockname()[1])
def serve(link):
    with link:
        while data := link.recv(1 << 16):
            while data == b"flood":
                link.sendall(bytes(1 << 20))
            link.sendall(data)
        link.sendall(b"bye")
while True:
    threading.Thread(target=serve, args=[server.accept()[0]]).start()
"""


@pytest.fixture
def ada(lab):
    yield lab.ada
    lab.ada.finished(*lab.ada.json("cancel", "--all")["ids"])


def running(box, *arguments):
    job = box.submit(*arguments)
    until(lambda: box.logs(job))
    return job


def serving(box, host="127.0.0.1"):
    job = running(box, "-G0", sys.executable, "-c", SERVER, host)
    return job, int(box.logs(job))


def forwarded(box, job, port):
    child = box.spawn("forward", job, port)
    return child, ("127.0.0.1", int(child.stdout.readline().rpartition(":")[2]))


def echo(address, data):
    """Sends and reads at once, and closes its own half first."""
    with socket.create_connection(address, PATIENCE_S) as link:

        def send():
            with suppress(OSError):
                link.sendall(data)
                link.shutdown(socket.SHUT_WR)

        threading.Thread(target=send).start()
        return link.makefile("rb").read()


def test_a_command_inside_has_the_jobs_folder_variables_and_gpus_and_its_own_streams(ada):
    (ada.work / "mine").write_text("code\n")
    setup = "--setup=cd $STOKER_ENV/bin; printf '#!/bin/sh\\necho built' >tool; chmod +x tool"
    job = running(ada, "--env=A=b", "--cpus=1", setup, "echo up; sleep 600")
    until(lambda: "up" in ada.logs(job))
    script = "cat mine; tool; echo $A $STOKER_JOB_ID $CUDA_VISIBLE_DEVICES; cat >&2; exit 9"
    done = ada.stoker("enter", job, "--", "sh", "-c", script, input="typed", code=9)
    assert (done.stdout, done.stderr) == (f"code\nbuilt\nb {job} 0\n", "typed")

    data = random.Random(1).randbytes(20 << 20)
    assert ada.stoker("enter", job, "cat", input=data, text=False).stdout == data
    assert ada.stoker("enter", job, "--rank=0", "--", "echo", "--", "-h").stdout == "-- -h\n"
    assert "not found on PATH" in ada.stoker("enter", job, "nonesuch", code=127).stderr
    assert "has 1 node" in ada.stoker("enter", job, "--rank", 1, "true", code=2).stderr
    assert "over 32 KiB" in ada.stoker("enter", job, "echo", "x" * 40_000, code=2).stderr
    flood = ada.start(["yes"])
    ada.stoker("enter", job, "head", "-1", stdin=flood.stdout)


def test_what_is_entered_counts_as_the_jobs_and_ends_with_it(box):
    gate = box.gate()
    job = running(box, "--memory=2G", "--grace=1h", f"echo up; {gate.shell}")
    user = box.spawn("enter", job, "--", *box.rig.use_gpu(mib=3000, seconds=600))
    until(lambda: box.job(job)["usage"]["vram_peak_bytes"])
    assert box.json("gpus")[0]["outside"] == []
    terminal = Terminal(box, "enter", job, rows=33, env={"SHELL": "/bin/bash"})
    terminal.run("stty size; echo $TERM-$STOKER_JOB_ID", f"xterm-256color-{job}")
    assert "33 80" in terminal.lines()
    own, its = (f"cat /proc/{pid}/cgroup" for pid in ("self", box.job(job)["pid"]))
    assert box.stoker("enter", job, own).stdout == box.stoker("enter", job, its).stdout
    assert any("--mib" in " ".join(one["command"]) for one in box.json("show", job)["processes"])
    assert gate.shell[:12] in box.stoker("show", job).stdout.partition("COMMAND")[2]

    gate.open()
    ended = box.finished(job)
    assert (ended["state"], ended["left_running"], box.logs(job)) == ("succeeded", [], "up\n")
    assert (user.wait(PATIENCE_S), terminal.exit_code()) == (129, 129)
    assert "has ended" in box.stoker("enter", job, "true", code=2).stderr


def test_a_command_whose_client_goes_is_hung_up_on(ada):
    job = running(ada, "echo up; sleep 600")
    client = ada.spawn("enter", job, "echo $$; exec sleep 600")
    pid = int(client.stdout.readline())
    client.kill()
    until(lambda: not psutil.pid_exists(pid))
    assert ada.job(job)["state"] == "running"


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2"])
def test_forward_carries_bytes_both_ways_until_the_job_ends(ada, host):
    job, port = serving(ada, host)
    child, address = forwarded(ada, job, port)
    data = random.Random(2).randbytes(30 << 20)
    assert hashlib.sha256(echo(address, data)).digest() == hashlib.sha256(data + b"bye").digest()
    assert [echo(address, b"%d" % n) for n in range(5)] == [b"%dbye" % n for n in range(5)]
    assert [port] in [one["ports"] for one in ada.json("show", job)["processes"]]
    assert "Cannot open port" in ada.stoker("forward", job, f"{address[1]}:{port}", code=2).stderr
    ada.stoker("cancel", job)
    assert child.wait(PATIENCE_S) == 0


def test_forward_reaches_no_port_but_the_jobs_own(lab, ada):
    (job, port), (_, others) = serving(ada), serving(ada)
    for foreign in (others, lab.port, free_port()):
        child, address = forwarded(ada, job, foreign)
        with pytest.raises(ConnectionResetError), socket.create_connection(address) as link:
            link.recv(1)
        assert f"listens on port {foreign}. It listens on port {port}." in child.stderr.readline()
        child.kill()


def test_a_stalled_reader_takes_bounded_memory_and_stalls_no_other(lab, ada):
    child, address = forwarded(ada, *serving(ada))
    relays = [psutil.Process(one.pid) for one in (child, lab.server.child, lab.a.child)]
    before = sum(process.memory_info().rss for process in relays)
    with socket.create_connection(address) as stalled:
        stalled.sendall(b"flood")
        assert echo(address, bytes(100 << 20))[-3:] == b"bye"
        assert sum(process.memory_info().rss for process in relays) - before < 40 << 20
        assert len(stalled.makefile("rb").read(50 << 20)) == 50 << 20


def test_only_its_owner_and_administrators_reach_in_and_each_use_is_audited(lab, ada):
    job, port = serving(ada)
    with_terminal = running(ada, "-G0", "--pty", "echo up; sleep 600")
    for other in (lab.bo, lab.user("cy", "read-only")):
        for command in (["enter", job, "true"], ["forward", job, port], ["attach", with_terminal]):
            assert other.stoker(*command, code=2, input="").stdout == ""
        assert other.json("show", job)["processes"] is None
    lab.admin.stoker("enter", job, "echo", "a b")
    _, address = forwarded(ada, job, port)
    assert [echo(address, b"") for _ in range(3)] == [b"bye"] * 3
    terminal = Terminal(ada, "attach", with_terminal)
    terminal.wait_for("up")
    entries = [(one["user"], one["action"], one["detail"]) for one in lab.admin.api.get("/audit")]
    assert [entry[1:] for entry in entries[-3:]] == [
        ("enter", f"job {job}: echo 'a b'"),
        ("forward", f"job {job}, port {port}"),
        ("attach", f"job {with_terminal}"),
    ]
    assert [user for user, action, _ in entries if action == "refused"] == ["bo"] * 4 + ["cy"] * 4


def test_revoking_a_token_cuts_its_streams(lab):
    di = lab.user("di")
    job, port = serving(di)
    terminal = Terminal(di, "run", "-G0", "--pty", "echo up; sleep 600")
    terminal.wait_for("up")
    entered = di.spawn("enter", job, "echo in; sleep 600")
    forwarder, address = forwarded(di, job, port)
    with socket.create_connection(address, PATIENCE_S) as link:
        link.sendall(b"x")
        assert (link.recv(1), entered.stdout.readline()) == (b"x", "in\n")
        lab.admin.stoker("token", "revoke", "di")
        with pytest.raises(ConnectionResetError):
            link.recv(1)
    assert [entered.wait(PATIENCE_S), forwarder.wait(PATIENCE_S), terminal.exit_code()] == [2] * 3
    assert "revoked" in entered.stderr.read()
    lab.admin.finished(*lab.admin.json("cancel", "--user=di")["ids"])


def test_a_stream_that_starts_badly_is_told_why(lab, ada):
    job = running(ada, "echo up; sleep 600")
    url, headers = f"ws://127.0.0.1:{lab.port}/api/v1", {"Authorization": f"Bearer {ada.token}"}
    for text in (
        "{",
        '{"kind": "x"}',
        '{"kind": "enter"}',
        '{"kind": "enter", "command": ["\\u0000"]}',
    ):
        with connect(f"{url}/jobs/{job}/stream", additional_headers=headers, proxy=None) as link:
            link.send(text)
            assert json.loads(link.recv())["error"]["code"] == "refused"


def test_from_python(lab, ada):
    job_id, port = serving(ada)
    job = stoker.Client(lab.url, ada.token).job(job_id)
    done = job.enter("cat; echo oh >&2; exit 3", input=b"in")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"in", b"oh\n")
    with job.forward(port) as local:
        assert echo(("127.0.0.1", local), b"hi ") == b"hi bye"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", local))
    assert job.processes()[0]["ports"] == [port]


def test_a_notebook_that_is_not_installed_says_how_to_get_it(ada):
    done = ada.stoker("notebook", "--env=PATH=/nowhere", code=1)
    assert (done.stdout, "pip install jupyterlab" in done.stderr) == ("", True)


def run_cell(url, code):
    address, _, token = url.partition("/lab?token=")
    with httpx.Client(base_url=address, trust_env=False, timeout=PATIENCE_S) as web:
        assert web.get("/api/kernels").status_code == 403
        assert "JupyterLab" in web.get(f"/lab?token={token}").text
        kernel = web.post(f"/api/kernels?token={token}").json()["id"]
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    channels = f"ws{address[4:]}/api/kernels/{kernel}/channels?token={token}"
    with connect(channels, proxy=None, open_timeout=PATIENCE_S) as link:
        link.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
        replies = (json.loads(link.recv(PATIENCE_S)) for _ in iter(int, 1))
        return next(one["content"]["text"] for one in replies if one["msg_type"] == "stream")


@pytest.mark.thorough
def test_jupyterlab_runs_a_cell_on_the_booked_gpu(lab, ada):
    path = f"{jupyter_program('jupyter').parent}:{os.environ['PATH']}"
    running(ada, "echo the first GPU is taken; sleep 600")
    flags = ("-G1", f"--env=PATH={path}", f"--env=HOME={ada.work}")
    terminal = Terminal(ada, "notebook", *flags, columns=200)
    terminal.wait_for("?token=")
    url = next(line for line in terminal.lines() if line.startswith("http"))
    assert run_cell(url, "import os; print(os.environ['CUDA_VISIBLE_DEVICES'], end='')") == "1"
    assert url.partition("=")[2] not in lab.bo.stoker("ps", "--json").stdout
    terminal.type("\x03")
    assert terminal.exit_code() == 130
    assert ada.api.get("/jobs/latest")["state"] == "cancelled"


@pytest.mark.thorough
def test_py_spy_sees_into_a_job(ada):
    program = "import time\ndef train_step(): print('up'); time.sleep(600)\ntrain_step()"
    job = running(ada, jupyter_program("python"), "-c", program)
    dump = ada.stoker("enter", job, jupyter_program("py-spy"), "dump", "-p", ada.job(job)["pid"])
    assert "train_step" in dump.stdout
