"""What Slurm's many ways of asking come to on each node."""

import math
import re
from dataclasses import dataclass

from stoker.client.job_options import read_integer
from stoker.errors import Refused
from stoker.model.limits import MAX_NODES
from stoker.sbatch.flags import Flags

_MOST = 1_000_000


@dataclass(frozen=True, slots=True)
class Resources:
    nodes: int
    tasks: int | None  # in all; None if no flag says
    gpus: int
    gpu_model: str | None
    cpus: int | None
    memory_bytes: int | None


def resources_of(flags: Flags) -> Resources:
    tasks, each = _count(flags, "ntasks"), _count(flags, "ntasks-per-node")
    nodes = _nodes(flags) or (math.ceil(tasks / each) if tasks and each else 1)
    tasks = tasks or (each and each * nodes)
    if tasks and not nodes <= tasks <= (each or tasks) * nodes:
        raise Refused(f"{tasks} tasks do not suit {nodes} nodes. Change --ntasks or --nodes.")
    model, gpus = _gpus(flags, nodes, tasks or nodes)
    if (per_gpu := _count(flags, "ntasks-per-gpu")) and not tasks:
        tasks = per_gpu * gpus * nodes or None
    most_tasks = math.ceil((tasks or 1) / nodes)
    cpus = (_count(flags, "cpus-per-task") or 0) * most_tasks
    cpus = cpus or (_count(flags, "cpus-per-gpu") or 0) * gpus
    memory = (
        _size(flags, "mem")
        or _size(flags, "mem-per-cpu") * (cpus or most_tasks)
        or _size(flags, "mem-per-gpu") * gpus
    )
    return Resources(nodes, tasks, gpus, model, cpus or None, memory or None)


def _count(flags: Flags, name: str) -> int | None:
    return _read_count(name, flags[name], 1) if name in flags else None


def _read_count(name: str, text: str, least: int, most: int = _MOST) -> int:
    try:
        return read_integer(text, least, most)
    except Refused as error:
        raise Refused(f"--{name}: {error}") from None


def _nodes(flags: Flags) -> int | None:
    """Of a range, the least."""
    least = flags.get("nodes", "").partition("-")[0]
    return _read_count("nodes", least, 1, MAX_NODES) if "nodes" in flags else None


def _gpus(flags: Flags, nodes: int, tasks: int) -> tuple[str | None, int]:
    """The model, and how many on each node."""
    asked = []
    for name, parts in (("gres", nodes), ("gpus-per-node", nodes), ("gpus-per-task", tasks)):
        if name in flags:
            model, number = _model_and_count(
                name, _of_gres(flags[name]) if name == "gres" else flags[name]
            )
            asked.append((model, number * parts))
    if "gpus" in flags:
        asked.append(_model_and_count("gpus", flags["gpus"]))
    totals = {total for _, total in asked} or {0}
    if len(totals) > 1:
        raise Refused(f"Its flags ask for both {min(totals)} and {max(totals)} GPUs. Keep one.")
    if (total := totals.pop()) % nodes:
        raise Refused(f"Each node gets as many GPUs, so {total} cannot go on {nodes}.")
    return next((model for model, _ in asked if model), None), total // nodes


def _of_gres(text: str) -> str:
    if text.lower() == "none":
        return "0"
    name, _, rest = text.removeprefix("gres/").removeprefix("gres:").partition(":")
    if name != "gpu" or "," in text:
        advice = "For part of a card, use --vram." if name in ("mps", "shard") else "Drop the rest."
        raise Refused(f"--gres={text}: Stoker books only one kind of GPU. {advice}")
    return rest or "1"


def _model_and_count(name: str, text: str) -> tuple[str | None, int]:
    if "," in text:
        raise Refused(f"--{name}={text}: a job's GPUs are all of one model. Name one.")
    model, _, number = text.rpartition(":")
    if not model and name == "gres" and not number.isdigit():
        return number, 1
    return model or None, _read_count(name, number, 0)


def _size(flags: Flags, name: str) -> int:
    """Megabytes by default. Zero is all that there is, and so no limit."""
    if not (found := re.fullmatch(r"(\d{1,12})(?:([KMGT])B?)?", flags.get(name, "0").upper())):
        raise Refused(f"--{name}={flags[name]} is not a size. Write it as 4000 or 16G.")
    return int(found[1]) << 10 * ("KMGT".index(found[2] or "M") + 1)
