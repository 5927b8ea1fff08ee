"""Jobs in words."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from stoker.model.jobs import JobState
from stoker.model.shells import OWN_SHELL
from stoker.model.specs import OPTIONS
from stoker.model.units import format_duration, format_size
from stoker.model.words import about_job, count, listing, numbered, printable

if TYPE_CHECKING:
    from stoker.protocol.views import (
        AttemptView,
        JobView,
        ProgressView,
        RequestView,
        UsageView,
        WorkspaceView,
    )

_SIGKILL = 9
_STOPS_WITH_GRACE = ("cancelled", "time_limit", "idle_gpu", "idle_terminal")
_WAYS = {"pause": "paused", "requeue": "requeued", "any": "paused or requeued"}
_WAYS_WITH_NODES = {"requeue": "requeued", "any": "requeued"}


def seconds_since_epoch(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def local_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"


def local_moment(at: float) -> str:
    """With its zone, since the job's submitter may be in another."""
    return f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def running_time(run: JobView | AttemptView) -> str | None:
    if run["started_at"] is None:
        return None
    if (ran_s := run.get("ran_s")) is not None:  # An older server does not say.
        return format_duration(ran_s)
    end = seconds_since_epoch(run["ended_at"]) if run["ended_at"] else time.time()
    return format_duration(end - seconds_since_epoch(run["started_at"]))


def display_name(job: JobView) -> str:
    return job["name"] if job["array_index"] is None else f"{job['name']}[{job['array_index']}]"


def describe_command(command: list[str]) -> str:
    if tuple(command) == OWN_SHELL:
        return "its user's shell"
    return printable(command[0] if len(command) == 1 else shlex.join(command))


def describe_place(run: JobView | AttemptView) -> str:
    if len(placements := run.get("placements", [])) > 1:  # An older server does not say.
        return f"{len(placements)} nodes ({listing([one['worker'] for one in placements])})"
    gpus = f"{numbered('GPU', run['gpus'])} of " if run["gpus"] else ""
    return f"{gpus}{run['worker']}"


def describe_state(job: JobView) -> str:
    """What `why` prints."""
    if left := job.get("left_running"):  # An older server does not say.
        return (
            f"{_describe_state(job)}\nIts command exited first, so these were ended unfinished: "
            f"{', '.join(left)}.\nIf they were its work, leave out the `&`, or end with `wait`."
        )
    if job["signal"] == _SIGKILL and job["reason"] and job["reason"]["code"] in _STOPS_WITH_GRACE:
        grace = format_duration(job["request"]["grace_s"])
        return (
            f"{_describe_state(job)}\nIt was killed at the end of its grace of {grace}. "
            "If it was saving, raise --grace."
        )
    return _describe_state(job)


def _describe_state(job: JobView) -> str:
    if job["reason"]:
        return about_job(job["id"], job["reason"]["message"])
    took = running_time(job)
    if job["state"] == "succeeded":
        return (
            f"Job {job['id']} succeeded{f' after {took}' if took else ''}: it exited with code 0."
        )
    if job["state"] == "running":
        silent_s = job.get("silent_s")  # An older server does not say.
        which = "One of them" if len(job.get("placements", [])) > 1 else "That worker"
        doubt = f" {which} has been silent for {format_duration(silent_s)}." if silent_s else ""
        turns = f" {text}." if (text := describe_turns(job)) else ""
        return (
            f"Job {job['id']} has been running for {took} on {describe_place(job)}.{doubt}{turns}"
        )
    if job["state"] == "stopping":
        grace = format_duration(job["request"]["grace_s"])
        cause = f", to give way to job {other}" if (other := job.get("gave_way_to")) else ""
        after = f"What is left of it {grace} after SIGTERM is killed."
        return f"Job {job['id']} is stopping{cause}. {after}"
    return f"Job {job['id']} is {job['state']} on {describe_place(job)}."


def describe_turns(job: JobView) -> str | None:
    """Who gives way to whom, for a job that is not waiting. An older server does not say."""
    if other := job.get("gave_way_to"):
        return f"It is giving way to job {other}"
    if lender := job.get("borrowed_from"):
        return f"It has borrowed the GPU of job {lender}, which may take it back"
    if job.get("pause"):
        return "It is being paused"
    return f"{numbered('Job', others)} gave way to it" if (others := job.get("made_way")) else None


def describe_request(request: RequestView) -> str:
    model, least = request["gpu_model"], request["min_vram_bytes"]
    gpus = (
        count(request["gpus"], f"{model} GPU" if model else "GPU") if request["gpus"] else "no GPU"
    )
    parts = [f"{gpus} of at least {format_size(least)}" if least else gpus]
    if request["vram_bytes"] or request["vram_auto"]:
        share = format_size(request["vram_bytes"]) if request["vram_bytes"] else "all"
        parts.append(f"{share} of each one's VRAM{' (auto)' if request['vram_auto'] else ''}")
    if request["cpus"]:
        parts.append(count(request["cpus"], "CPU"))
    if request["memory_bytes"]:
        parts.append(f"{format_size(request['memory_bytes'])} of memory")
    if (nodes := request.get("nodes") or 1) > 1:  # An older server does not say.
        parts = [f"{nodes} nodes, each with {listing(parts)}"]
    return printable(", ".join([*parts, *_conditions(request), *_newer_conditions(request)]))


def _conditions(request: RequestView) -> list[str]:
    parts = []
    if request["time_limit_s"]:
        parts.append(f"up to {format_duration(request['time_limit_s'])}")
    if request["idle_limit_s"] and request["gpus"]:
        parts.append(f"idle for up to {format_duration(request['idle_limit_s'])}")
    if request["retries"]:
        parts.append(f"up to {request['retries'] + 1} attempts")
    if worker := request.get("worker"):  # An older server does not say.
        parts.append(f"the worker {worker}")
    if request["labels"]:
        parts.append(f"a worker with {','.join(map('='.join, request['labels'].items()))}")
    if request["on_lost"] == "requeue":
        parts.append("a requeue if its worker falls silent")
    if request["after"]:
        parts.append(f"after the success of {numbered('job', request['after'])}")
    if request["after_any"]:
        parts.append(f"after the end of {numbered('job', request['after_any'])}")
    return parts


def _newer_conditions(request: RequestView) -> Iterator[str]:
    """An older server says none of these."""
    if signal := request.get("warning_signal"):
        yield f"SIG{signal} {format_duration(request['warning_s'])} before its limit"
    if request.get("on_idle") == "pause" and request["gpus"]:
        yield "lending its GPU when idle"
    ways = _WAYS if (request.get("nodes") or 1) == 1 else _WAYS_WITH_NODES
    if way := ways.get(request.get("preempt") or ""):
        yield f"may be {way} for more urgent work"
    if continues := request.get("continues"):
        yield f"up to {count(continues, 'continuation')}"
    if begin_at := request.get("begin_at"):
        yield f"not before {local_moment(begin_at)}"
    if request.get("pty"):
        limit = format_duration(request["detached_limit_s"])
        yield f"a terminal, detached and idle for up to {limit}"


def describe_code(workspace: WorkspaceView, request: RequestView) -> list[tuple[str, str | None]]:
    sources = {
        "snapshot": f"a snapshot of the folder {(workspace['digest'] or '')[:12]}".strip(),
        "git": f"{workspace['git_url']} at {workspace['git_commit']}",
    }
    return [
        ("Code", sources.get(workspace["kind"])),
        ("Image", request["image"]),
        *_labelled_options(request),
    ]


def _labelled_options(request: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """A row for each option that has a label and is set. An older server may not send them all."""
    for option in OPTIONS:
        value = request.get(option.name, option.default)
        if option.label and value not in (option.default, []):
            yield option.label, _describe_value(option.name, value)


def _describe_value(name: str, value: Any) -> str:
    """A field's name ends with its unit."""
    if name.endswith("_s"):
        return format_duration(value)
    if name.endswith("_bytes"):
        return format_size(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def describe_usage(usage: UsageView) -> str | None:
    parts = []
    if usage["cpu_seconds"] is not None:
        parts.append(f"{format_duration(usage['cpu_seconds'])} of CPU time")
    if usage["memory_peak_bytes"] is not None:
        parts.append(f"peak memory {format_size(usage['memory_peak_bytes'])}")
    return ", ".join(parts) or None


def describe_cards(usage: UsageView) -> str | None:
    """What the driver measures only for whole cards. An older server says none of it."""
    parts = []
    if (sms := usage.get("sm_activity_mean")) is not None:
        parts.append(f"SMs {sms:.0f}% active")
    if (tensor := usage.get("tensor_activity_mean")) is not None:
        parts.append(f"tensor cores {tensor:.0f}%")
    if joules := usage.get("energy_j"):
        parts.append(f"{joules / 3.6e6:,.2f} kWh" if joules >= 3.6e6 else f"{joules / 3600:.3g} Wh")
    whose = " (of whole cards, which it shared)" if parts and usage.get("shared_cards") else ""
    return ", ".join(parts) + whose or None


def describe_progress(progress: ProgressView | None) -> str | None:
    if progress is None:
        return None
    done, total = progress["iteration"], progress["total"]
    steps = f"{done:,}/{total:,} ({done / total:.0%})" if total else f"{done:,}"
    figures = (
        f"{name}={'nan' if n is None else f'{n:.4g}'}" for name, n in progress["metrics"].items()
    )
    return " ".join([steps, *figures])


def describe_figure(value: float, unit: str) -> str:
    if unit in ("bytes", "bytes/s"):
        return format_size(value) + unit.removeprefix("bytes")
    if unit == "s":
        return format_duration(value)
    number = f"{value:,.0f}" if abs(value) >= 10 else f"{round(value, 2):g}"
    if unit in ("workers", "jobs", "cores", "machines"):
        return number
    return f"{number}{unit}" if unit in ("%", "°C", "") else f"{number} {unit}"


def describe_states(states: dict[str, int]) -> str:
    return ", ".join(f"{states[state]:,} {state}" for state in JobState if state in states)
