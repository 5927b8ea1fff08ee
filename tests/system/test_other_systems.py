"""A laptop that is not Linux, as a client. It is a stand-in: see `tests/support/not_linux`."""

import sys
from pathlib import Path

import pytest

from tests.support.terminal import Terminal

NOT_LINUX = {"PYTHONPATH": str(Path(__file__).parents[1] / "support/not_linux")}


@pytest.fixture
def laptop(lab, make_box):
    """An administrator's, with a saved login in the usual home."""
    box = make_box(gpus=None)
    del box.env["STOKER_HOME"]
    box.env |= NOT_LINUX | {"XDG_STATE_HOME": str(box.work.parent)}
    box.stoker("login", lab.url, input=lab.token("boss", "admin"))
    return box


def test_a_job_is_sent_followed_and_fetched(laptop):
    (laptop.work / "input").write_text("text")
    done = laptop.stoker("run", "mkdir out; tee out/copy <input; umask", umask=0o027)
    assert done.stdout == "text0027\n"
    laptop.stoker("fetch", "--to", "results")
    assert (laptop.work / "results/out/copy").read_text() == "text"
    assert "results/ (fetched)" in laptop.stoker("submit", "--dry-run", "true").stderr


def test_the_python_api_runs_a_function(laptop):
    script = "print(sys.platform, stoker.task(lambda: sys.platform).submit().result())"
    child = laptop.start([sys.executable, "-c", f"import stoker, sys; {script}"])
    assert child.communicate() == ("darwin linux\n", "")


@pytest.mark.thorough
def test_every_other_command_of_a_client_works(laptop):
    job = laptop.submit("--hold", "--sweep=n=1", "echo {n}")
    (laptop.work / "jobs.csv").write_text("submit_s,duration_s,gpus\n0,60,1\n")
    (laptop.work / "machines.csv").write_text("name,gpus\na,1\n")
    commands = f"""
        why {job}; move --top {job}; release {job}; wait {job}; logs -f {job}; show {job}
        retry {job}; cancel {job}; ps -a; gpus; workers; drain a; undrain a; top --once; usage
        history; metrics; queue; pool; token; secret; audit; whoami; ui; daemon status; doctor
        completion zsh; simulate jobs.csv --machines machines.csv
    """
    for command in commands.strip().replace("\n", ";").split(";"):
        laptop.stoker(*command.split(), code=0)
    terminal = Terminal(laptop, "run", "echo on a terminal")
    terminal.finish()
    assert b"on a terminal" in terminal.raw
    assert "Logged out" in laptop.stoker("logout").stderr


@pytest.mark.parametrize(
    "command", ["run true", "daemon start", "server", "worker", "exec true", "demo"]
)
def test_what_needs_linux_says_so(make_box, command):
    refusal = make_box(gpus=None).stoker(*command.split(), env=NOT_LINUX, code=2).stderr
    assert "needs Linux. From this computer, use a team server: stoker login URL" in refusal
