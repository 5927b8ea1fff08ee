"""The one gateway to NVML. Any call may hang, so it runs only in a child process."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pynvml

from stoker.devices.cuda import CudaCheckpointer
from stoker.devices.gpm import ActivityWatch
from stoker.devices.pci import has_gpu_from
from stoker.devices.plugin import Checkpointer, DevicePlugin, DriverFailed, NoDevices
from stoker.devices.readings import GpuProcess, Reading
from stoker.devices.xids import XidWatch
from stoker.model import statistics
from stoker.model.machines import VISIBLE_DEVICES
from stoker.model.statistics import DeviceKind, Figures, Statistic

Handle = Any

_UTIL_WINDOW_S, _LONGEST_WINDOW_S = 1.5, 60
_NVLINK_DISTANCE = 0
_SECOND_CHANCES_S = (0.05, 0.2)  # A sound card may give "unknown error" now and then.
_CANNOT_SAY = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INSUFFICIENT_SIZE,  # a list that grew between two calls
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)
_FAULTS = (
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_UNKNOWN,  # what some drivers say of a card that is off the bus
)
# These speak of the card or the driver. Any other error may speak only of the call that gave it.
_NOT_OF_ONE_CALL = (
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
)
_SLOWED_BY_HEAT_OR_HARDWARE = 0xE8  # A power cap or an idle clock is no trouble.
_CAUSES = {
    pynvml.NVML_ERROR_NO_PERMISSION: "this user has no permission to use it",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the driver is not loaded. Try `sudo modprobe nvidia`",
    pynvml.NVML_ERROR_GPU_IS_LOST: "it is lost: it fell off the bus, and needs a reboot",
    pynvml.NVML_ERROR_RESET_REQUIRED: "it needs a reset",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "driver/library version mismatch, usually after an upgrade. Reboot the machine"
    ),
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "this machine has an NVIDIA GPU, but libnvidia-ml.so.1 cannot be loaded. "
        "Install the driver; in a container, pass the GPUs in"
    ),
}


@dataclass(slots=True)
class _Device:
    handle: Handle
    facts: Reading  # what changes too slowly to ask for every second
    draws_or_uses_mps: bool = True
    util_read_at: float = math.inf  # monotonic


class Nvidia(DevicePlugin):
    kind = DeviceKind(
        name="nvidia",
        statistics=(
            Statistic("utilisation", "%", 100, statistics.UTILISATION),
            Statistic("vram", "bytes", None, statistics.MEMORY),
            Statistic("temperature", "°C", None, statistics.TEMPERATURE),
            Statistic("power", "W", None, statistics.POWER),
            Statistic("throttled", "", 1, statistics.THROTTLING),
            Statistic("sm_activity", "%", 100, statistics.SM_ACTIVITY),
            Statistic("tensor_activity", "%", 100, statistics.TENSOR_ACTIVITY),
            Statistic("memory_bus", "%", 100, recorded=False),
            Statistic("sm_clock", "MHz", recorded=False),
            Statistic("ecc_uncorrected", "errors", recorded=False),
        ),
        id_variable=VISIBLE_DEVICES,
    )

    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            self.version = _ask(pynvml.nvmlSystemGetDriverVersion) or "unknown"
            self.count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not has_nvidia_hardware():
                raise NoDevices from None
            raise DriverFailed(f"NVML failed to start: {_describe(error)}") from None
        self._handles: dict[int, Handle] = {}
        self._devices: dict[int, list[_Device]] = {}
        self._answered: dict[int, object] = {}
        self._xids = XidWatch()
        self._activity: dict[int, ActivityWatch] = {}

    def read(self, index: int, brief: bool) -> list[Reading]:
        """One card's failure is no failure of the rest."""
        for pause_s in _SECOND_CHANCES_S if index in self._devices else ():
            try:
                readings = self._read(index, brief)
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_UNKNOWN:
                    break
            else:
                if _what_is_known(readings) == self._answered.get(index):
                    return readings
            time.sleep(pause_s)
        try:
            readings = self._read(index, brief)
        except pynvml.NVMLError as error:
            self._devices.pop(index, None)
            return [_failed(index, error)]
        self._answered[index] = _what_is_known(readings)
        return readings

    def _read(self, index: int, brief: bool) -> list[Reading]:
        if not brief or index not in self._devices:
            self._devices[index] = self._inspect(index)
        readings = [_read_load(device, brief) for device in self._devices[index]]
        card, first = self._handles[index], readings[0]
        if brief and any(reading.processes for reading in readings):  # for the jobs' energy
            power = _read_power(card)
            for reading in readings:
                reading.figures["power"] = power
        if self.may_profile and first.mig_slice is None:
            if index not in self._activity:
                self._activity[index] = ActivityWatch(card)
            is_in_use = first.processes != [] or bool(first.figures.get("utilisation"))
            first.figures |= self._activity[index].read(card, is_in_use)
        return readings

    def checkpointer(self) -> Checkpointer:
        return CudaCheckpointer()

    def take_fault(self, index: int) -> str | None:
        return self._xids.take_fault(index)

    def _inspect(self, index: int) -> list[_Device]:
        """A card, or its slices if it has any."""
        card = self._handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
        self._xids.watch(card, index)
        facts = _read_facts(card, index)
        handles: dict[int | None, Handle] = {None: card}
        if (_ask(pynvml.nvmlDeviceGetMigMode, card) or [0])[0]:
            if slices := _find_slices(card):
                handles, facts.card_uuid = slices, _ask(pynvml.nvmlDeviceGetUUID, card)
            else:
                facts.problem = "MIG is on, but it has no slices; see `nvidia-smi mig`"
        return [_name(handle, replace(facts, mig_slice=n)) for n, handle in handles.items()]

    def distances(self, indices: list[int]) -> dict[int, dict[int, int]]:
        """Between cards that have been read: 0 over NVLink, up to 51 across CPU sockets."""
        table: dict[int, dict[int, int]] = {index: {} for index in indices}
        for a in indices:
            for b in indices:
                if a < b and (far := _distance(self._handles[a], self._handles[b])) is not None:
                    table[a][b] = table[b][a] = far
        return table


def has_nvidia_hardware(root: Path = Path("/")) -> bool:
    traces = (root / "proc/driver/nvidia", root / "dev/nvidiactl")
    return any(map(Path.exists, traces)) or has_gpu_from("0x10de", root)


def _ask(call: Callable[..., Any], *arguments: object) -> Any:
    """None where this call has no answer. A failure of the card or the driver is raised."""
    try:
        return call(*arguments)
    except UnicodeDecodeError:  # Some drivers give garbage for a name under WSL.
        return None
    except pynvml.NVMLError as error:
        if error.value in _NOT_OF_ONE_CALL:
            raise
        return None


def _insist(call: Callable[..., Any], *arguments: object) -> Any:
    """None only where the driver says that it cannot say. Any other error is raised."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _CANNOT_SAY:
            return None
        raise


def _what_is_known(readings: list[Reading]) -> object:
    """The parts of a reading that decide what may start, so that a change is worth asking again."""
    return [(r.uuid, r.vram_total_bytes, r.processes is None) for r in readings]


def _describe(error: Any) -> str:
    return f"{_CAUSES.get(error.value) or str(error).lower()} (NVML error {error.value})"


def _failed(index: int, error: Any) -> Reading:
    cause, is_fault = _describe(error), error.value in _FAULTS
    return Reading(
        index=index,
        problem=cause,
        fault=cause if is_fault else None,
        fault_kills_jobs=is_fault,
        forbidden=error.value == pynvml.NVML_ERROR_NO_PERMISSION,
    )


def _sense(call: Callable[..., Any], *arguments: object) -> Any:
    """A sensor that fails is unknown. If the card has failed, the other calls will say so."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


def _read_sensors(card: Handle) -> Figures:
    """The first of each pair of calls is new, and the second goes away in CUDA 14."""
    sensor = pynvml.NVML_TEMPERATURE_GPU
    degrees = _sense(pynvml.nvmlDeviceGetTemperatureV, card, sensor)
    if degrees is None and hasattr(pynvml, "nvmlDeviceGetTemperature"):
        degrees = _sense(pynvml.nvmlDeviceGetTemperature, card, sensor)
    slowed = _sense(pynvml.nvmlDeviceGetCurrentClocksEventReasons, card)
    if slowed is None and hasattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons"):
        slowed = _sense(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card)
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    return {
        "temperature": degrees,
        "power": _read_power(card),
        "throttled": None if slowed is None else int(bool(slowed & _SLOWED_BY_HEAT_OR_HARDWARE)),
        "sm_clock": _sense(pynvml.nvmlDeviceGetClockInfo, card, pynvml.NVML_CLOCK_SM),
        "ecc_uncorrected": _sense(pynvml.nvmlDeviceGetTotalEccErrors, card, *uncorrected),
    }


def _read_power(card: Handle) -> float | None:
    milliwatts = _sense(pynvml.nvmlDeviceGetPowerUsage, card)
    return None if milliwatts is None else milliwatts / 1000


def _read_facts(card: Handle, index: int) -> Reading:
    mode = _ask(pynvml.nvmlDeviceGetComputeMode, card)
    facts = Reading(
        index=index,
        bus_id=_ask(lambda: pynvml.nvmlDeviceGetPciInfo(card).busId),
        exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        figures=_read_sensors(card),
    )
    if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        facts.problem = "its compute mode is Prohibited; see `nvidia-smi -c`"
    if (_ask(pynvml.nvmlDeviceGetRemappedRows, card) or [0])[-1]:
        facts.fault = "a row remap failed, so its memory is damaged"
    return facts


def _find_slices(card: Handle) -> dict[int | None, Handle]:
    numbers = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card))
    handles = {n: _insist(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, n) for n in numbers}
    return {n: handle for n, handle in handles.items() if handle is not None}


def _name(handle: Handle, facts: Reading) -> _Device:
    facts.uuid = pynvml.nvmlDeviceGetUUID(handle)
    facts.model = _ask(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU"
    if facts.mig_slice is not None:
        facts.mig_instance = _ask(pynvml.nvmlDeviceGetGpuInstanceId, handle)
    return _Device(handle, facts)


def _read_load(device: _Device, brief: bool) -> Reading:
    handle, whole = device.handle, device.facts.mig_slice is None
    reading = replace(device.facts, figures=dict(device.facts.figures))
    # Only version 2 leaves the driver's own reserve out of `used`.
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    memory = memory or _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if memory and memory.total and memory.used <= memory.total:
        reading.vram_total_bytes, reading.vram_free_bytes = memory.total, memory.free
        reading.figures["vram"] = memory.used
    rates = whole and _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    if rates and max(rates.gpu, rates.memory) <= 100:
        reading.figures |= {"utilisation": rates.gpu, "memory_bus": rates.memory}
    reading.processes = _read_processes(device, brief)
    if not memory and not rates and reading.processes is None:
        _insist(pynvml.nvmlDeviceGetMemoryInfo, handle)  # With no answer at all, it may be gone.
    if whole and reading.processes:
        _add_process_util(device, reading.processes)
    return reading


def _read_processes(device: _Device, brief: bool) -> list[GpuProcess] | None:
    """A pid may be in several lists, with the same memory in each."""
    computing = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device.handle)
    if computing is None:
        return None
    drawing: list[Any] = []
    through_mps: list[Any] = []
    if device.draws_or_uses_mps or not brief:
        drawing = _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, device.handle) or []
        through_mps = _ask(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, device.handle) or []
        device.draws_or_uses_mps = bool(drawing or through_mps)
    found = {entry.pid: _to_process(entry, graphics_only=True) for entry in drawing}
    found |= {entry.pid: _to_process(entry) for entry in (*through_mps, *computing)}
    return list(found.values())


def _to_process(entry: Any, graphics_only: bool = False) -> GpuProcess:
    size = entry.usedGpuMemory or None  # Some drivers say 0 inside a container.
    return GpuProcess(pid=entry.pid, vram_bytes=size, graphics_only=graphics_only)


def _add_process_util(device: _Device, processes: list[GpuProcess]) -> None:
    """Each one's latest work since the last reading, so that a burst in between is not missed."""
    handle, unseen_s = device.handle, time.monotonic() - device.util_read_at
    device.util_read_at = time.monotonic()
    since_us = int((time.time() - min(max(unseen_s, _UTIL_WINDOW_S), _LONGEST_WINDOW_S)) * 1e6)
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, since_us)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_NOT_FOUND:  # which only means that all are idle
            return
        samples = []
    sound = (one for one in samples if 0 < one.smUtil <= 100 and one.timeStamp > since_us)
    newest = {sample.pid: sample.smUtil for sample in sorted(sound, key=lambda s: s.timeStamp)}
    for process in processes:
        process.util = newest.get(process.pid, 0)


def _distance(a: Handle, b: Handle) -> int | None:
    try:
        nvlink = _ask(pynvml.nvmlDeviceGetP2PStatus, a, b, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
        if nvlink == pynvml.NVML_P2P_STATUS_OK:
            return _NVLINK_DISTANCE
        return int(pynvml.nvmlDeviceGetTopologyCommonAncestor(a, b)) + 1
    except pynvml.NVMLError:
        return None
