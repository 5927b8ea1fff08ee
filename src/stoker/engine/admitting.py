"""Admitting a job to a queue. Submit, retry, move and update all go through `admit`."""

from dataclasses import dataclass, replace

from stoker.engine.access import find_secret
from stoker.engine.projects import check_access, check_within_project
from stoker.engine.state import State
from stoker.errors import Forbidden, NotFound, Refused
from stoker.model.jobs import Defaults, Overrides
from stoker.model.overrides import with_defaults, with_overrides
from stoker.model.pauses import DEFAULT_LEND_AFTER_S
from stoker.model.queues import Queue
from stoker.model.specs import Spec
from stoker.model.units import format_duration
from stoker.model.words import count, listing
from stoker.scheduling.admission import check_possible, check_within
from stoker.scheduling.gangs import could_ever_start
from stoker.scheduling.preemption.consent import allows_displacing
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
    admission = admit_to_go_on(asked, queue, overrides)
    request = admission.spec.request
    check_access(state, user, admission.spec, queue)
    check_within_quota(queue, request)
    if request.worker and state.workers:
        state.worker(request.worker)
    check_within(request, state.possible_workers(queue.id))
    check_possible(request, state.possible_workers(queue.id, request.node_count))
    is_firm = not (allows_displacing(admission.spec) or admission.spec.reservation)
    check_within_project(state, admission.spec, is_firm)
    _check_reservation(state, user, admission.spec)
    for name in admission.spec.secrets:
        find_secret(state, user, name)
    return admission


def admit_to_go_on(asked: Spec, queue: Queue, overrides: Overrides | None) -> Admission:
    """The part of `admit` that holds for a job that has its place on a worker already."""
    spec = with_overrides(asked, overrides)
    lend_after_s = DEFAULT_LEND_AFTER_S if spec.on_idle == "pause" else None
    defaults = Defaults(
        time_limit_s=None if spec.time_limit_s else queue.default_time_s or queue.max_time_s,
        idle_limit_s=None if spec.idle_limit_s else queue.idle_limit_s or lend_after_s,
        preempt=None if spec.preempt else queue.preempt,
        image=None if spec.runtime.image else queue.image,
    )
    spec = with_defaults(spec, defaults)
    _check_time(queue, spec)
    _check_warning(spec)
    _check_nodes(spec)
    return Admission(queue.id, spec, defaults, overrides)


def _check_reservation(state: State, user: str, spec: Spec) -> None:
    if spec.reservation is None:
        return
    one, advice = state.reservations.get(spec.reservation), "Use another, or --reservation none."
    if one is None:
        raise NotFound(f"There is no reservation named {spec.reservation!r}. {advice}")
    if one.lapsed_at is not None:
        raise Refused(f"The reservation {one.name} has lapsed, as it was unused. {advice}")
    if not one.is_for(user, spec.project, spec.reservation):
        who = one.holder if one.user or one.project else f"maintenance, by {one.maker}"
        raise Forbidden(f"The reservation {one.name} is for {who}, and this job is not.")
    if state.workers.keys().isdisjoint(one.gpus):
        raise Refused(f"The reservation {one.name} has lost its workers. {advice}")
    workers = (state.workers[name] for name in one.gpus if name in state.workers)
    if not could_ever_start(replace(spec.request, only_gpus=one.uuids), workers):
        has = listing([f"{count(len(uuids), 'GPU')} on {w}" for w, uuids in one.gpus.items()])
        raise Refused(f"The job does not fit in the reservation {one.name}, which has {has}.")


def _check_time(queue: Queue, spec: Spec) -> None:
    if queue.max_time_s and (limit := spec.time_limit_s) and limit > queue.max_time_s:
        raise Refused(
            f"The job asks for {format_duration(limit)}, and the queue {queue.name!r} allows at "
            f"most {format_duration(queue.max_time_s)}. Submit it with a shorter --time, or use "
            "another queue."
        )


def _check_warning(spec: Spec) -> None:
    if spec.warning_signal and spec.warning_s >= (spec.time_limit_s or 0):
        before = format_duration(spec.warning_s)
        raise Refused(
            f"Its --signal comes {before} before the limit, so it needs a --time of over {before}."
        )
    if spec.continues and not spec.time_limit_s:
        raise Refused("Its --continue acts at the time limit, so it needs a --time.")


def _check_nodes(spec: Spec) -> None:
    if not spec.request.is_gang:
        return
    if spec.pty:
        raise Refused(
            "A job on several nodes has no terminal. Leave out --pty, and get a shell on any of "
            "them with: stoker enter ID --rank N"
        )
    if spec.on_idle == "pause":
        raise Refused("A job on several nodes is never paused. Leave out --on-idle pause.")
    if spec.request.worker:
        raise Refused("--worker names one worker, and the job needs several. Use --label.")
