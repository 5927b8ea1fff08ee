"""Booking a free card, and running the checks on it."""

import asyncio
import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace

from stoker.cli.findings import Finding
from stoker.cli.gpu_check.checks import Checks
from stoker.cli.gpu_check.daemon import temporary_daemon
from stoker.daemon.options import load_options
from stoker.devices.readings import Survey
from stoker.errors import StokerError
from stoker.home import Home
from stoker.model.machines import Gpu
from stoker.model.units import format_size
from stoker.settings import load_settings
from stoker.supervisor.processes import become_subreaper
from stoker.worker.monitoring.gpus import GpuMonitor

_TIME_ALLOWED_S = 50  # which leaves ten of a minute for clearing up


def examine_gpu(home: Home) -> Generator[Finding]:
    deadline = time.monotonic() + _TIME_ALLOWED_S
    try:
        settings, options = load_settings(home), replace(load_options(home), simulate_gpus=0)
        pool = GpuMonitor(f"doctor-{os.urandom(6).hex()}", options, settings)
        asyncio.run(pool.sample())
        yield (driver := _check_driver(pool.survey))
        if driver.status != "ok":
            return
        with _free_card(pool) as gpu:
            size = f", {format_size(gpu.vram_total_bytes)}" if gpu.vram_total_bytes else ""
            yield Finding("ok", "card", f"Booked GPU {gpu.label}: {gpu.model}{size}.")
            with temporary_daemon(gpu, settings, deadline) as daemon:
                yield from Checks(daemon, gpu).run()
    except StokerError as error:
        yield Finding("fail", "card", f"{str(error).rstrip('.')}.")


def _check_driver(survey: Survey) -> Finding:
    if survey.problem:
        return Finding("fail", "driver", f"{survey.problem}.")
    if survey.kind is None:
        message = "No GPU or driver, so nothing was tried. Run this on a machine with a GPU."
        return Finding("fail", "driver", message)
    if survey.kind.name != "nvidia":
        message = f"Nothing was tried: this needs NVIDIA's driver, and not {survey.kind.name}."
        return Finding("fail", "driver", message)
    return Finding("ok", "driver", f"nvidia {survey.driver_version}.")


@contextmanager
def _free_card(pool: GpuMonitor) -> Iterator[Gpu]:
    """Booked whole throughout, so that no one's job starts between ours or beside them."""
    for gpu in pool.describe(ours=()):
        if _obstacles(gpu):
            continue
        what = f"stoker doctor (pid {os.getpid()})"
        if hold := asyncio.run(pool.book("check", what, (gpu.uuid,), None)):
            try:
                # The jobs then descend from us, so other Stokers do not take them for outsiders.
                become_subreaper()
                hold.add_pid(os.getpid())
                yield gpu
            finally:
                hold.release()
            return
    holders = [f"GPU {gpu.label}: {'; '.join(_obstacles(gpu))}." for gpu in pool.describe(ours=())]
    within = f" within {pool.restriction}" if pool.restriction else ""
    raise StokerError(
        " ".join([f"No GPU is free{within}, so nothing was tried.", *holders, "Try again later."])
    )


def _obstacles(gpu: Gpu) -> list[str]:
    """Even a process that a job would tolerate is one, as a check takes most of the card."""
    return [
        *([f"faulty: {gpu.problem}"] if gpu.problem else []),
        *([gpu.outside.describe()] if gpu.outside else []),
        *(f"outside Stoker: {process.describe()}" for process in gpu.tolerated if process.pid),
        *(f"{neighbour.user}'s {neighbour.what}" for neighbour in gpu.neighbours),
        *([f"left for {gpu.promised_to}, whose turn it is"] if gpu.promised_to else []),
    ]
