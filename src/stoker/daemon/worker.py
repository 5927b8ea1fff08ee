"""The daemon's worker process."""

import sys
from typing import NoReturn

from stoker.client.addresses import Address
from stoker.daemon.options import load_options, worker_name
from stoker.daemon.process import (
    keep_partner,
    log_to_home,
    raise_file_limit,
    run_until_one_ends,
    take_lock,
)
from stoker.errors import StokerError
from stoker.home import Home
from stoker.settings import load_settings
from stoker.worker.options import Membership
from stoker.worker.worker import Worker


def main(home: Home) -> NoReturn:
    lock = take_lock(home, home.worker_lock)
    log_to_home(home, "worker")
    try:
        address = Address(f"unix:{home.socket_address()}")
        membership = Membership(name=worker_name(home), addresses=(address,), personal=True)
        worker = Worker(membership, home, load_options(home), load_settings(home))
    except StokerError as error:
        sys.exit(f"The worker cannot start. {error}")
    raise_file_limit()
    run_until_one_ends(
        worker.run,
        lambda: keep_partner(home, lock, "server", home.server_lock, None),
    )
