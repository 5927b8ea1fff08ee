"""Opening the store, which on PostgreSQL means winning the lead and keeping it."""

import logging
import os
import sys
import threading
import time

from stoker.errors import Refused
from stoker.home import Home
from stoker.server.storage import Files
from stoker.settings import Settings
from stoker.store.database import describe
from stoker.store.ids import LastId
from stoker.store.leader import BEAT_S, Election
from stoker.store.store import Store
from stoker.supervisor.locks import lock_for_life

log = logging.getLogger(__name__)

_TRY_AGAIN_S = 0.25
_TRIES_WITHOUT_STANDING_BY = 8  # PostgreSQL takes a moment to notice that the last one has gone.


def open_store(home: Home, settings: Settings, stands_by: bool) -> Store:
    """Only a team's server stands by."""
    url, data_dir = settings.database_url, (stands_by and settings.data_dir) or home.root
    if url is None:
        return _open_file(home, data_dir)
    election, tries = Election(url), 0
    while not election.hold():
        tries += 1
        if tries == 1 and stands_by:
            log.info("Another server leads. This one is standing by to take over.")
        if tries == _TRIES_WITHOUT_STANDING_BY and not stands_by:
            raise Refused(f"Another server is using {describe(url)}. Stop it, or log in to it.")
        time.sleep(_TRY_AGAIN_S)
    opened: list[Store] = []
    # On a thread, since opening a large store takes longer than a leader may be silent.
    threading.Thread(target=_keep_lead, args=(election, opened, stands_by), daemon=True).start()
    opened.append(Store(url, _last_id(data_dir)))
    return opened[0]


def _open_file(home: Home, data_dir: str) -> Store:
    if not lock_for_life(home.root):
        raise Refused(
            f"Another server is using {home.database}, though its lock in {home.run} is gone. "
            "End that process first."
        )
    store = Store(home.database, _last_id(data_dir))
    store.keep_reserve()
    return store


def _last_id(data_dir: str) -> LastId:
    files = Files(data_dir)
    return LastId(files.last_job_id, at_least=files.highest_job_id())


def _keep_lead(election: Election, opened: list[Store], stands_by: bool) -> None:
    while not (opened and election.is_superseded(opened[0].epoch or 0)):
        time.sleep(BEAT_S)
        election.hold()
    log.warning("Another server has taken over.")
    if stands_by:  # Starting afresh drops all that it believed, and every connection.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    os._exit(1)
