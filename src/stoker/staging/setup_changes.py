"""What a set-up did to its copy of a folder, and doing the same to a job's."""

import hashlib
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from stoker import archives
from stoker.staging.folders import copy_tree, remove_tree


class Changes(NamedTuple):
    made: list[str]
    edited: list[str]  # or removed


def compare(source: str, original: str) -> Changes:
    """`source` began as a copy of `original`, with the same times."""
    changes, pending = Changes([], []), [""]
    while pending:
        top = pending.pop()
        before, after = (set(os.listdir(os.path.join(one, top))) for one in (original, source))
        for name in sorted((before | after) - {".git", "__pycache__"}):
            path = os.path.join(top, name)
            old, new = os.path.join(original, path), os.path.join(source, path)
            if name not in before:
                changes.made.append(path)
            elif _is_folder(old) and _is_folder(new):
                pending.append(path)
            elif name not in after or _differ(old, new):
                changes.edited.append(path)
    return changes


def digests(folder: str, paths: Iterable[str]) -> dict[str, str]:
    return {path: _digest(os.path.join(folder, path)) for path in paths}


def bring(made: str, target: str) -> None:
    """Only an environment is shared. A job may write into anything else, as into `out/`."""
    if os.path.lexists(target):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    marks = (os.path.join(made, mark) for mark in ("pyvenv.cfg", "conda-meta"))
    if os.path.basename(made) in ("node_modules", ".pixi") or any(map(os.path.exists, marks)):
        os.symlink(made, target)
    else:
        copy_tree(made, target)


def replace(edited: str, target: str) -> None:
    if _is_folder(target):
        remove_tree(target)
    else:
        os.unlink(target)
    if os.path.lexists(edited):
        bring(edited, target)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _differ(old: str, new: str) -> bool:
    stamps = {(one.st_mode, one.st_size, one.st_mtime_ns) for one in map(os.lstat, (old, new))}
    return len(stamps) > 1 and _digest(old) != _digest(new)


def _digest(path: str) -> str:
    """Of a file, a link or a whole folder. It is empty if there is none."""
    if not os.path.lexists(path):
        return ""
    digest, (parent, top) = hashlib.sha256(), os.path.split(path)
    for name in archives.walk(parent, top):
        entry = os.path.join(parent, name)
        mode = os.lstat(entry).st_mode
        digest.update(b"%b\0%d\0" % (os.fsencode(name), mode & (0o170000 | stat.S_IXUSR)))
        if stat.S_ISLNK(mode):
            digest.update(os.fsencode(os.readlink(entry)))
        elif stat.S_ISREG(mode):
            with open(entry, "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
