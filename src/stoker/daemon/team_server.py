"""`stoker server`: a server in the foreground, with no worker."""

import logging
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from stoker.client.addresses import connect_unix, is_loopback
from stoker.daemon.process import (
    ease_the_collector,
    listen_on,
    raise_file_limit,
    run_until_one_ends,
    take_the_foreground,
)
from stoker.errors import Refused
from stoker.home import Home, system_socket
from stoker.settings import Settings, load_settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerOptions:
    host: str
    port: int
    own_certificate: bool
    certificate: str | None
    key: str | None
    system: bool  # Every account on this machine may use it, with no token.


def run_server(home: Home, options: ServerOptions) -> NoReturn:
    settings = load_settings(home)
    tcp = _bind(options.host, options.port)
    take_the_foreground(home, home.server_lock, f"A server or daemon is running in {home.root}")
    Path(home.team_marker).touch()
    raise_file_limit()
    ease_the_collector()
    certificate, key = _certificate(home, settings, options)

    # Late, so that a command that follows at once finds the marker, and starts no daemon.
    from stoker.daemon.leading import open_store
    from stoker.server.app import serve
    from stoker.server.listeners import Listener

    store = open_store(home, settings, stands_by=True)
    local = [listen_on(home.socket, home.socket_address())]
    local += [_listen_for_everyone(system_socket())] if options.system else []
    tcp.listen(socket.SOMAXCONN)
    _announce(home, options, tcp.getsockname()[1], certificate)

    listeners = [Listener(tcp, certificate, key, options.own_certificate), *map(Listener, local)]
    run_until_one_ends(lambda: serve(listeners, store, settings, home, personal=False))


def _bind(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that clients pass a standby by."""
    try:
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", error)
        raise Refused(
            f"Cannot listen on {host}:{port}: {cause}. Try another --host or --port."
        ) from None
    return listener


def _certificate(
    home: Home, settings: Settings, options: ServerOptions
) -> tuple[str | None, str | None]:
    if not (options.own_certificate or options.certificate):
        return None, None
    from stoker.daemon.certificates import check_certificate, own_certificate

    if options.certificate:
        pair = options.certificate, options.key or options.certificate
    else:
        names = [
            options.host,
            *(urlsplit(u).hostname or "" for u in (settings.public_url or "").split(",")),
        ]
        pair = own_certificate(Path(home.root), names)
    check_certificate(*pair)
    return pair


def _listen_for_everyone(path: str) -> socket.socket:
    with suppress(OSError):
        connect_unix(path).close()
        raise Refused(f"Another server is listening on {path}. Stop it, or leave out --system.")
    folder = Path(path).parent
    try:
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o755)
        listener = listen_on(path)
    except OSError as error:
        raise Refused(
            f"Cannot listen on {path}: {error.strerror or error}. Run it as root, or with the "
            "systemd unit that Stoker ships."
        ) from None
    os.chmod(path, 0o666)
    return listener


def _announce(home: Home, options: ServerOptions, port: int, certificate: str | None) -> None:
    host = f"[{options.host}]" if ":" in options.host else options.host
    scheme = "https" if certificate else "http"
    log.info("Listening on %s://%s:%d, with its state in %s.", scheme, host, port, home.root)
    if options.own_certificate:
        log.info("Give users and workers a copy of %s, for their --ca-file.", certificate)
    if not certificate and not is_loopback(options.host):
        log.warning(
            "Warning: this is plain HTTP, so anyone on the network can read tokens, secrets and "
            "code. Add --tls, or put a proxy with TLS in front."
        )
