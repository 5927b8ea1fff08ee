"""Jobs as the API shows them."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from stoker.engine.changes import Event
from stoker.engine.estimates import estimate_start
from stoker.engine.pause_waits import awaits_others
from stoker.engine.preempting import lender_of
from stoker.engine.state import State
from stoker.engine.waits import Explainer
from stoker.logs.signs import read_progress
from stoker.model import advice
from stoker.model.access import Caller
from stoker.model.attempts import Attempt, Outcome
from stoker.model.ids import NO_IDS
from stoker.model.jobs import ACTIVE, FINISHED, Job
from stoker.model.options import Option
from stoker.model.pauses import Pause
from stoker.model.placements import Placement
from stoker.model.reasons import Code, Reason
from stoker.model.specs import REQUEST_OPTIONS, SPEC_OPTIONS, Request, Spec, Workspace
from stoker.model.totals import total_load
from stoker.model.usage import Load, Progress, Usage
from stoker.protocol.options import OptionsView
from stoker.protocol.views import (
    AttemptView,
    EventView,
    JobView,
    LoadView,
    PauseView,
    PlacementView,
    ProgressView,
    ReasonView,
    RequestView,
    UsageView,
    WorkspaceView,
)

_REQUESTS_REMEMBERED, _JOBS_PER_EXPLAINER = 8, 500
_NO_LOAD = Load()
_WAITS_FOR_ROOM = (
    Code.GPUS_BUSY,
    Code.VRAM,
    Code.CPUS,
    Code.MEMORY,
    Code.RESERVED,
    Code.POOL_LIMIT,
    Code.QUOTA,
)


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


class JobViews:
    """Describes many jobs, and works out only once what they share."""

    def __init__(self, state: State, logs: Path, reader: Caller, brief: bool = False) -> None:
        """A `brief` view has no `after` or `after_any`, which may each be 100,000 long."""
        self._state, self._logs, self._reader, self._brief = state, logs, reader, brief
        self._explainer, self._described = Explainer(state), 0
        # By the identity of a spec, which is kept so that no other can take its place.
        self._requests: dict[tuple[int, Request], tuple[Spec, RequestView]] = {}

    def of(self, job: Job) -> JobView:
        """Members of a submission get the same `request` object, so do not change it."""
        self._described += 1
        if self._described % _JOBS_PER_EXPLAINER == 0:  # Its answers pile up, and grow stale.
            self._explainer = Explainer(self._state)
        reason = reason_view(self._explainer.reason(job), self._reader.speaks_for(job.user))
        view = _job_view(self._state, job, reason, self._request_of(job))
        if job.state in ACTIVE:
            folder = self._logs / str(job.id) / str(job.attempts)
            view["progress"] = progress_view(read_progress(folder))
        return view

    def with_estimate(self, job: Job) -> JobView:
        """Adds when the job may start, if it waits for room."""
        view = self.of(job)
        if (
            (reason := view["reason"])
            and reason["code"] in _WAITS_FOR_ROOM
            and not view["made_way"]
        ):
            estimate = estimate_start(self._state, job)
            reason["message"] += f"\n{estimate.sentence}"
            if estimate.wait_s is not None:
                view["estimated_start_at"] = timestamp(self._state.now + estimate.wait_s)
        return view

    def _request_of(self, job: Job) -> RequestView:
        spec = shown = job.spec
        if known := self._requests.get(key := (id(spec), job.request)):
            return known[1]
        if len(self._requests) == _REQUESTS_REMEMBERED:
            self._requests.clear()
        if self._brief and (spec.after or spec.after_any):
            shown = replace(spec, after=NO_IDS, after_any=NO_IDS)
        self._requests[key] = spec, (view := request_view(shown, job.request))
        return view


def request_view(spec: Spec, request: Request) -> RequestView:
    options = cast(OptionsView, _shown(request, REQUEST_OPTIONS) | _shown(spec, SPEC_OPTIONS))
    return {
        "gpus": request.gpus,
        **options,
        "preempt": spec.preempt or "never",
        "after": list(spec.after),
        "after_any": list(spec.after_any),
        "labels": dict(request.labels),
        "image": spec.runtime.image,
    }


def _shown(source: Spec | Request, options: Iterable[Option]) -> dict[str, object]:
    return {
        option.name: list(value)
        if isinstance(value := getattr(source, option.name), tuple)
        else value
        for option in options
        if option.shown
    }


def workspace_view(workspace: Workspace) -> WorkspaceView:
    return WorkspaceView(
        kind=workspace.kind,
        digest=workspace.digest,
        git_url=workspace.git_url,
        git_commit=workspace.git_commit,
    )


def attempt_view(attempt: Attempt, now: float, may_read_log: bool) -> AttemptView:
    outcome = attempt.outcome or Outcome()
    return AttemptView(
        number=attempt.number,
        worker=attempt.first.worker,
        gpus=list(attempt.first.gpu_indices),
        placements=list(map(placement_view, attempt.placements)),
        vram_booked_bytes=attempt.first.vram_bytes,
        started_at=_optional_timestamp(attempt.started_at),
        ended_at=_optional_timestamp(attempt.ended_at),
        ran_s=ran_s_of(attempt, now),
        exit_code=outcome.exit_code,
        reason=reason_view(outcome.reason, may_read_log),
        usage=usage_view(attempt.usage),
    )


def event_view(event: Event) -> EventView:
    return EventView(at=timestamp(event.at), text=event.text)


def _job_view(state: State, job: Job, reason: ReasonView | None, request: RequestView) -> JobView:
    submission, attempt = job.submission, job.attempt
    outcome = (attempt and attempt.outcome) or Outcome()
    return JobView(
        id=job.id,
        name=job.name,
        user=submission.user,
        queue=state.queues[job.queue_id].name,
        command=list(job.command),
        folder=job.spec.workspace.path,
        workspace=workspace_view(job.spec.workspace),
        priority=job.priority,
        array_id=None if job.array_index is None else submission.id,
        array_index=job.array_index,
        array_size=None if job.array_index is None else submission.size,
        parameters=job.parameters,
        request=request,
        state=job.state.value,
        reason=reason,
        exit_code=outcome.exit_code,
        signal=outcome.signal,
        left_running=list(outcome.left_running or ()),
        attempts=job.attempts,
        worker=attempt.first.worker if attempt else None,
        gpus=list(attempt.first.gpu_indices) if attempt else [],
        placements=list(map(placement_view, attempt.placements)) if attempt else [],
        pid=attempt.first.pid if attempt else None,
        enforcement=attempt.first.enforcement if attempt else None,
        submitted_at=timestamp(submission.submitted_at),
        started_at=_optional_timestamp(attempt.started_at if attempt else None),
        ended_at=_optional_timestamp(job.ended_at),
        ran_s=ran_s_of(attempt, state.now) if attempt else None,
        paused_s=round(attempt.paused_s(state.now), 3) if attempt else 0.0,
        pause=_pause_view(state, job, job.pause) if job.pause else None,
        pause_refusal=attempt.first.pause_refusal if attempt and not attempt.outcome else None,
        gave_way_to=job.yielded.to_job if job.state not in FINISHED else None,
        borrowed_from=lender.id if (lender := lender_of(state, job)) else None,
        made_way=[other.id for other in state.made_way_for(job.id)],
        silent_s=_silent_s(state, job),
        cost=cost_of(job, state.now),
        usage=usage_view(attempt.usage if attempt else Usage()),
        vram_booked_bytes=attempt.first.vram_bytes if attempt else None,
        load=load_view(_whole_load(state, attempt) if attempt else _NO_LOAD),
        progress=progress_view(attempt.usage.progress if attempt and attempt.outcome else None),
        report=advice.report(attempt) if attempt else None,
        advice=advice.advise(job.spec, attempt, state.now) if attempt else [],
        estimated_start_at=None,
    )


def current_load(state: State, placement: Placement) -> Load:
    """Empty while its worker is silent, since an old sample would pass for a new one."""
    if placement.load and state.workers[placement.worker].is_heard(state.now):
        return placement.load
    return _NO_LOAD


def _whole_load(state: State, attempt: Attempt) -> Load:
    loads = [current_load(state, placement) for placement in attempt.placements]
    return total_load(loads) if attempt.gang else loads[0]


def _silent_s(state: State, job: Job) -> float | None:
    if job.state not in ACTIVE:
        return None
    live = (state.workers[one.worker] for one in job.live_attempt.live_placements)
    return max(filter(None, (worker.silent_s(state.now) for worker in live)), default=None)


def ran_s_of(attempt: Attempt, now: float) -> float | None:
    return None if attempt.started_at is None else round(attempt.ran_s(now), 3)


def _pause_view(state: State, job: Job, pause: Pause) -> PauseView:
    return PauseView(
        step=pause.step.value,
        cause=pause.cause.value,
        wants_back=pause.wants_back,
        awaits_others=awaits_others(state, job),
        parked_bytes=pause.parked_bytes,
    )


def placement_view(placement: Placement) -> PlacementView:
    return {"rank": placement.rank, "worker": placement.worker, "gpus": list(placement.gpu_indices)}


def cost_of(job: Job, now: float) -> float | None:
    live = job.attempt.cost(0, now) if job.attempt and not job.attempt.outcome else None
    return None if live is None and job.cost is None else round((live or 0) + (job.cost or 0), 6)


def progress_view(progress: Progress | None) -> ProgressView | None:
    if progress is None:
        return None
    metrics = dict(progress.metrics or ())
    return ProgressView(iteration=progress.iteration, total=progress.total, metrics=metrics)


def load_view(load: Load) -> LoadView:
    return LoadView(
        vram_bytes=max((size for size in load.vram_bytes if size is not None), default=None),
        gpu_util=load.gpu_util,
        cpus=load.cpus,
        memory_bytes=load.memory_bytes,
        idle_s=load.idle_s,
        power_w=load.power_w,
        sm_activity=load.sm_activity,
        tensor_activity=load.tensor_activity,
    )


def reason_view(reason: Reason | None, may_read_log: bool) -> ReasonView | None:
    if reason is None:
        return None
    lines = reason.message.split("\n")
    lines[1:1] = [f"  Its last error: {reason.quote}"] if reason.quote and may_read_log else []
    return ReasonView(code=reason.code.value, message="\n".join(lines))


def usage_view(usage: Usage) -> UsageView:
    return UsageView(
        vram_peak_bytes=usage.vram_peak_bytes,
        gpu_util_mean=usage.gpu_util_mean,
        memory_peak_bytes=usage.memory_peak_bytes,
        cpu_seconds=usage.cpu_seconds,
        gpus_used=usage.gpus_used,
        stray_gpus=list(usage.stray_gpus) or None,
        energy_j=usage.energy_j,
        sm_activity_mean=usage.sm_activity_mean,
        tensor_activity_mean=usage.tensor_activity_mean,
        shared_cards=None if usage.energy_j is None else usage.shared_cards,
    )


def _optional_timestamp(at: float | None) -> str | None:
    return None if at is None else timestamp(at)
