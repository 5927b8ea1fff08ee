"""Descriptions of figures. They travel with a worker, so a server can show any of them."""

from dataclasses import dataclass

# Roles tell what a statistic means, whatever its plugin calls it. Each fixes the unit.
UTILISATION = "utilisation"  # percent
MEMORY = "memory"  # bytes
TEMPERATURE = "temperature"  # degrees Celsius
POWER = "power"  # watts
SM_ACTIVITY = "sm_activity"  # percent of the chip's SMs that are at work
TENSOR_ACTIVITY = "tensor_activity"  # percent of the time that its tensor cores are
THROTTLING = "throttling"  # 1 while the hardware slows itself down, else 0

Figures = dict[str, float | None]  # by the statistic's name; None is unknown


@dataclass(frozen=True, slots=True)
class Statistic:
    name: str
    unit: str
    maximum: float | None = None  # for the memory role, each device's own total applies
    role: str | None = None
    recorded: bool = True  # whether it is kept in the history


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceKind:
    name: str
    statistics: tuple[Statistic, ...]
    id_variable: str  # lists the devices that a program may use
    position_variables: tuple[str, ...] = ()  # choose again, by position, among those

    def by_role(self, figures: Figures, role: str) -> float | None:
        return next((figures.get(s.name) for s in self.statistics if s.role == role), None)


HOST_STATISTICS = (
    Statistic("cpu", "%", 100),
    Statistic("memory", "bytes"),
    Statistic("network_in", "bytes/s"),
    Statistic("network_out", "bytes/s"),
    Statistic("disk_read", "bytes/s"),
    Statistic("disk_write", "bytes/s"),
    Statistic("disk_used", "%", 100),
)
