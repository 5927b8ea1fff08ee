"""Telling a submitter what a job will not find on its worker."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stoker import git
from stoker.client.contents import Cause, Contents

_MOST_NAMED = 4
_MOST_WORDS = 500  # of a command, that are looked for on the disk
_CAUSES: dict[Cause, str] = {
    "git": "ignored by git",
    "fetched": "fetched",
    "private": "private",
    "special": "pipes or sockets",
}
# Ignored in most repositories, and missed by no job.
_CLUTTER = re.compile(
    r"(.*/)?(\.(DS_Store|idea|vscode|ipynb_checkpoints|coverage|tox|hypothesis|\w+_cache)"
    r"|[^/]*(\.(pyc|log|swp|egg-info)|~))/?"
)


def describe_omissions(contents: Contents, command: list[str]) -> Iterator[str]:
    """A line for each kind. What .stokerignore lists is no news, unless the job names it."""
    groups = {words: _left_for(cause, contents) for cause, words in _CAUSES.items()}
    if parts := [f"{_some(paths)} ({words})" for words, paths in groups.items() if paths]:
        advice = "To send one, add the line !PATH to .stokerignore."
        yield f"The snapshot leaves out {'; '.join(parts)}. {advice}"
    if links := list(_broken_links(contents)):
        yield (
            f"Warning: these links lead out of the snapshot: {_some(links)}. "
            "Unless the worker has what they point to, copy that into this folder."
        )
    if missing := sorted(_missing_arguments(contents, command)):
        yield f"Warning: the command names {_some(missing)}, which the snapshot does not hold."
    with suppress(git.GitFailed):
        top = git.run("rev-parse", "--show-toplevel", folder=contents.folder).removesuffix("\n")
        if top != contents.folder and top != os.path.realpath(os.path.expanduser("~")):
            yield (
                f"The snapshot holds only {os.path.relpath(contents.folder, top)}/ of the "
                f"repository {top}. If the job needs the rest, submit from there."
            )


def describe_unpushed(url: str, commit: str | None) -> Iterator[str]:
    """For `--git`, if the current folder is a clone of that very repository."""
    with suppress(git.GitFailed):
        here = [
            git.run("rev-parse", "--show-toplevel", folder="."),
            git.run("remote", "-v", folder="."),
        ]
        if url.removesuffix(".git") not in {w.removesuffix(".git") for w in " ".join(here).split()}:
            return
        changed = git.run("diff", "--name-only", "-z", commit or "HEAD", "--", folder=".")
        if paths := changed.split("\0")[:-1]:
            yield f"The job gets its commit's version of {_some(paths)}, and not this folder's."


def _left_for(cause: Cause, contents: Contents) -> list[str]:
    paths = (path for path, why in contents.left_out.items() if why == cause)
    if cause == "fetched":  # These are listed singly, and most often fill a folder.
        sent = {path.partition("/")[0] for path in contents.paths}
        paths = (p if p.partition("/")[0] in sent else "".join(p.partition("/")[:2]) for p in paths)
    # Folders come first, as those most often hold the data.
    named = {path for path in paths if not _CLUTTER.fullmatch(path)}
    return sorted(named, key=lambda path: (not path.endswith("/"), path.count("/"), path))


def _broken_links(contents: Contents) -> Iterator[str]:
    for path in contents.paths:
        if os.path.islink(link := os.path.join(contents.folder, path)):
            target = os.readlink(link)
            if _stays_behind(contents, os.path.join(os.path.dirname(path), target)):
                yield f"{path} -> {target}"


def _missing_arguments(contents: Contents, command: list[str]) -> set[str]:
    """An absolute path is taken to be meant for the worker."""
    words = re.findall(r"[^\s=,:;&|<>()'\"]+", " ".join(command))[:_MOST_WORDS]
    return {
        word
        for word in words
        if not word.startswith("/")
        and os.path.exists(os.path.join(contents.folder, word))
        and _stays_behind(contents, word)
    }


def _stays_behind(contents: Contents, path: str) -> bool:
    path = os.path.normpath(path)
    return path.split("/")[0] in ("", "..") or contents.cause_for(path) is not None


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
