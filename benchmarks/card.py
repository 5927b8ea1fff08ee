"""A sweep of short PyTorch runs on a real card, through Stoker and through task-spooler.

Run it with a Python that has PyTorch and Stoker, on a machine whose first card is free.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import stoker
from benchmarks.peers import task_spooler
from benchmarks.training import train
from tests.support.box import Box
from tests.support.components import public_folder

Arguments = list[str]


def command_for(arguments: Arguments) -> list[str]:
    return [sys.executable, "-m", "benchmarks.training", *arguments]


def spool(folder: Path, arguments: Arguments, runs: int) -> None:
    with task_spooler(1, folder) as tool:
        tool.submit_many(command_for(arguments), runs)
        tool.wait()


def queue_commands(_: Path, arguments: Arguments, runs: int) -> None:
    assert not stoker.Client().array(command_for(arguments), range(runs)).wait()


def queue_calls(_: Path, arguments: Arguments, runs: int, **options: str) -> None:
    task = stoker.task(train, **options)
    for handle in task.map(*([argument] * runs for argument in arguments)):
        handle.result()


def measure(sweep: Callable, folder: Path, args: argparse.Namespace) -> tuple[float, float]:
    """The median seconds from a last kernel to the next first one, and runs an hour."""
    stamps, began = folder / "stamps", time.monotonic()
    sweep(folder, [args.device, str(args.steps), str(stamps)], args.runs)
    hours = (time.monotonic() - began) / 3600
    runs = sorted(list(map(float, line.split())) for line in stamps.read_text().splitlines())
    stamps.unlink()
    assert len(runs) == args.runs
    return statistics.median(new[0] - old[1] for old, new in pairwise(runs)), len(runs) / hours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--device", default="cuda", help="cpu tries it with a simulated GPU")
    args = parser.parse_args()
    if not shutil.which("tsp"):
        parser.error("It needs task-spooler's tsp on the PATH.")
    sweeps = {
        "task-spooler": spool,
        "Stoker, commands": queue_commands,
        "Stoker, functions": queue_calls,
        "Stoker, functions, vram='auto'": partial(queue_calls, vram="auto"),
    }
    with public_folder() as folder:
        box = Box(folder, folder / "bookings", sample_interval="1s", quiet_period="15s")
        os.environ.update(box.env)
        try:
            cards = "--simulate-gpus=1" if args.device == "cpu" else "--devices=0"
            box.stoker("daemon", "start", cards)
            # So that the first tool does not alone read PyTorch from the disk.
            subprocess.run(command_for([args.device, "1", os.devnull]), check=True)
            print(f"{'':<32}{'last kernel to first':>22}{'runs an hour':>14}")
            for name, sweep in sweeps.items():
                # The other tool's runs are outside use, which holds the card for the quiet period.
                box.stoker("run", "--gpus=1", "true")
                gap, rate = measure(sweep, folder, args)
                gap_text = f"{gap:.2f} s" if gap > 0 else "they overlap"
                print(f"{name:<32}{gap_text:>22}{rate:14.0f}", flush=True)
        finally:
            box.close()


if __name__ == "__main__":
    main()
