"""The folder through which a function's job gets its call, and leaves its result."""

import os
import stat
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from pwd import struct_passwd
from typing import IO

from stoker import calls
from stoker.model.specs import Call
from stoker.staging.folders import remove_tree
from stoker.worker.storage import Storage, hand_over

# Not for the worker to look up, since root must touch no path that a user chose.
_FIRST_FOUND = 'for p do command -v "$p" >/dev/null && break; done; exec "$p" -c "$0"'


def command_for(call: Call) -> list[str]:
    return ["/bin/sh", "-c", _FIRST_FOUND, calls.BOOT, *call.pythons]


def variables_for(folder: str, result_limit: int) -> dict[str, str]:
    return {calls.FOLDER_VARIABLE: folder, calls.LIMIT_VARIABLE: str(result_limit)}


def furnish(storage: Storage, attempt_id: str, call: Call, account: struct_passwd | None) -> str:
    """Fills a function's folder, and only then hands it to the job's account."""
    folder = storage.call(attempt_id)
    (folder / "inputs").chmod(0o755)
    for name, source in (
        ("call", storage.snapshot(call.digest)),
        (calls.LIBRARY, _library(storage)),
    ):
        (folder / name).hardlink_to(source)
    for file in (folder / "call", folder / calls.LIBRARY, *folder.glob("inputs/*")):
        file.chmod(0o444)
    return hand_over(folder, account)


def open_own_file(path: Path) -> IO[bytes] | None:
    """Opens what a job left in its folder, but only a plain file that its own account made."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    found, owner = os.fstat(descriptor), path.parent.stat().st_uid
    if stat.S_ISREG(found.st_mode) and owner in (found.st_uid, os.geteuid()):
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def clear(folder: Path) -> None:
    remove_tree(folder)


@cache
def _library(storage: Storage) -> Path:
    """Made anew by each worker, which may be a newer Stoker than the last."""
    path = storage.call(calls.LIBRARY)
    path.unlink(missing_ok=True)
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for name in ("stoker", "cloudpickle"):
            spec = find_spec(name)
            assert spec
            top = Path(spec.origin or "").parent
            for file in top.rglob("*.py"):
                archive.write(file, file.relative_to(top.parent))
    return path
