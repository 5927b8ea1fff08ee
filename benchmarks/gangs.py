"""How soon a 64-node job starts once it has room, among 1,000 simulated workers.

Every other GPU is busy, and 10,000 small jobs wait behind it. Exits with 1 on a miss.
"""

import multiprocessing
import statistics
import sys
import time
from itertools import pairwise

from benchmarks.daemon import print_results
from benchmarks.scale import REPORT_EVERY_S, passes, run_workers
from stoker.cli.describe import seconds_since_epoch
from tests.support.box import Box, until
from tests.support.components import public_folder
from tests.support.team import Team

WORKERS, NODES, ROUNDS = 1000, 64, 5


def submit(box: Box, size: int, seconds: int, *flags: str) -> list[int]:
    flags += ("--workspace=path", f"--time={seconds + 1}s")
    return box.submit_array(size, *flags, "train", "--seconds", str(seconds))


def measure(box: Box) -> tuple[list[float], float]:
    """Each start, from the end of the last job in its way, and a pass's 99th percentile."""

    def running() -> int:
        time.sleep(1)
        return box.api.get("/queues")[0]["running"]

    until(lambda: time.sleep(1) or len(box.api.get("/workers", fresh=False)) == WORKERS)
    submit(box, WORKERS - NODES, 9999, "-G8")
    time.sleep(6 * REPORT_EVERY_S)  # so that the guard expects these to outlast the next
    singles = submit(box, NODES, 20, "-G8")
    until(lambda: running() == WORKERS)
    gangs, before = submit(box, ROUNDS, 10, "-G8", f"-N{NODES}"), passes(box)
    submit(box, 10_000, 9999, "-G1")
    jobs = [box.finished(job) for job in gangs]
    during = {most: n - before[most] for most, n in passes(box).items()}
    last_single = max(box.finished(*singles), key=lambda job: job["ended_at"])
    gaps = [
        seconds_since_epoch(after["started_at"]) - seconds_since_epoch(earlier["ended_at"])
        for earlier, after in pairwise([last_single, *jobs])
    ]
    return gaps, min(most for most, n in during.items() if n >= 0.99 * max(during.values()))


def main() -> int:
    with public_folder() as root:
        box = Box(root / "server", root / "bookings", sample_interval="1s", reserve_after="0s")
        arguments = [box.home.root, WORKERS]
        fleet = multiprocessing.get_context("spawn").Process(target=run_workers, args=arguments)
        try:
            Team(lambda **_: box)
            fleet.start()
            gaps, p99_s = measure(box)
        finally:
            fleet.kill()
            box.close()
    return print_results(
        [
            ("start, median", statistics.median(gaps), "s", 1),
            ("start, slowest", max(gaps), "s", 1),
            ("pass p99", 1000 * p99_s, "ms", 100),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
