"""A server with a long queue and many workers, beside an empty one. Exits with 1 on a miss.

The workers are simulated. Each has eight busy GPUs, speaks the real protocol and reports every
10 s. One more has a single free GPU, on which hand-over is measured.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import sys
import time
from contextlib import suppress
from itertools import pairwise, product

import psutil
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import WebSocketException

from benchmarks.arrays import restart_seconds
from benchmarks.daemon import MS, Result, print_results
from benchmarks.filling import fill_queue
from stoker.daemon.process import raise_file_limit
from stoker.home import Home
from stoker.simulator.fake_worker import FakeWorker, pretend_machine
from stoker.simulator.show import attend
from tests.support.box import STOKER, Box, until
from tests.support.components import public_folder
from tests.support.rig import Rig, compile_library
from tests.support.team import Team

REPORT_EVERY_S = 10


def run_workers(root: str, count: int) -> None:
    async def keep_attending(number: int) -> None:
        name = f"w{number}"
        fake = FakeWorker(name, pretend_machine(name, "H100", 8, 80, ("default",)))
        await asyncio.sleep(REPORT_EVERY_S * number / count)
        while True:
            with suppress(OSError, WebSocketException):
                await attend(Home(root), fake, REPORT_EVERY_S, False)
            await asyncio.sleep(0.5 + 2 * number / count)

    async def attend_all() -> None:
        await asyncio.gather(*map(keep_attending, range(count)))

    raise_file_limit()
    asyncio.run(attend_all())


def passes(box: Box) -> dict[float, float]:
    """How many have taken at most each time."""
    families = text_string_to_metric_families(box.page("/metrics"))
    [family] = (one for one in families if one.name == "stoker_scheduler_pass_seconds")
    return {float(s.labels["le"]): s.value for s in family.samples if "le" in s.labels}


def latencies(team: Team, worker_box: Box) -> tuple[float, float]:
    """Medians in ms: of `stoker submit` to the job's start, and of hand-over."""
    box, stamps = team.admin, worker_box.work / "stamps"
    flags, stamp, starts = ("-q", "probe", "--workspace=path"), f"date +%s%N >>{stamps}", []

    def read(count: int) -> list[int]:
        while len(lines := worker_box.lines("stamps")) < count:
            time.sleep(0.2)
        stamps.unlink()
        return list(map(int, lines))

    for _ in range(40):
        began = time.time_ns()
        box.start([STOKER, "submit", *flags, stamp]).wait()
        starts.append((read(1)[0] - began) / MS)
    box.submit_array(101, *flags, f"{stamp}; sleep 0.1; {stamp}")
    gaps = [(b - a) / MS for a, b in list(pairwise(read(202)))[1::2]]
    return statistics.median(starts), statistics.median(gaps)


def measure(jobs: int, workers: int, all_differ: bool) -> dict[str, float]:
    with public_folder() as root:
        box = Box(root / "server", root / "bookings", sample_interval="1s")
        rig = Rig(root / "rig").create(compile_library(root), 1)
        real = Box(root / "worker", root / "bookings", rig, sample_interval="1s")
        fill_queue(box.home, jobs + 8 * workers, 1 if all_differ else 100, all_differ)
        fleet = multiprocessing.get_context("spawn").Process(
            target=run_workers, args=[box.home.root, workers]
        )
        try:
            team = Team(lambda **options: real if not options else box)
            box.stoker("queue", "create", "probe")
            team.worker("real", "--queue=probe")
            fleet.start()

            def is_full() -> bool:
                time.sleep(0.5)
                default = next(q for q in box.api.get("/queues") if q["name"] == "default")
                return default["running"] >= 8 * workers

            until(is_full)
            time.sleep(REPORT_EVERY_S if workers else 0)
            before = passes(box)
            submit_ms, gap_ms = latencies(team, real)
            during = {most: n - before[most] for most, n in passes(box).items()}
            megabytes = psutil.Process(team.server.child.pid).memory_info().rss / 1e6
            restart_s = statistics.median(restart_seconds(team) for _ in range(3))
        finally:
            fleet.kill()
            box.close()
            real.close()
    p99 = min(most for most, n in during.items() if n >= 0.99 * max(during.values()))
    return {
        "pass p99, ms": 1000 * p99,
        "submit, ms": submit_ms,
        "hand-over, ms": gap_ms,
        "restart, s": restart_s,
        "memory, MB": megabytes,
    }


def verdicts(row: dict[str, float], empty: dict[str, float]) -> list[Result]:
    limits = {"pass p99, ms": 10, "restart, s": 10, "memory, MB": 1000}
    limits |= {what: round(2 * empty[what], 1) for what in ("submit, ms", "hand-over, ms")}
    return [(what, row[what], "", most) for what, most in limits.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    size, rows = parser.parse_args().jobs, {}
    for jobs, kind in ((0, "alike"), *product((size // 10, size), ("alike", "different"))):
        row = rows[jobs, kind] = measure(jobs, min(jobs // 100, 1000), kind == "different")
        print(
            f"{jobs:>9,} {kind:<10}", *(f"{what} {n:6.1f} " for what, n in row.items()), flush=True
        )
    growth = [
        (
            f"{kind}, at ten times the work",
            max(n / rows[size // 10, kind][what] for what, n in rows[size, kind].items()),
            "times",
            10,
        )
        for kind in ("alike", "different")
    ]
    return print_results([*verdicts(rows[size, "alike"], rows[0, "alike"]), *growth])


if __name__ == "__main__":
    sys.exit(main())
