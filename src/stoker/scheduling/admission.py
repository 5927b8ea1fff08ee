"""Refusing a request that no known worker could ever hold."""

from collections import Counter
from collections.abc import Collection, Iterable

from stoker.errors import Refused
from stoker.model.specs import Request
from stoker.model.units import format_duration, format_size
from stoker.model.words import count, listing, printable
from stoker.model.workers import Worker
from stoker.scheduling.matching import suitable
from stoker.scheduling.rules import Obstacle, could_ever_fit, is_allowed, unmet_condition
from stoker.scheduling.virtual_workers import ANY_CPUS, ANY_MEMORY, ANY_SIZE


def check_possible(request: Request, workers: Iterable[Worker]) -> None:
    """Refuses a request that none of the workers could hold, if there are any."""
    unfit = []
    for worker in workers:
        if could_ever_fit(worker, request):
            return
        unfit.append(worker)
    if unfit:
        raise Refused(f"This job could never start. {describe_shortfall(request, unfit)}")


def describe_shortfall(request: Request, workers: Collection[Worker], advise: bool = True) -> str:
    """What the request asks for that none of these workers has. There must be at least one."""
    allowed = [worker for worker in workers if is_allowed(worker, request)]
    if not allowed:
        names = listing([worker.name for worker in workers])
        return f"It needs a worker {_conditions(request, workers)}, and its queue has only {names}."
    largest = max(allowed, key=lambda w: (len(w.machine.gpus), w.machine.cpus))
    text = (
        f"It needs {describe_request(request)}, and the largest worker, {largest.name}, "
        f"has {_describe_machine(largest)}."
    )
    return f"{text} {_advice(request, largest, allowed)}" if advise else text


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
        Obstacle.ABILITY: "with a newer Stoker, for --pty, --signal, --output or --on-idle",
        Obstacle.FOLDER: f"that has its folder ({listing(request.among or ())})",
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
