"""Which of a folder's files belong in its snapshot, and why each of the others does not."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pathspec import GitIgnoreSpec

from stoker import archives, git
from stoker.client.fetched import Fetched
from stoker.errors import Refused, TooLarge
from stoker.home import Home
from stoker.textfiles import read_user_text

MAX_DEPTH = 256
ADVICE = "List what the job does not need in .stokerignore, or use --workspace path."

Cause = Literal["git", "stokerignore", "fetched", "environment", "private", "special", "always"]
Rules = list[tuple[str, GitIgnoreSpec]]  # each with the folder that its paths start from

_NEVER_SENT: dict[str, Cause] = {".git": "always", "__pycache__": "always", ".ssh": "private"}


class _Level(NamedTuple):
    """In a repository git says what it ignores. Elsewhere any .gitignore files are read here."""

    top: str  # empty, or with a final slash
    ignored: set[str] | None
    rules: Rules


class Contents:
    """The listing stops once it is past the limit on files."""

    def __init__(self, folder: str) -> None:
        self.folder = folder = os.path.realpath(folder)
        self.paths: list[str] = []
        self.left_out: dict[str, Cause] = {}  # A folder has a final slash.
        self._private, self._ours = _private(folder), _rules(folder, "", ".stokerignore")
        self._fetched = Fetched(folder)
        pending = [_Level("", _ignored_by_git(folder), [])]
        while pending and len(self.paths) <= archives.MAX_FILES:
            pending += self._list(pending.pop())
        self.paths.sort()

    def cause_for(self, path: str) -> Cause | None:
        """Why this path, or a folder that it is in, is left out."""
        folders = (f"{folder}/" for folder in (path, *Path(path).parents))
        return next(filter(None, map(self.left_out.get, (path, *folders))), None)

    def _list(self, level: _Level) -> list[_Level]:
        """Returns the folders to go into."""
        top, ignored, rules = level
        if top.count("/") > MAX_DEPTH:
            where = os.path.join(self.folder, *top.split("/")[:3])
            raise TooLarge(f"Folders nest over {MAX_DEPTH} deep in {where}, the limit. {ADVICE}")
        if ignored is None:
            level = level._replace(rules=rules + _rules(self.folder, top, ".gitignore"))
        here, below = os.path.normpath(os.path.join(self.folder, top)), []
        self._fetched.read(here)
        entries = list(os.scandir(here))
        if top and not entries and here not in self._fetched:
            self.paths.append(top.removesuffix("/"))
        for entry in entries:
            path = top + entry.name + "/" * entry.is_dir(follow_symlinks=False)
            if cause := self._cause(entry, path, level):
                self.left_out[path] = cause
            elif not path.endswith("/"):
                self.paths.append(path)
            else:
                # Git says nothing of the inside of a submodule, or of a folder that it ignores.
                is_apart = os.path.lexists(f"{entry.path}/.git") or (ignored and path in ignored)
                below.append(_Level(path, None if is_apart else ignored, level.rules))
        return below

    def _cause(self, entry: os.DirEntry[str], path: str, level: _Level) -> Cause | None:
        is_folder, ours = path.endswith("/"), _verdict(self._ours, path)
        if entry.name in _NEVER_SENT:
            return _NEVER_SENT[entry.name]
        if is_folder and _is_environment(entry.path):
            return "environment"
        if not (is_folder or entry.is_symlink() or entry.is_file()):
            return "special"
        if ours is not None:  # A "!" line sends what would otherwise stay.
            return "stokerignore" if ours else None
        if _verdict(self._private, path):
            return "private"
        if not is_folder and entry.path in self._fetched:
            return "fetched"
        by_git = _verdict(level.rules, path) if level.ignored is None else path in level.ignored
        return "git" if by_git else None


def _private(folder: str) -> Rules:
    """The dotfiles of a home folder are keys and logins, as is Stoker's own state."""
    here, patterns = Path(folder).resolve(), []
    for place, pattern in ((os.path.expanduser("~"), ".*"), (Home.find().root, "*")):
        if (found := Path(place).resolve()).is_relative_to(here):
            parts = [re.sub(r"(\W)", r"\\\1", part) for part in found.relative_to(here).parts]
            patterns.append("/".join(["", *parts, pattern]))
    return [("", GitIgnoreSpec.from_lines(patterns))]


def _ignored_by_git(folder: str) -> set[str] | None:
    """What git ignores here. None outside a repository, or in a folder that it ignores whole."""
    with suppress(git.GitFailed):
        asking = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = set(git.run(*asking, folder=folder).split("\0"))
        return None if "./" in ignored else ignored
    return None


def _rules(root: str, top: str, name: str) -> Rules:
    path = Path(root, top, name)
    if not path.is_file():
        return []
    try:
        text = os.fsdecode(read_user_text(path).encode())  # as file names are, in any locale
        return [(top, GitIgnoreSpec.from_lines(text.splitlines()))]
    except ValueError as error:
        raise Refused(f"{path} has a line that is not a pattern. {error}.") from None


def _verdict(rules: Rules, path: str) -> bool | None:
    """Whether the nearest file that speaks of the path ignores it."""
    verdicts = (spec.check_file(path.removeprefix(top)).include for top, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), None)


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
