"""The daemon's server process."""

import os
import sys

from stoker.daemon.detaching import detach
from stoker.daemon.forking import ForkedWorker
from stoker.daemon.options import load_options, worker_name
from stoker.daemon.process import (
    ease_the_collector,
    keep_partner,
    listen_on,
    log_to_home,
    raise_file_limit,
    run_until_one_ends,
    take_lock,
)
from stoker.errors import StokerError
from stoker.home import Home
from stoker.pidlock import holder
from stoker.settings import load_settings


def main(home: Home) -> None:
    """The calling process exits once its child listens, so the daemon is no command's child."""
    os.umask(0o077)
    ready, say_ready = os.pipe()
    if child := os.fork():
        os.close(say_ready)
        os._exit(0 if os.read(ready, 1) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.close(ready)
    os.setsid()
    try:
        _serve(home, say_ready)
    except (StokerError, OSError) as error:
        print(f"The daemon cannot start. {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, StokerError) else 1)


def _serve(home: Home, say_ready: int) -> None:
    lock = take_lock(home, home.server_lock)
    if started_by := sys.argv[3:]:  # It is absent when the worker revives the server.
        detach(home, on_demand=started_by == ["on-demand"])
    ease_the_collector()
    settings = load_settings(home)
    load_options(home)  # Only here can a fault in them reach the user's terminal.
    worker_name(home)

    worker = ForkedWorker(home, say_ready) if holder(home.worker_lock) is None else None

    # Imported late, so that a start that is bound to fail or is not needed ends quickly.
    from stoker.daemon.leading import open_store

    store = open_store(home, settings, stands_by=False)
    listener = listen_on(home.socket, home.socket_address())
    log_to_home(home, "server")
    os.write(say_ready, b"1")
    os.close(say_ready)
    if worker:
        worker.start()
    raise_file_limit()

    from stoker.server.app import serve  # This loads while the worker does.
    from stoker.server.listeners import Listener

    run_until_one_ends(
        lambda: serve([Listener(listener)], store, settings, home, personal=True),
        lambda: keep_partner(home, lock, "worker", home.worker_lock, worker),
    )
