"""Machines that are processes on this one, with simulated GPUs, to try a pool for free."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from stoker.errors import Refused
from stoker.model.pools import Offer, Sighting, Timing
from stoker.model.units import GIB
from stoker.providers.base import (
    JOIN_VARIABLE,
    PILOT,
    Launch,
    LaunchRefused,
    Options,
    Provider,
    requested_shape,
    tail_of,
)

_TIMING = Timing(boot_s=4, wind_down_s=3, shutdown_s=1, poll_s=0.5)
_MOST_GPUS = 64
_MARK = "STOKER_LOCAL_MACHINE"


class Local(Provider[Options]):
    """Each machine has a folder, whose `output` file it keeps locked for as long as it lives."""

    is_remote = False
    has_spot = False

    def offers(self) -> list[Offer]:
        if self.settings.gpus > _MOST_GPUS:
            raise Refused(f"A local machine has up to {_MOST_GPUS} simulated GPUs.")
        shape = replace(
            requested_shape(self.settings), gpu_model="Simulated GPU", vram_bytes=24 * GIB
        )
        return [Offer(machine_type="local", shape=shape, timing=_TIMING)]

    def launch(self, launch: Launch) -> str:
        folder = self.context.folder / launch.id
        if folder.exists():
            return launch.id
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("STOKER_")
        }
        ticket = launch.ticket(
            folder=str(folder), simulate_gpus=launch.offer.shape.gpus, address="127.0.0.1"
        )
        try:
            folder.mkdir(parents=True)
            with (folder / "output").open("w") as output:
                fcntl.flock(output, fcntl.LOCK_EX)
                # The shell ends at once, so that the machine is no child of the server's.
                subprocess.run(
                    ["sh", "-c", '"$@" &', "sh", sys.executable, "-Pc", PILOT],
                    env=inherited
                    | {JOIN_VARIABLE: ticket, _MARK: str(folder), "CUDA_VISIBLE_DEVICES": ""},
                    cwd=folder,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    check=True,
                )
        except (OSError, subprocess.CalledProcessError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise LaunchRefused(str(error)) from None
        return launch.id

    def machines(self) -> list[Sighting]:
        return [
            Sighting(launch_id=folder.name, provider_id=folder.name, state="running")
            if _is_alive(folder)
            else Sighting(
                launch_id=folder.name,
                provider_id=folder.name,
                state="ended",
                ended_at=_last_word_at(folder),
            )
            for folder in self.context.folder.glob("*")
        ]

    def terminate(self, provider_id: str) -> None:
        folder = self.context.folder / provider_id
        while processes := _processes(folder):
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
        shutil.rmtree(folder, ignore_errors=True)

    def output(self, provider_id: str) -> str | None:
        return tail_of(self.context.folder / provider_id / "output")


def _is_alive(folder: Path) -> bool:
    try:
        with (folder / "output").open() as output:
            fcntl.flock(output, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _last_word_at(folder: Path) -> float | None:
    with suppress(OSError):
        return (folder / "output").stat().st_mtime
    return None


def _processes(folder: Path) -> list[psutil.Process]:
    """All that were started from the machine's folder, even if its pilot was killed."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == str(folder):
                found += [*process.children(recursive=True), process]
    return found
