"""Refusing an `--input` that its submitter may not read, or that is known not to be there."""

import asyncio
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from stoker import archives
from stoker.errors import Refused
from stoker.model.access import Caller
from stoker.model.data import Input, is_under
from stoker.model.jobs import Job, JobState
from stoker.model.words import listing
from stoker.server.kept import kept_path
from stoker.server.routes.context import Services
from stoker.server.routes.job_queries import own_job


async def check_inputs(texts: Iterable[str], caller: Caller, services: Services) -> None:
    for wanted in map(Input.read, texts):
        source = await own_job(services, caller, wanted.job_id)
        if source.state is JobState.SUCCEEDED:
            archive = await kept_path(services.files.kept, source)
            if not await asyncio.to_thread(_has, archive, wanted.path):
                raise Refused(not_kept(source, wanted.path, archive))
        elif not _may_keep(source, wanted.path) and not _may_run_on_a_pool(services, source):
            raise Refused(
                f"Job {source.id} will not keep {wanted.path}. While it waits, that can be added "
                f"with: stoker update {source.id} --keep PATH"
            )


def not_kept(source: Job, path: str, archive: Path) -> str:
    if source.keep and not archive.exists():
        return f"The files that job {source.id} kept have expired. Retry it, or fetch them."
    kept = (
        f"what it made under {listing(source.keep)}" if source.keep else "nothing, with no --keep"
    )
    return (
        f"Job {source.id} did not keep {path}. It kept {kept}. An input is a path, not a pattern."
    )


def _has(archive: Path, path: str) -> bool:
    if not archive.exists():
        return False
    with archive.open("rb") as file:
        return archives.has_under(file, path)


def _may_keep(source: Job, path: str) -> bool:
    """A pattern may name the path, a folder above it, or something below it."""
    for pattern in source.keep:
        plain = re.split(r"[^/]*[*?\[]", pattern)[0].rstrip("/")
        above = [str(folder) for folder in (Path(path), *Path(path).parents)]
        is_below = path == "." or is_under(plain, [path])
        if is_below or "**" in pattern or any(fnmatchcase(one, pattern) for one in above):
            return True
    return False


def _may_run_on_a_pool(services: Services, source: Job) -> bool:
    """Its machine then sends all that it wrote."""
    return bool(services.writer.uncommitted_state.pools_of(source.queue_id))
