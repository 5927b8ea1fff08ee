"""A stop lets a program save, whatever it runs under and whatever helps it."""

import os
import shlex
import sys
from textwrap import indent

import psutil
import pytest

from tests.support.box import reason_code, until
from tests.support.components import own_program, torch_program

# It counts its signals, and saves only once the test has let it, which shows what survived.
SAVER = """
import os, signal, subprocess, sys, time
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
{before}
open("ready", "w").close()
while not signals:
    {work}
open("saving", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
print("saving", flush=True)
{check}
with open("checkpoint", "w") as file:
    print(len(signals), file=file)
"""
LOADER = """
import torch
batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=2))
next(batches)
"""
USE_LOADER = "[next(batches) for _ in range(20)]"


def write_saver(box, before="", work="time.sleep(0.02)", check=""):
    (box.work / "train.py").write_text(SAVER.format(before=before, work=work, check=check))


def cancel_and_let_save(box, *command, grace="1h"):
    """Returns the job. Nothing may need the SIGKILL at the end of the grace."""
    job = box.submit("--grace", grace, *command, env={"PYTHON": sys.executable})
    until(lambda: (box.work / "ready").exists() or box.job(job)["ended_at"])
    box.stoker("cancel", job)
    until(lambda: (box.work / "saving").exists() or box.job(job)["ended_at"])
    (box.work / "go").touch()
    assert box.finished(job)["state"] == "cancelled", box.logs(job)
    assert box.lines("checkpoint") == ["1"], box.logs(job)
    assert not (box.work / "next").exists()
    return job


@pytest.fixture
def place(shared_box):
    for path in shared_box.work.iterdir():
        path.unlink()
    return shared_box


@pytest.mark.parametrize(
    "line",
    [
        "$PYTHON train.py; touch next",
        "for i in 1 2; do sh -c '$PYTHON train.py; touch next'; done",
        "$PYTHON train.py 2>&1 | grep --line-buffered . | tee log",
        "exec > >(tee log); $PYTHON train.py; touch next",
        "$PYTHON train.py | while read line; do echo $line; done",
        "trap 'kill $!; wait' TERM; $PYTHON train.py & wait",
        "trap 'kill 0' EXIT; sleep 600 & $PYTHON train.py",
        "timeout 1h $PYTHON train.py | tee log",
        "printf 'all:\\n\\t$(PYTHON) train.py\\n\\ttouch next' | make -f -",
        "echo train.py | xargs $PYTHON && touch next",
        "trap : EXIT; trap 'kill $!; wait' TERM; $PYTHON train.py & wait",
        "said=$($PYTHON train.py | tee /dev/stderr); touch next",
        "script -qec 'cd . && $PYTHON train.py; true' /dev/null",
        "$PYTHON train.py | tee /dev/stderr | gzip > log.gz",
        """$PYTHON -c "import os; os.system('$PYTHON train.py'); open('next', 'w')" """,
    ],
)
def test_a_program_under_wrappers_gets_one_sigterm_and_keeps_its_pipes(place, line):
    write_saver(place)
    assert "saving" in place.logs(cancel_and_let_save(place, line))


@pytest.mark.parametrize(
    "line",
    [
        "$PYTHON train.py | $PYTHON slow.py",
        "$PYTHON train.py | cat | $PYTHON slow.py; touch next",
        "exec > >($PYTHON slow.py); $PYTHON train.py; touch next",
        "said=$($PYTHON train.py | $PYTHON slow.py | tee /dev/stderr); touch next",
    ],
)
def test_a_slow_reader_passes_on_the_last_output_of_a_program_that_saved(place, line):
    write_saver(place)
    slow = "import sys, time; text = sys.stdin.read(); time.sleep(0.6); print(text)"
    (place.work / "slow.py").write_text(slow)
    assert "saving" in place.logs(cancel_and_let_save(place, line))


def test_a_reader_that_never_finishes_does_not_hold_the_job_for_its_grace(place):
    write_saver(place)
    cancel_and_let_save(place, "$PYTHON train.py | sleep 600; touch next")


def test_a_shells_trap_runs_after_the_program_has_saved(place):
    write_saver(place)
    line = "exec > >(tee log); trap 'cat checkpoint; exit' TERM; $PYTHON train.py"
    assert place.logs(cancel_and_let_save(place, line)) == "saving\n1\n"


@pytest.mark.parametrize(
    ("before", "check"),
    [
        (
            "import multiprocessing; pool = multiprocessing.get_context('fork').Pool(1); "
            "worker = pool.apply(os.getpid)",
            "assert pool.apply(os.getpid) == worker; pool.close(); pool.join()",
        ),
        ("helper = subprocess.Popen(['sleep', '600'])", "assert helper.poll() is None"),
    ],
)
def test_its_helpers_live_while_it_saves(place, before, check):
    write_saver(place, before, check=check)
    cancel_and_let_save(place, sys.executable, "train.py")


@pytest.mark.parametrize("wait", ["child.wait()", "while child.poll() is None: time.sleep(0.02)"])
@pytest.mark.parametrize("handler", ["None", "child.terminate()"])
def test_a_program_under_a_parent_with_a_handler_gets_one_signal_at_once(place, wait, handler):
    write_saver(place)
    parent = place.script(f"""
import signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: {handler})
child = subprocess.Popen([sys.executable, "train.py"])
{wait}
""")
    cancel_and_let_save(place, *parent)


@pytest.mark.parametrize(("captures", "grace"), [(False, "1h"), (True, "15s")])
def test_a_program_that_waits_for_a_child_without_a_handler_still_saves(place, captures, grace):
    command = ["sh", "-c", "sleep 0.1; touch ready; exec sleep 600"]
    write_saver(place, before=f"subprocess.run({command}, capture_output={captures})")
    cancel_and_let_save(place, sys.executable, "train.py", grace=grace)


def test_a_trap_that_tells_the_program_in_its_own_way_still_runs(place):
    before = "signal.signal(signal.SIGUSR1, signal.signal(signal.SIGTERM, lambda *_: None))"
    write_saver(place, before)
    cancel_and_let_save(
        place, "trap 'kill -USR1 $!; wait' TERM; $PYTHON train.py & wait", grace="1h"
    )


@pytest.mark.parametrize("wait", ["worker.join()", "queue.get()"])
def test_forked_workers_that_their_parent_waits_for_are_told_without_delay(place, wait):
    before = f"""
import multiprocessing
forking = multiprocessing.get_context("fork")
queue = forking.Queue()
def work():
    open("ready", "w").close()
    while not signals:
        time.sleep(0.02)
    queue.put(1)
worker = forking.Process(target=work)
worker.start()
{wait}
"""
    write_saver(place, before)
    cancel_and_let_save(place, sys.executable, "train.py")


def test_a_program_that_reads_from_a_slow_producer_is_told_at_once(place):
    write_saver(place)
    source = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: None)
while not os.path.exists("go"):
    time.sleep(0.02)
"""
    producer = shlex.join(map(os.fspath, place.script(source)))
    cancel_and_let_save(place, f"{producer} | $PYTHON train.py")


def test_what_a_program_starts_to_save_is_not_signalled(place):
    upload = "touch saving; until [ -e go ]; do sleep 0.05; done; echo 1 > checkpoint"
    saver = place.script(f"""
import signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(subprocess.Popen({upload!r}, shell=True) and 0))
open("ready", "w").close()
time.sleep(600)
""")
    cancel_and_let_save(place, *saver)


def test_nothing_outlives_the_grace(place):
    write_saver(place, "helper = subprocess.Popen(['sleep', '600'], start_new_session=True)")
    job = place.submit("--grace", "1s", f"{sys.executable} train.py | cat; touch next")
    until((place.work / "ready").exists)
    everyone = psutil.Process(place.reach(job, "running")["pid"]).parent().children(recursive=True)
    place.stoker("cancel", job)

    place.finished(job)
    assert len(everyone) == 4
    for said in (place.logs(job), place.stoker("why", job).stdout):
        assert "If it was saving, raise --grace" in said
    assert not [process for process in everyone if process.is_running()]
    assert not (place.work / "next").exists()


def test_a_time_limit_lets_a_piped_program_save_too(place):
    write_saver(place)
    (place.work / "go").touch()
    place.stoker("run", "--time", "4s", f"{sys.executable} train.py | tee log", code=None)
    assert reason_code(place.json("show")) == "time_limit"
    assert (place.lines("log"), place.lines("checkpoint")) == (["saving"], ["1"])


def test_work_left_in_the_background_is_named_and_warned_of(place):
    (place.work / "train.sh").write_text("touch begun; sleep 600\n")
    submitted = place.stoker("submit", "nohup sh train.sh > log 2>&1 &")
    job = place.finished(int(submitted.stdout))

    assert "ends with `&`" in submitted.stderr
    for said in (place.logs(job["id"]), place.stoker("why", job["id"]).stdout):
        assert "sh train.sh (pid " in said


@pytest.mark.parametrize(
    ("command", "warns"),
    [
        (["bash", "-lc", "a & disown"], True),
        (["a &\n"], True),
        (["(a &)"], True),
        (["a & echo $! > pid"], True),
        (["a & b & wait"], False),
        (["a 2>&1 && echo b"], False),
        (["echo", "a &"], False),
        (["echo \\&"], False),
    ],
)
def test_only_a_command_that_ends_in_the_background_is_warned_of(shared_box, command, warns):
    body = {"command": command, "workspace": {"path": "/"}, "dry_run": True}
    assert bool(shared_box.api.request("POST", "/jobs", body)["notes"]) is warns


def test_pytorch_saves_with_its_data_loaders_alive(place):
    write_saver(place, LOADER, work="next(batches)", check=USE_LOADER)
    cancel_and_let_save(place, f"{torch_program('python')} train.py | tee log")


@pytest.mark.thorough
def test_data_loaders_are_spared_while_their_program_waits_for_another_child(place):
    waiting = "subprocess.run('sleep 0.1; touch ready; exec sleep 600', shell=True)"
    write_saver(place, LOADER + waiting, check=USE_LOADER)
    cancel_and_let_save(place, torch_program("python"), "train.py")


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_data_loaders_outlive_a_save_that_takes_most_of_the_grace(place, method):
    check = f"time.sleep(31); {USE_LOADER}"
    loader = LOADER.replace("num_workers=2", f"num_workers=2, multiprocessing_context={method!r}")
    write_saver(place, loader, work="next(batches)", check=check)
    source = (place.work / "train.py").read_text()
    (place.work / "train.py").write_text(f"if __name__ == '__main__':{indent(source, '    ')}")
    cancel_and_let_save(place, f"{torch_program('python')} train.py | tee log", grace="45s")


@pytest.mark.thorough
@pytest.mark.parametrize("runner", ["uv", "conda"])
def test_pytorch_saves_under_uv_run_and_conda_run(place, tmp_path, runner):
    write_saver(place, LOADER, work="next(batches)", check=USE_LOADER)
    python = torch_program("python")
    if runner == "uv":
        options = ["--no-project", "--offline", f"--cache-dir={tmp_path}", f"--python={python}"]
        command = [own_program("uv"), "run", *options]
    else:
        command = [torch_program("conda"), "run", "--prefix", python.parents[1]]
    assert "saving" in place.logs(cancel_and_let_save(place, *command, "python", "train.py"))


@pytest.mark.thorough
@pytest.mark.parametrize("by_name", [True, False])
def test_under_torchrun_one_rank_saves_after_another_has_exited_with_an_error(place, by_name):
    before = f"{LOADER}\ntorch.distributed.init_process_group('gloo'); torch.distributed.barrier()"
    check = f"""
torch.distributed.barrier()
if os.environ["RANK"] == "1":
    os._exit(143)
while "State:\\tT" not in open(f"/proc/{{os.getppid()}}/status").read():
    time.sleep(0.02)
{USE_LOADER}
"""
    write_saver(place, before, work="next(batches)", check=check)
    unnamed = "import torch.distributed.run as launcher; launcher.main()"
    launcher = [torch_program("torchrun")] if by_name else [torch_program("python"), "-c", unnamed]
    torchrun = [*launcher, "--nproc-per-node=2", "--monitor-interval=30"]
    line = shlex.join(map(os.fspath, [*torchrun, "train.py"]))
    cancel_and_let_save(place, "--env", "GLOO_SOCKET_IFNAME=lo", f"{line} | tee log")
