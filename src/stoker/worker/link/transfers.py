"""Files that pass between a worker and its server, over HTTP and on threads of their own."""

import asyncio
import hashlib
import json
import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO, TypeVar

from stoker.client.team import TeamConnection
from stoker.errors import StokerError, TimedOut, Unreachable
from stoker.protocol.worker import Assignment, Fetch
from stoker.staging.workspaces import work_folder
from stoker.supervisor.spool import Results
from stoker.supervisor.stager import stager_command
from stoker.worker.launch import calls
from stoker.worker.options import Membership
from stoker.worker.storage import Shelves

log = logging.getLogger(__name__)

T = TypeVar("T")
_BLOCK = 1 << 20
_RETRY_S = 1.0


class Transfers:
    def __init__(self, membership: Membership, shelves: Shelves) -> None:
        self._membership, self._shelves = membership, shelves
        self._threads = ThreadPoolExecutor(16, "transfer")
        # Apart, since a user who stops reading a download must not hold up anyone's start.
        self._fetch_threads = ThreadPoolExecutor(16, "fetch")
        self._downloading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get_files(self, assignment: Assignment) -> None:
        """Its snapshot, its function, and the results that it takes as arguments."""
        route, call = f"/attempts/{assignment.id}", assignment.spec.call
        if digest := assignment.spec.workspace.digest:
            await self._get_once(f"{route}/snapshot", digest)
        if call:
            await self._get_once(f"{route}/call", call.digest)
            folder = self._shelves.call(assignment.id)
            await asyncio.to_thread(calls.clear, folder)  # An earlier worker may have begun it.
            folder.parent.mkdir(0o700, exist_ok=True)
            folder.mkdir(0o700)
            (folder / "inputs").mkdir()
            for job_id in call.inputs:
                path = folder / f"inputs/{job_id}"
                await self._until_reached(partial(self._download, f"{route}/inputs/{job_id}", path))

    async def put_return(self, attempt_id: str) -> list[str]:
        """A function's result. Returns remarks for the job's log."""

        def upload() -> None:
            if file := calls.open_result(self._shelves.call(attempt_id)):
                with file:
                    blocks = iter(partial(file.read, _BLOCK), b"")
                    self._connect().upload(f"/attempts/{attempt_id}/result", blocks)

        try:
            await self._until_reached(upload)
        except (StokerError, OSError) as error:
            return [f"its result could not be sent to the server. {error}"]
        return []

    async def _get_once(self, route: str, digest: str) -> None:
        path = self._shelves.snapshot(digest)
        async with self._downloading[digest]:  # The jobs of an array all want it at once.
            if not path.exists():
                await self._until_reached(partial(self._download, route, path, digest))
            os.utime(path)

    async def put_results(self, attempt_id: str, results: Results) -> list[str]:
        """Returns remarks for the job's log."""
        try:
            return await self._until_reached(
                partial(self._upload, f"/attempts/{attempt_id}/kept", results)
            )
        except (StokerError, OSError) as error:
            return [f"its files could not be sent to the server. {error}"]

    async def answer(self, fetch: Fetch) -> None:
        with suppress(StokerError, OSError):  # Whoever asked is told by the server.
            await asyncio.wrap_future(self._fetch_threads.submit(self._answer, fetch))

    def _answer(self, fetch: Fetch) -> None:
        workspace, route = (
            str(self._shelves.workspace(fetch.workspace_name)),
            f"/transfers/{fetch.id}",
        )
        if not os.path.isdir(workspace):
            self._connect().request("DELETE", route)
            return
        results = Results(
            account=fetch.user if self._membership.run_as_submitter else None,
            folder=work_folder(workspace),
            workspace=workspace,
            keep=list(fetch.keep),
            limit=None,
        )
        for remark in self._upload(route, results):
            log.info("Fetching from %s: %s", workspace, remark)

    def _download(self, route: str, path: Path, expected: str | None = None) -> None:
        exchange = self._connect().download(route)
        draft, digest = path.with_suffix(".draft"), hashlib.sha256()
        try:
            with draft.open("wb") as file:
                for block in exchange.chunks():
                    file.write(block)
                    digest.update(block)
            if expected not in (None, digest.hexdigest()):
                raise StokerError("The server's copy is damaged. Submit it again.")
            draft.rename(path)
        finally:
            exchange.close()
            draft.unlink(missing_ok=True)

    def _upload(self, route: str, results: Results) -> list[str]:
        """The job's own account reads the files, so a link leads only to what that may see."""
        with (
            tempfile.TemporaryFile() as remarks,
            Popen(stager_command("pack"), stdin=PIPE, stdout=PIPE, stderr=remarks) as packer,
        ):
            assert packer.stdin
            assert packer.stdout
            with packer.stdin:
                packer.stdin.write(json.dumps(results).encode())
            with suppress(_PackingFailed):
                self._connect().upload(route, _blocks(packer.stdout, packer.wait))
            remarks.seek(0)
            return remarks.read().decode(errors="replace").splitlines()

    async def _until_reached(self, function: Callable[[], T]) -> T:
        while True:
            with suppress(Unreachable, TimedOut):
                return await asyncio.wrap_future(self._threads.submit(function))
            await asyncio.sleep(_RETRY_S)

    def _connect(self) -> TeamConnection:
        return TeamConnection(list(self._membership.addresses), self._membership.token)


class _PackingFailed(Exception):
    """Breaks the upload off, so that the server keeps no part of it."""


def _blocks(archive: IO[bytes], exit_code: Callable[[], int]) -> Iterator[bytes]:
    while block := archive.read(_BLOCK):
        yield block
    if exit_code():
        raise _PackingFailed
