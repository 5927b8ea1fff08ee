"""What GPUs are called, by Stoker and by CUDA, and which of them Stoker may use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stoker.devices.readings import Reading, Survey
from stoker.devices.simulated import SIMULATED
from stoker.errors import Refused
from stoker.model.machines import VISIBLE_DEVICES, Gpu
from stoker.model.sizes import CARD_MARGIN_BYTES
from stoker.model.statistics import DeviceKind
from stoker.model.words import numbered, printable

# CUDA otherwise puts the fastest card first, and its numbers would not be NVML's.
DEVICE_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def identify(readings: Sequence[Reading]) -> list[Gpu]:
    """Takes the readings of every card, since CUDA numbers only those that it may open."""
    counted = sorted({reading.index for reading in readings if not reading.forbidden})
    return [
        Gpu(
            uuid=reading.uuid or f"unknown-{reading.index}",
            index=reading.index,
            mig_slice=reading.mig_slice,
            mig_instance=reading.mig_instance,
            card_uuid=reading.card_uuid,
            cuda_index=_runtime_index(reading, counted),
            bus_id=reading.bus_id,
            vram_bookable_bytes=_bookable_bytes(reading),
            figures=reading.figures,
            fault=reading.fault,
            model=reading.model,
            vram_total_bytes=reading.vram_total_bytes,
            distances=reading.distances,
            problem=reading.problem or reading.fault,
            vram_used_bytes=reading.vram_used_bytes,
            util=reading.util,
        )
        for reading in readings
    ]


def runtime_names(chosen: Sequence[Gpu], survey: Survey) -> str:
    """Integers, since many launchers crash on anything else, unless they could be misread."""
    last = max((gpu.index for gpu in chosen), default=0)
    if any(r.mig_slice is not None or (r.forbidden and r.index < last) for r in survey.readings):
        return ",".join(gpu.uuid for gpu in chosen)
    return ",".join(str(gpu.cuda_index) for gpu in chosen)


def selecting_variables(kind: DeviceKind | None, names: str) -> dict[str, str]:
    """What shows a program the devices with these names, and no others."""
    variables = {VISIBLE_DEVICES: "", **DEVICE_ORDER}
    if kind:
        positions = ",".join(map(str, range(names.count(",") + 1))) if names else ""
        variables |= {**dict.fromkeys(kind.position_variables, positions), kind.id_variable: names}
    return variables


def inherited(kind: DeviceKind | None, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of this environment that restrict the devices."""
    if kind is None or kind == SIMULATED:
        return {}
    positional = [name for name in kind.position_variables if name in environ][:1]
    return {name: environ[name] for name in (kind.id_variable, *positional) if name in environ}


def allowed(gpus: Sequence[Gpu], restrictions: Mapping[str, str]) -> list[Gpu]:
    """Each variable counts only the GPUs that the one before it left."""
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    for value in restrictions.values():
        gpus = [replace(gpu, cuda_index=place) for place, gpu in enumerate(visible(gpus, value))]
    return [by_uuid[gpu.uuid] for gpu in gpus]


def describe_variables(restrictions: Mapping[str, str]) -> str:
    return printable(" and ".join(f"{name}={value}" for name, value in restrictions.items()))


def visible(gpus: Sequence[Gpu], variable: str) -> list[Gpu]:
    """The GPUs that CUDA would show: up to the first unknown entry, and none after a repeat."""
    shown: list[Gpu] = []
    for entry in variable.split(","):
        named = [gpu for gpu in gpus if gpu.is_named_by(entry.strip())]
        if len({gpu.index for gpu in named}) != 1:
            break
        if any(gpu in shown for gpu in named):
            return []
        shown += named
    return shown


def select(gpus: Sequence[Gpu], devices: Sequence[str] | None) -> list[Gpu]:
    """The GPUs that `--devices` names, in its order."""
    if devices is None:
        return list(gpus)
    named = (gpu for entry in devices for gpu in gpus if _is_device(gpu, entry))
    return list({gpu.uuid: gpu for gpu in named}.values())


def check_devices(
    gpus: Sequence[Gpu], devices: Sequence[str], restrictions: Mapping[str, str]
) -> None:
    left = allowed(gpus, restrictions)
    for entry in devices:
        if not any(_is_device(gpu, entry) for gpu in left):
            have = numbered("GPU", [gpu.label for gpu in left]) if left else "no GPU"
            where = (
                f"{describe_variables(restrictions)} allows" if restrictions else "This machine has"
            )
            raise Refused(f"--devices names {entry!r}, which is not available. {where} {have}.")


def describe_restriction(
    restrictions: Mapping[str, str], devices: Sequence[str] | None
) -> str | None:
    parts = []
    if devices is not None:
        parts.append(f"--devices {','.join(devices)}")
    if restrictions:
        parts.append(f"{describe_variables(restrictions)}, inherited until `stoker daemon stop`")
    return " and ".join(parts) or None


def _runtime_index(reading: Reading, counted: list[int]) -> int | None:
    if reading.runtime_index is not None or reading.forbidden:
        return reading.runtime_index
    return counted.index(reading.index)


def _bookable_bytes(reading: Reading) -> int | None:
    if reading.vram_free_bytes is None:
        return reading.vram_total_bytes and reading.vram_total_bytes - CARD_MARGIN_BYTES
    return reading.vram_free_bytes + (reading.vram_used_bytes or 0) - CARD_MARGIN_BYTES


def _is_device(gpu: Gpu, entry: str) -> bool:
    if entry.startswith(("GPU-", "MIG-")):
        return gpu.uuid.startswith(entry)
    return entry in (gpu.label, str(gpu.index))
