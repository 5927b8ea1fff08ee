"""gpus, workers, drain, undrain and forget."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from typing import TYPE_CHECKING

from stoker.cli.streams import note, say, say_done, say_json
from stoker.cli.tables import Column, print_table, screen_width
from stoker.client.discovery import connect
from stoker.client.http import quote
from stoker.errors import Refused
from stoker.model.machines import IDLE_WORTH_SAYING_S
from stoker.model.units import GIB, format_duration, format_size
from stoker.model.words import count, numbered

if TYPE_CHECKING:
    from stoker.protocol.views import GpuView, WorkerView

_GPU_COLUMNS = (
    Column("WORKER", least=8),
    Column("GPU", right=True),
    Column("MODEL", least=14, optional=True),
    Column("STATE", is_state=True),
    Column("UTIL", right=True),
    Column("VRAM GiB", right=True),
    Column("IDLE", right=True),
    Column("HELD BY", least=30),
)
_WORKER_COLUMNS = (
    Column("NAME", least=10),
    Column("STATE", is_state=True),
    Column("JOBS", right=True),
    Column("GPUS", least=16),
    Column("CPUS", right=True),
    Column("MEMORY", right=True),
    Column("QUEUES", least=8, optional=True),
    Column("DRIVER", optional=True),
    Column("LABELS", least=10, optional=True),
)


def gpus(args: Namespace) -> int:
    connection = connect(note)
    found: list[GpuView] = connection.get("/gpus")
    machines: list[WorkerView] = connection.get("/workers", fresh=False)
    if args.json:
        say_json(found)
    elif found:
        silent = {worker["name"] for worker in machines if worker.get("silent_s") is not None}
        rows = [_gpu_row(gpu, len(machines) > 1, gpu["worker"] in silent) for gpu in found]
        print_table(_GPU_COLUMNS, rows)
    remarks = [remark for worker in machines for remark in _remarks_on_gpus(worker)]
    for remark in remarks + _remarks_on_sharing(found):
        (note if args.json else say)(remark)
    return 0


def workers(args: Namespace) -> int:
    found: list[WorkerView] = connect(note).get("/workers")
    if args.json:
        say_json(found)
    elif not found:
        note("No worker has connected. Add one with `stoker worker add HOST`.")
    else:
        print_table(_WORKER_COLUMNS, [_worker_row(worker) for worker in found])
        for worker in found:
            if silence := silence_of(worker):
                say(f"{worker['name']}: silent for {silence}")
            if worker["problem"]:
                say(f"{worker['name']}: {worker['problem']}")
            if reason := worker.get("drain_reason"):
                say(f"{worker['name']}: drained: {reason}")
    return 0


def drain(args: Namespace) -> int:
    drained = args.command == "drain"
    name, colon, gpu = args.target.partition(":")
    if not name or (colon and not gpu):
        raise Refused(
            f"{args.target!r} is not WORKER or WORKER:GPU. See `stoker workers` for names."
        )
    body = {"drained": drained, "gpu": gpu or None}
    if drained and args.reason:  # An older server refuses the key.
        body["reason"] = args.reason
    worker: WorkerView = connect(note).request("POST", f"/workers/{quote(name)}/drain", body, True)
    what = f"GPU {gpu} of {name}" if gpu else name
    if args.json:
        say_json(worker)
    elif drained:
        note(f"Drained {what}: what runs there will finish, and nothing new will start.")
    else:
        for text in worker.get("notes", [f"Opened {what} to jobs."]):  # An older server has none.
            note(text)
    return 0


def forget(args: Namespace) -> int:
    worker: WorkerView = connect(note).request("DELETE", f"/workers/{quote(args.name)}")
    message = f"Forgot the worker {args.name}. Any jobs that it had are queued again."
    say_done(args.json, worker, message)
    if worker.get("ssh"):
        note(f"Its folder and any processes stay on {worker['ssh']}.")
    return 0


def gpu_label(gpu: GpuView) -> str:
    return str(gpu["index"]) if gpu["mig_slice"] is None else f"{gpu['index']}.{gpu['mig_slice']}"


def gpu_vram(gpu: GpuView) -> str:
    used, total = gpu["vram_used_bytes"], gpu["vram_total_bytes"]
    return f"{'-' if used is None else f'{used / GIB:.1f}'} / {total / GIB:.1f}" if total else "-"


def gpu_holders(gpu: GpuView, jobs_in_full: bool) -> str:
    """Without what the state already says."""
    prefix = {"outside": "outside Stoker: ", "faulty": "faulty: "}.get(gpu["state"], "")
    holders = [holder.removeprefix(prefix) for holder in gpu["holders"]]
    if jobs_in_full:
        return "; ".join(holders)
    given = [job_id for job_id in gpu["jobs"] if job_id not in gpu["stray_jobs"]]
    ids = [f"{job_id}{' (idle)' if job_id in gpu['idle_jobs'] else ''}" for job_id in given]
    starts = tuple(f"job {job_id} (" for job_id in given)
    others = [holder for holder in holders if not holder.startswith(starts)]
    return "; ".join([numbered("job", ids), *others] if ids else others)


def _gpu_row(gpu: GpuView, show_worker: bool, is_silent: bool) -> tuple[object, ...]:
    idle_s, is_kept = gpu["idle_s"] or 0, gpu["state"] == "free" and gpu.get("reservation")
    return (
        gpu["worker"] if show_worker else None,
        gpu_label(gpu),
        gpu["model"] and gpu["model"].removeprefix("NVIDIA "),
        "unknown" if is_silent else "reserved" if is_kept else gpu["state"],
        "-" if gpu["util"] is None else f"{gpu['util']}%",
        gpu_vram(gpu),
        format_duration(idle_s) if idle_s >= IDLE_WORTH_SAYING_S else None,
        gpu_holders(gpu, jobs_in_full=len(gpu["jobs"]) < 2 or screen_width() is None),
    )


def _remarks_on_sharing(gpus: list[GpuView]) -> list[str]:
    by_obstacle: dict[str, list[str]] = {}
    for gpu in gpus:
        if gpu["unshareable"]:
            by_obstacle.setdefault(gpu["unshareable"], []).append(gpu_label(gpu))
    return [
        f"No sharing of {numbered('GPU', labels)}: {why}." for why, labels in by_obstacle.items()
    ]


def silence_of(worker: WorkerView) -> str | None:
    """Of one that is still connected. An older server does not say."""
    seconds = worker.get("silent_s")
    return format_duration(seconds) if seconds and worker["state"] != "unreachable" else None


def _remarks_on_gpus(worker: WorkerView) -> list[str]:
    name, remarks = worker["name"], []
    if worker["state"] == "unreachable":
        remarks.append(f"{name} is not connected, so this is how its GPUs were last seen.")
    elif silence := silence_of(worker):
        remarks.append(f"{name} has been silent for {silence}, so its GPUs' use is unknown.")
    if worker["problem"] and not worker["driver_version"]:
        remarks.append(f"The GPU driver on {name} is failing. {worker['problem']}")
    elif not worker["gpu_models"]:
        remarks.append(f"{name} offers no GPU.")
    if worker["simulated"]:
        remarks.append(
            f"The GPUs of {name} are simulated. For real ones, start it with --simulate-gpus 0."
        )
    if worker["restriction"]:
        remarks.append(f"{name} is restricted by {worker['restriction']}.")
    return remarks


def describe_gpus(worker: WorkerView) -> str:
    models = Counter(model or "unknown" for model in worker["gpu_models"])
    return ", ".join(f"{number} x {model}" for model, number in models.items()) or count(0, "GPU")


def _worker_row(worker: WorkerView) -> tuple[object, ...]:
    return (
        worker["name"],
        "silent" if silence_of(worker) else worker["state"],
        len(worker["jobs"]),
        describe_gpus(worker),
        f"{worker['cpus']:g}",
        format_size(worker["memory_bytes"]),
        ",".join(worker["queues"]),
        worker["driver_version"],
        ",".join(f"{key}={value}" for key, value in worker["labels"].items()),
    )
