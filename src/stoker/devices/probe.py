"""Reads the GPU driver through a child process, because driver calls can hang for ever or crash."""

import json
import select
import subprocess
import time
from contextlib import suppress

from stoker.devices.readings import Survey
from stoker.interpreter import own_command

_CHILD = "stoker.devices.probe_child"
_CALLS_PER_SURVEY = 3  # to start the driver, to read the cards, and for their distances
_INTERPRETER_START_S = 20
_RETRY_WITHOUT_DRIVER_S = 60
_RESTART_WHEN_ALL_FAIL_S = 30


class Probe:
    """Not for use by two threads at once."""

    def __init__(self, plugin: str, timeout_s: float, may_profile: bool = False) -> None:
        self._flags = ["profile"] if may_profile else []
        self._plugin, self._timeout_s = plugin, timeout_s
        self._child: subprocess.Popen[bytes] | None = None
        self._no_driver_until = 0.0
        self._last_good_at = time.monotonic()

    def read(self, indices: list[int] | None = None, brief: bool = False) -> Survey:
        if time.monotonic() < self._no_driver_until:
            return Survey()
        if self._child and self._child.poll() is not None:
            self.close()
        survey = self._ask(indices, brief)
        if survey.driver_version is None:
            self.close()  # Only a new process can load a repaired library.
            if survey.problem is None:
                self._no_driver_until = time.monotonic() + _RETRY_WITHOUT_DRIVER_S
        elif any(reading.problem is None or reading.hung for reading in survey.readings):
            self._last_good_at = time.monotonic()
        elif indices is None and time.monotonic() > self._last_good_at + _RESTART_WHEN_ALL_FAIL_S:
            self.close()  # A reloaded driver needs a fresh start, and cannot load while we hold it.
            self._last_good_at = time.monotonic()
        return survey

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            with suppress(subprocess.TimeoutExpired, OSError):  # It may be unkillable.
                child.communicate(timeout=1)

    def _ask(self, indices: list[int] | None, brief: bool) -> Survey:
        try:
            child = self._child = self._child or self._spawn()
            assert child.stdin
            assert child.stdout
            child.stdin.write(json.dumps([indices, brief]).encode() + b"\n")
            child.stdin.flush()
        except OSError as error:
            return Survey(
                problem=f"The process that reads the GPUs is not running: {error.strerror}"
            )
        poller = select.poll()
        poller.register(child.stdout, select.POLLIN)
        if not poller.poll((_CALLS_PER_SURVEY * self._timeout_s + _INTERPRETER_START_S) * 1000):
            return Survey(problem="The driver has frozen the process that reads the GPUs")
        line = child.stdout.readline()
        if not line.endswith(b"\n"):
            return Survey(problem="The process that reads the GPUs crashed")
        return Survey.from_json(line)

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            own_command(_CHILD, self._plugin, str(self._timeout_s), *self._flags),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
