"""The process that calls the driver. It answers each line of JSON on stdin with a survey.

The driver is called only on other threads, so that a card that hangs does not hide the others, and
the main thread is always free to notice that its parent has gone.
"""

import json
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from stoker.devices.plugin import DevicePlugin, DriverFailed, NoDevices, open_plugin
from stoker.devices.readings import Reading, Survey
from stoker.interpreter import put_python_path_last
from stoker.model import statistics
from stoker.model.units import format_duration

T = TypeVar("T")

_ONE_THREAD_FOR_S = 0.25


class Call(threading.Thread, Generic[T]):
    def __init__(self, function: Callable[[], T]) -> None:
        super().__init__(daemon=True)
        self._function = function
        self._results: list[T] = []
        self._error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self._results.append(self._function())
        except Exception as error:  # noqa: BLE001 - raised again by `result`
            self._error = error

    def result(self, deadline: float) -> T:
        self.join(max(0.0, deadline - time.monotonic()))
        if self.is_alive():
            raise TimeoutError
        if self._error:
            raise self._error
        return self._results[0]


class Surveyor:
    def __init__(self, plugin: str, timeout_s: float, may_profile: bool = False) -> None:
        self._may_profile = may_profile
        self._open, self._timeout_s = partial(open_plugin, plugin), timeout_s
        self._hung_for = f"has not answered for over {format_duration(timeout_s)}"
        self._driver: DevicePlugin | None = None
        self._hung: dict[int, Call[None]] = {}
        self._fault_calls: dict[int, Call[str | None]] = {}
        self._last_seen: dict[int, list[Reading]] = {}
        self._distances: dict[int, dict[int, int]] = {}

    def survey(self, indices: list[int] | None, brief: bool) -> Survey:
        try:
            driver = self._driver = self._driver or Call(self._open).result(self._deadline())
        except NoDevices:
            return Survey()
        except DriverFailed as error:
            return Survey(problem=str(error))
        except TimeoutError:
            return Survey(problem=f"The driver failed to start: it {self._hung_for}")
        driver.may_profile = self._may_profile
        readings = self._read(
            driver, list(range(driver.count)) if indices is None else indices, brief
        )
        if indices is None:
            self._measure_distances(driver, readings)
        for reading in readings:
            reading.distances = self._distances.get(reading.index, {})
        return Survey(readings=readings, kind=driver.kind, driver_version=driver.version)

    def _read(self, driver: DevicePlugin, indices: list[int], brief: bool) -> list[Reading]:
        """A card that is still stuck in an earlier call is neither asked again nor waited for."""
        self._hung = {index: call for index, call in self._hung.items() if call.is_alive()}
        todo = deque(index for index in indices if index not in self._hung)
        answers: dict[int, list[Reading]] = {}
        readers: dict[int, Any] = {}

        def work() -> None:
            with suppress(IndexError):
                while True:
                    index = todo.popleft()
                    readers[index] = threading.current_thread()
                    answers[index] = read_device(driver, index, brief)

        # One thread costs least. Each card that it has not reached in good time gets its own.
        deadline, calls = self._deadline(), [Call(work)]
        calls[0].join(min(_ONE_THREAD_FOR_S, self._timeout_s / 2))
        calls += [Call(work) for _ in range(len(todo))]
        for call in calls:
            call.join(max(0.0, deadline - time.monotonic()))
        self._hung |= {index: call for index, call in list(readers.items()) if index not in answers}
        return [
            reading
            for index in indices
            for reading in self._identify(answers.get(index) or self._read_hung(driver, index))
        ]

    def _read_hung(self, driver: DevicePlugin, index: int) -> list[Reading]:
        """A hang is often the first sign of a fault, whose event may yet come through."""
        problem, fault = f"its driver call hangs: it {self._hung_for}", None
        call = self._fault_calls.pop(index, None) or Call(partial(driver.take_fault, index))
        try:
            fault = call.result(time.monotonic() + _ONE_THREAD_FOR_S)
        except Exception:  # noqa: BLE001 - a time-out, or a plugin's bug
            if call.is_alive():
                self._fault_calls[index] = call
        return _with_fault([Reading(index=index, problem=problem, hung=True)], fault)

    def _identify(self, readings: list[Reading]) -> list[Reading]:
        """A card that fails cannot even give its name, so it keeps the last one."""
        first = readings[0]
        if first.uuid:
            self._last_seen[first.index] = readings
            return readings
        return [
            replace(
                first,
                mig_slice=known.mig_slice,
                mig_instance=known.mig_instance,
                card_uuid=known.card_uuid,
                runtime_index=known.runtime_index,
                uuid=known.uuid,
                model=known.model,
                vram_total_bytes=known.vram_total_bytes,
            )
            for known in self._last_seen.get(first.index, readings)
        ]

    def _measure_distances(self, driver: DevicePlugin, readings: list[Reading]) -> None:
        cards = [r.index for r in readings if not r.problem and r.mig_slice is None]
        if set(cards) <= self._distances.keys():
            return
        try:
            measured = Call(partial(driver.distances, cards)).result(self._deadline())
        except Exception:  # noqa: BLE001 - jobs can do without them
            measured = {}
        self._distances = {index: measured.get(index, {}) for index in cards}

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout_s


def read_device(driver: DevicePlugin, index: int, brief: bool) -> list[Reading]:
    try:
        readings = [_complete(reading, driver.kind) for reading in driver.read(index, brief)]
        return _with_fault(readings, driver.take_fault(index))
    except Exception as error:  # noqa: BLE001 - a plugin's bug costs one device, not all
        return [Reading(index=index, problem=f"the {driver.kind.name} plugin failed: {error!r}")]


def _with_fault(readings: list[Reading], fault: str | None) -> list[Reading]:
    return [replace(r, fault=fault, fault_kills_jobs=True) for r in readings] if fault else readings


def _complete(reading: Reading, kind: statistics.DeviceKind) -> Reading:
    figures = reading.figures.items()
    reading.figures = {
        name: v if v is not None and math.isfinite(v) else None for name, v in figures
    }
    used = kind.by_role(reading.figures, statistics.MEMORY)
    util = kind.by_role(reading.figures, statistics.UTILISATION)
    reading.vram_used_bytes = None if used is None else round(used)
    reading.util = None if util is None else round(util)
    if reading.vram_free_bytes is None and reading.vram_total_bytes and used is not None:
        reading.vram_free_bytes = reading.vram_total_bytes - round(used)
    return reading


def main() -> None:
    put_python_path_last()
    surveyor = Surveyor(sys.argv[1], float(sys.argv[2]), "profile" in sys.argv[3:])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The driver prints warnings on stdout.
    try:
        for line in sys.stdin:
            print(surveyor.survey(*json.loads(line)).to_json(), file=answers, flush=True)
    except BrokenPipeError:
        pass
    os._exit(0)  # An orderly exit would wait for the driver.


if __name__ == "__main__":
    main()
