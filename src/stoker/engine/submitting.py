"""Accepting new jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stoker.engine.admitting import Admission, admit
from stoker.engine.allowances import parameters_size, spec_size
from stoker.engine.endings import dependency_failed, failed_parent, finish
from stoker.engine.projects import default_project
from stoker.engine.sizing import first_request
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.jobs import NO_DEFAULTS, Job, JobState, Submission
from stoker.model.overrides import made_consistent
from stoker.model.queues import DEFAULT_QUEUE
from stoker.model.specs import Environment, Spec


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """A submission that has not been accepted yet."""

    key: str
    user: str
    spec: Spec
    environment: Environment
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    held: bool = False
    array: Sequence[range] | None = None  # its indices, in order
    parameters: Sequence[dict[str, str]] | None = None  # for each index of the array

    @property
    def size(self) -> int:
        return sum(map(len, self.array)) if self.array else 1

    @property
    def text_size(self) -> int:
        """What it would add to its user's `Holdings`, at most."""
        parameters = sum(map(parameters_size, self.parameters or ()))
        return spec_size(self.spec) + self.environment.size + parameters


def expects_gpus(state: State) -> bool:
    """Whether a job gets a GPU by default: unless no worker has ever had one, or a driver."""
    machines = (worker.machine for worker in state.workers.values())
    pools = [fleet.pool.settings for fleet in state.fleets.values()]
    if any(pool.gpus for pool in pools):
        return True
    return not (state.workers or pools) or any(
        machine.gpus or machine.driver_version or machine.driver_problem for machine in machines
    )


def review(state: State, draft: Draft) -> Admission:
    """Refuses a draft that `submit` would. Changes nothing."""
    spec = _as_asked(state, draft)
    admission = admit(state, draft.user, spec, state.queue(draft.queue))
    state.named(spec.after | spec.after_any)  # Refuses any that does not exist.
    for source in map(state.job, spec.call.inputs if spec.call else ()):
        if source.user != draft.user or not source.spec.call:
            raise Refused(
                f"Job {source.id} is not a function of yours, so it has no result to pass on."
            )
    return admission


def _as_asked(state: State, draft: Draft) -> Spec:
    spec = made_consistent(draft.spec)
    if spec.project or not state.projects:
        return spec
    if (named := state.reservations.get(spec.reservation or "")) and named.project:
        return replace(spec, project=named.project)
    return replace(spec, project=default_project(state, draft.user, state.queue(draft.queue)))


def submit(state: State, draft: Draft) -> Submission:
    """Queues a draft's jobs.

    Recall its parents first, and any job already submitted with its key.
    """
    if repeated := state.submissions.get(draft.key):
        return repeated
    admission = review(state, draft)
    submission = Submission(
        id=state.last_job_id + 1,
        size=draft.size,
        key=draft.key,
        user=draft.user,
        submitted_at=state.now,
        spec=admission.spec if admission.defaults == NO_DEFAULTS else _as_asked(state, draft),
        environment=state.environments.setdefault(draft.environment.digest, draft.environment),
    )
    state.submissions[draft.key] = submission
    state.changes.submissions.append(submission)
    state.last_job_id += submission.size
    state.note_parents(submission.id, submission.spec.after, submission.spec.after_any)
    doomed_by = failed_parent(state, submission.spec.after)
    for job in (records := list(_records(state, submission, draft, admission))):
        state.add(job)
    if doomed_by:
        for job in records:
            finish(state, job, dependency_failed(doomed_by), state.now)
    return submission


def _records(
    state: State, submission: Submission, draft: Draft, admission: Admission
) -> Iterator[Job]:
    """Makes ranges for an array, but single jobs for a sweep, whose parameters differ."""
    job_id, request = submission.id, first_request(state, submission, admission.spec)
    rows = draft.parameters
    spans = (range(n, n + 1) for n in range(len(rows))) if rows else draft.array
    for indices in spans or [range(1)]:
        yield Job(
            id=job_id,
            size=len(indices),
            submission=submission,
            spec=admission.spec,
            defaults=admission.defaults,
            queue_id=admission.queue_id,
            priority=draft.priority,
            rank=state.next_rank(len(indices)),
            state=JobState.HELD if draft.held else JobState.QUEUED,
            request=request,
            queued_at=state.now,
            array_index=indices.start if draft.array else None,
            index_step=indices.step,
            parameters=rows[indices.start] if rows else None,
        )
        job_id += len(indices)
