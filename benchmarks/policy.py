"""The default policy on public traces, through `stoker simulate`. Exits with 1 on a miss.

python -m benchmarks.policy TRACES [PART...] [--seeds N]

The parts are waits, gangs, pausing, starvation, pools and packing.
"""

import argparse
import heapq
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from pathlib import Path
from statistics import geometric_mean, mean

from benchmarks import traces
from benchmarks.daemon import Result, print_results
from tests.support.box import STOKER

WAITS = (
    ("philly_11cb48", 2),
    ("philly_11cb48", 3),
    ("philly_6c71a0", 10),
    ("philly_b436b2", 8),
    ("openb_pod_list_default", 4),
)
GANGS = WAITS[:4]
SHORT_S = 900
# Paid hours above the busy ones, and the mean wait in seconds, of ClearML 2.1.12's autoscaler rule.
CLEARML = {
    "openb_pod_list_default": {"default": (924, 82), "tuned": (513, 78)},
    "philly_6c71a0": {"default": (2512, 218), "tuned": (1038, 132)},
}


def simulate(jobs: list[traces.Row], on: list[traces.Row] | str, *flags: str) -> dict:
    """On machines, or on a pool's file. `placed` and `ended` are added: the times, by row."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(on, str):
            (folder / "pool.toml").write_text(on)
        where = (
            "--pool=pool.toml"
            if isinstance(on, str)
            else f"--machines={traces.write(folder / 'm.csv', on)}"
        )
        command = [
            STOKER,
            "simulate",
            traces.write(folder / "jobs.csv", jobs),
            where,
            "--json",
            "--out=out.csv",
            *flags,
        ]
        began = time.monotonic()
        summary = json.loads(
            subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
        )
        took_s, rows = time.monotonic() - began, traces.read(folder / "out.csv")
        placed, ended = ({int(r["row"]): float(r[at]) for r in rows} for at in ("start_s", "end_s"))
        return summary | {"placed": placed, "ended": ended, "took_s": took_s}


def eights(count: int) -> list[traces.Row]:
    return [{"name": f"m{number}", "gpus": 8} for number in range(count)]


def plain_waits(jobs: list[tuple[float, float, int]], machines: int, may_pass: bool) -> list[float]:
    """Strict FIFO, or else starting whatever fits. Each on the fullest machine that has room."""
    free, ends, waits, arrivals = [8] * machines, [], [0.0] * len(jobs), deque(enumerate(jobs))
    lines: dict[int, deque] = {gpus: deque() for _, _, gpus in jobs}

    def room_for(gpus: int) -> list[int]:
        nodes, each = traces.split(gpus)
        fitting = sorted((m for m in range(machines) if free[m] >= each), key=free.__getitem__)
        return fitting[:nodes] if len(fitting) >= nodes else []

    while arrivals or ends:
        now = min(ends[0][0] if ends else 1e99, arrivals[0][1][0] if arrivals else 1e99)
        while ends and ends[0][0] == now:
            _, machine, gpus = heapq.heappop(ends)
            free[machine] += gpus
        while arrivals and arrivals[0][1][0] == now:
            lines[arrivals[0][1][2]].append(arrivals.popleft())
        while heads := [
            q[0] for gpus, q in lines.items() if q and (not may_pass or room_for(gpus))
        ]:
            row, (submit_s, duration_s, gpus) = min(heads)
            if not (chosen := room_for(gpus)):
                break
            for machine in chosen:
                free[machine] -= (each := traces.split(gpus)[1])
                heapq.heappush(ends, (now + duration_s, machine, each))
            lines[gpus].popleft()
            waits[row] = now - submit_s
    return waits


def perturbed(
    folder: Path, name: str, seed: int, most_gpus: int = 8
) -> list[tuple[float, float, int]]:
    """Means are fragile, so every seed but the first adds 1% of noise to the durations."""
    chance = random.Random(seed)
    return [
        (at, took * chance.uniform(0.99, 1.01) if seed else took, gpus)
        for at, took, gpus in traces.timed_jobs(folder, name, most_gpus)
    ]


def wait_row(folder: Path, name: str, machines: int, seed: int) -> list[float]:
    jobs = perturbed(folder, name, seed)
    ours = simulate(traces.as_rows(jobs), eights(machines))
    fifo, fits = plain_waits(jobs, machines, False), plain_waits(jobs, machines, True)
    waits = ours["mean_wait_s"], ours["max_wait_s"], mean(fifo), max(fifo), mean(fits), max(fits)
    return [*(wait / 3600 for wait in waits), ours["took_s"]]


def waits(folder: Path, seeds: int, pool: ProcessPoolExecutor) -> list[Result]:
    print("mean / worst wait in hours:      Stoker     strict FIFO   whatever fits")
    runs = {
        row: [pool.submit(wait_row, folder, *row, seed) for seed in range(seeds)] for row in WAITS
    }
    rows = []
    for (name, machines), futures in runs.items():
        rows.append(
            row := [mean(column) for column in zip(*(f.result() for f in futures), strict=True)]
        )
        print(
            f"  {name:<23}{machines:>2}"
            + "{:8.1f} /{:5.0f} ".format(*row[:2])
            + "{:8.1f} /{:5.0f} {:8.1f} /{:5.0f}".format(*row[2:6])
        )
    return [
        ("mean wait", geometric_mean(r[0] / r[2] for r in rows), "of FIFO's", 0.5),
        ("mean wait", geometric_mean(r[0] / r[4] for r in rows), "of any fit's", 1.25),
        ("worst wait", geometric_mean(r[1] / r[3] for r in rows), "of FIFO's", 1.2),
        ("the slowest replay", max(r[6] for r in rows), "s", 20),
    ]


def pausing_row(folder: Path, name: str, machines: int, seed: int) -> list[float]:
    """The mean delay, that of the short jobs and the worst, in hours: ours, and then any fit's."""
    jobs = perturbed(folder, name, seed)
    short = [row for row, job in enumerate(jobs) if job[1] <= SHORT_S]
    rows = [
        row | {"time_limit_s": SHORT_S if job[1] <= SHORT_S else None}
        for row, job in zip(traces.as_rows(jobs), jobs, strict=True)
    ]
    settings = "--set=preempt=pause", f"--set=short_time={SHORT_S}s"
    ended = simulate(rows, eights(machines), *settings)["ended"]
    ours = [ended[row] - at - took for row, (at, took, _) in enumerate(jobs)]
    return [
        seconds / 3600
        for delays in (ours, plain_waits(jobs, machines, True))
        for seconds in (mean(delays), mean(delays[row] for row in short), max(delays))
    ]


def pausing(folder: Path, seeds: int, pool: ProcessPoolExecutor) -> list[Result]:
    print("mean / short jobs' / worst delay in hours:  Stoker    whatever fits")
    runs = {r: [pool.submit(pausing_row, folder, *r, n) for n in range(seeds)] for r in WAITS[:4]}
    rows = []
    for (name, machines), futures in runs.items():
        row = [mean(column) for column in zip(*(f.result() for f in futures), strict=True)]
        print(f"  {name:<26}{machines:>2}" + ("{:9.1f} /{:5.2f} /{:4.0f}" * 2).format(*row))
        rows.append(row)
    limits = {"mean delay": 0.75, "that of short jobs": 0.2, "worst delay": 1.1}
    return [
        (what, geometric_mean(r[at] / r[at + 3] for r in rows), "of any fit's", most)
        for at, (what, most) in enumerate(limits.items())
    ]


def starvation(*_: object) -> list[Result]:
    """Ten-minute jobs come a little faster than one machine can run them, and never in step."""
    stream = [(70.0 * number, 600.0, 1) for number in range(2000)]
    worst = max(
        simulate(traces.as_rows([(at, 600.0, 8), *stream]), eights(1))["placed"][0] - at
        for at in (1000.0, 3635.0, 7777.0)
    )
    return [("an 8-GPU job behind a stream", worst / 60, "minutes", 90)]


def pools(folder: Path, *_: object) -> list[Result]:
    results = []
    for name, theirs in CLEARML.items():
        jobs = [job for job in traces.timed_jobs(folder, name) if job[2] == 1]
        ours = simulate(
            traces.as_rows(jobs), 'name = "p"\nprovider = "local"\nmax_machines = 10000'
        )
        extra, wait_s = ours["paid_hours"] - ours["busy_gpu_hours"], ours["mean_wait_s"]
        print(
            f"{name}: {ours['busy_gpu_hours']:,.0f} busy hours; {extra:.0f} more paid, mean wait "
            f"{wait_s:.0f} s; ClearML {theirs}"
        )
        results.append((f"{name}, extra hours", extra / theirs["default"][0], "of ClearML's", 0.6))
        results.append((f"{name}, mean wait", wait_s / theirs["default"][1], "of ClearML's", 0.85))
    return results


def first_fit(jobs: list[traces.Row], nodes: list[traces.Row]) -> set[int]:
    """The rows that it places: each on the first node that has room, and the fullest card."""
    free, placed = (
        [[n["cpus"], n["memory_mib"], [1000] * n["gpus"], n["gpu_model"]] for n in nodes],
        set(),
    )
    for row, job in enumerate(jobs):
        gpus, share, models = job["gpus"], job["vram_mib"] or 1000, job["gpu_model"]
        for node in free:
            cpus, memory, cards, model = node
            if (
                cpus < job["cpus"]
                or memory < job["memory_mib"]
                or (models and model not in models.split("|"))
            ):
                continue
            if len(roomy := [place for place, room in enumerate(cards) if room >= share]) >= gpus:
                for place in sorted(roomy, key=cards.__getitem__)[:gpus]:
                    cards[place] -= share
                node[:2] = round(cpus - job["cpus"], 3), memory - job["memory_mib"]
                placed.add(row)
                break
    return placed


def packing_row(folder: Path, workload: str, seed: int) -> list[float]:
    jobs, nodes = traces.inflated(folder, workload, seed), traces.nodes(folder)
    capacity = sum(node["gpus"] for node in nodes)
    parts = [job["gpus"] * (job["vram_mib"] or 1000) / 10 / capacity for job in jobs]
    by_full = sum(arrived <= 100 for arrived in accumulate(parts))
    return [
        sum(parts[row] for row in placed if row < last)
        for placed in (simulate(jobs, nodes, "--no-queue")["placed"], first_fit(jobs, nodes))
        for last in (by_full, len(jobs))
    ]


def packing(folder: Path, seeds: int, pool: ProcessPoolExecutor) -> list[Result]:
    published, results = traces.read(folder / "fgd_published_allocation.csv"), []
    print("% allocated at 100% / 130%:  Stoker      first fit   FGD, as published")
    runs = {
        w: [pool.submit(packing_row, folder, w, seed) for seed in range(seeds)]
        for w in traces.WORKLOADS
    }
    for workload, futures in runs.items():
        row = [mean(column) for column in zip(*(f.result() for f in futures), strict=True)]
        fgd = [r for r in published if (r["workload"], r["policy"]) == (workload, "FGD")]
        row += [mean(float(r[f"alloc_pct_at_{load}"]) for r in fgd) for load in (100, 130)]
        print(f"  {workload:<20}" + ("{:8.2f} /{:6.2f}" * 3).format(*row))
        results.append(
            (f"{workload}, first fit's lead", max(row[2] - row[0], row[3] - row[1]), "points", 0)
        )
    return results


def gang_row(folder: Path, name: str, machines: int, seed: int) -> list[float]:
    jobs = perturbed(folder, name, seed, 8 * machines)
    ours = simulate(traces.as_rows(jobs), eights(machines))
    own = [ours["placed"][row] - job[0] for row, job in enumerate(jobs)]
    large = [row for row, job in enumerate(jobs) if job[2] > 8]
    figures = [
        seconds / 3600
        for each in (own, plain_waits(jobs, machines, False), plain_waits(jobs, machines, True))
        for seconds in (mean(each), mean(each[row] for row in large), max(each))
    ]
    return [*figures, len(large), ours["took_s"]]


def gangs(folder: Path, seeds: int, pool: ProcessPoolExecutor) -> list[Result]:
    print("mean / of those over 8 GPUs / worst wait in hours: Stoker, strict FIFO, whatever fits")
    runs = {row: [pool.submit(gang_row, folder, *row, n) for n in range(seeds)] for row in GANGS}
    rows = []
    for (name, machines), futures in runs.items():
        columns = zip(*(future.result() for future in futures), strict=True)
        rows.append(row := list(map(mean, columns)))
        cells = ("{:7.1f} /{:6.1f} /{:4.0f}" * 3).format(*row[:9])
        print(f"  {name} {machines:>2}, {row[9]:4.0f} large jobs {cells}")
    return [
        ("mean wait, with gangs", geometric_mean(r[0] / r[3] for r in rows), "of FIFO's", 0.5),
        ("gangs' mean wait", geometric_mean(r[1] / r[7] for r in rows), "of any fit's", 1),
        ("slowest replay with gangs", max(row[10] for row in rows), "s", 60),
    ]


def main() -> int:
    parts = {part.__name__: part for part in (waits, gangs, pausing, starvation, pools, packing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        return print_results(
            [
                result
                for name in args.parts or parts
                for result in parts[name](args.traces, args.seeds, pool)
            ]
        )


if __name__ == "__main__":
    sys.exit(main())
