"""A GPU that has had a hardware fault stays out of service until a person says otherwise."""

from collections.abc import Collection
from dataclasses import replace

from stoker.engine.notices import announce
from stoker.engine.state import State
from stoker.model.machines import Machine
from stoker.model.workers import Worker


def apply_quarantine(state: State, worker: Worker, machine: Machine) -> Machine:
    """Records new GPU faults, and returns the machine with each quarantined GPU marked faulty."""
    for gpu in machine.gpus:
        if gpu.fault and gpu.uuid not in worker.quarantine:
            worker.quarantine[gpu.uuid] = gpu.fault
            state.changes.workers[worker.name] = worker
            text = f"GPU {gpu.label} of {worker.name} is out of service: {gpu.fault}."
            announce(state, "gpu_fault", text, worker=worker.name, gpu=gpu.index, uuid=gpu.uuid)
    if not worker.quarantine:
        return machine
    gpus = [
        replace(
            gpu, problem=f"{cause}; out of service until `stoker undrain {worker.name}:{gpu.label}`"
        )
        if (cause := worker.quarantine.get(gpu.uuid))
        else gpu
        for gpu in machine.gpus
    ]
    return replace(machine, gpus=tuple(gpus))


def lift_quarantine(worker: Worker, uuids: Collection[str]) -> None:
    """Puts GPUs back in service. If a fault is still there, the worker reports it again."""
    lifted = {uuid for uuid in uuids if worker.quarantine.pop(uuid, None)}
    gpus = (
        replace(gpu, problem=None) if gpu.uuid in lifted else gpu for gpu in worker.machine.gpus
    )
    worker.machine = replace(worker.machine, gpus=tuple(gpus))
