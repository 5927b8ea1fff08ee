"""A job's own folder on a worker, made from a snapshot or from git. A retry finds it as it was.

work/      where the job runs
manifest   what was in it before the job first ran, to tell what the job wrote
found      for a gang's rank, what was in it before the latest attempt ran
build      the set-up's build, if that edited files in work/
"""

import json
import os
import stat
from contextlib import suppress
from functools import partial
from typing import IO

from stoker import archives, git
from stoker.errors import StokerError
from stoker.model.words import count
from stoker.staging.folders import remove_tree
from stoker.supervisor.launching import StartFailed
from stoker.supervisor.spool import GitSource, Kept, Launch, Staging


def work_folder(workspace: str) -> str:
    return os.path.join(workspace, "work")


def is_filled(workspace: str) -> bool:
    return os.path.exists(_manifest(workspace)) and os.path.isdir(work_folder(workspace))


def fill(launch: Launch, staging: Staging, snapshot: IO[bytes] | None) -> None:
    folder = launch["folder"]
    if is_filled(os.path.dirname(folder)):
        return
    remove_tree(folder)  # what an interrupted start left
    os.mkdir(folder)
    if snapshot:
        archives.unpack(snapshot, folder, staging["snapshot_limit"])
    elif staging["git"]:
        _clone(staging["git"], folder, launch["environment"])


def note_contents(workspace: str) -> None:
    manifest = _manifest(workspace)
    if not os.path.exists(manifest):
        with open(f"{manifest}.draft", "w") as file:
            json.dump(_contents(work_folder(workspace)), file)
        os.rename(file.name, manifest)


def note_found(workspace: str) -> None:
    with open(os.path.join(workspace, "found"), "w") as file:
        json.dump(_contents(work_folder(workspace)), file)


def unchanged_and_deleted(workspace: str) -> tuple[set[str], set[str]]:
    """Of the files that the latest attempt found."""
    try:
        with open(os.path.join(workspace, "found")) as file:
            found = json.load(file)
    except (FileNotFoundError, ValueError):
        return set(), set()
    folder = work_folder(workspace)
    unchanged = {path for path, mark in _contents(folder).items() if found.get(path) == mark}
    return unchanged, {path for path in found if not os.path.lexists(os.path.join(folder, path))}


def restore(kept: Kept, archive: IO[bytes] | None, folder: str) -> str:
    """Returns a remark for the log. A full disk raises, as half of a checkpoint is of no use."""
    if archive is None:
        return f"no kept files were restored. {kept['problem']}"
    try:
        archives.check_whole(archive)
        _delete(archives.deleted_in(archive), folder)
        files = archives.unpack(archive, folder)
    except (StokerError, IsADirectoryError, PermissionError) as error:
        return f"the files that an earlier attempt kept could not all be restored. {error}"
    if not files:
        return "no kept files were restored. The earlier attempts kept none."
    return f"restored {count(files, 'file')} that an earlier attempt kept."


def _delete(paths: set[str], folder: str) -> None:
    """With the folders that this empties, which a program would take for checkpoints."""
    for path in paths.intersection(archives.walk(folder) if paths else ()):
        with suppress(OSError):
            full = os.path.join(folder, path)
            (os.rmdir if stat.S_ISDIR(os.lstat(full).st_mode) else os.unlink)(full)
            while path := os.path.dirname(path):
                os.rmdir(os.path.join(folder, path))


def written(workspace: str) -> list[str]:
    """The files that are new or changed, without git's and Python's own."""
    try:
        with open(_manifest(workspace)) as file:
            before = json.load(file)
    except (FileNotFoundError, ValueError):
        return []
    now = _contents(work_folder(workspace))
    changed = (path for path, mark in now.items() if before.get(path) != mark)
    return [path for path in changed if not {".git", "__pycache__"} & set(path.split("/"))]


def _manifest(workspace: str) -> str:
    return os.path.join(workspace, "manifest")


def _contents(folder: str) -> dict[str, list[int]]:
    marks = {}
    for path in archives.walk(folder):
        with suppress(FileNotFoundError):
            status = os.lstat(os.path.join(folder, path))
            marks[path] = [status.st_size, status.st_mtime_ns]
    return marks


def _clone(source: GitSource, folder: str, base: dict[str, str]) -> None:
    url, commit, password = source["url"], source["commit"], source["password"]
    login = git.Login(user=source["user"] or "", password=password) if password else None
    run = partial(git.run, environment=git.environment_for(url, login, base), folder=folder)
    try:
        run("init", "--quiet")
        run("remote", "add", "--", "origin", url)
        try:
            run("fetch", "--quiet", "--depth=1", "origin", commit)
        except git.GitFailed:  # The commit is abbreviated, or the server gives only whole branches.
            run("fetch", "--quiet", "--tags", "origin")
        run("checkout", "--quiet", "--detach", f"{commit}^{{commit}}")
        if os.path.exists(os.path.join(folder, ".gitmodules")):
            run("submodule", "--quiet", "update", "--init", "--recursive")
    except git.GitFailed as error:
        advice = (
            "" if login or not git.is_http(url) else ". If it needs a login, store GIT_PASSWORD"
        )
        raise StartFailed(f"{url} could not be cloned at {commit[:12]}: {error}{advice}") from None
