"""The interface of a device plugin, and finding the one for this machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial
from importlib import import_module
from typing import ClassVar

from stoker.devices.readings import Reading
from stoker.model.statistics import DeviceKind

ENTRY_POINT_GROUP = "stoker.devices"

# Named here, since scanning for entry points would slow every start on the usual machine.
_BUILT_IN = {"nvidia": "stoker.devices.nvml:Nvidia", "amd": "stoker.devices.amd:Amd"}


class NoDevices(Exception):
    """This machine has no device of the plugin's kind, working or not."""


class DriverFailed(Exception):
    """It has some, but they cannot be used. The message gives the cause and the next step."""


class ProcessState(IntEnum):
    RUNNING = 0
    LOCKED = 1
    CHECKPOINTED = 2
    FAILED = 3


class Checkpointer(ABC):
    """Moves a live process's state between a device and the host's memory.

    A pause is `lock` and `checkpoint`, and a resume is `restore` and `unlock`. Each may hang, and
    raises `DriverFailed` for an error.
    """

    @abstractmethod
    def state(self, pid: int) -> ProcessState: ...

    @abstractmethod
    def lock(self, pid: int, timeout_s: float) -> None:
        """Waits for its work on the device to end. At the time-out, it leaves it running."""

    @abstractmethod
    def checkpoint(self, pid: int) -> None: ...

    @abstractmethod
    def restore(self, pid: int) -> None: ...

    @abstractmethod
    def unlock(self, pid: int) -> None: ...

    @abstractmethod
    def store(self, data: bytes) -> Callable[[], bytes]:
        """For a trial: puts data on this process's first device, and returns what reads it back."""


class DevicePlugin(ABC):
    """Runs in a child process, so its calls may hang or crash.

    The constructor takes no arguments. It sets `version` and `count`, or raises `NoDevices` or
    `DriverFailed`.
    """

    kind: ClassVar[DeviceKind]
    version: str
    count: int
    may_profile = False  # Stoker sets it: whether counters that profilers also use may be read

    @abstractmethod
    def read(self, index: int, brief: bool) -> list[Reading]:
        """One device, or its slices. Different devices may be read on different threads at once.

        Most readings of a busy machine are brief. They may repeat what the last one said of
        everything but memory, utilisation and processes.
        """

    def take_fault(self, index: int) -> str | None:
        """A fatal event since the last call. Asked after each `read`, and while one hangs."""
        return None

    def distances(self, indices: list[int]) -> dict[int, dict[int, int]]:
        """Between devices that have been read, from 0 to 99. Nearer ones are given out together."""
        return {}

    def checkpointer(self) -> Checkpointer:
        """Without one, jobs that use these devices cannot be paused."""
        raise DriverFailed(f"the {self.kind.name} plugin cannot move a process off its device")


def open_plugin(wanted: str) -> DevicePlugin:
    """The named plugin or, for `auto`, the first that has devices here."""
    names = []
    for name, load in _plugins():
        names.append(name)
        if wanted not in ("auto", name):
            continue
        try:
            return load()()
        except NoDevices:
            if wanted == name:
                raise DriverFailed(f"The device plugin {name} finds no device here") from None
        except DriverFailed:
            raise
        except Exception as error:
            raise DriverFailed(f"The device plugin {name} failed to start: {error!r}") from error
    if wanted == "auto":
        raise NoDevices
    raise DriverFailed(f"device_plugin is {wanted!r}, but these are installed: {', '.join(names)}")


def _plugins() -> Iterator[tuple[str, Callable[[], type[DevicePlugin]]]]:
    for name, target in _BUILT_IN.items():
        yield name, partial(_load, target)

    from importlib.metadata import entry_points

    for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name):
        yield point.name, point.load


def _load(target: str) -> type[DevicePlugin]:
    module, name = target.split(":")
    plugin: type[DevicePlugin] = getattr(import_module(module), name)
    return plugin
