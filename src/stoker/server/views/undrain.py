"""What an undrain has done, GPU by GPU."""

from collections.abc import Iterator, Mapping

from stoker.engine.workers import find_gpus
from stoker.model.workers import Worker


def shut_gpus(worker: Worker) -> dict[str, str]:
    """Why each GPU is shut in its own right, by UUID."""
    faults = {uuid: f"out of service: {cause}" for uuid, cause in worker.quarantine.items()}
    return dict.fromkeys(worker.drained_gpus, "drained") | faults


def describe_undrain(worker: Worker, label: str | None, before: Mapping[str, str]) -> Iterator[str]:
    """`before` is from `shut_gpus`. The worker should have read its GPUs since."""
    named = None if label is None else find_gpus(worker, label)
    if worker.lease and worker.lease.cause:
        yield f"{worker.name} stays shut, as its pool is ending it: {worker.lease.cause}."
        return
    if named is None:
        yield f"Opened {worker.name} to jobs."
    for gpu in worker.machine.gpus:
        name, was = f"GPU {gpu.label} of {worker.name}", before.get(gpu.uuid)
        if named is not None and gpu.uuid not in named:
            continue
        if gpu.problem:
            yield f"{name} is still faulty: {gpu.problem}."
        elif gpu.uuid in worker.drained_gpus:
            yield f"{name} is still drained."
        elif worker.draining:
            yield f"{name} stays shut while its worker is drained: `stoker undrain {worker.name}`"
        elif was or named:
            yield f"Opened {name} to jobs." + (f" It was {was}." if was else "")
    if not worker.connected:
        yield f"{worker.name} is not connected, so its GPUs could not be checked."
