"""Tables, JSON, help and completion."""

import re
import subprocess
import sys

import pytest

from tests.support.box import STOKER
from tests.support.terminal import Terminal

NASTY_NAME = "[red]訓練\x1b[2J-" + "long" * 30


@pytest.fixture(scope="module")
def box(shared_box):
    shared_box.finished(shared_box.submit("exit 3"))
    shared_box.outsider(1)
    shared_box.reach(shared_box.submit("-J", NASTY_NAME, "sleep", 600), "running")
    shared_box.submit("-G", 2, "--time", "1h", "python", "train.py")
    return shared_box


@pytest.mark.parametrize("columns", [40, 80, 120])
@pytest.mark.parametrize(("command", "rows"), [("ps -a", 3), ("gpus", 2), ("workers", 1)])
def test_tables_fit_the_terminal(box, command, rows, columns):
    assert len(Terminal(box, *command.split(), columns=columns).finish()) == 1 + rows


def test_colour_is_for_terminals_that_want_it_and_names_cannot_send_escapes(box):
    coloured, plain = Terminal(box, "ps"), Terminal(box, "ps", env={"NO_COLOR": "1"})
    assert coloured.finish()[0] == plain.finish()[0]
    assert b"\x1b[36mrunning" in coloured.raw
    assert b"\x1b" not in plain.raw
    for command in ("ps", "show 2", "why 3", "gpus"):
        printed = box.stoker(*command.split()).stdout
        assert "[red]訓練\\x1b[2J-" + "long" * 30 in printed
        assert "\x1b" not in printed


def test_json_has_the_documented_fields(box):
    failed, running, waiting = box.json("ps", "-a")
    assert failed.keys() >= {"id", "name", "user", "queue", "command", "worker", "gpus", "cost"}
    assert failed["reason"] == {"code": "exit_code", "message": "Exited with code 3."}
    assert (failed["exit_code"], failed["attempts"], failed["cost"]) == (3, 1, None)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", failed["ended_at"])
    assert failed["submitted_at"] <= failed["started_at"] <= failed["ended_at"]
    assert (running["reason"], running["exit_code"], running["gpus"]) == (None, None, [0])
    assert (waiting["worker"], waiting["started_at"], waiting["attempts"]) == (None, None, 0)
    assert set(waiting["usage"].values()) == {None}
    assert box.json("why", 3)["code"] == "outside_process"

    busy, outside = box.json("gpus")
    assert (busy["state"], busy["jobs"], busy["vram_total_bytes"]) == ("busy", [2], 40 << 30)
    assert (outside["state"], outside["util"], outside["problem"]) == ("outside", 90, None)
    assert outside["outside"][0]["user"] == failed["user"]
    [worker] = box.json("workers")
    assert (worker["state"], worker["queues"], worker["jobs"]) == ("online", ["default"], [2])


def test_ps_filters_and_limits(box):
    def ids(*options):
        return [job["id"] for job in box.json("ps", *options)]

    assert (ids(), ids("-a"), ids("-a", "--limit", 2)) == ([2, 3], [1, 2, 3], [2, 3])
    assert ids("-a", "--user", "nobody") == []


def test_every_command_has_help(box):
    commands = re.findall(r"^    (\w+)", box.stoker("--help").stdout, re.MULTILINE)
    assert len(commands) >= 22
    for command in commands:
        assert box.stoker(command, "--help").stdout.startswith(f"usage: stoker {command}")


@pytest.mark.parametrize(
    ("words", "expected"),
    [("su", "submit"), ("queue re", "rename resume"), ("run --after", "--after --after-any")],
)
def test_bash_completes_commands_and_options(words, expected):
    script = f"""
        eval "$({STOKER} completion bash)"
        COMP_WORDS=(stoker {words}); COMP_CWORD={len(words.split())}
        $(complete -p stoker | grep -o '_shtab\\S*'); echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == expected


def test_the_api_describes_itself(box):
    exchange = box.api.open()
    exchange.send("GET", "/openapi.json")
    description = exchange.json()

    assert {"/api/v1/jobs", "/api/v1/gpus", "/healthz"} <= description["paths"].keys()
    schema = description["components"]["schemas"]["JobView"]
    assert schema["properties"].keys() == box.json("ps")[0].keys()


def test_submit_imports_almost_nothing(box):
    """Each import is paid for by every submit."""
    script = """
import sys
import json, os, re
before = set(sys.modules)
from stoker.cli.main import main
sys.argv = "stoker submit --dry-run --json -G1 --memory 1G --time 1h true".split()
main()
print(*(name for name in set(sys.modules) - before if not name.startswith("stoker")))
"""
    child = box.start([sys.executable, "-c", script])
    assert set(child.stdout.readlines()[-1].split()) <= {"__future__", "_socket"}


def test_a_plain_submit_loads_neither_json_nor_re(box):
    box.stoker("daemon", "start")
    script = """
import sys
before = set(sys.modules)
from stoker.cli.main import main
sys.argv = "stoker submit -G 2 true".split()
print(main(), *set(sys.modules) - before)
"""
    _, code, *loaded = box.start([sys.executable, "-c", script]).stdout.read().split()
    assert code == "0"
    assert not {"json", "re"} & set(loaded)


def test_the_parser_does_not_import_the_settings(box):
    script = "import sys, stoker.cli.parser; print('stoker.settings' in sys.modules)"
    assert box.start([sys.executable, "-c", script]).stdout.read().strip() == "False"


@pytest.mark.thorough
def test_the_demo_runs_a_workload_and_cleans_up(make_box, tmp_path):
    box = make_box(gpus=0)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    printed = box.stoker("demo", env={"TMPDIR": str(scratch)}).stdout

    assert "SIMULATED" in printed
    assert "epoch 4/4" in printed
    assert printed.count("succeeded") == 6
    assert list(scratch.iterdir()) == []
