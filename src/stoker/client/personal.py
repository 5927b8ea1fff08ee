"""Reaches the personal daemon, starting it if need be."""

from __future__ import annotations

import os
import time

from stoker.client.addresses import Address
from stoker.client.connection import PAUSE_S, TRIES, Connection
from stoker.client.http import Exchange
from stoker.errors import Refused, TimedOut, Unreachable
from stoker.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def niceness_file(home: Home) -> str:
    """It exists while the daemon is stuck with the niceness of the command that started it."""
    return os.path.join(home.run, "niceness")


class PersonalConnection(Connection):
    def __init__(self, home: Home, note: Callable[[str], None] = lambda _: None) -> None:
        super().__init__(note)
        self.home = home

    def open(self) -> Exchange:
        if not self.has_connected and os.path.exists(niceness_file(self.home)):
            self._replace_a_nicer_daemon()
        for _ in range(TRIES):
            try:
                self.home.check_owner()
                self.address = Address(f"unix:{self.home.socket_address()}")
                exchange = Exchange(self.address.connect())
            except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
                self._bring_daemon_back()
            except OSError as error:
                raise Refused(
                    f"Cannot reach the daemon in {self.home.root}: {error.strerror}. "
                    "Set STOKER_HOME to a folder of your own."
                ) from None
            else:
                self.has_connected = True
                return exchange
        raise Unreachable(f"The daemon keeps dying. Its log is {self.home.daemon_log}.")

    def _replace_a_nicer_daemon(self) -> None:
        from stoker.client import launcher

        launcher.restart_if_nicer(self.home, niceness_file(self.home))

    def _bring_daemon_back(self) -> None:
        """A new command starts the daemon, but one that is under way must not undo a `stop`."""
        from stoker.client import launcher

        if self.has_connected and not os.path.isdir(self.home.run):
            raise Unreachable(f"The daemon is gone, and so is its folder, {self.home.root}.")
        if launcher.start(self.home, unless_stopped=self.has_connected):
            self._mention_restriction()
            return
        self.note("The daemon was stopped; running jobs carry on. Waiting for it to start again.")
        while os.path.isdir(self.home.run) and not launcher.is_listening(self.home):
            if self.deadline is not None and time.monotonic() >= self.deadline:
                raise TimedOut("The time-out ran out while the daemon was stopped.")
            time.sleep(PAUSE_S)

    def _mention_restriction(self) -> None:
        """The user may have meant it for one job, but the daemon keeps it for all."""
        if (devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            self.note(
                f"Started the daemon, which keeps to CUDA_VISIBLE_DEVICES={devices} "
                "until `stoker daemon stop`."
            )
