"""Raw answers from a driver. What it cannot say is None."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

from stoker.model.statistics import DeviceKind, Figures, Statistic


@dataclass(kw_only=True)
class GpuProcess:
    pid: int
    vram_bytes: int | None = None
    util: int | None = None
    graphics_only: bool = False


@dataclass(kw_only=True)
class Reading:
    """One card, or one MIG slice."""

    index: int
    mig_slice: int | None = None
    mig_instance: int | None = None  # the id of a slice's GPU instance
    card_uuid: str | None = None  # of the card that a slice is on
    runtime_index: int | None = None  # what programs call it, where that is not `index`
    uuid: str | None = None
    model: str | None = None
    bus_id: str | None = None
    problem: str | None = None  # why it cannot be used now
    fault: str | None = None  # a hardware fault, which keeps it out of service until `undrain`
    fault_kills_jobs: bool = False
    forbidden: bool = False  # a device cgroup hides it, and CUDA does not count it
    exclusive: bool = False  # it takes one process at a time
    vram_total_bytes: int | None = None
    vram_free_bytes: int | None = None  # default: the total less what is used
    figures: Figures = field(default_factory=dict)
    processes: list[GpuProcess] | None = None

    # A plugin leaves these alone. Stoker fills them in.
    hung: bool = False
    vram_used_bytes: int | None = None
    util: int | None = None
    distances: dict[int, int] = field(default_factory=dict)


@dataclass(kw_only=True)
class Survey:
    """With neither a driver version nor a problem, the machine has no GPU."""

    readings: list[Reading] = field(default_factory=list)
    kind: DeviceKind | None = None
    driver_version: str | None = None
    problem: str | None = None

    def to_json(self) -> str:
        return json.dumps(self, default=_as_dict)

    @classmethod
    def from_json(cls, text: bytes) -> "Survey":
        data = json.loads(text)
        data["readings"] = list(map(_to_reading, data["readings"]))
        data["kind"] = data["kind"] and _to_kind(data["kind"])
        return cls(**data)


class Source(Protocol):
    def read(self, indices: list[int] | None = None, brief: bool = False) -> Survey:
        """Read these cards, or all. May block, but not for ever, and never raises."""

    def close(self) -> None: ...


def _as_dict(value: Any) -> dict[str, object]:
    return getattr(value, "__dict__", None) or {
        f.name: getattr(value, f.name) for f in fields(value)
    }


def _to_reading(data: dict[str, Any]) -> Reading:
    data["processes"] = data["processes"] and [GpuProcess(**one) for one in data["processes"]]
    data["distances"] = {int(index): far for index, far in data["distances"].items()}
    return Reading(**data)


def _to_kind(data: dict[str, Any]) -> DeviceKind:
    data["statistics"] = tuple(Statistic(**one) for one in data["statistics"])
    data["position_variables"] = tuple(data["position_variables"])
    return DeviceKind(**data)
