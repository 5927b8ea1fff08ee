"""CPUs and memory: booked, and enforced by a cgroup or by hand."""

import json
import os
import sys

import pytest

from stoker.worker.launch.cgroups import find_parents, own_cgroups
from tests.support.box import reason_code, until

PARENTS = find_parents(own_cgroups(), our_pids=())
HOARD = "import time; hoard = b'x' * ({} << 20); time.sleep({})"


@pytest.fixture(params=["cgroup", "watchdog"])
def enforcer(request):
    if request.param == "cgroup" and not (PARENTS.memory and PARENTS.cpu):
        pytest.skip("no cgroup can be written here")
    return request.param


@pytest.fixture
def box(make_box, enforcer):
    return make_box(enforcement="auto" if enforcer == "cgroup" else "watchdog")


def test_a_job_over_its_memory_is_killed_with_the_numbers(box, enforcer):
    two_children = f'for n in 1 2; do {sys.executable} -c "{HOARD.format(150, 600)}" & done; wait'
    run = box.stoker("run", "--memory", "200M", f"cat /proc/self/cgroup; {two_children}", code=None)

    job = box.json("show")
    assert run.returncode != 0
    assert (job["state"], reason_code(job)) == ("failed", "memory_limit")
    assert "memory limit of 200 MiB" in run.stderr
    assert job["usage"]["memory_peak_bytes"] >= 180 << 20
    assert f"memory by {enforcer}" in job["enforcement"]
    groups = [line.rpartition("/")[2] for line in run.stdout.splitlines() if "/stoker-" in line]
    assert len(groups) == (enforcer == "cgroup")
    assert not any((PARENTS.memory / name).exists() for name in groups)


@pytest.mark.thorough
def test_a_parent_with_eight_forked_loaders_is_not_counted_nine_times(box):
    loaders = box.script("""
import os, time
data = b"x" * (300 << 20)
for _ in range(8):
    if os.fork() == 0:
        data.count(b"y")
        time.sleep(2.5)  # Longer than two of the watchdog's slowest rounds.
        os._exit(0)
for _ in range(8):
    os.wait()
""")
    box.stoker("run", "--memory", "1G", *loaders)
    assert box.json("show")["state"] == "succeeded"


def test_reading_a_large_mapped_file_is_not_using_memory(box):
    reader = box.script("""
import mmap, time
with open("large", "w+b") as file:
    file.truncate(400 << 20)
    view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
print(sum(view[::4096]))
time.sleep(1.5)
""")
    assert box.stoker("run", "--memory", "100M", *reader).stdout == "0\n"


def test_cpus_bounds_cpu_time_and_sets_the_thread_counts(box):
    spinners = box.script("""
import json, os, time
began = time.monotonic()
for _ in range(4):
    if os.fork() == 0:
        while time.monotonic() < began + 2:
            pass
        os._exit(0)
for _ in range(4):
    os.wait()
used = os.times().children_user + os.times().children_system
threads = [os.environ[f"{name}_NUM_THREADS"] for name in ("OMP", "MKL", "OPENBLAS")]
print(json.dumps([used / (time.monotonic() - began), threads, len(os.sched_getaffinity(0))]))
""")
    # A busy machine can only lower the share, so this bound is not a matter of speed.
    run = box.stoker("run", "--cpus", 0.25, *spinners, env={"OMP_NUM_THREADS": "64"})
    share, threads, cores = json.loads(run.stdout)

    assert threads == ["1", "1", "1"]
    if "affinity" in box.json("show")["enforcement"]:
        assert cores == 1
    else:
        assert share < 0.35


def test_each_job_gets_its_own_shape_and_waits_when_the_machine_is_booked(make_box):
    box = make_box(enforcement="watchdog")
    box.stoker("daemon", "start", "--cpus", 6, "--memory", "24G")
    gate = box.gate()
    show = f'echo "$OMP_NUM_THREADS [$CUDA_VISIBLE_DEVICES]"; {gate.shell}'
    first = box.submit("-G", 0, "--cpus", 2, "--memory", "8G", show)
    second = box.submit("--cpus", 4, "--memory", "16G", show)
    needs_cpu, needs_memory = box.submit("-G", 0, "true"), box.submit("--mem", "1G", "true")

    assert [until(lambda j=job: box.logs(j)) for job in (first, second)] == ["2 []\n", "4 [0]\n"]
    assert "1 CPU; 0 of 6 free" in box.waits_for(needs_cpu, "cpus")["reason"]["message"]
    assert "0 B of 24 GiB free" in box.waits_for(needs_memory, "memory")["reason"]["message"]
    box.stoker("run", "true")  # Unasked, a GPU job books neither.
    gate.open()
    box.stoker("wait", "1-4")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_pinned_jobs_get_different_cores(make_box):
    box = make_box(enforcement="watchdog")
    jobs = box.submit_array(2, "--cpus", 1, "sleep", 600)
    first, second = (os.sched_getaffinity(box.reach(job, "running")["pid"]) for job in jobs)
    assert len(first) == len(second) == 1
    assert first != second
