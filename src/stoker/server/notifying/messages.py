"""What a notice says to a person."""

import asyncio
import re
import shlex
from collections import Counter
from typing import NamedTuple

from stoker.logs.errors import read_last_error
from stoker.model.jobs import Job, JobState
from stoker.model.notices import Notice
from stoker.model.units import format_duration
from stoker.model.words import count, printable
from stoker.server.listings import find_jobs
from stoker.server.routes.context import Services

_MOST_NAMED, _LONGEST_LINE = 3, 400
_TONES: dict[object, str] = {"succeeded": "success", "failed": "failure", "running": "info"}


class Message(NamedTuple):
    title: str
    body: str
    tone: str  # one of Apprise's


async def compose(notice: Notice, services: Services) -> Message | None:
    """None if there turns out to be nothing to tell."""
    pages = find_jobs(services.writer, services.pacer, [notice.job_id] if notice.job_id else [])
    if not (found := [job async for page in pages for job in page]):
        return _message("Stoker", [notice.text], "warning")
    if notice.occasion == "sweep_end":
        return await _of_a_sweep(found[0], services)
    job, state = found[0], notice.facts["state"]
    lines = [
        notice.text,
        _parameters(job) or shlex.join(job.command),
        *_last_run(job, notice, services.writer.uncommitted_state.now),
    ]
    if state == "failed":
        lines.append(await _last_error(job, notice.attempt, services))
    title = f"{job.name} {'started' if notice.occasion == 'job_start' else state}"
    return _message(
        title, [*lines, _link(services, f"jobs/{job.id}")], _TONES.get(state, "warning")
    )


async def _of_a_sweep(member: Job, services: Services) -> Message | None:
    ids, states, failed = member.submission.job_ids, Counter[str](), list[Job]()
    async for jobs in find_jobs(services.writer, services.pacer, ids):
        states.update(job.state.value for job in jobs)
        failed = [*failed, *(job for job in jobs if job.state is JobState.FAILED)][:_MOST_NAMED]
    if not (failed or "end" in (member.spec.notify_on or ("end",))):
        return None
    counts = ", ".join(f"{n:,} {state}" for state, n in states.most_common())
    lines = [f"Jobs {ids[0]}-{ids[-1]}: {counts}."]
    for job in failed:
        why = job.reason.message.partition("\n")[0] if job.reason else ""
        lines += [
            f"Job {job.id} {_parameters(job)}: {why}",
            await _last_error(job, job.attempts, services),
        ]
    tone = "failure" if failed else "warning" if states["cancelled"] else "success"
    title = f"{member.submission.spec.name}: {count(len(ids), 'job')} ended"
    return _message(title, [*lines, _link(services, f"sweeps/{ids[0]}")], tone)


def _parameters(job: Job) -> str:
    return " ".join(f"{name}={value}" for name, value in (job.parameters or {}).items())


def _last_run(job: Job, notice: Notice, now: float) -> list[str]:
    """Unless it has been retried since."""
    if not (job.attempt and job.attempts == notice.attempt):
        return []
    took = f" for {format_duration(job.attempt.ran_s(now))}" * (notice.occasion == "job_end")
    return [f"On {job.attempt.first.worker}{took}."]


async def _last_error(job: Job, attempt: int, services: Services) -> str:
    last = await asyncio.to_thread(read_last_error, services.files.log(job.id, attempt))
    return f"Its log ends: {last.text}" if last else ""


def _link(services: Services, page: str) -> str:
    top = services.settings.public_url
    return f"{top.rstrip('/')}/{page}" if top else ""


def _message(title: str, lines: list[str], tone: str) -> Message:
    return Message(_as_text(title), "\n".join(map(_as_text, filter(None, lines))), tone)


def _as_text(text: str) -> str:
    """Chat programs read <!channel> and @everyone as orders, and <url|words> as a link."""
    return re.sub(r"([<@])", "\\1\N{ZERO WIDTH SPACE}", printable(text[:_LONGEST_LINE]))
