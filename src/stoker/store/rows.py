"""The model as rows, and back."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any, TypeVar

from stoker.engine.changes import Event
from stoker.model import sweeps
from stoker.model.access import Role, Token, Use
from stoker.model.accounting import UsageRecord
from stoker.model.attempts import Attempt, Gang, Outcome
from stoker.model.codec import decode, encode
from stoker.model.jobs import NO_DEFAULTS, Defaults, Job, JobState, Overrides, Submission
from stoker.model.machines import Machine
from stoker.model.overrides import with_defaults, with_overrides
from stoker.model.pauses import NOTHING_YIELDED, Pause, Span, Yielded
from stoker.model.placements import Placement, Stop
from stoker.model.pools import Lease, Stage
from stoker.model.queues import Queue
from stoker.model.reasons import Reason
from stoker.model.specs import Environment, Request, Spec
from stoker.model.timeline import Point, Timeline
from stoker.model.usage import Usage
from stoker.model.workers import Worker

T = TypeVar("T")
Values = dict[str, Any]

_SEARCHED_LENGTH = 2000
_PLAIN_JOB_FIELDS = (
    "id", "queue_id", "priority", "rank", "array_index", "attempts", "offers", "retries_used",
    "requeues_used", "ended_at", "outgrew_guess", "last_worker", "cost",
    "size", "index_step", "revision", "continues_used", "pledged_to",
)  # fmt: skip
_PLAIN_ATTEMPT_FIELDS = (
    "id",
    "job_id",
    "number",
    "assigned_at",
    "started_at",
    "ended_at",
    "seen_at",
    "paused_from_s",
)
_PLAIN_PLACEMENT_FIELDS = (
    "id", "worker", "pid", "enforcement", "vram_bytes", "card_bytes", "pool_id", "hourly_cost",
    "millicpus", "memory_bytes", "pause_orders", "short_s", "is_released",
)  # fmt: skip
_LISTS_OF_A_QUEUE = ("former_names", "users", "projects")
_PLAIN_SUBMISSION_FIELDS = ("id", "size", "key", "user", "submitted_at")


def queue_row(queue: Queue) -> Values:
    values = asdict(queue)
    lists = {f"{name}_json": encode(values.pop(name)) for name in _LISTS_OF_A_QUEUE}
    return values | lists


def to_queue(row: Values) -> Queue:
    values = dict(row)
    for name in _LISTS_OF_A_QUEUE:
        values[name] = tuple(json.loads(values.pop(f"{name}_json")))
    return Queue(**values)


def lease_row(lease: Lease) -> Values:
    return {
        "id": lease.id,
        "ended_at": lease.ended_at if lease.stage is Stage.GONE else None,
        "lease_json": encode(lease),
    }


def token_row(token: Token) -> Values:
    return asdict(token) | {"role": token.role.value, "use": token.use.value}


def to_token(row: Values) -> Token:
    return Token(**{**row, "role": Role(row["role"]), "use": Use(row["use"])})


def worker_row(worker: Worker) -> Values:
    return {
        "name": worker.name,
        "machine_json": encode(worker.machine.without_readings()),
        "draining": worker.draining,
        "drained_gpus_json": encode(sorted(worker.drained_gpus)),
        "drain_reasons_json": encode(worker.drain_reasons),
        "quarantine_json": encode(worker.quarantine),
        "kept_queues_json": encode(worker.kept_queues),
        "last_seen_at": worker.last_seen_at,
        "owner": worker.owner,
        "forgotten": worker.forgotten,
    }


def to_worker(row: Values) -> Worker:
    return Worker(
        name=row["name"],
        machine=decode(Machine, row["machine_json"]),
        draining=row["draining"],
        drained_gpus=set(json.loads(row["drained_gpus_json"])),
        drain_reasons=json.loads(row["drain_reasons_json"]),
        quarantine=json.loads(row["quarantine_json"]),
        kept_queues=json.loads(row["kept_queues_json"]),
        last_seen_at=row["last_seen_at"],
        owner=row["owner"],
    )


def environment_row(environment: Environment) -> Values:
    return {"digest": environment.digest, "variables_json": encode(environment)}


def to_environment(row: Values) -> Environment:
    return decode(Environment, row["variables_json"])


def submission_row(submission: Submission) -> Values:
    spec = submission.spec
    command = () if spec.sweep == "lines" else spec.command  # That is only its first job's.
    return {name: getattr(submission, name) for name in _PLAIN_SUBMISSION_FIELDS} | {
        "spec_json": encode(submission.spec),
        "words": _searchable(" ".join([spec.name, *command])),
        "environment_digest": submission.environment.digest,
    }


def _searchable(text: str) -> str:
    return text[:_SEARCHED_LENGTH].lower().encode(errors="replace").decode()


def _words_of(job: Job) -> str | None:
    words = job.parameters and _own_words(job.submission.spec, job.parameters)
    if job.overrides and "name" in job.overrides:
        return _searchable(f"{job.name} {words or ''}")
    return words or None


def _own_words(spec: Spec, values: dict[str, str]) -> str:
    if spec.sweep == "lines":
        return _searchable(values[sweeps.LINE])
    filled = sweeps.fill(_with_placeholders(spec.name, spec.command), values)
    return _searchable(" ".join([filled, *map("=".join, values.items())]))


@lru_cache(maxsize=16)
def _with_placeholders(name: str, command: tuple[str, ...]) -> str:
    words = " ".join([name, *command]).split()
    return " ".join(word for word in words if "{" in word or "}" in word)


def to_submission(row: Values, environment: Environment) -> Submission:
    return Submission(
        id=row["id"],
        size=row["size"],
        key=row["key"],
        submitted_at=row["submitted_at"],
        user=sys.intern(row["user"]),
        spec=decode(Spec, row["spec_json"]),
        environment=environment,
    )


def job_row(job: Job) -> Values:
    is_as_asked = job.request is job.spec.request or job.request == job.spec.request
    return {name: getattr(job, name) for name in _PLAIN_JOB_FIELDS} | {
        "submission_id": job.submission.id,
        "state": job.state.value,
        "cancel_requested": job.cancel_requested,
        "attempt_id": job.attempt.id if job.attempt else None,
        "request_json": None if is_as_asked else encode(job.request),
        "overrides_json": _encode_optional(job.overrides),
        "defaults_json": None if job.defaults == NO_DEFAULTS else encode(job.defaults),
        "yielded_json": None if job.yielded == NOTHING_YIELDED else encode(job.yielded),
        "parameters_json": _encode_optional(job.parameters),
        "words": _words_of(job),
        "queued_at": job.queued_at,
        "reason_json": _encode_optional(job.reason),
    }


def to_job(row: Values, submission: Submission, attempt: Attempt | None) -> Job:
    spec, overrides, defaults = submission.spec, None, NO_DEFAULTS
    if row["overrides_json"] or row["defaults_json"]:
        spec, overrides, defaults = _own_spec(spec, row["overrides_json"], row["defaults_json"])
    return Job(  # Field by field, which loads a long queue markedly faster than `**` does.
        id=row["id"],
        size=row["size"],
        revision=row["revision"],
        queue_id=row["queue_id"],
        priority=row["priority"],
        rank=row["rank"],
        outgrew_guess=row["outgrew_guess"],
        array_index=row["array_index"],
        index_step=row["index_step"],
        attempts=row["attempts"],
        offers=row["offers"],
        retries_used=row["retries_used"],
        requeues_used=row["requeues_used"],
        continues_used=row["continues_used"],
        yielded=_decode_optional(Yielded, row["yielded_json"]) or NOTHING_YIELDED,
        pledged_to=row["pledged_to"],
        cost=row["cost"],
        last_worker=row["last_worker"],
        ended_at=row["ended_at"],
        submission=submission,
        spec=spec,
        overrides=overrides,
        defaults=defaults,
        state=JobState(row["state"]),
        request=_decode_optional(Request, row["request_json"]) or spec.request,
        queued_at=submission.submitted_at if row["queued_at"] is None else row["queued_at"],
        attempt=attempt,
        parameters=row["parameters_json"] and json.loads(row["parameters_json"]),
        reason=_decode_optional(Reason, row["reason_json"]),
    )


@lru_cache(maxsize=16)  # The jobs of a sweep then share one.
def _own_spec(
    asked: Spec, overrides_json: str | None, defaults_json: str | None
) -> tuple[Spec, Overrides | None, Defaults]:
    overrides = json.loads(overrides_json or "null")
    defaults = _decode_optional(Defaults, defaults_json) or NO_DEFAULTS
    return with_defaults(with_overrides(asked, overrides), defaults), overrides, defaults


def event_row(event: Event) -> Values:
    return {"at": event.at, "job_id": event.job_id, "text": event.text, "size": event.size}


def usage_row(record: UsageRecord) -> Values:
    values = {name: getattr(record, name) for name in record.__slots__}
    timeline, pauses = values.pop("timeline"), values.pop("pauses")
    return values | {
        "timeline_json": encode(timeline) if len(timeline) > 1 else None,
        "pauses_json": _encode_optional(pauses or None),
    }


def to_usage_record(row: Mapping[Any, Any]) -> UsageRecord:
    values = dict(row)
    timeline, pauses = values.pop("timeline_json"), values.pop("pauses_json")
    return UsageRecord(timeline=_to_timeline(timeline), pauses=_to_spans(pauses), **values)


def _to_spans(text: str | None) -> list[Span]:
    return list(map(Span._make, json.loads(text))) if text else []


def _to_timeline(text: str | None) -> Timeline:
    return list(map(Point._make, json.loads(text))) if text else []


def attempt_row(attempt: Attempt) -> Values:
    first, others = attempt.first, [replace(one, load=None) for one in attempt.placements[1:]]
    return {
        **{name: getattr(first, name) for name in _PLAIN_PLACEMENT_FIELDS},
        **{name: getattr(attempt, name) for name in _PLAIN_ATTEMPT_FIELDS},
        "gpu_uuids_json": encode(first.gpu_uuids),
        "gpu_indices_json": encode(first.gpu_indices),
        "stop_json": _encode_optional(first.stop),
        "pause_json": _encode_optional(first.pause),
        "pauses_json": _encode_optional(attempt.pauses or None),
        "other_placements_json": _encode_optional(others or None),
        "gang_json": _encode_optional(attempt.gang),
        "outcome_json": _encode_optional(attempt.outcome),
        "usage_json": encode(attempt.usage),
        "timeline_json": _encode_optional(attempt.timeline or None),
    }


def to_attempt(row: Values) -> Attempt:
    first = Placement(
        **{name: row[name] for name in _PLAIN_PLACEMENT_FIELDS},
        gpu_uuids=tuple(json.loads(row["gpu_uuids_json"])),
        gpu_indices=tuple(json.loads(row["gpu_indices_json"])),
        stop=_decode_optional(Stop, row["stop_json"]),
        pause=_decode_optional(Pause, row["pause_json"]),
    )
    others = _decode_optional(list[Placement], row["other_placements_json"]) or ()
    return Attempt(
        **{name: row[name] for name in _PLAIN_ATTEMPT_FIELDS},
        placements=(first, *others),
        gang=_decode_optional(Gang, row["gang_json"]),
        outcome=_decode_optional(Outcome, row["outcome_json"]),
        usage=decode(Usage, row["usage_json"]),
        timeline=_to_timeline(row["timeline_json"]),
        pauses=_to_spans(row["pauses_json"]),
    )


def _encode_optional(value: object) -> str | None:
    return None if value is None else encode(value)


def _decode_optional(kind: type[T], text: str | None) -> T | None:
    return None if text is None else decode(kind, text)
