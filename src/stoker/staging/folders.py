"""Copying, removing and syncing folders of any depth. `shutil` recurses, and so has a limit."""

import ctypes
import os
import shutil
import subprocess


def copy_tree(source: str, target: str) -> None:
    """Links stay links."""
    pending = [(source, target)]
    while pending:
        original, copy = pending.pop()
        if os.path.isdir(original) and not os.path.islink(original):
            os.mkdir(copy)
            pending += ((f"{original}/{name}", f"{copy}/{name}") for name in os.listdir(original))
        else:
            shutil.copy2(original, copy, follow_symlinks=False)


def remove_tree(folder: str | os.PathLike[str]) -> None:
    """As far as it can be removed."""
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except RecursionError:
        subprocess.run(["/bin/rm", "-rf", "--", folder], stderr=subprocess.DEVNULL)


def sync_filesystem(folder: str) -> None:
    """One call, where an environment's files would take 50,000 calls of `fsync`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
    finally:
        os.close(descriptor)
