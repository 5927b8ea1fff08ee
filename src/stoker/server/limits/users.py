"""The limits on what one user keeps on the server. Administrators have none."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from stoker.engine.state import State
from stoker.errors import TooMany
from stoker.model.access import Caller
from stoker.model.units import format_duration, format_size
from stoker.settings import Settings


def check_queue_room(
    state: State, caller: Caller, settings: Settings, jobs: int, size: int = 0
) -> None:
    if not caller.is_admin:
        most = settings.user_job_limit, settings.user_queue_limit
        state.holdings[caller.name].check_room(jobs, size, *most)


async def check_storage(folder: Path, caller: Caller, settings: Settings) -> None:
    """Refuses a user whose folder of snapshots is over the limit, uploads under way included."""
    most, keep_s = settings.user_storage_limit, settings.keep_snapshots
    if not caller.is_admin and await asyncio.to_thread(_size_of, folder) > most:
        expiry = (
            f" Each is kept for {format_duration(keep_s)} after its last use." if keep_s else ""
        )
        raise TooMany(
            f"Your snapshots and functions would take over {format_size(most)} on the server, the "
            f"limit.{expiry} Send less, or ask an administrator to raise user_storage_limit."
        )


def _size_of(folder: Path) -> int:
    size = 0
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                size += entry.stat().st_size
    return size
