"""Which server a command means."""

from __future__ import annotations

import os
import time

from stoker.client.addresses import Address, connect_unix
from stoker.client.personal import PersonalConnection
from stoker.client.team import TeamConnection
from stoker.errors import Refused
from stoker.home import Home, system_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from stoker.client.connection import Connection


_START_PATIENCE_S = 10
_SERVICE_PATIENCE_S = 15
_SERVICE_UNIT = "/etc/systemd/system/multi-user.target.wants/stoker-server.service"


def connect(note: Callable[[str], None] = lambda _: None) -> Connection:
    home = Home.find()
    return find_team(home, note) or PersonalConnection(home, note)


def find_team(home: Home, note: Callable[[str], None] = lambda _: None) -> TeamConnection | None:
    """The environment's server, a saved login, this home's own server, or the system service."""
    environ, login = os.environ, read_login(home)
    named, token = environ.get("STOKER_SERVER"), environ.get("STOKER_TOKEN")
    if named and named.rstrip("/") != login.get("server"):
        login = {}  # Its token is for no other server.
    if server := named or login.get("server"):
        addresses = Address.parse_all(server, environ.get("STOKER_CA_FILE") or login.get("ca_file"))
        advice = "STOKER_SERVER names it." if named else "To stop using it: stoker logout"
        return TeamConnection(addresses, token or login.get("token"), note, advice)
    if os.path.exists(home.team_marker) and os.path.isdir(home.run):
        home.check_owner()
        advice = "Start it with `stoker server`, or go back to one machine: stoker daemon start"
        if not _wait_while_starting(home):
            advice = "It is running, so it may be standing by. Use the server that leads."
        return TeamConnection([Address(f"unix:{home.socket_address()}")], token, note, advice)
    if not environ.get("STOKER_HOME") and _has_service(note):
        advice = "It is this machine's service. An administrator can: systemctl start stoker-server"
        return TeamConnection([Address(f"unix:{system_socket()}")], token, note, advice)
    return None


def read_login(home: Home) -> dict[str, str]:
    if not os.path.exists(home.login):
        return {}
    import json

    try:
        with open(home.login, "rb") as file:
            return {name: str(value) for name, value in json.load(file).items() if value}
    except (ValueError, AttributeError):
        raise Refused(f"{home.login} is damaged. Run `stoker logout`, then log in again.") from None


def _has_service(note: Callable[[str], None]) -> bool:
    """A service that is enabled counts before its socket exists, as it does just after a boot."""
    if os.path.exists(system_socket()):
        return True
    if "STOKER_SYSTEM_SOCKET" in os.environ or not _is_service_enabled():
        return False
    note("Waiting for this machine's Stoker service to start.")
    began, folder = time.monotonic(), os.path.dirname(system_socket())
    while not os.path.exists(system_socket()):
        is_starting = os.path.isdir(folder)  # systemd makes it just before.
        if time.monotonic() - began > _SERVICE_PATIENCE_S * (6 if is_starting else 1):
            break
        time.sleep(0.1)
    return True


def _is_service_enabled() -> bool:
    try:
        with open(_SERVICE_UNIT, "rb") as unit:
            return any(line.startswith(b"ExecStart=") and b"--system" in line for line in unit)
    except OSError:
        return False


def _wait_while_starting(home: Home) -> bool:
    """False if it neither comes to listen nor ends."""
    deadline = time.monotonic() + _START_PATIENCE_S
    while time.monotonic() < deadline:
        try:
            connect_unix(home.socket_address()).close()
        except OSError:
            from stoker.pidlock import holder

            if holder(home.server_lock) is not None:
                time.sleep(0.05)
                continue
        return True
    return False
