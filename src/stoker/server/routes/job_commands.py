"""Routes that change jobs."""

from collections.abc import Callable, Iterable
from operator import indexOf

from fastapi import APIRouter, Response

from stoker.engine import control, ordering, submitting
from stoker.engine.access import audit, require_owner
from stoker.engine.state import State
from stoker.engine.submitting import Draft
from stoker.errors import Forbidden, NeedsSnapshot, Refused
from stoker.model.access import Caller
from stoker.model.jobs import Job
from stoker.model.specs import Spec
from stoker.model.words import numbered
from stoker.protocol.requests import CancelBody, JobId, JobsBody, MoveBody, RetryBody, SubmitBody
from stoker.protocol.views import ChangedView, MovedView, SubmittedView
from stoker.server import webhooks
from stoker.server.routes.context import Member, Served, Services, respond
from stoker.server.routes.job_queries import own_job
from stoker.server.submit import workspace as travel
from stoker.server.submit.validation import to_draft, without_gpus
from stoker.server.views.jobs import request_view, workspace_view
from stoker.server.writer import Recall

router = APIRouter(prefix="/jobs", tags=["jobs"])

_NO_GPU_NOTE = "No GPU or GPU driver was found, so this runs without one (-G 0 hides this note)."
_SIMULATED_NOTE = "The GPUs here are simulated."


@router.post("", response_model=SubmittedView, status_code=201)
async def submit(caller: Member, body: SubmitBody, served: Served) -> Response:
    """Queue a job or an array. The reply comes once it is on disk."""
    if body.priority > 0 and not caller.is_admin:
        raise Forbidden("Only an administrator sets a priority above 0. Use 0 or less.")
    if body.notify is not None:
        webhooks.check_allowed(body.notify, caller, served.settings.allowed_webhooks)
    if body.call and not served.files.touch_snapshot(caller.name, body.call.digest):
        raise Refused(f"The call {body.call.digest} has not been sent. PUT it first.")
    if body.copy_of is None:
        draft = to_draft(body, caller.name, await travel.find_source(body, caller, served))
    else:
        draft = travel.copy(await own_job(served, caller, body.copy_of), body, caller, served)
    submitted = await served.writer.apply(
        lambda state: _submit(
            state, body, travel.settle(state, draft, body, caller, served), caller
        ),
        lambda reader: reader.jobs_for_submit(draft.key, body.parents + body.after_any),
    )
    return respond(submitted, 200 if body.dry_run else 201)


@router.post("/cancel", response_model=ChangedView)
async def cancel(caller: Member, body: CancelBody, served: Served) -> Response:
    """Running jobs get SIGTERM, and SIGKILL after their grace. Finished ones stay as they are."""
    command = control.cancel_waiting if body.only_waiting else control.cancel
    return await _change(served, caller, command, body.ids)


@router.post("/hold", response_model=ChangedView)
async def hold(caller: Member, body: JobsBody, served: Served) -> Response:
    """Keep waiting jobs from starting. They keep their places."""
    return await _change(served, caller, control.hold, body.ids)


@router.post("/release", response_model=ChangedView)
async def release(caller: Member, body: JobsBody, served: Served) -> Response:
    """Let held jobs start."""
    return await _change(served, caller, control.release, body.ids)


@router.post("/retry", response_model=ChangedView)
async def retry(caller: Member, body: RetryBody, served: Served) -> Response:
    """Queue finished jobs again, and the dependants that failed with them."""
    command = control.retry_failed if body.only_failed else control.retry
    return await _change(served, caller, command, body.ids, lambda r: r.jobs_for_retry(body.ids))


@router.post("/{job_id}/move", response_model=MovedView)
async def move(caller: Member, job_id: JobId, body: MoveBody, served: Served) -> Response:
    """Within a queue, the job takes on the priority of the place that it is moved to.

    A user's job trades places only with that user's others.
    """
    named = [job_id] if body.before is None else [job_id, body.before]
    moved = await served.act(
        caller,
        "move",
        f"job {job_id}: {body.model_dump_json(exclude_defaults=True)}",
        lambda state: _move(state, caller, job_id, body),
        lambda reader: reader.jobs(named),
    )
    return respond(moved)


def _submit(state: State, body: SubmitBody, draft: Draft, caller: Caller) -> SubmittedView:
    notes = []
    asked_for_gpus = body.gpus is not None or body.describes_gpus
    if not asked_for_gpus and not submitting.expects_gpus(state):
        draft = without_gpus(draft)
        notes.append(_NO_GPU_NOTE)
    if draft.spec.request.gpus:
        notes += _gpu_notes(state) + _sharing_notes(state, draft.spec)
        notes += _idleness_notes(state, draft.spec)
    workspace, is_new = draft.spec.workspace, draft.key not in state.submissions
    if body.dry_run:
        ids, spec = [], submitting.review(state, draft)
    elif is_new and workspace.kind == "snapshot" and not workspace.digest:
        submitting.review(state, draft)  # Any other refusal should come before the upload.
        raise NeedsSnapshot("This job may run on another machine. Send a snapshot of its folder.")
    else:
        submission = submitting.submit(state, draft)
        ids, spec = list(submission.job_ids), submission.spec
        if is_new:
            audit(state, caller, "submit", f"{numbered('job', ids)} ({spec.name})")
    return SubmittedView(
        ids=ids,
        jobs=len(draft.array or [0]),
        name=spec.name,
        queue=draft.queue,
        request=request_view(spec, spec.request),
        workspace=workspace_view(spec.workspace),
        inherits_environment=bool(draft.environment.inherited and not spec.runtime.image),
        notes=notes,
    )


def _gpu_notes(state: State) -> list[str]:
    workers = () if state.fleets else state.workers.values()
    if workers and all(worker.machine.driver_problem for worker in workers):
        problem = next(iter(workers)).machine.driver_problem
        return [f"The GPU driver is failing, so this will wait. {problem}"]
    return [_SIMULATED_NOTE] if workers and all(w.machine.simulated for w in workers) else []


def _idleness_notes(state: State, spec: Spec) -> list[str]:
    workers = state.workers.values() if spec.idle_limit_s else ()
    gpus = [gpu for worker in workers if worker.connected for gpu in worker.machine.gpus]
    if gpus and not any(gpu.util is not None or gpu.problem for gpu in gpus):
        return ["No GPU here reports its utilisation, so the idle limit may never apply."]
    return []


def _sharing_notes(state: State, spec: Spec) -> list[str]:
    workers = state.workers.values() if spec.request.vram_bytes or spec.vram_auto else ()
    obstacles = (gpu.unshareable for worker in workers for gpu in worker.machine.gpus)
    if (first := next(obstacles, None)) and all(obstacles):
        return [f"This job gets whole cards. No GPU here can be shared, as {first}."]
    return []


async def _change(
    served: Services,
    caller: Caller,
    command: Callable[[State, Iterable[int]], list[Job]],
    ids: list[int],
    recall: Recall | None = None,
) -> Response:
    def change(state: State) -> list[int]:
        require_owner(state, caller, ids)
        return [job.id for job in command(state, ids)]

    changed = await served.act(
        caller, command.__name__, numbered("job", ids), change, recall or (lambda r: r.jobs(ids))
    )
    return respond(ChangedView(ids=changed))


def _move(state: State, caller: Caller, job_id: int, body: MoveBody) -> MovedView:
    require_owner(state, caller, [job_id] if body.before is None else [job_id, body.before])
    former_priority = state.job(job_id).priority
    if body.queue is not None:
        job = ordering.move_to_queue(state, job_id, body.queue)
    elif not caller.is_admin:
        job = ordering.move_among_own(
            state, job_id, body.before or ("top" if body.top else "bottom")
        )
    elif body.before is not None:
        job = ordering.move_before(state, job_id, body.before)
    else:
        job = (ordering.move_to_top if body.top else ordering.move_to_bottom)(state, job_id)
    return MovedView(
        id=job.id,
        queue=state.queues[job.queue_id].name,
        position=indexOf(state.waiting_in_order(job.queue_id), job) + 1,
        priority=job.priority,
        former_priority=former_priority,
    )
