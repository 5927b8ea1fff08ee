"""Takes the README's picture from `stoker demo --ui`, or with a folder, one of every page."""

import subprocess
import sys
from pathlib import Path

from tests.support.box import STOKER
from tests.support.browser import chromium

README_PICTURE = Path(__file__).parents[1] / "docs/overview.png"
PAGES = (
    "",
    "workers",
    "workers/sim-a100?gpu=1",
    "queues/default?period=12h",
    "pools",
    "jobs",
    "usage",
    "embeds",
)
LOOKS = {"light": ("light", 1440), "dark": ("dark", 1440), "phone": ("light", 390)}


def main(folder: Path | None) -> None:
    demo = subprocess.Popen([STOKER, "demo", "--ui"], stdout=subprocess.PIPE, text=True)
    try:
        link = demo.stdout.readline().strip()
        with chromium() as browser:
            page = browser.new_page(base_url=link.partition("/#")[0])
            page.goto(link)
            job = page.locator(".holder a").first.get_attribute("href")[1:]

            def take(path: str, theme: str, width: int, file: Path) -> None:
                page.set_viewport_size({"width": width, "height": 900})
                page.emulate_media(color_scheme=theme)
                page.goto(f"/{path}")
                page.get_by_text("Simulation.").wait_for()
                page.wait_for_timeout(1500)  # for the charts and the log to fill
                page.screenshot(path=file, full_page=True)

            if folder is None:
                take("", "dark", 1440, README_PICTURE)
            for number, path in enumerate((*PAGES, job) if folder else ()):
                for name, look in LOOKS.items():
                    take(path, *look, folder / f"{number}-{name}.png")
    finally:
        demo.terminate()
        demo.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
