"""What lists, sums and waiting clients cost the server and others. Exits with 1 on a miss."""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from benchmarks.daemon import Result, percent_of_a_core, print_results, warm_daemon
from benchmarks.filling import server
from stoker.client import transfers
from stoker.client.addresses import Address
from stoker.client.team import TeamConnection
from stoker.pidlock import holder
from tests.support.box import until
from tests.support.team import Team

MANY, READERS, SUBMITS = 100_000, 2, 1000
JOB = {"command": ["true"], "workspace": {"path": "/", "kind": "path"}, "hold": True}
WEEK_S = 7 * 86400
USAGE_PAGE = [
    f"/usage?since_s={WEEK_S}&by={by}" for by in ("user", "queue", "pool", "job&most_wasteful=10")
]


def keep_reading(url: str, paths: Sequence[str]) -> None:
    connection = TeamConnection([Address(url)], None)
    while True:
        for path in paths:
            with transfers.download(connection, path) as answer:
                deque(answer.iter_raw(), 0)


@contextmanager
def others_reading(team: Team, *paths: str) -> Iterator[None]:
    url, context = f"unix:{team.admin.home.socket_address()}", multiprocessing.get_context("spawn")
    readers = [context.Process(target=keep_reading, args=[url, paths]) for _ in range(READERS)]
    for reader in readers:
        reader.start()
    try:
        time.sleep(2)
        yield
        assert all(reader.is_alive() for reader in readers)
    finally:
        for reader in readers:
            reader.kill()


def submit_p99_ms(team: Team) -> float:
    connection, times = team.admin.api, []
    for _ in range(SUBMITS):
        time.sleep(0.02)
        began = time.perf_counter()
        connection.request("POST", "/jobs", JOB)
        times.append(1000 * (time.perf_counter() - began))
    return statistics.quantiles(times, n=100)[98]


def megabytes(team: Team) -> float:
    """The most that the server has ever had."""
    with open(f"/proc/{team.server.child.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


def submits() -> list[Result]:
    with server() as team:  # The best of three, since a slow disk would flatter the ratios.
        empty_ms, results = min(submit_p99_ms(team) for _ in range(3)), []
    print(f"A submit's p99 on an empty server is {empty_ms:.1f} ms.")
    for what, filling, paths in (
        ("an array", {"queued": MANY, "each": MANY}, ["/jobs"]),
        ("single jobs", {"queued": MANY}, ["/jobs"]),
        ("finished jobs", {"finished": MANY}, ["/jobs?finished=true"]),
        ("usage", {"finished": MANY}, ["/usage", *USAGE_PAGE]),
        ("usage by job", {"finished": MANY}, ["/usage?by=job"]),
    ):
        with server(**filling) as team:
            before = megabytes(team)
            with others_reading(team, *paths):
                p99_ms = submit_p99_ms(team)
            results += [
                (f"submit beside {what}, {p99_ms:.1f} ms", p99_ms / empty_ms, "times", 3),
                ("  the server's peak grew by", megabytes(team) - before, "MB", 30),
            ]
    return results


def waiters() -> list[Result]:
    with warm_daemon(gpus=8) as box:
        process = [psutil.Process(holder(box.home.server_lock))]
        quiet = box.submit_array(8, "--time=1h", "echo started; sleep 3600")
        print(
            f"With 8 jobs and no client it takes {percent_of_a_core(process, 20):.1f}% of a core."
        )
        commands = [["run", "--time=1h", "true"]] * 500 + [
            ["logs", "-f", job] for job in quiet
        ] * 25
        for command in commands:
            client = box.spawn(*command, stderr=subprocess.STDOUT)
            client.stdout.readline()
        until(lambda: box.api.get("/overview")["queued"] == 500)
        time.sleep(10)
        percent = percent_of_a_core(process, 90)
    return [("500 waiting clients and 200 followers", percent, "% of a core", 5)]


def usage() -> list[Result]:
    def seconds(act: Callable[[], object]) -> float:
        times = []
        for _ in range(5):
            began = time.monotonic()
            act()
            times.append(time.monotonic() - began)
        return statistics.median(times)

    with server(finished=10 * MANY) as team, ThreadPoolExecutor() as threads:
        box, before = team.admin, megabytes(team)
        ever_s, week_s = (
            seconds(lambda o=o: box.stoker("usage", *o)) for o in ([], ["--since=7d"])
        )
        page_s = seconds(lambda: list(threads.map(lambda path: box.api.get(path), USAGE_PAGE)))
        assert sum(row["jobs"] for row in box.json("usage")) == 10 * MANY
        return [
            ("`usage` of a million jobs", ever_s, "s", 1),
            ("  with --since 7d", week_s, "s", 1),
            ("  the Usage page's requests", page_s, "s", 1),
            ("  the server's peak grew by", megabytes(team) - before, "MB", 30),
        ]


def main() -> int:
    parts = {part.__name__: part for part in (submits, waiters, usage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    return max(print_results(parts[name]()) for name in parser.parse_args().parts or parts)


if __name__ == "__main__":
    sys.exit(main())
