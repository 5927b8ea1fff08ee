"""Admitting a job to a queue. Submit, retry, move and update all go through `admit`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from stoker.engine.access import find_secret
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.jobs import Defaults, Job, Overrides
from stoker.model.overrides import with_defaults, with_overrides
from stoker.model.queues import Queue
from stoker.model.specs import Request, Spec
from stoker.model.units import format_duration
from stoker.scheduling.admission import check_possible
from stoker.scheduling.quotas import check_within_quota


@dataclass(frozen=True, slots=True)
class Admission:
    queue_id: int
    spec: Spec  # as the job will run
    defaults: Defaults
    overrides: Overrides | None


def admit(
    state: State, user: str, asked: Spec, queue: Queue, overrides: Overrides | None = None
) -> Admission:
    """Fills in the queue's defaults, or refuses a job that could not run there. Changes nothing."""
    spec = with_overrides(asked, overrides)
    defaults = Defaults(
        time_limit_s=None if spec.time_limit_s else queue.default_time_s or queue.max_time_s,
        idle_limit_s=None if spec.idle_limit_s else queue.idle_limit_s,
        image=None if spec.runtime.image else queue.image,
    )
    spec = with_defaults(spec, defaults)
    check_within_quota(queue, spec.request)
    _check_time(queue, spec)
    if spec.request.worker and state.workers:
        state.worker(spec.request.worker)
    check_possible(spec.request, state.possible_workers(queue.id))
    for name in spec.secrets:
        find_secret(state, user, name)
    return Admission(queue.id, spec, defaults, overrides)


def readmit(
    state: State, moves: Iterable[tuple[Job, Queue]], verb: str, more: Overrides | None = None
) -> Sequence[Admission]:
    """Admits jobs that exist, with any `more` overrides. Changes nothing: see `accept`."""
    known: dict[tuple[int, int, str], Admission] = {}  # A sweep's jobs are mostly alike.
    admissions = []
    for job, queue in moves:
        overrides = {**(job.overrides or {}), **(more or {})} or None
        if (key := (job.submission.id, queue.id, repr(overrides))) not in known:
            try:
                known[key] = admit(state, job.user, job.submission.spec, queue, overrides)
            except Refused as error:
                raise Refused(f"Job {job.id} cannot be {verb}. {error}") from None
        admissions.append(known[key])
    return admissions


def accept(job: Job, admission: Admission) -> None:
    """Puts the job in the queue that admitted it, with its new spec. Call it inside `editing`."""
    if (job.queue_id, job.spec) != (admission.queue_id, admission.spec):
        job.revision += 1
    job.request = _with_changes(job.request, job.spec.request, admission.spec.request)
    job.queue_id, job.spec = admission.queue_id, admission.spec
    job.defaults, job.overrides = admission.defaults, admission.overrides


def _with_changes(request: Request, old: Request, new: Request) -> Request:
    """Keeps what Stoker has learned of the job, such as its VRAM, unless that is what changed."""
    if request == old:
        return new
    changed = (name for name in Request.__slots__ if getattr(old, name) != getattr(new, name))
    return replace(request, **{name: getattr(new, name) for name in changed})


def _check_time(queue: Queue, spec: Spec) -> None:
    if queue.max_time_s and (limit := spec.time_limit_s) and limit > queue.max_time_s:
        raise Refused(
            f"The job asks for {format_duration(limit)}, and the queue {queue.name!r} allows at "
            f"most {format_duration(queue.max_time_s)}. Submit it with a shorter --time, or use "
            "another queue."
        )
