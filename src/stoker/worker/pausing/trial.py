"""Proving that this machine can pause, with a throw-away process."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.devices.bookings import BookingFailed, Bookings, Entry
from stoker.devices.readings import Reading
from stoker.model.units import GIB
from stoker.settings import Settings
from stoker.supervisor import driver_calls
from stoker.supervisor.processes import boot_id

_TRIAL_BYTES, _LEAST_FREE_BYTES = GIB, 2 * GIB


@dataclass(frozen=True, slots=True)
class Trial:
    """It holds for one driver and account, until a reboot. Some drivers let only root pause."""

    home: str
    driver_version: str | None
    account: str | None = None

    @property
    def has_passed(self) -> bool:
        with suppress(OSError):
            return self._key in self._file.read_text(errors="replace").splitlines()
        return False

    def run(self, card: Reading, variables: Mapping[str, str], settings: Settings) -> str | None:
        """Blocks for a few seconds, and returns the cause of any failure."""
        what, party = "trial of pausing", f"trial-{os.getpid()}"
        uuids, now = (card.uuid or "",), time.time()
        entry = Entry(party=party, what=what, since=now, uuids=uuids, vram_bytes=_TRIAL_BYTES)
        request = {
            "verb": "trial",
            "plugin": settings.device_plugin,
            "account": self.account,
            "indices": [card.index],
            "variables": dict(variables),
            "timeout_s": settings.pause_timeout,
        }
        try:
            hold = Bookings(settings.bookings_dir).post(entry)  # or it would count as an outsider
        except BookingFailed as failure:
            return str(failure)
        try:
            driver_calls.call(request, os.environ, on_start=hold.add_pid)
        except driver_calls.CallFailed as failure:
            return str(failure)
        finally:
            hold.release()
        with suppress(OSError), self._file.open("a") as file:
            print(self._key, file=file)
        return None

    @property
    def _key(self) -> str:
        return f"{boot_id()} {self.driver_version} {self.account or os.geteuid()}"

    @property
    def _file(self) -> Path:
        return Path(self.home, "pause-trials")


def has_room_for_trial(card: Reading) -> bool:
    """With as much again to spare, so that no job on the card runs short meanwhile."""
    is_taken = card.exclusive and bool(card.processes)
    is_usable = not (card.problem or is_taken) and card.mig_slice is None
    return is_usable and (card.vram_free_bytes or 0) >= _LEAST_FREE_BYTES
