"""Bad input gets a clear error, and changes nothing."""

import hashlib
import http.client
import json
import shlex
import socket
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from stoker.errors import Refused

CASES = {
    "submit": "The command is empty",
    "submit ''": "The command is empty",
    "submit -G": "-G needs a value",
    "submit -G two x": "not a number of GPUs",
    "submit -G -1 x": "out of range",
    "submit -G H100:1 x": "needs 1 H100 GPU",
    "submit -G0 --min-vram 8G x": "with no GPU",
    "submit --min-vram 41G x": "of at least 41 GiB",
    "submit --vram 41G x": "41 GiB of VRAM",
    "submit --vram 8 x": "has no unit",
    "submit -G0 --vram auto x": "with no GPU",
    "submit --idle-limit 0s x": "above zero",
    "usage --by colour": "no 'colour'",
    "history --job 99": "no job 99",
    "history --gpu x": "no worker named",
    "submit --gpu 1 x": "Did you mean --gpus?",
    "submit --memory 8 x": "Write 8G or 8M",
    "submit --memory 1T x": "32 GiB of memory",
    "submit --cpus 9 x": "8 CPUs",
    "submit --cpus nan x": "not a number of CPUs",
    "submit --time soon x": "not a duration",
    "submit --time 0 x": "above zero",
    "submit --array 0-999999999 x": "more than 100,000 indices",
    "submit --array 5-1 x": "is empty",
    "submit --array 1-5%0 x": "out of range",
    "submit --env A x": "NAME=VALUE",
    "submit --env CUDA_VISIBLE_DEVICES=1 x": "Stoker sets CUDA_VISIBLE_DEVICES",
    "submit --after 99 x": "no job 99",
    "submit --worker elsewhere x": "no worker named 'elsewhere'",
    "submit -q nope x": "no queue named 'nope', only default",
    "submit --hold=yes x": "takes no value",
    "run --array 1-2 x": "needs `stoker submit`",
    "show 99": "no job 99",
    "show abc": "not a list of job ids",
    "why 99999999999999999999999": "not a whole number",
    "logs 99": "no job 99",
    "wait 1 99": "no job 99",
    "wait --timeout 5": "has no unit",
    "cancel 1 99": "no job 99",
    "release 1 2": "no longer waiting",
    "retry 2 1": "Only a finished job",
    "move 1": "one of the arguments",
    "move 2 --top": "no longer waiting",
    "move 1 --before 2": "no longer waiting",
    "move 1 --queue nope": "no queue named",
    "ps --queue nope": "no queue named",
    "ps --limit 0": "out of range",
    "ps --al": "unrecognised: --al",
    "sumbit x": "Did you mean submit?",
    "queue create default": "already a queue",
    "queue create ../x": "cannot be a queue's name",
    "queue pause a/b": "no queue named 'a/b'",
    "queue delete ..": "no queue named '..'",
    "queue set default colour=red": "no setting of a queue",
    "queue set default time=2h max_time=1h": "over the longest",
    "drain nowhere": "no worker named",
    "daemon start --devices 0,5": "names '5'",
    "daemon start --devices 0,0": "different GPUs",
    "daemon start --memory 12": "has no unit",
}


@pytest.fixture(scope="module")
def box(shared_box):
    shared_box.submit("--hold", "true")
    shared_box.finished(shared_box.submit("true"))
    return shared_box


def everything(box):
    with closing(sqlite3.connect(box.home.database)) as database:
        return list(database.iterdump()), Path(box.home.daemon_options).read_text()


@pytest.mark.parametrize("command", CASES)
def test_a_bad_command_is_refused_with_its_cause(box, command):
    before = everything(box)
    refusal = box.stoker(*shlex.split(command), code=2)

    assert CASES[command] in refusal.stderr
    assert (refusal.stdout, refusal.stderr.count("\n")) == ("", 1)
    assert everything(box) == before


def test_a_command_or_environment_past_its_limit_is_refused_before_a_daemon_starts(make_box):
    box, long = make_box(), "x" * 100_000
    assert "limit is 512 KiB" in box.stoker("submit", "echo", *[long] * 6, code=2).stderr
    large = {f"V{n}": long for n in range(11)}
    assert "limit is 1 MiB" in box.stoker("submit", "true", env=large, code=2).stderr
    assert not Path(box.home.root).exists()

    del large["V0"]
    assert box.stoker("run", "sh", "-c", "echo $#", *[long] * 5, env=large).stdout == "4\n"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"command": ["a\0b"]}, "NUL"),
        ({"command": ["\ud800"]}, "not valid Unicode"),
        ({"command": "ls"}, "command: Input should be a valid list"),
        ({"workspace": {"path": "relative"}}, "absolute path"),
        ({"workspace": {"path": "/", "umask": -1}}, "umask"),
        ({"env": {"A=B": "c"}}, "cannot be the name"),
        ({"cpus": float("inf")}, "cpus"),
        ({"after": [10**30]}, "after"),
        ({"name": "\udcff"}, "name"),
        ({"colour": "red"}, "colour: Extra inputs"),
    ],
)
def test_a_bad_request_gets_a_refusal_and_not_a_crash(box, change, cause):
    before = everything(box)
    with pytest.raises(Refused, match=cause):
        box.api.request("POST", "/jobs", {"command": ["true"], "workspace": {"path": "/"}} | change)
    assert everything(box) == before


def test_a_dry_run_checks_and_shows_but_queues_nothing(box):
    before = everything(box)
    shown = box.stoker("submit", "--dry-run", "--array=1-3", "-G2", "python", "train.py").stdout
    assert shown.startswith("Would add 3 jobs named train.py to the queue default.")
    box.stoker("run", "--dry-run", "-G3", "true", code=2)
    assert everything(box) == before


@pytest.mark.parametrize("length", ["stated", "unstated"])
def test_only_an_upload_may_be_over_the_limit_on_requests(shared_box, length):
    def status_of(method, path):
        link = http.client.HTTPConnection("stoker")
        link.sock = socket.socket(socket.AF_UNIX)
        link.sock.connect(shared_box.home.socket_address())
        with closing(link):
            with suppress(BrokenPipeError):
                link.request(method, f"/api/v1{path}", data if length == "stated" else iter([data]))
            answer = link.getresponse()
            return answer.status, json.load(answer).get("detail")

    data = bytes(17 << 20)
    for request in (("POST", "/jobs"), ("PUT", "/secrets/X")):
        status, words = status_of(*request)
        assert (status, "over 16 MiB" in words, "body_limit" in words) == (413, True, True)
    assert status_of("PUT", f"/snapshots/{hashlib.sha256(data).hexdigest()}") == (200, None)
