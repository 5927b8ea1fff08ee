"""stoker top: GPUs, their jobs and the queue, live."""

from __future__ import annotations

import os
import select
import sys
import termios
import time
import tty
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypedDict

from rich.cells import cell_len, set_cell_size

from stoker.cli import describe
from stoker.cli.commands.machines import gpu_holders, gpu_label, gpu_vram, silence_of
from stoker.cli.streams import note, say, say_json
from stoker.cli.tables import Column, format_table, screen_width
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.model.machines import IDLE_WORTH_SAYING_S
from stoker.model.units import GIB, format_duration, format_size
from stoker.model.words import printable

if TYPE_CHECKING:
    from stoker.protocol.views import GpuView, JobView, QueueView, WorkerView

_REFRESH_S = 1.0
_MOST_JOBS = 200
_BAR_WIDTH = 8
_GPU_COLUMNS = (
    Column("GPU", right=True),
    Column("STATE", is_state=True),
    Column("UTIL"),
    Column("VRAM GiB", right=True),
    Column("TEMP", right=True, optional=True),
    Column("POWER", right=True, optional=True),
    Column("MODEL", least=8, optional=True),
    Column("HELD BY", least=22),
)
_RUNNING_COLUMNS = (
    Column("JOB", right=True),
    Column("NAME", least=10),
    Column("GPUS"),
    Column("UTIL", right=True),
    Column("VRAM GiB", right=True),
    Column("TIME", right=True),
    Column("PROGRESS", least=10),
    Column("CPUS", right=True, optional=True),
    Column("MEMORY", right=True, optional=True),
    Column("NOTE", least=10),
)
_WAITING_COLUMNS = (
    Column("JOB", right=True),
    Column("NAME", least=10),
    Column("WAITING", least=20),
)


class Scene(TypedDict):
    gpus: list[GpuView]
    workers: list[WorkerView]
    queues: list[QueueView]
    jobs: list[JobView]


def top(args: Namespace) -> int:
    connection = connect(note)
    scene = _fetch(connection, None if args.json else _MOST_JOBS)
    if args.json:
        say_json(scene)
    elif args.once or not (os.isatty(0) and os.isatty(1)):
        say("\n".join(_draw(scene, height=None)))
    else:
        with _full_screen():
            while not _show_until_refresh(scene):
                scene = _fetch(connection, _MOST_JOBS)
    return 0


def _fetch(connection: Connection, limit: int | None) -> Scene:
    return Scene(
        gpus=connection.get("/gpus"),
        workers=connection.get("/workers", fresh=False),
        queues=connection.get("/queues"),
        jobs=connection.get("/jobs", limit=limit, brief=True),
    )


def _silent(scene: Scene) -> set[str]:
    return {worker["name"] for worker in scene["workers"] if worker.get("silent_s") is not None}


@contextmanager
def _full_screen() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        print("\x1b[?1049h\x1b[?25l", end="", flush=True)
        yield
    finally:
        print("\x1b[?25h\x1b[?1049l", end="", flush=True)
        termios.tcsetattr(0, termios.TCSADRAIN, saved)


def _show_until_refresh(scene: Scene) -> bool:
    """Whether the user has asked to leave."""
    lines = _draw(scene, max(os.get_terminal_size(1).lines or 24, 3) - 1)
    # Each line is cleared as it is drawn, and not the screen beforehand, which would flicker.
    say("\x1b[H" + "\n".join(f"\x1b[2K{line}" for line in lines) + "\x1b[J")
    sys.stdout.flush()
    if not select.select([0], [], [], _REFRESH_S)[0]:
        return False
    keys = os.read(0, 64)
    return not keys or b"q" in keys.lower()


def _draw(scene: Scene, height: int | None) -> list[str]:
    running = [job for job in scene["jobs"] if job["worker"] and job["state"] != "paused"]
    waiting = [job for job in scene["jobs"] if not job["worker"] or job["state"] == "paused"]
    several, silent = len(scene["workers"]) > 1, _silent(scene)
    lines = [_fit(line) for line in _headlines(scene, live=height is not None)]
    for columns, rows in (
        (_GPU_COLUMNS, [_gpu_row(gpu, several, gpu["worker"] in silent) for gpu in scene["gpus"]]),
        (_RUNNING_COLUMNS, [_running_row(job, scene["gpus"]) for job in running]),
        (_WAITING_COLUMNS, [_waiting_row(job) for job in waiting]),
    ):
        if rows:
            lines += ["", *format_table(columns, rows)]
    if height is not None and len(lines) > height:
        return [*lines[: height - 1], _fit("More below. See `stoker ps` and `stoker gpus`.")]
    return lines


def _headlines(scene: Scene, live: bool) -> Iterator[str]:
    running, queued, held = (
        sum(counts) for counts in zip((0, 0, 0), *map(_counts, scene["queues"]), strict=True)
    )
    paused = sum(queue.get("paused_jobs", 0) for queue in scene["queues"])
    silent = _silent(scene)
    taken = sum(
        g["state"] in ("busy", "outside") for g in scene["gpus"] if g["worker"] not in silent
    )
    yield (
        f"{time.strftime('%H:%M:%S')}  {taken} of {len(scene['gpus'])} GPUs in use; jobs: "
        f"{running} running, {f'{paused} paused, ' if paused else ''}{queued} queued, "
        f"{held} held{'  (q to leave)' if live else ''}"
    )
    for worker in scene["workers"]:
        known = {
            figure["name"]: figure for figure in worker["figures"] if figure["value"] is not None
        }
        state = f"silent for {silence}" if (silence := silence_of(worker)) else worker["state"]
        parts = [state, *(["simulated GPUs"] if worker["simulated"] else [])] + [
            f"{label} {describe.describe_figure(known[name]['value'] or 0, known[name]['unit'])}"
            for name, label in (("cpu", "CPU"), ("memory", "memory"), ("disk_used", "disk"))
            if name in known
        ]
        yield f"{worker['name']}: {', '.join(parts)}"
        if worker["problem"]:
            yield f"  {worker['problem']}"


def _counts(queue: QueueView) -> tuple[int, int, int]:
    return queue["running"], queue["queued"], queue["held"]


def _fit(line: str) -> str:
    text, width = printable(line), screen_width()
    return set_cell_size(text, width - 1) + "…" if width and cell_len(text) > width else text


def _gpu_row(gpu: GpuView, name_worker: bool, is_silent: bool) -> tuple[object, ...]:
    util, degrees, watts = gpu["util"], gpu["temperature_c"], gpu["power_w"]
    filled = round((util or 0) / 100 * _BAR_WIDTH)
    return (
        f"{gpu['worker']}:{gpu_label(gpu)}" if name_worker else gpu_label(gpu),
        "unknown" if is_silent else gpu["state"],
        "-" if util is None else f"{'█' * filled}{'·' * (_BAR_WIDTH - filled)} {util:3}%",
        gpu_vram(gpu),
        None if degrees is None else f"{degrees:.0f}°C",
        None if watts is None else f"{watts:.0f} W",
        gpu["model"] and gpu["model"].removeprefix("NVIDIA "),
        gpu_holders(gpu, jobs_in_full=False),
    )


def _running_row(job: JobView, gpus: list[GpuView]) -> tuple[object, ...]:
    load, booked, strays = job["load"], job["vram_booked_bytes"], job["usage"]["stray_gpus"]
    vram, util, idle_s = load["vram_bytes"], load["gpu_util"], load["idle_s"]
    used = "-" if vram is None else f"{vram / GIB:.1f}"
    notes = [job["state"]] if job["state"] != "running" else []
    if idle_s and idle_s >= IDLE_WORTH_SAYING_S:
        notes.append(f"idle for {format_duration(idle_s)}")
    if turns := describe.describe_turns(job):
        notes.append(turns[0].lower() + turns[1:])
    if strays:
        notes.append(f"strayed onto GPU {','.join(map(str, strays))}")
    own = (gpu_label(g) for g in gpus if job["id"] in {*g["jobs"]} - {*g["stray_jobs"]})
    nodes = len(job.get("placements", []))  # An older server does not say.
    return (
        job["id"],
        describe.display_name(job),
        f"{len(job['gpus'])} on each of {nodes} nodes" if nodes > 1 else ",".join(own),
        ("-" if util is None else f"{util:.0f}%") if job["gpus"] else None,
        (f"{used} / {booked / GIB:.1f}" if booked else used) if job["gpus"] else None,
        describe.running_time(job),
        describe.describe_progress(job["progress"]),
        None if load["cpus"] is None else f"{load['cpus']:.1f}",
        load["memory_bytes"] and format_size(load["memory_bytes"]),
        ", ".join(notes),
    )


def _waiting_row(job: JobView) -> tuple[object, ...]:
    reason = job["reason"]["message"].partition("\n")[0] if job["reason"] else None
    return job["id"], describe.display_name(job), reason
