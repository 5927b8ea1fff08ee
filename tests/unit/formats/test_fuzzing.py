"""Each parser that Stoker has, on mangled good input. It may refuse, but must not crash.

`TEST_FUZZ=20000` tries more.
"""

import json
import os
import socket
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import git
from stoker.client import job_options, sweeps
from stoker.client.addresses import Address
from stoker.client.http import Exchange
from stoker.daemon.options import load_options
from stoker.errors import StokerError
from stoker.home import Home
from stoker.logs import signs
from stoker.model import units
from stoker.model.sweeps import check_fillable, fill_command
from stoker.protocol.worker import decode_log
from stoker.server.pools.files import parse_pool, read_pools
from stoker.settings import load_settings
from stoker.simulator import traces
from stoker.standalone.plan import read_plan_file

TRIES = int(os.environ.get("TEST_FUZZ", 150))
PIECES = [
    *"\0\r\n\t \"'\\{}[]()=,;:%-+.#*&!|@/\ufeff\u0663\u00b2é", "", "9" * 400, "9" * 5000,
    "1e999", "nan", "inf", "null", "true", "-1", "0", "[]", "{}", "[[", "2026-01-01", "&a ", "*a",
    "://", "..", "[" * 5000, "0x" + "f" * 5000,
]  # fmt: skip


def in_a_file(read, name="file"):
    def parse(text, folder):
        (folder / name).write_text(text)
        return read(folder / name)

    return parse


def plain(parse):
    return lambda text, _: parse(text)


def read_pool(text):
    return [parse_pool(json.loads(json.dumps(table))) for table in read_pools(text)["pools"]]


def read_answer(text):
    ours, theirs = socket.socketpair()
    with theirs, closing(Exchange(ours)) as exchange:
        theirs.sendall(text.encode())
        theirs.shutdown(socket.SHUT_WR)
        exchange.send("GET", "/")
        return exchange.json()


def read_log_message(text):
    with suppress(ValueError):  # as it says that it does
        return decode_log(text.encode())


def test_a_message_nested_too_deeply_is_only_a_bad_message():
    with pytest.raises(ValueError, match="recursion"):
        decode_log(b"[" * 5000 + b"\n")


def fill(text):
    check_fillable([text], [{"x": "a b"}])
    return fill_command([text], {"x": "a b"})


def read_signs(text):
    return signs.parse_report(text), signs.parse_progress(text), signs.find_out_of_memory(text)


PARSERS = {
    "size": (plain(units.parse_size), "1.5 GiB"),
    "duration": (plain(units.parse_duration), "2h30m0.5s"),
    "time limit": (plain(units.parse_time_limit), "2-12:30:00"),
    "options": (
        plain(lambda text: job_options.parse(text.split(" "))),
        "-G A100:2 --array=0-9:3,12%2 --cpus 0.5 --mem 8G --after 1-3 --env A=b --priority -1 x",
    ),
    "address": (
        plain(lambda text: Address.parse_all(text, None)),
        "https://[::1]:7433/a,http://b:1",
    ),
    "git": (plain(lambda text: git.check_url(git.split_ref(text)[0])), "https://a@b:1/c.git@main"),
    "answer": (plain(read_answer), "HTTP/1.1 200 OK\r\nA: b\r\n\r\n2\r\n{}\r\n0\r\n\r\n"),
    "log message": (plain(read_log_message), '["1.1", [[0, false, 2]]]\nab'),
    "log signs": (
        plain(read_signs),
        "stoker: step=1 total=5 a=2\n 5%|#| 1.2k/20 [\nstep 3/4 epoch 1\n",
    ),
    "shell": (plain(fill), "echo '{x}' \"{x}\" \\{x} $A{x}"),
    "sweep": (plain(sweeps.read_axis), 'lr=0.1,"a,b"'),
    "table": (in_a_file(lambda path: sweeps.read_table(str(path), {"a", "b"})), 'x\na;b\n1;"2"\n'),
    "lines": (in_a_file(lambda path: sweeps.read_lines(str(path))), "# a\necho \\\n b\n"),
    "trace": (
        in_a_file(lambda path: traces.read_jobs(str(path))),
        "submit_s,duration_s,gpus,cpus\n0,1.5,2,3\n",
    ),
    "machines": (
        in_a_file(lambda path: traces.read_machines(str(path))),
        "name,gpus,vram_mib\na,2,1000\n",
    ),
    "plan": (in_a_file(read_plan_file), '{"core_count": 2, "gpu_percent": 60}'),
    "settings": (
        in_a_file(lambda path: load_settings(Home(str(path.parent)), {}), "config.toml"),
        'lost_after = "2m"\nshared_paths = ["/a"]\nwebhook = "http://a:1/b"\nlog_limit = "1G"',
    ),
    "daemon options": (
        in_a_file(lambda path: load_options(Home(str(path.parent))), "daemon.json"),
        '{"devices": ["0"], "cpus": 2, "memory_bytes": 5, "simulate_gpus": 1}',
    ),
    "pool": (
        plain(read_pool),
        'name = "p"\nprovider = "local"\nmemory = "1G"\nbudget = 5\n[labels]\na = 1',
    ),
    "ClearML": (
        plain(read_pool),
        "hyper_params: {tags: a=b, max_idle_time_min: 1, default_docker_image: a}\n"
        "configurations:\n  queues: {q: [[r, 1]]}\n"
        "  resource_configurations: {r: {instance_type: g5.xlarge}}",
    ),
}


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=TRIES)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 4), st.sampled_from(PIECES)), max_size=4
    )
)
def test_a_parser_refuses_or_accepts_but_never_crashes(name, edits, tmp_path):
    parse, text = PARSERS[name]
    for place, length, piece in edits:
        place %= len(text) + 1
        text = text[:place] + piece + text[place + length :]
    try:
        parse(text, tmp_path)
    except StokerError as refusal:
        if not edits or not str(refusal):
            raise
