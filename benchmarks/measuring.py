"""What measuring costs. Run with `make bench` on an idle machine. Exits with 1 on a miss."""

import argparse
import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.daemon import percent_of_a_core, print_results, warm_daemon
from stoker.devices.nvml import Nvidia
from stoker.metrics.history import MAX_JOB_SERIES, PERIODS, TIERS, History, Series, add_sample
from stoker.model.statistics import HOST_STATISTICS
from stoker.model.usage import Load
from stoker.server.monitoring.figures import samples
from tests.support.box import until
from tests.support.world import World, gpu, machine

WORKERS, GPUS = 50, 8


def sampling_cost(seconds: float) -> float:
    """Percent of a core over all of Stoker's own processes, with 32 jobs sharing 8 GPUs."""
    with warm_daemon(gpus=8) as box:
        box.submit_array(32, "--vram", "9G", *box.rig.use_gpu(mib=8000, util=20, seconds=3600))
        until(lambda: len(box.rig.holders()) == 32)
        until(lambda: all(job["load"]["vram_bytes"] for job in box.api.get("/jobs")))
        ours = [process for process in box.processes() if "rig.py" not in str(process.cmdline())]
        return percent_of_a_core(ours, seconds)


def busy_cluster() -> list[Series]:
    """Every series that the server records for 50 workers with a job on each GPU."""
    world = World()
    figures = {statistic.name: 1 for statistic in (*Nvidia.kind.statistics, *HOST_STATISTICS)}
    for name in map(str, range(WORKERS)):
        gpus = [gpu(n, name, figures=figures, util=1, vram_used_bytes=1) for n in range(GPUS)]
        world.connect(name, replace(machine(gpus), kind=Nvidia.kind, figures=figures))
    world.submit(array=range(WORKERS * GPUS + 1))
    load = Load(vram_bytes=(1,), gpu_util=1, cpus=1, memory_bytes=1)
    load = replace(load, power_w=1, sm_activity=1, tensor_activity=1)
    for job in map(world.job, world.active()):
        job.attempt.first.load = load
    return [series for series, _ in samples(world.state)]


def fill_a_month(path: Path, all_series: list[Series], now: float) -> None:
    """Step by step as a server would, but in SQL. Every value is a float that needs all 8 bytes."""
    batch: dict = {}
    for series in all_series:
        add_sample(batch, series, now, random.random())
    History(str(path)).add(batch)
    steps = sorted(
        (bucket * tier.step_s, number, bucket)
        for number, tier in enumerate(TIERS)
        # Expiry runs hourly, so there can be an hour more than is promised.
        for bucket in range(int(now - tier.kept_s - 3600) // tier.step_s, int(now) // tier.step_s)
    )
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -200000")
        for _, number, bucket in steps:
            database.execute(
                "INSERT INTO points SELECT id, ?, ?, random()/1e16, ?, random()/1e17 FROM series",
                (number, bucket, TIERS[number].step_s // 5),
            )


def add_brief_jobs(path: Path, like: list[Series], now: float) -> None:
    """As many more jobs as the history keeps."""
    statistics, batch = {series.statistic for series in like if series.scope == "job"}, {}
    for job_id in range(MAX_JOB_SERIES // len(statistics)):
        for statistic in statistics:
            add_sample(batch, Series("job", f"brief{job_id}", statistic), now, random.random())
    History(str(path)).add(batch)


def history_cost() -> tuple[float, float]:
    """MB on disk, and the ms of the slowest chart: all figures of one subject over one period."""
    all_series, now = busy_cluster(), time.time()
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as folder:
        path = Path(folder) / "history.db"
        fill_a_month(path, all_series, now)
        add_brief_jobs(path, all_series, now)
        history, times = History(str(path)), []
        for scope, subject in {series.scope: series.subject for series in all_series}.items():
            for period_s in PERIODS.values():
                began = time.perf_counter()
                assert all(history.read(scope, subject, period_s, now).values())
                times.append(time.perf_counter() - began)
        return path.stat().st_size / 1e6, max(times) * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    cost = sampling_cost(parser.parse_args().seconds)
    size, slowest = history_cost()
    return print_results(
        [
            ("sampling 8 GPUs and 32 jobs", cost, "% of a core", 3),
            ("a month of history, 50 workers", size, "MB", 700),
            ("the slowest chart's query", slowest, "ms", 100),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
