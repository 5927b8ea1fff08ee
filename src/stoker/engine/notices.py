"""Queueing news for webhooks. The server sends it."""

from collections.abc import Iterable

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.notices import Notice, Occasion


def announce(
    state: State,
    occasion: Occasion,
    text: str,
    /,
    also_to: str | None = None,
    **facts: str | float | None,
) -> None:
    for url in {state.webhooks.get(occasion), also_to}:
        if url:
            state.last_notice_id = max(state.last_notice_id + 1, int(state.now * 1e6))
            notice = Notice(
                id=state.last_notice_id,
                at=state.now,
                url=url,
                occasion=occasion,
                text=text,
                facts=facts,
            )
            state.outbox.setdefault(url, {})[notice.id] = state.changes.notices[notice.id] = notice


def announce_end(state: State, job: Job) -> None:
    if job.spec.notify or "job_end" in state.webhooks:
        for member in job.members():
            _announce_end(state, member)


def _announce_end(state: State, job: Job) -> None:
    outcome, why = job.attempt and job.attempt.outcome, job.reason
    detail = " " + why.message.partition("\n")[0] if why else ""
    announce(
        state,
        "job_end",
        f"Job {job.id} ({job.name}): {job.state}.{detail}",
        also_to=job.spec.notify,
        job=job.id,
        name=job.name,
        user=job.user,
        queue=state.queues[job.queue_id].name,
        state=job.state.value,
        reason=why.code.value if why else None,
        exit_code=outcome.exit_code if outcome else None,
    )


def dismiss(state: State, url: str, ids: Iterable[int]) -> None:
    for notice_id in ids:
        if state.outbox.get(url, {}).pop(notice_id, None):
            state.changes.notices[notice_id] = None
    if not state.outbox.get(url):
        state.outbox.pop(url, None)
