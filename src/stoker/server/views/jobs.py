"""Jobs as the API shows them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from stoker.engine.changes import Event
from stoker.engine.estimates import estimate_start
from stoker.engine.state import State
from stoker.engine.waits import Explainer
from stoker.logs.signs import read_progress
from stoker.model import advice
from stoker.model.jobs import Attempt, Job, Outcome
from stoker.model.reasons import Code, Reason
from stoker.model.specs import Request, Spec, Workspace
from stoker.model.usage import Load, Progress, Usage
from stoker.protocol.views import (
    AttemptView,
    EventView,
    JobView,
    LoadView,
    ProgressView,
    ReasonView,
    RequestView,
    UsageView,
    WorkspaceView,
)

_WAITS_FOR_ROOM = (
    Code.GPUS_BUSY,
    Code.VRAM,
    Code.CPUS,
    Code.MEMORY,
    Code.RESERVED,
    Code.POOL_LIMIT,
)


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def job_views(state: State, jobs: Iterable[Job], logs: Path) -> list[JobView]:
    explainer = Explainer(state)
    return [_job_view(state, job, explainer.reason(job), _progress(job, logs)) for job in jobs]


def request_view(spec: Spec, request: Request) -> RequestView:
    return RequestView(
        gpus=request.gpus,
        gpu_model=request.gpu_model,
        min_vram_bytes=request.min_vram_bytes,
        vram_bytes=request.vram_bytes,
        vram_auto=spec.vram_auto,
        idle_limit_s=spec.idle_limit_s,
        cpus=request.cpus,
        memory_bytes=request.memory_bytes,
        time_limit_s=spec.time_limit_s,
        grace_s=spec.grace_s,
        retries=spec.retries,
        after=list(spec.after),
        after_any=list(spec.after_any),
        labels=dict(request.labels),
        image=spec.runtime.image,
        setup=spec.setup,
        secrets=list(spec.secrets),
        keep=list(spec.keep),
        on_lost=spec.on_lost,
    )


def workspace_view(workspace: Workspace) -> WorkspaceView:
    return WorkspaceView(
        kind=workspace.kind,
        digest=workspace.digest,
        git_url=workspace.git_url,
        git_commit=workspace.git_commit,
    )


def with_estimate(state: State, view: JobView) -> JobView:
    """Only a job that waits for room has one."""
    reason = view["reason"]
    if reason and reason["code"] in _WAITS_FOR_ROOM:
        estimate = estimate_start(state, state.job(view["id"]))
        reason["message"] += f"\n{estimate.sentence}"
        if estimate.wait_s is not None:
            view["estimated_start_at"] = timestamp(state.now + estimate.wait_s)
    return view


def attempt_view(attempt: Attempt) -> AttemptView:
    outcome = attempt.outcome or Outcome()
    return AttemptView(
        number=attempt.number,
        worker=attempt.worker,
        gpus=list(attempt.gpu_indices),
        vram_booked_bytes=attempt.vram_bytes,
        started_at=_optional_timestamp(attempt.started_at),
        ended_at=_optional_timestamp(attempt.ended_at),
        exit_code=outcome.exit_code,
        reason=_reason_view(outcome.reason),
        usage=_usage_view(attempt.usage),
    )


def event_view(event: Event) -> EventView:
    return EventView(at=timestamp(event.at), text=event.text)


def _job_view(state: State, job: Job, reason: Reason | None, progress: Progress | None) -> JobView:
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
        request=request_view(job.spec, job.request),
        state=job.state.value,
        reason=_reason_view(reason),
        exit_code=outcome.exit_code,
        signal=outcome.signal,
        attempts=job.attempts,
        worker=attempt.worker if attempt else None,
        gpus=list(attempt.gpu_indices) if attempt else [],
        pid=attempt.pid if attempt else None,
        enforcement=attempt.enforcement if attempt else None,
        submitted_at=timestamp(submission.submitted_at),
        started_at=_optional_timestamp(attempt.started_at if attempt else None),
        ended_at=_optional_timestamp(job.ended_at),
        cost=_cost(job, state.now),
        usage=_usage_view(attempt.usage if attempt else Usage()),
        vram_booked_bytes=attempt.vram_bytes if attempt else None,
        load=_load_view((attempt and attempt.load) or Load()),
        progress=ProgressView(
            iteration=progress.iteration, total=progress.total, metrics=dict(progress.metrics or ())
        )
        if progress
        else None,
        report=advice.report(attempt) if attempt else None,
        advice=advice.advise(job.spec, attempt, state.now) if attempt else [],
        estimated_start_at=None,
    )


def _cost(job: Job, now: float) -> float | None:
    live = job.attempt.cost(0, now) if job.attempt and not job.attempt.outcome else None
    return None if live is None and job.cost is None else round((live or 0) + (job.cost or 0), 6)


def _progress(job: Job, logs: Path) -> Progress | None:
    """A running job's is read from its log on demand, so that it costs nothing otherwise."""
    attempt = job.attempt
    if attempt is None or attempt.outcome:
        return attempt.usage.progress if attempt else None
    return read_progress(logs / str(job.id) / str(attempt.number))


def _load_view(load: Load) -> LoadView:
    return LoadView(
        vram_bytes=max((size for size in load.vram_bytes if size is not None), default=None),
        gpu_util=load.gpu_util,
        cpus=load.cpus,
        memory_bytes=load.memory_bytes,
        idle_s=load.idle_s,
    )


def _reason_view(reason: Reason | None) -> ReasonView | None:
    return ReasonView(code=reason.code.value, message=reason.message) if reason else None


def _usage_view(usage: Usage) -> UsageView:
    return UsageView(
        vram_peak_bytes=usage.vram_peak_bytes,
        gpu_util_mean=usage.gpu_util_mean,
        memory_peak_bytes=usage.memory_peak_bytes,
        cpu_seconds=usage.cpu_seconds,
        gpus_used=usage.gpus_used,
        stray_gpus=list(usage.stray_gpus) or None,
    )


def _optional_timestamp(at: float | None) -> str | None:
    return None if at is None else timestamp(at)
