"""`stoker worker`: a worker in the foreground."""

import logging
import os
from contextlib import suppress
from typing import NoReturn

from stoker.daemon.options import check_devices
from stoker.daemon.process import raise_file_limit, run_until_one_ends, take_the_foreground
from stoker.errors import Refused
from stoker.home import Home
from stoker.settings import Settings
from stoker.worker.link.addresses import check_exists
from stoker.worker.options import Membership, WorkerOptions
from stoker.worker.worker import Worker

log = logging.getLogger(__name__)


def run_worker(
    home: Home, membership: Membership, options: WorkerOptions, settings: Settings
) -> NoReturn:
    if membership.run_as_submitter and os.geteuid() != 0:
        raise Refused("--run-as-submitter needs root, to become each job's account.")
    if settings.address:
        check_exists(settings.address)
    check_devices(options, settings)
    # A folder of its own, so that it can share a home with a server or with other workers.
    own = Home(os.path.join(home.root, f"worker-{membership.name}"))
    take_the_foreground(own, own.worker_lock, f"The worker {membership.name} is running already")
    if membership.run_as_submitter:
        for private in (home.config, home.login):
            with suppress(FileNotFoundError):
                os.chmod(private, 0o600)
        for folder in (home.root, own.root):  # Jobs must pass through them to their workspaces.
            os.chmod(folder, os.stat(folder).st_mode | 0o011)
    elif os.geteuid() == 0:
        log.warning("Warning: every user's jobs will run as root. Consider --run-as-submitter.")
    os.environ.pop("STOKER_TOKEN", None)
    os.chdir("/")
    worker = Worker(membership, own, options, settings)
    raise_file_limit()
    run_until_one_ends(worker.run)
