"""A server's state as one .tar.gz, and back.

The database goes in as an SQLite file whatever it came from, so a backup also moves a server
between SQLite and PostgreSQL.
"""

import os
import shutil
import tempfile
from pathlib import Path

from stoker import archives
from stoker.errors import Refused
from stoker.home import Home
from stoker.pidlock import holder
from stoker.server.storage import FOLDERS, KEY_FILE
from stoker.settings import Settings
from stoker.store.copying import copy_database

_DATABASE = "stoker.db"
_HOME_FILES = ("tls-cert.pem", "tls-key.pem", "worker-name", "team-server")


def back_up(home: Home, settings: Settings, path: Path) -> None:
    """The database goes first, so that every file that it names is there to be copied."""
    if not settings.database_url and not os.path.exists(home.database):
        raise Refused(f"{home.root} holds no server's state. Set STOKER_HOME to the server's home.")
    data = _data_dir(home, settings)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".stoker-backup-") as scratch:
            database, draft = os.path.join(scratch, _DATABASE), Path(scratch, "draft")
            copy_database(settings.database_url or home.database, database)
            draft.touch(0o600)
            with draft.open("wb") as file:
                with archives.writing(file) as archive:
                    archives.add(archive, database, _DATABASE)
                    for root, tops in ((home.root, _HOME_FILES), (data, (KEY_FILE, *FOLDERS))):
                        for name in (name for top in tops for name in archives.walk(root, top)):
                            archives.add(archive, os.path.join(root, name), name)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise Refused(f"The backup {path} was not written: {error.strerror or error}.") from None


def restore(home: Home, settings: Settings, path: Path) -> None:
    """Only into an empty place, so that nothing can be lost by it."""
    if holder(home.server_lock) is not None or os.path.exists(home.database):
        raise Refused(f"{home.root} has a server's state already. Restore into a new STOKER_HOME.")
    home.create()
    with tempfile.TemporaryDirectory(dir=home.root) as scratch:
        try:
            with path.open("rb") as file:
                archives.unpack(file, scratch)
        except OSError as error:
            raise Refused(f"The backup {path} was not restored: {error.strerror}.") from None
        if not os.path.exists(database := os.path.join(scratch, _DATABASE)):
            raise Refused(f"{path} is not a backup. Make one with: stoker backup FILE")
        was_a_team = os.path.exists(os.path.join(scratch, "team-server"))
        data = (settings.data_dir if was_a_team else None) or home.root
        if os.path.exists(os.path.join(data, KEY_FILE)):
            raise Refused(f"{data} has a server's files already. Restore into a new folder.")
        copy_database(database, settings.database_url or home.database)
        for root, tops in ((home.root, _HOME_FILES), (data, (KEY_FILE, *FOLDERS))):
            for name in [name for top in tops for name in archives.walk(scratch, top)]:
                if os.path.isfile(source := os.path.join(scratch, name)):
                    os.makedirs(os.path.dirname(os.path.join(root, name)), exist_ok=True)
                    shutil.move(source, os.path.join(root, name))


def _data_dir(home: Home, settings: Settings) -> str:
    return (settings.data_dir if os.path.exists(home.team_marker) else None) or home.root
