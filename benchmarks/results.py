"""What metrics cost a job and their reader, and what an edit sends. Exits with 1 on a miss."""

import math
import os
import sqlite3
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urljoin

from benchmarks.daemon import Result, print_results, warm_daemon
from benchmarks.filling import server
from stoker.curves.lines import Point
from stoker.curves.store import Curves
from tests.support.box import Box
from tests.support.browser import chromium

RUNS, CURVES, POINTS = 10_000, 50, 100_000
REPORTING = f"""
import time, stoker
stoker.report(step=0, loss=1.0)
began = time.perf_counter()
for step in range(1, {POINTS}):
    stoker.report(step=step, loss=1 / step, accuracy=1 - 1 / step)
print("took", time.perf_counter() - began)
"""


def median_s(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def reporting() -> list[Result]:
    with warm_daemon(gpus=1) as box:
        took_s = float(box.stoker("run", *box.script(REPORTING)).stdout.split()[1])
        assert len(box.json("history", "--metric=loss")[0]["points"]) == POINTS
    return [("A call of `report`", 1e6 * took_s / POINTS, "µs", 20)]


def fill_curves(box: Box, jobs: int, steps: int) -> None:
    for job in range(1, jobs + 1):
        points = (Point(n, {"loss": 1 / math.log(n + job + 1), "acc": 0.5}) for n in range(steps))
        Curves(f"{box.home.root}/curves/{job}").add("1/reported", 1, points)


def table() -> list[Result]:
    with server(finished=RUNS) as team:
        box, command = team.admin, ("results", f"1-{RUNS}", "--sort=loss")
        with closing(sqlite3.connect(box.home.database)) as database, database:
            values = "json_object('lr', '' || (1.0 / id), 'seed', '' || (id % 5))"
            database.execute(f"UPDATE jobs SET parameters_json = {values}")
        fill_curves(box, RUNS, 3)
        assert len(box.stoker(*command).stdout.splitlines()) == RUNS + 1
        return [(f"`results` of {RUNS:,} runs", median_s(lambda: box.stoker(*command)), "s", 1)]


def charts() -> list[Result]:
    with warm_daemon(gpus=1) as box, chromium() as browser:
        seeds = ",".join(map(str, range(CURVES)))
        ids = box.stoker("submit", "-G0", f"--sweep=seed={seeds}", "true {seed}").stdout.split()
        first, *_ = box.finished(*map(int, ids))
        fill_curves(box, int(ids[-1]), POINTS)
        link, page = box.json("ui", "--no-open")["url"], browser.new_page()
        page.goto(link)
        page.get_by_role("button", name="Sign out").wait_for()

        def on_the_page() -> None:
            page.goto(urljoin(link, f"/sweeps/{first['id']}"))
            page.locator(".legend", has_text="seed=0").wait_for()

        terminal_s = median_s(lambda: box.stoker("history", "--metric=loss"))
        return [
            (f"{CURVES} long curves, in the terminal", terminal_s, "s", 1),
            ("  on the sweep's page", median_s(on_the_page), "s", 1),
        ]


def editing() -> list[Result]:
    with server() as team:
        box, relay = team.admin, team.relay()
        (box.work / "train.py").write_text("print(1)\n" * 1000)
        for number in range(2000):
            (box.work / f"part{number}").write_bytes(os.urandom(100_000))
        client = {"STOKER_SERVER": relay.url, "STOKER_TOKEN": team.token("ada")}
        submit = ("submit", "--hold", "--workspace=snapshot", "true")
        box.stoker(*submit, env=client)
        whole, began = relay.bytes_up, time.perf_counter()
        assert whole > 200e6
        (box.work / "train.py").write_text("print(2)\n" + "print(1)\n" * 999)
        box.stoker(*submit, env=client)
        return [
            ("An edit in 200 MB sends", (relay.bytes_up - whole) / 1e3, "kB", 1000),
            ("  and its submit takes", time.perf_counter() - began, "s", math.inf),
        ]


if __name__ == "__main__":
    sys.exit(max(print_results(part()) for part in (reporting, table, charts, editing)))
