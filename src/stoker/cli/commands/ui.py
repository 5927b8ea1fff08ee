"""stoker ui."""

from __future__ import annotations

import getpass
import os
import socket
import sys
import webbrowser
from argparse import Namespace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from stoker.cli.streams import note, say, say_json
from stoker.client.addresses import is_loopback
from stoker.client.connection import Connection
from stoker.client.discovery import connect
from stoker.home import Home
from stoker.model.units import format_duration
from stoker.textfiles import write_atomically

if TYPE_CHECKING:
    from stoker.protocol.views import LinkView


def ui(args: Namespace) -> int:
    connection = connect(note)
    if args.json:
        url, link = _signed_in_address(connection, args.port)
        say_json({"url": url, "expires_in_s": link["expires_in_s"]})
    else:
        show_dashboard(connection, args.port, may_open=not args.no_open)
    return 0


def show_dashboard(connection: Connection, port: int, may_open: bool) -> None:
    url, link = _signed_in_address(connection, port)
    say(url)
    note(f"This link signs one browser in, within {format_duration(link['expires_in_s'])}.")
    parts, has_desktop = (
        urlsplit(url),
        sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"),
    )
    if may_open and has_desktop and os.isatty(1) and "SSH_CONNECTION" not in os.environ:
        _open_privately(_signed_in_address(connection, port)[0])
    elif is_loopback(parts.hostname or ""):
        port, login = parts.port or 80, f"{getpass.getuser()}@{socket.gethostname()}"
        tunnel = f"ssh -NL {port}:127.0.0.1:{port} {login}"
        note(f"To open it on another computer, first run this there: {tunnel}")


def _signed_in_address(connection: Connection, port: int) -> tuple[str, LinkView]:
    link: LinkView = connection.request("POST", "/links", {"port": port})
    return f"{connection.web_address or link['address']}/#code={link['code']}", link


def _open_privately(url: str) -> None:
    """Through a file, since other users could take the code from the browser's command line."""
    home = Home.find()
    home.create()
    page = Path(home.run, "dashboard.html")
    write_atomically(
        page, f'<meta http-equiv="refresh" content="0;url={escape(url)}">', private=True
    )
    webbrowser.open(page.as_uri())
