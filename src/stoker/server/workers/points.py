"""Taking in the metrics that workers send, beside their logs."""

import asyncio
import logging
from collections.abc import Container

from stoker.curves.lines import SOURCES, read_points
from stoker.logs.reader import Piece
from stoker.model.placements import with_rank
from stoker.model.workers import Worker
from stoker.server.storage import Files

log = logging.getLogger(__name__)


def take_points(files: Files, worker: Worker, name: str, piece: Piece) -> None:
    """`name` is a placement's id and a source. The piece's offset is where it ends there."""
    placement_id, _, source = name.partition("/")
    for job, placement in worker.placements() if source in SOURCES else ():
        if placement.id == placement_id:
            key = f"{with_rank(job.attempts, placement.rank)}/{source}"
            try:
                points = read_points(piece.data)
                files.curves_of(job.id).add(key, piece.offset, points, placement.rank)
            except OSError as error:
                log.warning("Some metrics of job %d were not stored: %s.", job.id, error.strerror)


def offsets_of(files: Files, worker: Worker) -> dict[str, int]:
    offsets: dict[str, int] = {}
    for job, placement in worker.placements():
        curves, attempt = files.curves_of(job.id), with_rank(job.attempts, placement.rank)
        offsets |= {f"{placement.id}/{one}": curves.offset(f"{attempt}/{one}") for one in SOURCES}
    return offsets


async def sync_points(files: Files, worker: Worker, ended: Container[str]) -> None:
    """The worker deletes its own copy once an end is committed."""
    for job_id in [job.id for job, placement in worker.placements() if placement.id in ended]:
        if (curves := files.curves_of(job_id)).last_values():
            await asyncio.to_thread(curves.sync)
