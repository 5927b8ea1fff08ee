"""Files that pass between a worker and its server, over HTTP and on threads of their own."""

import asyncio
import hashlib
import io
import json
import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO, TypeVar

from stoker import archives
from stoker.client import transfers
from stoker.client.team import TeamConnection
from stoker.errors import NotFound, StokerError, TimedOut, Unreachable
from stoker.protocol.worker import Assignment, Fetch
from stoker.staging.workspaces import is_filled, work_folder
from stoker.supervisor.spool import Kept, Results
from stoker.supervisor.stager import stager_command
from stoker.worker.launch import calls
from stoker.worker.options import Membership
from stoker.worker.storage import Storage

log = logging.getLogger(__name__)

T = TypeVar("T")
_BLOCK = 1 << 20
_RETRY_S = 1.0


class Transfers:
    def __init__(self, membership: Membership, storage: Storage) -> None:
        self._membership, self._storage = membership, storage
        self._threads = ThreadPoolExecutor(16, "transfer")
        # Apart, since a user who stops reading a download must not hold up anyone's start.
        self._fetch_threads = ThreadPoolExecutor(16, "fetch")
        self._downloading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checked_sizes: dict[str, int] = {}  # of snapshots, by digest
        # The attempts that the server now lists as ours. Any other's id may be another job's.
        self.live: Collection[str] = ()

    async def get_files(self, assignment: Assignment) -> None:
        """Downloads a job's snapshot, its function, and the results that it takes as arguments."""
        route, call = f"/attempts/{assignment.id}", assignment.spec.call
        if digest := assignment.spec.workspace.digest:
            await self._get_once(f"{route}/snapshot", digest)
        for number in range(len(assignment.spec.inputs)):
            (folder := self._storage.inputs(assignment.id)).mkdir(
                0o700, parents=True, exist_ok=True
            )
            download = partial(self._download, f"{route}/files/{number}", folder / str(number))
            if not (folder / str(number)).exists():  # It may have been fetched ahead.
                await self._until_reached(download)
        if call:
            await self._get_once(f"{route}/call", call.digest)
            folder = self._storage.call(assignment.id)
            await asyncio.to_thread(calls.clear, folder)  # An earlier worker may have begun it.
            folder.parent.mkdir(0o700, exist_ok=True)
            folder.mkdir(0o700)
            (folder / "inputs").mkdir()
            for job_id in call.inputs:
                path = folder / f"inputs/{job_id}"
                await self._until_reached(partial(self._download, f"{route}/inputs/{job_id}", path))

    async def get_kept(self, assignment: Assignment) -> Kept | None:
        """Downloads what earlier attempts kept.

        None if the folder here is as new, or needs nothing.
        """
        name, storage = assignment.workspace_name, self._storage
        path, has_folder, known = storage.kept(name), is_filled(str(storage.workspace(name))), ""
        with suppress(OSError, ValueError):
            known = bytes.fromhex(storage.kept_digest(name).read_text()).hex() if has_folder else ""
        route = f"/attempts/{assignment.id}/kept?unless={known}"
        try:
            digest = await self._until_reached(partial(self._download, route, path))
        except NotFound as error:
            is_missed = assignment.spec.keep and not has_folder
            return Kept(archive=None, problem=str(error)) if is_missed else None
        except StokerError as error:
            return Kept(archive=None, problem=str(error))
        if not path.stat().st_size:
            path.unlink()
            return None
        return Kept(archive=str(path), problem=None, digest=digest)

    def note_restored(self, workspace_name: str, kept: Kept) -> None:
        """Records that kept files are in place, so that no later attempt overwrites newer work."""
        with suppress(OSError):
            self._storage.kept(workspace_name).unlink()
            self._storage.kept_digest(workspace_name).write_text(kept.get("digest", ""))

    async def put_return(self, attempt_id: str) -> list[str]:
        """Uploads a function's result, and returns remarks for the job's log."""

        def upload() -> None:
            if file := calls.open_own_file(self._storage.call(attempt_id) / "result"):
                with file:
                    blocks = iter(partial(file.read, _BLOCK), b"")
                    self._put(f"/attempts/{attempt_id}/result", blocks)

        try:
            await self._send(attempt_id, upload)
        except (StokerError, OSError) as error:
            return [f"its result could not be sent to the server. {error}"]
        return []

    async def _get_once(self, route: str, digest: str) -> None:
        path = self._storage.snapshot(digest)
        async with self._downloading[digest]:  # The jobs of an array all want it at once.
            if not await asyncio.to_thread(self._is_whole, path, digest):
                await self._until_reached(partial(self._download, route, path, digest))
            self._checked_sizes[digest] = path.stat().st_size
            os.utime(path)

    def _is_whole(self, path: Path, digest: str) -> bool:
        """Checks a downloaded snapshot.

        It is not synced, so a power cut may have left only a part.
        """
        with suppress(FileNotFoundError), path.open("rb") as file:
            is_as_checked = os.fstat(file.fileno()).st_size == self._checked_sizes.get(digest)
            return is_as_checked or hashlib.file_digest(file, "sha256").hexdigest() == digest
        return False

    async def put_results(self, attempt_id: str, name: str | None, results: Results) -> list[str]:
        """Returns remarks for the job's log. `name` is that of its workspace."""
        upload = partial(self._upload, f"/attempts/{attempt_id}/kept", results)
        try:
            remarks, digest = await self._send(attempt_id, upload)
        except (StokerError, OSError) as error:
            return [f"its files could not be sent to the server. {error}"]
        if name and digest:
            with suppress(OSError):
                self._storage.kept_digest(name).write_text(digest)
        return remarks

    async def answer(self, fetch: Fetch) -> None:
        with suppress(StokerError, OSError):  # Whoever asked is told by the server.
            await asyncio.wrap_future(self._fetch_threads.submit(self._answer, fetch))

    def _answer(self, fetch: Fetch) -> None:
        workspace, route = (
            str(self._storage.workspace(fetch.workspace_name)),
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
            old="mark" if fetch.of_gang else None,
        )
        for remark in self._upload(route, results)[0]:
            log.info("Fetching from %s: %s", workspace, remark)

    def _download(self, route: str, path: Path, expected: str | None = None) -> str:
        """Returns its SHA-256."""
        draft, digest = path.with_suffix(".draft"), hashlib.sha256()
        try:
            with transfers.download(self._connect(), route) as answer, draft.open("wb") as file:
                for block in answer.iter_bytes():
                    file.write(block)
                    digest.update(block)
            if expected not in (None, digest.hexdigest()):
                raise StokerError("The server's copy is damaged. Submit it again.")
            draft.rename(path)
            return digest.hexdigest()
        finally:
            draft.unlink(missing_ok=True)

    def _upload(self, route: str, results: Results) -> tuple[list[str], str | None]:
        """Returns remarks, and the SHA-256 of what was sent, if anything was.

        The job's own account reads the files, so a link leads only to what that may see.
        """
        with (
            tempfile.TemporaryFile() as remarks,
            Popen(stager_command("pack"), stdin=PIPE, stdout=PIPE, stderr=remarks) as packer,
        ):
            assert packer.stdin
            assert packer.stdout
            with packer.stdin:
                packer.stdin.write(json.dumps(results).encode())
            digest, said = None, []
            with suppress(_PackingFailed):
                blocks = _blocks(packer.stdout, packer.wait)
                first = list(islice(blocks, 1 if results.get("is_repeat") else 0))
                if first != [_empty_archive()]:
                    digest = self._put(route, chain(first, blocks))
                elif results.get("old") != "omit":  # Often only rank 0 saves.
                    said = ["this attempt kept nothing, so any earlier one's files remain."]
            packer.wait()
            remarks.seek(0)
            return remarks.read().decode(errors="replace").splitlines() + said, digest

    def _put(self, route: str, blocks: Iterator[bytes]) -> str:
        digest = hashlib.sha256()

        def counted() -> Iterator[bytes]:
            for block in blocks:
                digest.update(block)
                yield block

        transfers.upload(self._connect(), route, counted())
        return digest.hexdigest()

    async def _send(self, attempt_id: str, upload: Callable[[], T]) -> T:
        """As `_until_reached`, but only while the server lists the attempt."""
        while True:
            if attempt_id in self.live:
                with suppress(Unreachable, TimedOut):
                    return await asyncio.wrap_future(self._threads.submit(upload))
            await asyncio.sleep(_RETRY_S)

    async def _until_reached(self, function: Callable[[], T]) -> T:
        while True:
            with suppress(Unreachable, TimedOut):
                return await asyncio.wrap_future(self._threads.submit(function))
            await asyncio.sleep(_RETRY_S)

    def _connect(self) -> TeamConnection:
        return TeamConnection(list(self._membership.addresses), self._membership.token)


class _PackingFailed(Exception):
    """Breaks the upload off, so that the server keeps no part of it."""


def _empty_archive() -> bytes:
    archives.pack("", (), out := io.BytesIO())
    return out.getvalue()


def _blocks(archive: IO[bytes], exit_code: Callable[[], int]) -> Iterator[bytes]:
    while block := archive.read(_BLOCK):
        yield block
    if exit_code():
        raise _PackingFailed
