"""Turns public traces into the files of `stoker simulate`. `docs/performance.md` credits them.

python -m benchmarks.traces TRACES OUT
"""

import csv
import math
import random
import sys
from collections.abc import Iterable
from pathlib import Path

Row = dict[str, object]

WORKLOADS = ("default", "gpushare100", "multigpu50", "gpuspec33")
_FIRST_DAY_S = 115 * 86400  # Almost all pods come after it.
_FOREVER_S = 10**8


def read(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def write(path: Path, rows: Iterable[Row]) -> str:
    rows = list(rows)
    with path.open("w") as file:
        table = csv.DictWriter(file, rows[0].keys())
        table.writeheader()
        table.writerows(rows)
    return str(path)


def timed_jobs(folder: Path, name: str, most_gpus: int = 8) -> list[tuple[float, float, int]]:
    """Submit time, duration and whole GPUs, of the GPU jobs that ran and have at most so many."""
    rows = read(folder / f"{name}.csv")
    if name.startswith("philly"):
        jobs = [(float(r["submit_s"]), float(r["duration_s"]), int(r["gpus"])) for r in rows]
    else:
        jobs = [
            (
                float(r["creation_time"]),
                float(r["deletion_time"]) - float(r["scheduled_time"]),
                int(r["num_gpu"]),
            )
            for r in rows
            if r["scheduled_time"] and float(r["creation_time"]) >= _FIRST_DAY_S
        ]
    return sorted((job for job in jobs if 0 < job[2] <= most_gpus), key=lambda job: job[0])


def as_rows(jobs: Iterable[tuple[float, float, int]]) -> list[Row]:
    return [
        {
            "submit_s": at,
            "duration_s": took,
            **dict(zip(("nodes", "gpus"), split(gpus), strict=True)),
        }
        for at, took, gpus in jobs
    ]


def split(gpus: int) -> tuple[int, int]:
    """The fewest machines of eight, and the GPUs on each."""
    return (machines := math.ceil(gpus / 8)), math.ceil(gpus / machines)


def nodes(folder: Path) -> list[Row]:
    """A card has 1,000 MiB, so that a pod's thousandths of one are its MiB."""
    return [
        {
            "name": r["sn"],
            "gpus": int(r["gpu"]),
            "gpu_model": r["model"],
            "vram_mib": 1000,
            "cpus": int(r["cpu_milli"]) / 1000,
            "memory_mib": int(r["memory_mib"]),
        }
        for r in read(folder / "openb_node_list_gpu_node.csv")
    ]


def inflated(folder: Path, workload: str, seed: int) -> list[Row]:
    """The pods, shuffled and resampled up to 130% of the GPUs. None ever ends."""
    pods, chance = read(folder / f"openb_pod_list_{workload}.csv"), random.Random(seed)
    chance.shuffle(pods)
    rows: list[Row] = []
    left = 1300 * sum(node["gpus"] for node in nodes(folder))
    while True:
        pod = pods[len(rows)] if len(rows) < len(pods) else chance.choice(pods)
        gpus, share = int(pod["num_gpu"]), int(pod["gpu_milli"])
        if (left := left - gpus * share) < 0:
            return rows
        rows.append(
            {
                "submit_s": len(rows),
                "duration_s": _FOREVER_S,
                "gpus": gpus,
                "vram_mib": share if 0 < share < 1000 else None,
                "cpus": int(pod["cpu_milli"]) / 1000,
                "memory_mib": int(pod["memory_mib"]),
                "gpu_model": pod.get("gpu_spec"),
            }
        )


def main(folder: Path, out: Path) -> None:
    out.mkdir(exist_ok=True)
    print(write(out / "openb_nodes.csv", nodes(folder)))
    for name in ("openb_pod_list_default", *(path.stem for path in folder.glob("philly_*.csv"))):
        print(write(out / f"{name}.csv", as_rows(timed_jobs(folder, name, 10**6))))
    for workload in WORKLOADS:
        print(write(out / f"packing_{workload}.csv", inflated(folder, workload, 0)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
