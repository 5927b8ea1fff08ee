"""Real terminals, through a server with a remote worker: bash, pdb and vim."""

import shutil
import signal
import sys

import pytest

from tests.support.box import reason_code, until
from tests.support.components import need
from tests.support.terminal import Terminal

DETACH = "\x1d"
BASH = ("--env=PS1=ready$ ", "bash", "--norc")


def shell(box, *flags, **options):
    terminal = Terminal(box, "run", "--pty", *flags, *BASH, **options)
    terminal.wait_for("ready$")
    return terminal, box.api.get("/jobs/latest")["id"]


def test_a_shell_has_its_gpu_its_size_job_control_and_ctrl_c(lab):
    terminal = Terminal(lab.ada, "shell", "-G1", "--env=SHELL=/bin/bash", rows=30, columns=100)
    terminal.wait_for("Ctrl-] detaches. Once detached and idle for 1h")
    terminal.run("echo $CUDA_VISIBLE_DEVICES/$TERM/$(stty size)", "0/xterm-256color/30 100")
    terminal.resize(35, 90)
    terminal.run("until [ \"$(stty size)\" != '30 100' ]; do sleep .1; done; stty size", "35 90")
    terminal.run("sh -c 'echo sleep$((1+1)); exec sleep 600'", "sleep2")
    terminal.type("\x1a")
    terminal.wait_for("Stopped")
    terminal.run(
        "sh -c 'trap \"echo caught$((2+2)); exit\" INT; echo up$((1+2)); sleep 600'", "up3"
    )
    terminal.type("\x03")
    terminal.wait_for("caught4")
    terminal.run(r"kill -9 %1; wait; printf '\033[31m%s\n' red$((1+4))", "red5")
    terminal.type("exit 7\r")
    assert terminal.exit_code() == 7
    assert b"\x1b[31mred5" in terminal.raw


def test_breakpoint_works_with_a_terminal_and_says_what_it_lacks_without(lab):
    (lab.ada.work / "debug.py").write_text("secret = 6 * 7\nbreakpoint()\nprint('went', 'on')\n")
    assert (
        "Use: stoker run --pty" in lab.ada.stoker("run", sys.executable, "debug.py", code=1).stderr
    )
    assert "Use `stoker shell`" in lab.ada.stoker("run", "bash").stderr
    terminal = Terminal(lab.ada, "run", "--pty", sys.executable, "debug.py")
    terminal.wait_for("(Pdb)")
    terminal.run("p secret", "42")
    terminal.run("c", "went on")
    assert terminal.exit_code() == 0


def test_vim_is_drawn_again_on_attach_and_leaves_the_terminal_as_it_was(lab):
    vim = need(shutil.which("vim.tiny"), "vim")
    notes = lab.ada.work / "notes"
    first = Terminal(lab.ada, "run", "--pty", vim, "-N", "-u", "NONE", "-n", notes)
    first.wait_for("~")
    first.type("ihello there\x1b")
    first.wait_for("hello there")
    first.type(DETACH)
    assert first.exit_code() == 0
    assert first.raw.rindex(b"\x1b[?1049l") > first.raw.rindex(b"\x1b[?1049h")

    second = Terminal(lab.ada, "attach")
    second.wait_for("hello there")
    second.type("A again\x1b:wq\r")
    assert (second.exit_code(), notes.read_text()) == (0, "hello there again\n")


def test_all_that_a_short_or_a_wordy_job_prints_is_shown_once(lab):
    for count in (3, 100_000):  # within what is kept, as all of it may come before the viewer
        done = lab.ada.stoker("run", "--pty", "seq", count, input="")
        assert done.stdout.split() == [str(n) for n in range(1, count + 1)]


def test_a_shell_that_is_given_a_script_ends_with_it(lab):
    done = lab.ada.stoker("shell", "--env=SHELL=/bin/bash", input="echo $((6*7))\nfalse\n", code=1)
    assert "42" in done.stdout


def test_a_terminal_outlives_a_cut_the_server_and_the_worker(team):
    worker, relay = team.worker("a"), team.relay()
    terminal, _ = shell(team.user("ada", url=relay.url))
    terminal.run(
        "kept=yes; (while :; do echo $((n+=1)). >>n; sleep .2; done &); echo $((1+1))up", "2up"
    )
    relay.cut()
    relay.mend()
    until(lambda: terminal.type("echo $kept-1\r") or "yes-1" in terminal.lines())
    terminal.run(
        "echo $((2+2))on; until [ -e /$W/go ]; do sleep .1; done; seq 101 105".replace(
            "/$W", str(worker.box.work)
        ),
        "4on",
    )
    team.server.kill()
    (worker.box.work / "go").touch()
    terminal.wait_for("Trying again")
    team.server.start()
    terminal.wait_for("105")
    worker.kill()
    worker.start()
    until(lambda: terminal.type("echo $kept-2\r") or "yes-2" in terminal.lines())
    assert [terminal.raw.count(b"%d\r\n" % n) for n in range(101, 105)] == [1] * 4
    terminal.type("exit 0\r")
    assert terminal.exit_code() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_client_that_is_ended_restores_the_terminal_and_leaves_the_job(lab, number):
    terminal, job = shell(lab.ada)
    terminal.run(r"printf '\033[?25l%s\n' hid$((1+1))", "hid2")
    assert not terminal.is_as_it_was
    terminal.process.send_signal(number)
    assert terminal.exit_code() == 128 + number
    assert b"\x1b[?25h" in terminal.raw

    again = Terminal(lab.ada, "attach", job)
    again.wait_for("hid2")
    lab.ada.stoker("cancel", job)
    assert again.exit_code() == 128 + signal.SIGHUP  # and not SIGKILL, after the grace
    assert "was cancelled" in again.lines()[-1]


def test_a_cancel_lets_a_program_in_the_shell_save(lab):
    terminal, job = shell(lab.ada, "--grace=1h")
    saver = "sh -c 'trap \"sleep .5; echo sa$((1+1))ved; exit\" TERM; echo u$((1+1))p; sleep 600'"
    terminal.run(saver, "u2p")
    lab.ada.stoker("cancel", job)
    terminal.wait_for("sa2ved")
    assert terminal.exit_code() != 0


def test_only_a_terminal_that_is_detached_and_idle_is_ended(lab):
    flags = ("-G0", "--pty", "--detached-limit=2s")
    attached, watched = shell(lab.ada, *flags[::2])
    busy = lab.ada.submit(*flags, "while :; do :; done")
    wordy = lab.ada.submit(*flags, "while :; do echo; sleep 0.1; done")
    lab.ada.reach(busy, "running")
    idle = lab.ada.finished(lab.ada.submit(*flags, *BASH))
    assert (reason_code(idle), idle["signal"]) == ("idle_terminal", signal.SIGHUP)
    assert [lab.ada.job(job)["state"] for job in (watched, busy, wordy)] == ["running"] * 3
    lab.ada.stoker("cancel", busy, wordy)
    attached.type(DETACH)
    assert reason_code(lab.ada.finished(watched)) == "idle_terminal"


def test_a_stalled_viewer_does_not_stall_the_job(lab):
    gate = lab.ada.gate()
    script = f"echo up; {gate.shell}; yes | head -c 20000000; touch {lab.ada.work}/done; read line"
    terminal = Terminal(lab.ada, "run", "--pty", "-G0", script)
    terminal.wait_for("up")
    terminal.process.send_signal(signal.SIGSTOP)
    gate.open()
    until((lab.ada.work / "done").exists)
    terminal.process.kill()
    lab.ada.stoker("cancel")


def test_secrets_are_masked_and_their_first_letter_still_echoes(lab):
    lab.ada.stoker("secret", "set", "KEY", input="zebra-99")
    terminal, job = shell(lab.ada, "--secret=KEY")
    terminal.type("z")
    terminal.wait_for("ready$ z")
    terminal.run("\x15echo [$KEY]; exit", "[***]")
    assert terminal.exit_code() == 0
    assert "zebra" not in lab.ada.logs(job)


def test_two_viewers_see_the_same_and_the_one_that_stays_gets_its_size_back(lab):
    first, job = shell(lab.ada, rows=30, columns=120)
    second = Terminal(lab.ada, "attach", job, rows=24, columns=100)
    second.wait_for("ready$")
    second.run("echo b$((1+1))th", "b2th")
    first.wait_for("b2th")
    second.type(DETACH)
    assert second.exit_code() == 0
    first.run(
        'until [ "$(stty size)" = "30 120" ]; do sleep .1; done; echo b$((1+1))ck; exit', "b2ck"
    )
    assert first.exit_code() == 0
    assert "has ended" in lab.ada.stoker("attach", job).stderr


def test_a_requeued_terminal_is_joined_again(lab):
    terminal, job = shell(lab.ada)
    lab.ada.stoker("requeue", job)
    terminal.wait_for("again, as attempt 2")
    terminal.run("echo attempt-$STOKER_ATTEMPT; exit", "attempt-2")
    assert terminal.exit_code() == 0


def test_attach_says_what_to_do_for_a_job_without_a_terminal(lab):
    job = lab.ada.submit("true")
    assert f"stoker enter {job}" in lab.ada.stoker("attach", job, code=2).stderr


def test_on_one_box_it_is_the_same_and_outlives_the_daemon(box):
    terminal, job = shell(box, env={"STOKER_DETACH_KEY": "ctrl-q"})
    terminal.run("kept=yes; echo $((1+1))up", "2up")
    before = box.json("daemon", "status")["pids"]
    assert set(box.json("daemon", "restart")["pids"]).isdisjoint(before)
    until(lambda: terminal.type("echo $kept-1\r") or "yes-1" in terminal.lines())
    terminal.type("\x11")
    assert (terminal.exit_code(), box.job(job)["state"]) == (0, "running")
