"""Queueing notices. The server sends them."""

from collections.abc import Iterable
from dataclasses import replace

from stoker.engine.state import State
from stoker.model.ids import Ids
from stoker.model.jobs import FINISHED, Job, JobState
from stoker.model.notices import Event, Notice, Occasion, is_webhook


def announce(state: State, occasion: Occasion, text: str, /, **facts: str | float | None) -> None:
    if url := state.webhooks.get(occasion):
        _queue(
            state, Notice(id=0, at=state.now, url=url, occasion=occasion, text=text, facts=facts)
        )


def announce_start(state: State, job: Job) -> None:
    is_wanted = "start" in job.spec.notify_on and job.attempts == 1
    if (
        (url := job.spec.notify)
        and is_wanted
        and (job.id == job.submission.id or not _sums_up(job))
    ):
        _queue(state, _about(state, job, url, "job_start"))


def announce_end(state: State, job: Job) -> None:
    own, moments = job.spec.notify, job.spec.notify_on or ("end",)
    is_wanted = "end" in moments or ("fail" in moments and job.state is JobState.FAILED)
    urls = {state.webhooks.get("job_end"), own if is_wanted and not _sums_up(job) else None}
    for url in filter(None, urls):
        for member in job.members():
            _queue(state, _about(state, member, url, "job_end"))
    if own and _sums_up(job) and moments != ("start",) and _is_the_last(state, job):
        _queue(state, _about(state, next(iter(job.members())), own, "sweep_end"))


def _sums_up(job: Job) -> bool:
    """Whether its array gets one message for all."""
    is_plain = job.spec.notify_each or is_webhook(job.spec.notify or "")
    return job.submission.size > 1 and not is_plain


def _is_the_last(state: State, job: Job) -> bool:
    ids = job.submission.job_ids
    if state.is_unfinished(ids[-1]):
        return False
    return all(one.state in FINISHED for one in state.jobs.overlapping(Ids([ids])))


def _about(state: State, job: Job, url: str, event: Event) -> Notice:
    outcome, why = job.attempt and job.attempt.outcome, job.reason
    detail = " " + why.message.partition("\n")[0] if why else ""
    return Notice(
        id=0,
        at=state.now,
        url=url,
        occasion=event,
        text=f"Job {job.id} ({job.name}): {job.state}.{detail}",
        facts={
            "job": job.id,
            "name": job.name,
            "user": job.user,
            "queue": state.queues[job.queue_id].name,
            "state": job.state.value,
            "reason": why.code.value if why else None,
            "exit_code": outcome.exit_code if outcome else None,
        },
        job_id=job.id,
        attempt=job.attempts,
    )


def _queue(state: State, draft: Notice) -> None:
    state.last_notice_id = max(state.last_notice_id + 1, int(state.now * 1e6))
    notice = replace(draft, id=state.last_notice_id)
    state.outbox.setdefault(notice.url, {})[notice.id] = state.changes.notices[notice.id] = notice


def dismiss(state: State, url: str, ids: Iterable[int]) -> None:
    for notice_id in ids:
        if state.outbox.get(url, {}).pop(notice_id, None):
            state.changes.notices[notice_id] = None
    if not state.outbox.get(url):
        state.outbox.pop(url, None)
