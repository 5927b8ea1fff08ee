"""Each check runs jobs whose use of the card is known, and compares what Stoker makes of them."""

import time
from collections.abc import Iterator

from stoker.cli.findings import Finding
from stoker.cli.gpu_check.daemon import TemporaryDaemon
from stoker.cli.gpu_check.job import BURST_S, PAUSE_S, Facts
from stoker.model.machines import Gpu
from stoker.model.units import GIB, MIB, format_size

_SHARE = "--vram=1536M"
_ROOM_FOR_SHARES = 4 * GIB
_SMALLER, _LARGER, _MARGIN = 128 * MIB, 384 * MIB, 32 * MIB
_LESS_THAN_A_CONTEXT = 64 * MIB
_BUSY_PERCENT = 25
_FIGURES_PATIENCE_S = 6
_IDLE_LIMIT_S = 6
_SLOW_HANDOVER_S = 10
_SHARED_CHECKS = ("memory", "load", "limit", "idle", "bursts")
_NO_KERNEL = "no kernel could be run"
_NO_MEMORY_FIGURE = "CUDA gives no figure of the card's memory"


class Checks:
    def __init__(self, daemon: TemporaryDaemon, gpu: Gpu) -> None:
        self._daemon, self._gpu = daemon, gpu
        self._facts = Facts()
        self._load_is_known = gpu.util is not None

    def run(self) -> Iterator[Finding]:
        first = self._daemon.submit()
        self._facts = self._daemon.facts(first)
        yield self._placement()
        yield self._kernel()
        yield (tracing := self._tracing(first))
        self._daemon.cancel_all()
        if tracing.status != "ok":
            yield from (_not_tried(check, "the card cannot be shared") for check in _SHARED_CHECKS)
        elif (self._gpu.vram_total_bytes or 0) < _ROOM_FOR_SHARES:
            yield from (_not_tried(check, "the card is too small") for check in _SHARED_CHECKS)
        else:
            yield from self._on_a_shared_card()
            yield from self._with_an_idle_limit()
        yield self._out_of_memory()
        yield self._handover()

    def _placement(self) -> Finding:
        uuid, label = self._facts.uuid, self._gpu.label
        if uuid is None:
            return _not_tried("placement", "CUDA gives no UUID of the card")
        if self._gpu.uuid.endswith(uuid):
            return Finding("ok", "placement", f"A job that was given GPU {label} ran on it.")
        return Finding("fail", "placement", f"A job that was given GPU {label} ran on {uuid}.")

    def _kernel(self) -> Finding:
        if self._facts.kernel_works is None:
            return _not_tried("kernel", "the driver's library has no call to run one")
        if self._facts.kernel_works:
            return Finding("ok", "kernel", "A kernel was compiled, and gave the right results.")
        return Finding("fail", "kernel", f"A kernel failed: {self._facts.kernel_problem}.")

    def _tracing(self, job: int) -> Finding:
        daemon = self._daemon
        daemon.wait_until(lambda: self._vram(job) or daemon.why_unshareable(), _FIGURES_PATIENCE_S)
        if why := daemon.why_unshareable():
            return Finding("warn", "tracing", f"Jobs cannot share this card: {why}.")
        if held := self._vram(job):
            return Finding("ok", "tracing", f"A job's context is seen, as {format_size(held)}.")
        return Finding("fail", "tracing", "A job used the card, but the driver does not list it.")

    def _on_a_shared_card(self) -> Iterator[Finding]:
        work = "steady" if self._facts.kernel_works else "none"
        working = self._daemon.submit(_SHARE, take=_LARGER, work=work)
        resting = self._daemon.submit(_SHARE, take=_SMALLER)
        for job in (working, resting):
            self._daemon.facts(job)
        yield self._memory(working, resting)
        yield self._load(working, resting)
        yield self._limit(neighbours=(working, resting))
        self._daemon.cancel_all()

    def _memory(self, larger: int, smaller: int) -> Finding:
        """Their contexts are alike, so the difference is what they took."""
        if self._facts.free_bytes is None:
            return _not_tried("memory", _NO_MEMORY_FIGURE)
        agrees = self._daemon.wait_until(
            lambda: abs(self._vram(larger) - self._vram(smaller) - _LARGER + _SMALLER) <= _MARGIN,
            _FIGURES_PATIENCE_S,
        )
        message = (
            f"Two jobs took {format_size(_LARGER)} and {format_size(_SMALLER)}. With their "
            f"contexts they show {format_size(self._vram(larger))} and "
            f"{format_size(self._vram(smaller))}."
        )
        return Finding("ok" if agrees else "fail", "memory", message)

    def _load(self, working: int, resting: int) -> Finding:
        if not self._facts.kernel_works:
            return _not_tried("load", _NO_KERNEL)
        agrees = self._daemon.wait_until(
            lambda: (self._util(working) or 0) >= _BUSY_PERCENT and self._util(resting) == 0,
            _FIGURES_PATIENCE_S,
        )
        busy, idle = self._util(working), self._util(resting)
        if busy is None or idle is None:
            self._load_is_known = False
            return _not_tried("load", "the driver gives no load for each process")
        message = f"A job that works shows {busy:.0f}%, and one beside it that rests {idle:.0f}%."
        return Finding("ok" if agrees else "fail", "load", message)

    def _limit(self, neighbours: tuple[int, ...]) -> Finding:
        daemon = self._daemon
        greedy = daemon.submit(f"--vram={_LESS_THAN_A_CONTEXT // MIB}M", take=_SMALLER)
        if daemon.ending(greedy) != "vram_limit":
            return self._failure("limit", "A job over its --vram was not killed for it.", greedy)
        for job in neighbours:
            if daemon.job(job)["ended_at"]:
                return self._failure("limit", "A job ended beside one over its --vram.", job)
        return Finding("ok", "limit", "A job over its --vram was killed, and its neighbours live.")

    def _with_an_idle_limit(self) -> Iterator[Finding]:
        if not self._load_is_known:
            yield from (
                _not_tried(check, "a job's load is unknown") for check in ("idle", "bursts")
            )
            return
        daemon, flags = self._daemon, (_SHARE, f"--idle-limit={_IDLE_LIMIT_S}s")
        idle, bursts = daemon.submit(*flags), None
        if self._facts.kernel_works:
            bursts = daemon.submit(*flags, work="bursts", seconds=_IDLE_LIMIT_S + 2 * PAUSE_S)
        if daemon.ending(idle) == "idle_gpu":
            yield Finding("ok", "idle", "An idle job was stopped at its --idle-limit.")
        else:
            yield self._failure("idle", "An idle job was not stopped at its --idle-limit.", idle)
        yield self._bursts(bursts) if bursts else _not_tried("bursts", _NO_KERNEL)
        daemon.cancel_all()

    def _bursts(self, job: int) -> Finding:
        subject = f"A job that works for {BURST_S * 1000:.0f} ms every {PAUSE_S} s"
        if self._daemon.ending(job) == "succeeded":
            return Finding("ok", "bursts", f"{subject} was not taken for idle.")
        return self._failure("bursts", f"{subject} did not get to its end.", job)

    def _out_of_memory(self) -> Finding:
        # A card with no figure of its own shares the machine's memory, which is not ours to fill.
        if not (self._facts.total_bytes and self._gpu.vram_total_bytes):
            return _not_tried("oom", _NO_MEMORY_FIGURE)
        job = self._daemon.submit(take=2 * self._facts.total_bytes, seconds=0)
        subject = "A job that asked for more than the card has"
        if self._daemon.ending(job) == "cuda_oom":
            return Finding("ok", "oom", f"{subject} ended as cuda_oom.")
        return self._failure("oom", f"{subject} did not end as cuda_oom.", job)

    def _handover(self) -> Finding:
        daemon, free = self._daemon, self._facts.free_bytes
        if not (free and self._gpu.vram_total_bytes):
            return _not_tried("hand-over", _NO_MEMORY_FIGURE)
        size = free * 3 // 4
        large, following = daemon.submit(take=size), daemon.submit(seconds=0)
        daemon.facts(large)
        cancelled_at = time.monotonic()
        daemon.cancel(large)
        found = daemon.facts(following).free_bytes or 0
        took = time.monotonic() - cancelled_at
        message = (
            f"{took:.1f} s after a job of {format_size(size)} was cancelled, "
            f"the next had the card, with {format_size(found)} free."
        )
        if found < free - size // 2:
            return Finding("fail", "hand-over", message)
        return Finding("ok" if took < _SLOW_HANDOVER_S else "warn", "hand-over", message)

    def _vram(self, job: int) -> int:
        return self._daemon.job(job)["load"]["vram_bytes"] or 0

    def _util(self, job: int) -> float | None:
        return self._daemon.job(job)["load"]["gpu_util"]

    def _failure(self, check: str, message: str, job: int) -> Finding:
        return Finding("fail", check, f"{message} {self._daemon.describe(job)}")


def _not_tried(check: str, why: str) -> Finding:
    return Finding("warn", check, f"Not tried: {why}.")
