"""Runs `stoker.staging.checkpoints`, and holds each of its steps to a deadline."""

import json
import os
import select
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from stoker.interpreter import own_command

Facts = dict[str, Any]

_START_S = 20
_MOVING_STEPS, _SLOWEST_BYTES_PER_S = ("checkpoint", "restore"), 1 << 29


class CallFailed(Exception):
    def __init__(self, problem: str, step: str | None = None) -> None:
        super().__init__(problem)
        self.step = step  # None if it never reached the driver


def call(
    request: Facts,
    environment: Mapping[str, str],
    hear: Callable[[Facts], None] = lambda _: None,
    on_start: Callable[[int], None] = lambda _: None,
) -> None:
    """The request has a `timeout_s` for each step, and perhaps the `vram_bytes` to be moved."""
    try:
        child = subprocess.Popen(
            own_command("stoker.staging.checkpoints", json.dumps(request)),
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
    except OSError as error:
        raise CallFailed(f"the process for the driver's calls cannot start ({error})") from None
    on_start(child.pid)
    try:
        for facts in _answers(child, request):
            hear(facts)
    finally:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # It may be unkillable.
            child.communicate(timeout=1)


def _answers(child: subprocess.Popen[bytes], request: Facts) -> Iterator[Facts]:
    assert child.stdout
    poller, step = select.poll(), None
    poller.register(child.stdout, select.POLLIN)
    while True:
        if not poller.poll((seconds := _deadline_s(step, request)) * 1000):
            raise CallFailed(
                f"the driver did not answer in {seconds:.0f}s, at `{step or 'start'}`", step
            )
        if not (line := child.stdout.readline()):
            raise CallFailed(
                f"the process for the driver's calls died, at `{step or 'start'}`", step
            )
        facts = json.loads(line) if line.startswith(b'{"') else {}  # A site's Python may greet.
        if "problem" in facts:
            raise CallFailed(facts["problem"], step)
        if "done" in facts:
            return
        step = facts.get("step", step)
        yield facts


def _deadline_s(step: str | None, request: Facts) -> float:
    moved = request.get("vram_bytes", 0) if step in _MOVING_STEPS else 0
    return float(request["timeout_s"] + moved / _SLOWEST_BYTES_PER_S + _START_S * (step is None))
