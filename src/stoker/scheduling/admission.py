"""Refusing a request that no known worker could ever hold."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import tee

from stoker.errors import Refused
from stoker.model.specs import Request
from stoker.model.units import format_duration, format_size
from stoker.model.words import count, listing, printable
from stoker.model.workers import Worker
from stoker.scheduling.gangs import (
    ANYWHERE,
    DEFAULT_LABEL,
    could_ever_start,
    label_of,
    lasting_groups,
)
from stoker.scheduling.matching import suitable
from stoker.scheduling.rules import Obstacle, could_ever_fit, is_allowed, unmet_condition
from stoker.scheduling.virtual_workers import ANY_CPUS, ANY_MEMORY, ANY_SIZE


def check_possible(request: Request, workers: Iterable[Worker]) -> None:
    """Refuses a request that none of the workers could hold, if there are any."""
    workers, tried = tee(workers)
    if not could_ever_start(request, tried) and (unfit := list(workers)):
        raise Refused(f"This job could never start. {describe_shortfall(request, unfit)}")


def check_within(request: Request, workers: Iterable[Worker]) -> None:
    """A label that no worker has would keep none apart, so it is probably a slip."""
    if request.within in (None, DEFAULT_LABEL, ANYWHERE):
        return
    labels = [worker.machine.labels for worker in workers]
    if labels and not any(request.within in one for one in labels):
        raise Refused(
            f"No worker of its queue has the label {request.within!r}. --within takes a label's "
            f"name alone, or `{ANYWHERE}`. For one value of it, use --label K=V."
        )


def describe_shortfall(request: Request, workers: Collection[Worker], advise: bool = True) -> str:
    """What the request asks for that none of these workers has. There must be at least one."""
    if request.is_gang and any(could_ever_fit(worker, request) for worker in workers):
        return _too_few_nodes(request, workers, advise)
    allowed = [worker for worker in workers if is_allowed(worker, request)]
    if not allowed:
        names = listing([worker.name for worker in workers])
        return f"It needs a worker {_conditions(request, workers)}, and its queue has only {names}."
    largest = max(allowed, key=lambda w: (len(w.machine.gpus), w.machine.cpus))
    each = " on each node" if request.is_gang else ""
    text = (
        f"It needs {describe_request(request)}{each}, and the largest worker, {largest.name}, "
        f"has {_describe_machine(largest)}."
    )
    return f"{text} {_advice(request, largest, allowed)}" if advise else text


def _too_few_nodes(request: Request, workers: Collection[Worker], advise: bool) -> str:
    fitting = [worker for worker in workers if could_ever_fit(worker, request)]
    most = max(len(group.members) for group in lasting_groups(request, fitting))
    text = f"It needs {request.node_count} nodes with {describe_request(request)} each, and "
    if most >= request.node_count:
        return f"{text}the workers that have that cannot reach each other."
    if most == len(fitting):
        is_pool = any(worker.lease for worker in fitting)
        text += f"its queue has only {count(most, 'such worker')}."
        more = "raise max_machines" if is_pool else "use a server with more workers, or a pool"
        advice = f"Ask for fewer, or {more}."
    else:
        label = label_of(request)
        by_label = len({worker.machine.labels.get(label) for worker in fitting}) > 1
        by_model = len({gpu.model for worker in fitting for gpu in worker.machine.gpus}) > 1
        by_pool = any(worker.lease for worker in fitting)
        differ = {"GPU model": by_model and request.gpus, "pool": by_pool, label: by_label}
        same = printable(listing([name for name, differs in differ.items() if differs]))
        text += f"at most {most} such workers have the same {same}."
        advice = "Ask for fewer" + ", or add --within any" * by_label + "."
    return f"{text} {advice}" if advise else text


def describe_request(request: Request) -> str:
    parts = [describe_gpus(request)] if request.gpus else []
    if request.booked_millicpus:
        parts.append(count(request.booked_millicpus / 1000, "CPU"))
    if request.memory_bytes:
        parts.append(f"{format_size(request.memory_bytes)} of memory")
    return listing(parts)


def describe_gpus(request: Request) -> str:
    text = count(request.gpus, f"{request.gpu_model} GPU" if request.gpu_model else "GPU")
    if request.vram_bytes:
        text = f"{format_size(request.vram_bytes)} of VRAM on {text}"
    if request.min_vram_bytes:
        text += f" of at least {format_size(request.min_vram_bytes)}"
    if request.visible_devices is not None:
        text += f" within CUDA_VISIBLE_DEVICES={','.join(request.visible_devices)!r}"
    return printable(text)


def _conditions(request: Request, workers: Iterable[Worker]) -> str:
    """Those that rule the workers out."""
    labels = listing([f"{key}={value}" for key, value in request.labels])
    wording = {
        Obstacle.NAME: f"named {request.worker!r}",
        Obstacle.LABELS: f"labelled {labels}",
        Obstacle.LIFETIME: f"that lasts {format_duration(request.time_limit_s or 0)}",
        Obstacle.CONTAINER: "with Docker or Podman",
        Obstacle.ABILITY: "with a newer Stoker, for its options",
        Obstacle.FOLDER: f"that has its folder ({listing(request.among or ())})",
        Obstacle.MOUNT: f"whose mount_paths allow {listing(request.mounts)}",
        Obstacle.FAILED_THERE: f"other than {listing(request.not_on)}, where it could not start",
    }
    unmet = {unmet_condition(worker, request) for worker in workers}
    return printable(listing([text for obstacle, text in wording.items() if obstacle in unmet]))


def _describe_machine(worker: Worker) -> str:
    machine = worker.machine
    kinds = Counter((gpu.model, gpu.vram_total_bytes) for gpu in machine.gpus)
    cards = ", ".join(
        f"{number} x {model or 'unknown'}" + _size_of_card(size)
        for (model, size), number in kinds.items()
    )
    parts = [f"{count(len(machine.gpus), 'GPU')} ({cards})" if cards else "no GPU"]
    if machine.cpus != ANY_CPUS:
        parts.append(count(machine.cpus, "CPU"))
    if machine.memory_bytes != ANY_MEMORY:
        parts.append(f"{format_size(machine.memory_bytes)} of memory")
    return listing(parts)


def _size_of_card(size: int | None) -> str:
    return f" with {format_size(size)}" if size and size != ANY_SIZE else ""


def _advice(request: Request, largest: Worker, workers: Iterable[Worker]) -> str:
    machine = largest.machine
    if request.gpus and machine.restriction:
        return f"Its GPUs are restricted by {machine.restriction}: lift that, or ask for less."
    if request.gpus and not machine.gpus:
        return "Use -G 0 to run without a GPU."
    if request.visible_devices is not None:
        return "Unset CUDA_VISIBLE_DEVICES, or ask for less."
    of_model = Request(gpus=1, gpu_model=request.gpu_model)
    if request.gpu_model and not any(suitable(one.machine.gpus, of_model) for one in workers):
        return "None has that model: see `stoker gpus`."
    return "Ask for less."
