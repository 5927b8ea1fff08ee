"""Routes that change jobs."""

from collections.abc import Callable, Iterable
from functools import partial, update_wrapper, wraps
from itertools import islice
from typing import Literal

from fastapi import APIRouter, Response

from stoker.engine import control, ordering, pausing, submitting, updating
from stoker.engine.access import audit, require_owner
from stoker.engine.allowances import overrides_size
from stoker.engine.edits import NO_EDIT, Edit
from stoker.engine.queues import default_queue
from stoker.engine.state import State
from stoker.engine.submitting import Draft
from stoker.errors import Forbidden, NeedsSnapshot, Refused
from stoker.model.access import Caller
from stoker.model.ids import Ids
from stoker.model.jobs import FINISHED, Job, JobState
from stoker.model.queues import DEFAULT_QUEUE
from stoker.model.words import numbered
from stoker.protocol.requests import (
    CancelBody,
    ChangesBody,
    IdsBody,
    JobId,
    JobsBody,
    MoveBody,
    PauseBody,
    RequeueBody,
    RetryBody,
    SubmitBody,
    UpdateBody,
)
from stoker.protocol.views import ChangedView, MovedView, SubmittedView
from stoker.server.limits.users import check_queue_room
from stoker.server.notifying.addresses import check_allowed, with_default
from stoker.server.routes.context import Member, Services
from stoker.server.routes.job_queries import own_job
from stoker.server.routes.replies import respond
from stoker.server.submit import workspace
from stoker.server.submit.inputs import check_inputs
from stoker.server.submit.notes import notes_for
from stoker.server.submit.validation import to_draft, to_edit, with_options_of, without_gpus
from stoker.server.views.jobs import request_view, workspace_view
from stoker.server.writer import Recall
from stoker.settings import Settings

router = APIRouter(prefix="/jobs", tags=["jobs"])

_FAIRLY_COUNTED = 2000
_NO_GPU_NOTE = "No GPU or GPU driver was found, so this runs without one (-G 0 hides this note)."


@router.post("", response_model=SubmittedView, status_code=201)
async def submit(caller: Member, body: SubmitBody, services: Services) -> Response:
    """Queue a job or an array. The reply comes once it is on disk."""
    if body.like is not None:
        original = await own_job(services, caller, body.like)
        queue = services.writer.uncommitted_state.queues[original.queue_id]
        body = with_options_of(original, DEFAULT_QUEUE if queue.deleted else queue.name, body)
    known = services.writer.uncommitted_state
    body = _with_default_queue(known, body)
    body = with_default(body, caller, known, services.vault, services.settings)
    _check_rights(body, caller, services.settings)
    await check_inputs(body.inputs, caller, services)
    if body.call and not services.files.touch_snapshot(caller.name, body.call.digest):
        raise Refused(f"The call {body.call.digest} has not been sent. PUT it first.")
    if body.copy_of is None:
        draft = to_draft(body, caller.name, await workspace.find_source(body, caller, services))
    else:
        draft = workspace.copy(
            await own_job(services, caller, body.copy_of), body, caller, services
        )
    submitted = await services.writer.apply(
        lambda state: _submit(
            state,
            body,
            workspace.settle(state, draft, body, caller, services),
            caller,
            services.settings,
        ),
        lambda reader: reader.jobs_for_submit(draft.key, body.parents | body.after_any),
    )
    return respond(submitted, 200 if body.dry_run else 201)


@router.post("/cancel", response_model=ChangedView)
async def cancel(caller: Member, body: CancelBody, services: Services) -> Response:
    """Running jobs get SIGTERM, and SIGKILL after their grace. Finished ones stay as they are."""
    command = control.cancel_waiting if body.only_waiting else control.cancel
    return await _change(services, caller, command, body.ids)


@router.post("/requeue", response_model=ChangedView)
async def requeue(caller: Member, body: RequeueBody, services: Services) -> Response:
    """Running jobs are stopped as by a cancel, and queued again. Others stay as they are."""
    command = update_wrapper(partial(control.requeue, within_s=body.within_s), control.requeue)
    return await _change(services, caller, command, body.ids)


@router.post("/pause", response_model=ChangedView)
async def pause(caller: Member, body: PauseBody, services: Services) -> Response:
    """Take running jobs off their GPUs and CPUs.

    The reply comes once that is ordered. Then follow each job's `pause`: if it goes back to null,
    its worker has refused, and `pause_refusal` says why.
    """
    command = pausing.pause_running if body.only_running else pausing.pause

    @wraps(pausing.pause)
    def as_owner(state: State, ids: Iterable[int]) -> list[Job]:
        for job in state.named(ids) if body.force else ():
            if job.user != caller.name:
                raise Forbidden(f"Job {job.id} is {job.user}'s. Only its owner may force a pause.")
        return command(state, ids, body.force)

    return await _change(services, caller, as_owner, body.ids)


@router.post("/resume", response_model=ChangedView)
async def resume(caller: Member, body: IdsBody, services: Services) -> Response:
    """Paused jobs go on as soon as their own GPUs are free. Others stay as they are."""
    return await _change(services, caller, pausing.resume, body.ids)


@router.post("/hold", response_model=ChangedView)
async def hold(caller: Member, body: JobsBody, services: Services) -> Response:
    """Keep waiting jobs from starting. They keep their places."""
    command = control.hold_waiting if body.only_waiting else control.hold
    return await _change(services, caller, command, body.ids)


@router.post("/release", response_model=ChangedView)
async def release(caller: Member, body: JobsBody, services: Services) -> Response:
    """Let held jobs start."""
    command = control.release_waiting if body.only_waiting else control.release
    return await _change(services, caller, command, body.ids)


@router.post("/retry", response_model=ChangedView)
async def retry(caller: Member, body: RetryBody, services: Services) -> Response:
    """Queue finished jobs again, and the dependants that failed with them."""
    command = control.retry_finished if body.only_finished else control.retry
    command = control.retry_failed if body.only_failed else command
    edit = _edit_of(body.changes, caller, services.settings) if body.changes else NO_EDIT
    parents = edit.all_parents
    states = {JobState.FAILED} if body.only_failed else FINISHED

    @wraps(command)
    def within_limit(state: State, ids: Iterable[int]) -> list[Job]:
        jobs = [job for job in state.named(ids) if job.state in states]
        size = len(jobs) * overrides_size(edit.overrides)
        check_queue_room(state, caller, services.settings, sum(job.size for job in jobs), size)
        return command(state, ids, edit)

    return await _change(
        services, caller, within_limit, body.ids, lambda r: r.jobs_for_retry(body.ids, parents)
    )


@router.post("/update", response_model=ChangedView)
async def update(caller: Member, body: UpdateBody, services: Services) -> Response:
    """Change jobs that wait, or the limits, name and priority of running ones: all, or none."""
    edit = _edit_of(body.changes, caller, services.settings)
    named = body.ids | edit.all_parents

    @wraps(updating.update)
    def within_limit(state: State, ids: Iterable[int]) -> list[Job]:
        size = len(state.named(ids)) * overrides_size(edit.overrides)
        check_queue_room(state, caller, services.settings, 0, size)
        return updating.update(state, ids, edit)

    return await _change(services, caller, within_limit, body.ids, lambda r: r.records(named))


@router.post("/{job_id}/move", response_model=MovedView)
async def move(caller: Member, job_id: JobId, body: MoveBody, services: Services) -> Response:
    """Within a queue, the job takes on the priority of the place that it is moved to.

    A user's job trades places only with that user's others.
    """
    moved = await services.act(
        caller,
        "move",
        f"job {job_id}: {body.model_dump_json(exclude_defaults=True)}",
        lambda state: _move(state, caller, job_id, body),
        lambda reader: reader.records(_named_in(job_id, body)),
    )
    return respond(moved)


def _check_rights(body: SubmitBody | ChangesBody, caller: Caller, settings: Settings) -> None:
    if body.priority > 0 and not caller.is_admin:
        raise Forbidden("Only an administrator sets a priority above 0. Use 0 or less.")
    if body.notify is not None:
        check_allowed(body.notify, caller, settings)


def _edit_of(changes: ChangesBody, caller: Caller, settings: Settings) -> Edit:
    _check_rights(changes, caller, settings)
    return to_edit(changes)


def _with_default_queue(state: State, body: SubmitBody) -> SubmitBody:
    """A job that names no queue follows `default` through a rename."""
    if body.queue != DEFAULT_QUEUE or (name := default_queue(state).name) == DEFAULT_QUEUE:
        return body
    return body.model_copy(update={"queue": name})


def _submit(
    state: State, body: SubmitBody, draft: Draft, caller: Caller, settings: Settings
) -> SubmittedView:
    notes = []
    asked_for_gpus = body.gpus is not None or body.describes_gpus
    if not asked_for_gpus and not submitting.expects_gpus(state):
        draft = without_gpus(draft)
        notes.append(_NO_GPU_NOTE)
    notes += notes_for(state, draft)
    workspace, is_new = draft.spec.workspace, draft.key not in state.submissions
    if is_new:
        check_queue_room(state, caller, settings, draft.size, draft.text_size)
    if body.dry_run:
        ids, spec = [], submitting.review(state, draft).spec
    elif is_new and workspace.kind == "snapshot" and not workspace.digest:
        submitting.review(state, draft)  # Any other refusal should come before the upload.
        raise NeedsSnapshot("This job may run on another machine. Send a snapshot of its folder.")
    else:
        submission = submitting.submit(state, draft)
        ids, spec = list(submission.job_ids), state.job(submission.id).spec
        if is_new:
            audit(state, caller, "submit", f"{numbered('job', ids)} ({spec.name})")
        elif submission.spec.command != draft.spec.command:
            notes.append(
                f"That key was used for {numbered('job', ids)}, so this command was not queued."
            )
    if spec.request.gpus and spec.project in state.quotas.terms.spent:
        notes.append(f"Warning: {spec.project} has used this month's GPU-hours, so this will wait.")
    return SubmittedView(
        ids=ids,
        jobs=draft.size,
        name=spec.name,
        queue=draft.queue,
        request=request_view(spec, spec.request),
        workspace=workspace_view(spec.workspace),
        inherits_environment=bool(draft.environment.inherited and not spec.runtime.image),
        is_repeat=not is_new,
        notes=notes,
    )


async def _change(
    services: Services,
    caller: Caller,
    command: Callable[[State, Iterable[int]], list[Job]],
    ids: Ids,
    recall: Recall | None = None,
) -> Response:
    def change(state: State) -> list[int]:
        require_owner(state, caller, ids)
        return [job_id for job in command(state, ids) for job_id in job.ids]

    changed = await services.act(
        caller, command.__name__, numbered("job", ids), change, recall or (lambda r: r.records(ids))
    )
    return respond(ChangedView(ids=changed))


def _named_in(job_id: int, body: MoveBody) -> list[int]:
    return [one for one in (job_id, body.before, body.after) if one is not None]


def _move(state: State, caller: Caller, job_id: int, body: MoveBody) -> MovedView:
    require_owner(state, caller, _named_in(job_id, body))
    former_priority = state.job(job_id).priority
    if body.queue is not None:
        job = ordering.move_to_queue(state, job_id, body.queue)
    elif not caller.is_admin:
        where: int | Literal["top", "bottom"] = (
            body.before or body.after or ("top" if body.top else "bottom")
        )
        job = ordering.move_among_own(state, job_id, where, after=body.after is not None)
    elif body.after is not None:
        job = ordering.move_after(state, job_id, body.after)
    elif body.before is not None:
        job = ordering.move_before(state, job_id, body.before)
    else:
        job = (ordering.move_to_top if body.top else ordering.move_to_bottom)(state, job_id)
    return MovedView(
        id=job.id,
        queue=state.queues[job.queue_id].name,
        position=_position(state, job),
        priority=job.priority,
        former_priority=former_priority,
    )


def _position(state: State, job: Job) -> int:
    """In fair order if it is near the front. Further back, other users' turns are left out."""
    front = islice(state.waiting_in_order(job.queue_id), _FAIRLY_COUNTED)
    found = next((ahead for ahead, other in enumerate(front) if other.id == job.id), None)
    if found is None:
        found = max(state.lines[job.queue_id].ahead_of(job.place), _FAIRLY_COUNTED)
    return found + 1
