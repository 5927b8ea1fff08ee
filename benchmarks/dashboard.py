"""How soon each page is usable with 100 workers and 10,000 queued jobs. Exits with 1 on a miss."""

import asyncio
import gzip
import multiprocessing
import statistics
import sys
import time

from benchmarks.daemon import print_results
from stoker.home import Home
from stoker.server.routes.pages import WEB
from stoker.simulator.fake_worker import FakeWorker, pretend_machine
from stoker.simulator.show import attend
from tests.support.box import Box, until
from tests.support.browser import chromium
from tests.support.components import public_folder
from tests.support.team import Team

WORKERS, GPUS, QUEUED, REPORT_EVERY_S = 100, 8, 10_000, 5
# Each with what must be on the screen.
PAGES = {
    "/": ".tile",
    "/workers/w0": ".panel tbody tr",
    "/queues/default": ".line li",
    "/jobs": "tbody tr",
    "/jobs/1": ".reason",
    "/usage": ".hours",
}


def run_workers(root: str) -> None:
    async def attend_all() -> None:
        names = (f"w{number}" for number in range(WORKERS))
        fakes = [
            FakeWorker(name, pretend_machine(name, "H100", GPUS, 80, ("*",))) for name in names
        ]
        await asyncio.gather(*(attend(Home(root), one, REPORT_EVERY_S, False) for one in fakes))

    asyncio.run(attend_all())


def time_pages(team: Team) -> list[tuple[str, float, str, float]]:
    """Medians of three fresh loads."""
    link, results = team.admin.api.request("POST", "/links", {}), []
    with chromium() as browser:
        page = browser.new_page(base_url=link["address"])
        page.goto(f"/embeds#code={link['code']}")
        page.get_by_text("None yet").wait_for()
        for path, sign in PAGES.items():
            times = []
            for _ in range(3):
                page.goto("about:blank")
                began = time.perf_counter()
                page.goto(path, wait_until="commit")
                page.wait_for_function(
                    "sign => document.querySelector(sign)?.offsetHeight", arg=sign
                )
                times.append(time.perf_counter() - began)
            results.append((f"page {path}", 1000 * statistics.median(times), "ms", 1000))
    return results


def main() -> int:
    with public_folder() as root:
        box = Box(root, root / "bookings", sample_interval="1s")
        workers = multiprocessing.Process(target=run_workers, args=[box.home.root])
        try:
            team = Team(lambda gpus: box)
            workers.start()
            until(lambda: len(box.api.get("/workers", fresh=False)) == WORKERS)
            box.submit_array(WORKERS * GPUS + QUEUED, "--workspace=path", "train.py --seconds 9999")
            until(lambda: box.job(WORKERS * GPUS)["state"] == "running")
            results = time_pages(team)
        finally:
            workers.kill()
            box.close()
    size = sum(len(gzip.compress(path.read_bytes())) for path in WEB.rglob("*.js")) / 1000
    return print_results([*results, ("scripts, gzipped", size, "kB", 200)])


if __name__ == "__main__":
    sys.exit(main())
