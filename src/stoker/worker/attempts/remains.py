"""What can be told of an attempt whose spool was damaged, deleted or copied."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from stoker.model.attempts import Outcome
from stoker.model.reasons import Code, Reason
from stoker.supervisor.processes import boot_id
from stoker.supervisor.spool import MARKER, Launch, Spool, Started

_PLACEMENT_ID = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){1,2}")  # job, offer, and any rank

RECORD_LOST = Outcome(
    reason=Reason(Code.WORKER_LOST, "Was lost: the record of how it ended is damaged or deleted."),
    may_have_finished=True,
)
LEFT_TO_THE_ORIGINAL = Outcome(
    reason=Reason(Code.WORKER_LOST, "Was lost: it ran under the home that this is a copy of."),
    may_have_finished=True,
)


def attempts_in(folder: str) -> list[str]:
    """The attempts in a spool folder. Any other file, such as NFS's or an editor's, is ignored."""
    names = filter(_PLACEMENT_ID.fullmatch, os.listdir(folder))
    return sorted(name for name in names if os.path.isdir(os.path.join(folder, name)))


def stand_in_launch(spool: Spool, log_limit: int) -> Launch:
    """Enough to follow a job to its end, when its own `job.json` cannot be read."""
    return Launch(
        command=[],
        folder="/",
        umask=0,
        environment={},
        split_streams=False,
        time_limit_s=None,
        grace_s=0,
        memory_bytes=None,
        cpus=None,
        cores=[],
        cgroup=None,
        log_folder=spool.log,
        log_limit=log_limit,
        gpu_uuids=[],
        port=0,
    )


def is_copy(spool: Spool, launch: Launch | None) -> bool:
    """Whether it was made in another home that is still there, and whose job it is to follow."""
    original = Path(launch["environment"].get(MARKER, spool.path) if launch else spool.path)
    with suppress(OSError):
        return not original.parent.samefile(Path(spool.path).parent)
    return False


def has_lost_its_record(spool: Spool) -> bool:
    """Whether the job ended, or may have, in this boot. A power cut leaves records unfinished."""
    if spool.awaits_exit():
        return _was_put_back(spool)
    for path in (spool.exit, spool.path):
        with suppress(OSError):
            return os.stat(path).st_mtime > psutil.boot_time()
    return True


def _was_put_back(spool: Spool) -> bool:
    """Whether it is a copy, so that the record went elsewhere. No copy keeps its file's ctime."""
    with suppress(OSError):
        claim, started = os.stat(os.path.join(spool.path, "claim")), spool.read_started()
        made_at = min(claim.st_mtime, started["at"] + 1) if started else claim.st_mtime
        return claim.st_ctime > made_at
    return False


def follow_move(spool: Spool, launch: Launch) -> None:
    """Points a launch at its log's new place, if the log is in the spool and the home has moved."""
    if launch["log_folder"] == Spool(launch["environment"].get(MARKER, "")).log:
        launch["log_folder"] = spool.log


def pipe_of_supervisor(started: Started | None, pipe: str) -> str | None:
    """A way to one of its FIFOs that works even if the spool has another by that name, or none."""
    if started is None or started["boot_id"] != boot_id():
        return None
    ending = "/".join(Path(pipe).parts[-2:])
    with suppress(OSError):
        for link in Path(f"/proc/{started.get('supervisor')}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(link).removesuffix(" (deleted)").endswith(f"/{ending}"):
                    return str(link)
    return None
