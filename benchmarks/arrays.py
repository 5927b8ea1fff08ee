"""A million queued jobs in arrays, beside an empty server. Exits with 1 on a miss."""

import statistics
import sys
import time

import psutil

from benchmarks.daemon import Result, print_results
from benchmarks.filling import server
from tests.support.team import Team

MANY = 100_000


def restart_seconds(team: Team) -> float:
    """From a kill to an answered submit."""
    began = time.monotonic()
    team.restart()
    team.admin.submit("--workspace=path", "true")
    return time.monotonic() - began


def restart(team: Team) -> tuple[float, float]:
    """The median seconds, and the server's MB after that."""
    seconds = statistics.median(restart_seconds(team) for _ in range(5))
    return seconds, psutil.Process(team.server.child.pid).memory_info().rss / 1e6


def commands(team: Team, size: int, option: str) -> dict[str, float]:
    """The seconds that each command takes on so many jobs, with as many that depend on them."""
    box, times = team.admin, {}
    (box.work / "lines").write_text("true\n" * size)
    shape = {"array": [f"--array=1-{size}", "true"], "sweep": ["--from-file=lines"]}[option]
    ids = box.stoker("submit", "--workspace=path", *shape).stdout.split()
    parents = f"{ids[0]}-{ids[-1]}"
    box.stoker("submit", "--workspace=path", f"--after={parents}", *shape)
    for verb in ("hold", "cancel", "retry"):
        began = time.monotonic()
        box.stoker(verb, parents)
        times[verb] = time.monotonic() - began
    return times


def main() -> int:
    with server() as team:
        empty_s, empty_mb = restart(team)
        few, many = (commands(team, size, "sweep") for size in (MANY // 10, MANY))
    print(f"An empty server restarts in {empty_s:.2f} s, and has {empty_mb:.0f} MB.")
    results: list[Result] = []
    for each in (MANY, 1000):
        with server(queued=10 * MANY, each=each) as team:
            restart_s, megabytes = restart(team)
            on_arrays = commands(team, MANY, "array")
        results += [
            (f"arrays of {each:,}: restart, {restart_s:.2f} s", restart_s / empty_s, "times", 2),
            (f"arrays of {each:,}: memory", megabytes, "MB", 200),
        ]
    results += [(f"{verb} of an array", seconds, "s", 1) for verb, seconds in on_arrays.items()]
    results += [
        (f"{verb} of a sweep, {seconds:.1f} s", seconds / few[verb], "times a tenth", 15)
        for verb, seconds in many.items()
    ]
    return print_results(results)


if __name__ == "__main__":
    sys.exit(main())
