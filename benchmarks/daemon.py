"""How quick and how light a warm daemon is. Run with `make bench` on an idle machine.

It reads NVML through the tests' stand-in library, with durability and all settings as shipped.
Exits with 1 if a target is missed.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import psutil

from tests.support.box import STOKER, Box, until
from tests.support.rig import Rig, compile_library

MS = 1e6  # nanoseconds

Result = tuple[str, float, str, float]  # what, its value, its unit, and the most that it may be


@contextmanager
def warm_daemon(gpus: int) -> Iterator[Box]:
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as name:
        root = Path(name)
        rig = Rig(root / "rig").create(compile_library(root), gpus)
        box = Box(root, root / "bookings", rig, sample_interval="1s", quiet_period="15s")
        try:
            for _ in range(3):
                box.stoker("run", "true")
            yield box
        finally:
            box.close()


def submit_to_start(box: Box, rounds: int) -> tuple[float, float]:
    """Medians in ms: to the job's own first stamp, and of `python -c pass` in between."""
    ours, bare = [], []
    for _ in range(rounds):
        began = time.time_ns()
        subprocess.run([sys.executable, "-c", "pass"], env=box.env, check=True)
        bare.append((time.time_ns() - began) / MS)
        began = time.time_ns()
        job = int(subprocess.check_output([STOKER, "submit", "date", "+%s%N"], env=box.env))
        time.sleep(0.2)  # Polling would compete with what is being measured.
        box.finished(job)
        ours.append((int(box.logs(job)) - began) / MS)
    return statistics.median(ours), statistics.median(bare)


def hand_over(box: Box, rounds: int) -> float:
    """Median ms from a job's last stamp to the next one's first, on one GPU."""
    script = "date +%s%N >> stamps; sleep 0.1; date +%s%N >> stamps"
    box.finished(*box.submit_array(rounds + 1, "sh", "-c", script))
    stamps = [int(line) for line in box.lines("stamps")]
    return statistics.median((start - end) / MS for end, start in list(pairwise(stamps))[1::2])


def throughput(box: Box, jobs: int) -> float:
    """Trivial jobs a second, from before one array's submit to its last end."""
    began = time.monotonic()
    box.finished(*box.submit_array(jobs, "true"))
    return jobs / (time.monotonic() - began)


def percent_of_a_core(processes: list[psutil.Process], seconds: float) -> float:
    def cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    before = cpu_seconds()
    time.sleep(seconds)
    return 100 * (cpu_seconds() - before) / seconds


def print_results(results: list[Result]) -> int:
    for name, value, unit, most in results:
        verdict = "" if value <= most else ": MISSED"
        print(f"{name:<42}{value:7.2f} {unit:<13} at most {most}{verdict}")
    return int(any(value > most for _, value, _, most in results))


def idle_cost(box: Box, seconds: float) -> tuple[float, float]:
    """PSS in MB, and percent of a core, over all of the daemon's processes."""
    until(lambda: not os.listdir(box.home.spool))
    time.sleep(2)  # A supervisor waits a moment for another attempt.
    processes = box.processes()
    percent = percent_of_a_core(processes, seconds)
    return sum(process.memory_full_info().pss for process in processes) / 1e6, percent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle-seconds", type=float, default=30)
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores, Linux {platform.release()}, Python {platform.python_version()}")
    with warm_daemon(gpus=1) as box:
        ours, bare = submit_to_start(box, rounds=20)
        gap = hand_over(box, rounds=30)
    with warm_daemon(gpus=4) as box:
        rate = throughput(box, jobs=1000)
    with warm_daemon(gpus=8) as box:
        memory, cpu = idle_cost(box, args.idle_seconds)
    results = [
        (f"submit to start, {ours:.1f} ms over {bare:.1f} ms", ours / bare, "times Python", 2.5),
        ("hand-over", gap, "ms", 20),
        ("idle memory, 8 GPUs", memory, "MB PSS", 135),
        ("idle CPU, 8 GPUs", cpu, "% of a core", 1),
    ]
    print(f"{'trivial jobs, 4 GPUs':<42}{rate:7.0f} a second")
    return print_results(results)


if __name__ == "__main__":
    sys.exit(main())
