"""What each job uses, what is said about it, and what is done about idle GPUs."""

import csv
import io
import shlex
import sys

import pytest

from stoker.cli.describe import seconds_since_epoch
from tests.support.box import kill_all, reason_code, until
from tests.support.terminal import Terminal

MIB = 1 << 20


def load(box, job, **expected):
    return until(lambda: box.job(job)["load"].items() >= expected.items(), expected)


def test_each_job_on_a_shared_card_is_charged_for_its_own_process_tree(make_box):
    box = make_box(gpus=1)
    outsider = box.outsider(0, mib=3000, util=10)
    gate = box.gate()

    def use(mib, util):
        return shlex.join(box.rig.use_gpu(mib=mib, util=util, until=gate.path))

    # One of its two processes leaves the session, and is orphaned.
    tree = box.submit("--vram", "8G", f"(setsid {use(2000, 15)} &); {use(4000, 20)}")
    single = box.submit("--vram", "8G", use(5000, 40))
    load(box, tree, vram_bytes=6000 * MIB, gpu_util=35)
    load(box, single, vram_bytes=5000 * MIB, gpu_util=40)
    [gpu] = box.json("gpus")
    assert (gpu["util"], gpu["vram_used_bytes"]) == (85, 14000 * MIB)
    assert [(p["pid"], p["command"].split()[1]) for p in gpu["outside"]] == [
        (outsider.pid, "rig.py")
    ]

    box.kill("server", "worker")
    gate.open()
    box.stoker("wait", tree, single)
    peaks = [box.job(job)["usage"]["vram_peak_bytes"] for job in (tree, single)]
    assert peaks == [6000 * MIB, 5000 * MIB]


def test_cpu_and_memory_are_measured_over_the_tree_with_shared_pages_counted_once(shared_box):
    gate = shared_box.gate()
    family = shared_box.script("""
import os, sys, time
data = b"x" * (200 << 20)
if os.fork() == 0 and os.fork() == 0:
    while time.process_time() < 1:
        pass
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
try:
    os.wait()
except ChildProcessError:
    pass
""")
    job = shared_box.submit("-G0", *family, gate.path)
    until(lambda: (shared_box.job(job)["usage"]["cpu_seconds"] or 0) >= 1)
    gate.open()

    usage = shared_box.finished(job)["usage"]
    assert 200 * MIB < usage["memory_peak_bytes"] < 400 * MIB
    assert usage["cpu_seconds"] >= 1
    assert (usage["vram_peak_bytes"], usage["gpu_util_mean"]) == (None, None)


def test_with_host_pids_in_a_container_use_is_unknown_and_not_outside_use(make_box):
    box = make_box(gpus=1)
    box.rig.set("driver", pid_shift=5_000_000)
    gate = box.gate()
    job = box.submit("--idle-limit", "1h", *box.rig.use_gpu(mib=9000, delay=0.5, until=gate.path))
    until(lambda: box.json("gpus")[0]["vram_used_bytes"])

    [gpu] = box.json("gpus")
    assert (gpu["state"], gpu["outside"], gpu["idle_s"]) == ("busy", [], None)
    gate.open()
    usage = box.finished(job)["usage"]
    assert (usage["vram_peak_bytes"], usage["gpu_util_mean"]) == (None, None)
    assert box.json("usage")[0]["gpu_hours_busy"] is None


def test_without_figures_per_process_only_a_job_alone_on_a_card_has_a_known_load(make_box):
    box = make_box(gpus=1)
    box.rig.set("gpu0", unsupported="process_util,temperature,power,clocks,ecc,events")
    command = box.rig.use_gpu(util=30, seconds=600)
    first = box.submit("--vram", "4G", *command)
    load(box, first, gpu_util=30)
    box.submit("--vram", "4G", *command)
    load(box, first, gpu_util=None, vram_bytes=2048 * MIB)

    [gpu] = box.json("gpus")
    assert (gpu["temperature_c"], gpu["power_w"], gpu["throttled"]) == (None, None, None)


def test_run_ends_with_a_report_and_advice(make_box):
    box = make_box(gpus=4)
    gate = box.gate()
    run = box.spawn("run", "-G4", *box.rig.use_gpu(mib=6350, util=11, until=gate.path))
    until(box.rig.holders)
    until(lambda: (box.job(1)["usage"]["gpu_util_mean"] or 0) >= 10.8)
    gate.open()

    said = run.stderr.read()
    mean = box.job(1)["usage"]["gpu_util_mean"]  # A sample may fall between its work and its exit.
    assert 0 < mean <= 11
    report = (
        f"Job 1 held 4 GPUs at {mean:.0f}%; peak 6.2 of 40 GiB: "
        "`--vram 8G` would fit four on a card.\n"
    )
    assert said.endswith(report)
    assert box.stoker("show").stdout.endswith(report)


def test_progress_is_read_from_the_log_and_kept(shared_box):
    gate = shared_box.gate()
    bar = r"\r 24%%|██▍       | 120/500 [00:03<00:09, 39.9it/s]"
    job = shared_box.submit(f"printf 'epoch 3\\n{bar}'; {gate.shell}; printf '\\nstep 500/500\\n'")
    at_the_bar = {"iteration": 120, "total": 500, "metrics": {}}
    until(lambda: shared_box.job(job)["progress"] == at_the_bar)  # The first line may come alone.
    assert "120/500 (24%)" in shared_box.stoker("ps").stdout
    gate.open()
    assert shared_box.finished(job)["progress"] == {"iteration": 500, "total": 500, "metrics": {}}


def test_an_idle_job_is_warned_and_then_stopped(box):
    box.stoker("queue", "set", "default", "idle_limit=2s")
    job = box.finished(box.submit(*box.rig.use_gpu(util=0, seconds=600)))

    assert (job["state"], reason_code(job)) == ("failed", "idle_gpu")
    assert "idle limit of 2s" in job["reason"]["message"]
    assert "stoker: this job's GPUs have been idle for" in box.logs(job["id"])


def test_a_pause_for_a_checkpoint_is_spared_and_starts_the_idle_clock_afresh(box):
    gates = [box.gate() for _ in range(3)]
    work = [shlex.join(box.rig.use_gpu(until=gate.path)) for gate in (gates[0], gates[2])]
    job = box.submit("--idle-limit", "1h", f"{work[0]}; {gates[1].shell}; {work[1]}")
    load(box, job, gpu_util=90, idle_s=None)
    gates[0].open()
    until(lambda: (box.job(job)["load"]["idle_s"] or 0) > 0.5)
    gates[1].open()
    load(box, job, gpu_util=90, idle_s=None)
    gates[2].open()

    assert box.finished(job)["state"] == "succeeded"
    assert "stoker:" not in box.logs(job)


def test_a_burst_that_only_the_figure_for_its_process_caught_is_not_idleness(make_box):
    box = make_box(gpus=1)
    bursts = box.submit("--idle-limit", "1h", *box.rig.use_gpu(util=2, seconds=600))
    load(box, bursts, gpu_util=2)
    box.rig.set("gpu0", unlisted_util=-2)  # The card's figure is of a briefer time, and shows 0.
    load(box, bursts, gpu_util=0, idle_s=None)


@pytest.mark.thorough
def test_a_job_whose_load_cannot_be_read_is_never_stopped_as_idle(box):
    box.rig.set("gpu0", unsupported="rates,process_util")
    use = shlex.join(box.rig.use_gpu(util=0, seconds=600))
    unknown = box.submit("--idle-limit", "5s", use)
    control = box.submit("--idle-limit", "6s", use)
    assert reason_code(box.finished(control)) == "idle_gpu"
    assert box.job(unknown)["state"] == "running"


@pytest.mark.thorough
def test_idle_holders_inside_and_outside_show_in_gpus_and_top(box):
    outsider = box.outsider(1, util=0)
    box.submit(*box.rig.use_gpu(util=0, seconds=600))
    until(lambda: all((gpu["idle_s"] or 0) > 3 for gpu in box.json("gpus")))

    for command in ("gpus", "top"):
        assert box.stoker(command).stdout.count("idle for") == 2
    assert outsider.poll() is None


def test_a_job_on_a_gpu_that_it_was_not_given_is_flagged_and_that_gpu_is_busy(make_box):
    box = make_box(quiet_period="1h")
    gate = box.gate()
    use = shlex.join(box.rig.use_gpu(mib=200, util=0, until=gate.path))
    stray = box.submit(f"CUDA_VISIBLE_DEVICES=1 {use}")
    until(lambda: "which it was not given" in box.logs(stray))

    gpu = box.json("gpus")[1]
    assert (gpu["state"], gpu["jobs"], gpu["outside"]) == ("busy", [stray], [])
    both = box.submit("-G2", "true")
    waiting = box.waits_for(box.submit("true"), "gpus_busy")
    gate.open()
    box.stoker("wait", both, waiting["id"])
    assert "it used GPU 1, which it was not given" in box.stoker("show", stray).stdout


@pytest.mark.parametrize("columns", [60, 120])
def test_top_is_live_fits_the_screen_and_leaves_on_q(box, columns):
    gate = box.gate()
    box.submit("-J", "first", *box.rig.use_gpu(util=75, until=gate.path))
    box.submit_array(40, "-J", "second", "-G2", "sleep", 600)
    top = Terminal(box, "top", columns=columns, rows=20)
    top.wait_for("75%")
    top.wait_for("More below")
    assert "1 running, 40 queued" in top.lines()[0]
    gate.open()
    top.wait_for("1 running, 39 queued")

    top.type("q")
    top.finish()
    assert top.process.returncode == 0
    assert top.raw.endswith(b"\x1b[?1049l")


def test_usage_adds_up_gpu_hours_and_its_csv_keeps_text_from_becoming_formulas(box):
    name = '=HYPERLINK("x");@SUM(1)'
    job = box.submit("-J", name, "-G2", *box.rig.use_gpu(util=50, seconds=1))
    ended = box.finished(job)
    box.stoker("run", "-G0", sys.executable, "-c", "")
    seconds = seconds_since_epoch(ended["ended_at"]) - seconds_since_epoch(ended["started_at"])

    [total] = box.json("usage", "--by", "queue")
    assert (total["queue"], total["jobs"]) == ("default", 2)
    assert total["gpu_hours_held"] == pytest.approx(2 * seconds / 3600, abs=1e-5)
    share = ended["usage"]["gpu_util_mean"] / 100
    assert 0 < total["gpu_hours_measured"] <= total["gpu_hours_held"]
    assert total["gpu_hours_busy"] == pytest.approx(total["gpu_hours_measured"] * share, abs=1e-5)
    assert box.json("usage", "--since", "0s") == []

    rows = list(csv.DictReader(io.StringIO(box.stoker("usage", "--by", "job", "--csv").stdout)))
    assert (rows[0]["name"], rows[0]["gpus"], rows[0]["cost"]) == (f"'{name}", "2", "")
    assert float(rows[0]["duration_s"]) == pytest.approx(seconds, abs=0.01)


def test_a_job_is_not_idle_while_the_whole_driver_is_down(make_box):
    box = make_box(gpus=1)
    job = box.submit("--idle-limit", "1h", "--vram", "4G", *box.rig.use_gpu(util=0, seconds=600))
    until(lambda: box.job(job)["load"]["idle_s"])
    box.rig.set("driver", init_error=18)
    kill_all([p.pid for p in box.processes() if "stoker.devices.probe_child" in p.cmdline()])
    load(box, job, idle_s=None, gpu_util=None, vram_bytes=None)


def test_work_that_may_be_a_jobs_though_outside_its_tree_makes_its_use_unknown(make_box):
    box = make_box(gpus=1)
    job = box.submit("--idle-limit", "1h", "sleep", 600)
    until(lambda: box.job(job)["load"]["idle_s"])
    box.outsider(0, util=80)
    load(box, job, idle_s=None, gpu_util=None, vram_bytes=None)


def test_load_that_the_driver_gives_to_no_process_is_not_charged_to_an_idle_job(make_box):
    box = make_box(gpus=1)
    job = box.submit(*box.rig.use_gpu(util=0, seconds=600))
    load(box, job, gpu_util=0, vram_bytes=2048 * MIB)
    box.rig.set("gpu0", unlisted_util=70)
    load(box, job, gpu_util=None)
    box.rig.set("gpu0", unlisted_mib=9000)
    load(box, job, gpu_util=0)


def test_submit_says_when_an_idle_limit_cannot_apply(make_box):
    box = make_box(gpus=1)
    box.rig.set("gpu0", unsupported="rates")
    assert "may never apply" in box.stoker("submit", "--idle-limit", "1h", "true").stderr
