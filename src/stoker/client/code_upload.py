"""The slow parts of a submit, which are loaded only for code that has to travel."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stoker import git
from stoker.client.connection import Connection
from stoker.client.omissions import describe_omissions, describe_unpushed
from stoker.client.progress import progress_bar
from stoker.client.snapshots import list_contents, send_snapshot
from stoker.errors import Refused


def snapshot_of(
    workspace: dict[str, Any], command: list[str], connection: Connection
) -> dict[str, Any]:
    with _plain_interrupts(), progress_bar() as show:
        contents = list_contents(workspace["path"])
        digest = send_snapshot(connection, contents, show)
    for text in describe_omissions(contents, command):
        connection.note(text)
    return workspace | {"kind": "snapshot", "digest": digest}


def pinned(source: str, other_workspace: str | None, note: Callable[[str], None]) -> dict[str, Any]:
    """If the ref cannot be read from here, the server tries with the stored login."""
    if other_workspace:
        raise Refused("--git and --workspace each say where the code is. Give one of them.")
    url, ref = git.split_ref(source)
    url = os.path.abspath(url) if os.path.isdir(url) else url
    git.check_url(url)
    try:
        ref = git.pin(url, ref, git.environment_for(url, None, os.environ))
    except git.GitFailed as error:
        if not git.is_http(url):
            raise Refused(f"{url} cannot be read: {error}.") from None
        if "could not read" not in str(error):  # as git says when it lacks a login
            note(f"{url} cannot be read from here: {error}.")
    for text in describe_unpushed(url, ref):
        note(text)
    return {"kind": "git", "git_url": url, "git_ref": ref}


@contextmanager
def _plain_interrupts() -> Iterator[None]:
    """There is no job yet, so Ctrl-C has nothing to cancel, and can simply stop this."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
