"""AMD GPUs, through ROCm's `amdsmi` (the `amd` extra)."""

import math
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from stoker.devices.pci import has_gpu_from
from stoker.devices.plugin import DevicePlugin, DriverFailed, NoDevices
from stoker.devices.readings import GpuProcess, Reading
from stoker.model import statistics
from stoker.model.machines import VISIBLE_DEVICES
from stoker.model.statistics import DeviceKind, Statistic
from stoker.model.units import MIB

_CANNOT_SAY = (2, 10)  # not supported, no permission
_XGMI = 2  # in every version, though before 7.0 `AmdSmiLinkType` has PCIe under that number
_FARTHEST = 99
_MOST_WATTS = 10_000


class Amd(DevicePlugin):
    kind = DeviceKind(
        name="amd",
        statistics=(
            Statistic("utilisation", "%", 100, statistics.UTILISATION),
            Statistic("vram", "bytes", None, statistics.MEMORY),
            Statistic("temperature", "°C", None, statistics.TEMPERATURE),
            Statistic("power", "W", None, statistics.POWER),
        ),
        # ROCr filters first, and HIP then counts only what is left.
        id_variable="ROCR_VISIBLE_DEVICES",
        position_variables=("HIP_VISIBLE_DEVICES", VISIBLE_DEVICES),
    )

    def __init__(self) -> None:
        self._smi = smi = _import_amdsmi()
        try:
            smi.amdsmi_init()
            self._handles = smi.amdsmi_get_processor_handles()
        except smi.AmdSmiException as error:
            if not _is_set_up_for_rocm():
                raise NoDevices from None
            raise DriverFailed(f"amdsmi failed to start: {_one_line(error)}") from None
        if not self._handles:
            raise NoDevices
        self.count = len(self._handles)
        driver = self._ask("get_gpu_driver_info", self._handles[0]) or {}
        self.version = driver.get("driver_version", "unknown")
        self._bus_ids = [self._ask("get_gpu_device_bdf", card) for card in self._handles]
        self._uuids = self._find_uuids()
        self._hip_ids = self._find_hip_ids()

    def read(self, index: int, brief: bool) -> list[Reading]:
        try:
            return [self._read(self._handles[index], index)]
        except self._smi.AmdSmiException as error:
            return [Reading(index=index, problem=_one_line(error))]

    def distances(self, indices: list[int]) -> dict[int, dict[int, int]]:
        def distance(a: int, b: int) -> int:
            link = self._ask("topo_get_link_type", self._handles[a], self._handles[b])
            if link is None:
                return _FARTHEST
            return min(_FARTHEST, int(link["hops"]) * (1 if link["type"] == _XGMI else 10))

        return {a: {b: distance(a, b) for b in indices if b != a} for a in indices}

    def _find_uuids(self) -> list[str]:
        """Cards with no serial number can share a UUID, and are told apart by their place."""
        said = [self._ask("get_gpu_device_uuid", card) for card in self._handles]
        return [
            f"GPU-{uuid}" if uuid and said.count(uuid) == 1 else f"GPU-{index}-{bus_id or 'amd'}"
            for index, (uuid, bus_id) in enumerate(zip(said, self._bus_ids, strict=True))
        ]

    def _find_hip_ids(self) -> list[int | None]:
        """HIP's order can differ from this library's. It is that of the kernel's nodes."""

        def ask_each(call: str, key: str) -> list[int | None]:
            return [_number(self._ask(call, card), key) for card in self._handles]

        hip_ids = ask_each("get_gpu_enumeration_info", "hip_id")  # from amdsmi 6.4
        if None not in hip_ids:
            return hip_ids
        nodes = ask_each("get_gpu_kfd_info", "node_id")  # from 6.3
        if None in nodes:
            nodes = list(map(read_kfd_nodes().get, self._bus_ids))
        order = sorted({node for node in nodes if node is not None})
        places: dict[int | None, int] = {node: place for place, node in enumerate(order)}
        return [places[node] for node in nodes] if len(places) == self.count else hip_ids

    def _read(self, card: Any, index: int) -> Reading:
        memory, activity, processes = (
            self._ask(f"get_gpu_{what}", card)
            for what in ("vram_usage", "activity", "process_list")
        )
        if memory is None and activity is None:
            self._check_it_answers(card)
        total, used = (_number(memory, key, MIB) for key in ("vram_total", "vram_used"))
        util = _number(activity, "gfx_activity", most=100)
        name = (self._ask("get_gpu_asic_info", card) or {}).get("market_name")
        return Reading(
            index=index,
            runtime_index=self._hip_ids[index],
            uuid=self._uuids[index],
            model=name if name and name != "N/A" else "AMD GPU",
            bus_id=self._bus_ids[index],
            vram_total_bytes=total or None,
            figures={"utilisation": util, "vram": used} | self._sensors(card),
            processes=processes and list(map(_to_process, processes)),
        )

    def _sensors(self, card: Any) -> statistics.Figures:
        smi = self._smi
        power = self._ask("get_power_info", card)
        sensors = (smi.AmdSmiTemperatureType.EDGE, smi.AmdSmiTemperatureType.HOTSPOT)
        now = smi.AmdSmiTemperatureMetric.CURRENT
        degrees = (self._ask("get_temp_metric", card, sensor, now) for sensor in sensors)
        return {
            "temperature": next((d for d in degrees if isinstance(d, int)), None),
            "power": _number(power, "current_socket_power", most=_MOST_WATTS)
            or _number(power, "average_socket_power", most=_MOST_WATTS),
        }

    def _ask(self, name: str, *arguments: object) -> Any:
        """None where the call fails, or this version of the library lacks it."""
        try:
            return getattr(self._smi, f"amdsmi_{name}")(*arguments)
        except (self._smi.AmdSmiException, AttributeError, UnicodeDecodeError):
            return None

    def _check_it_answers(self, card: Any) -> None:
        try:
            self._smi.amdsmi_get_gpu_vram_usage(card)
        except self._smi.AmdSmiLibraryException as error:
            if error.get_error_code() not in _CANNOT_SAY:
                raise


def read_kfd_nodes(root: Path = Path("/")) -> dict[str, int]:
    """The kernel's number for each card that this process may use, by its PCI address."""
    nodes = {}
    for path in root.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        with suppress(OSError, KeyError, ValueError):
            said = {key: int(n) for key, n in map(str.split, path.read_text().splitlines())}
            bus, rest = divmod(said["location_id"], 256)
            slot, function = divmod(rest, 8)
            if said["simd_count"]:  # The others are CPUs.
                address = f"{said.get('domain', 0):04x}:{bus:02x}:{slot:02x}.{function}"
                nodes[address] = int(path.parent.name)
    return nodes


def _import_amdsmi() -> Any:
    """If none is installed, as on a pool's machine, it takes the copy that comes with ROCm."""
    sys.path.append(os.path.join(_rocm_path(), "share/amd_smi"))
    try:
        return import_module("amdsmi")
    except (ImportError, OSError, KeyError, AttributeError):  # The last three: no libamd_smi.so.
        if not _is_set_up_for_rocm():
            raise NoDevices from None
        raise DriverFailed(
            "This machine has an AMD GPU and ROCm, but amdsmi cannot be loaded. Install the "
            "version that matches ROCm's, from 6.2 on, as in: pip install 'amdsmi==6.4.*'"
        ) from None
    finally:
        sys.path.pop()


def _rocm_path() -> str:
    return os.environ.get("ROCM_PATH", "/opt/rocm")


def _is_set_up_for_rocm() -> bool:
    """A card alone is not enough: many CPUs have AMD graphics that no one means to compute on."""
    return os.path.isdir(_rocm_path()) and has_gpu_from("0x1002")


def _number(
    answer: dict[str, Any] | None, key: str, scale: int = 1, most: float = math.inf
) -> int | None:
    """The library says "N/A", or gives the largest integer, for what it does not know."""
    value = (answer or {}).get(key)
    return round(value * scale) if isinstance(value, int | float) and value <= most else None


def _to_process(entry: dict[str, Any]) -> GpuProcess:
    return GpuProcess(pid=entry["pid"], vram_bytes=_number(entry.get("memory_usage"), "vram_mem"))


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
