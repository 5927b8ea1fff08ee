"""A pretend worker. It runs nothing, but says what a real one would.

A job acts as its command says: `train.py --seconds 600 --util 80 --vram 20 --exit 1`.
"""

import asyncio
import math
import re
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace

from websockets.asyncio.client import ClientConnection

from stoker.aio import race
from stoker.devices.nvml import Nvidia
from stoker.logs.reader import Piece
from stoker.model.attempts import Outcome
from stoker.model.codec import decode, encode
from stoker.model.machines import Gpu, Machine, OutsideUse
from stoker.model.pauses import PauseReport, Step
from stoker.model.placements import Ability, StartStep
from stoker.model.reasons import Code, Reason
from stoker.model.reports import AttemptReport, Phase
from stoker.model.specs import Spec
from stoker.model.units import GIB
from stoker.model.usage import Load, Progress, Usage
from stoker.protocol.worker import Orders, PauseOrder, Report, encode_log

_STEPS, _EPOCHS = 400, 8


def pretend_machine(name: str, model: str, gpus: int, gib: int, queues: tuple[str, ...]) -> Machine:
    cards = (
        Gpu(
            uuid=f"GPU-simulated-{name}-{index}",
            index=index,
            cuda_index=index,
            model=model,
            vram_total_bytes=gib * GIB,
            vram_bookable_bytes=(gib - 1) * GIB,
        )
        for index in range(gpus)
    )
    return Machine(
        boot_id="simulated",
        cpus=16 * gpus,
        memory_bytes=96 * GIB * gpus,
        gpus=tuple(cards),
        kind=Nvidia.kind,
        simulated=True,
        driver_version="simulated",
        queues=queues,
        account="simulated",
        abilities=(Ability.PAUSE, Ability.NODES),
        address=name,
    )


@dataclass(slots=True)
class Act:
    """One attempt."""

    id: str
    spec: Spec
    gpu_uuids: tuple[str, ...]
    began: float
    stopped_at: float = math.inf
    log_offset: int = 0
    pause: PauseReport = field(default_factory=lambda: PauseReport(is_safe=True))
    paused_at: float | None = None
    step: int = StartStep.RUN  # A gang's rank takes each as it is ordered.

    def take_step(self, step: int, now: float) -> bool:
        """Whether that was news."""
        if is_news := step > self.step:
            self.step, self.began = step, now
        return is_news

    def obey(self, order: PauseOrder, now: float) -> bool:
        """Whether that was news."""
        if order.number <= self.pause.order:
            return False
        paused_s, is_paused = self.paused_s(now), order.step == Step.PAUSING
        self.pause = replace(self.pause, order=order.number, is_paused=is_paused, paused_s=paused_s)
        self.paused_at = now if is_paused else None
        return True

    def paused_s(self, now: float) -> float:
        return self.pause.paused_s + now - (self.paused_at or now)

    def flag(self, name: str, default: float) -> float:
        match = re.search(rf"--{name} ([0-9]{{1,9}})", " ".join(self.spec.command))
        return float(match[1]) if match else default

    @property
    def ends(self) -> float:
        is_held = self.paused_at or self.step < StartStep.RUN
        left_s = math.inf if is_held else self.flag("seconds", 30) + self.pause.paused_s
        return min(self.stopped_at, self.began + left_s)

    def load(self, now: float) -> Load:
        if self.paused_at:
            return Load()
        util, seed = self.flag("util", 85), zlib.crc32(self.id.encode())
        wobble = math.sin(now / 3 + seed) * 0.04 + math.sin(now / 400 + seed) * 0.08
        vram = round(self.flag("vram", 8) * GIB * min(1.0, 0.7 + (now - self.began) / 900))
        busy = round(min(100, util * (1 + wobble)))
        return Load(
            vram_bytes=(vram,) * len(self.gpu_uuids),
            gpu_util=busy if self.gpu_uuids else None,
            gpu_utils=(busy,) * len(self.gpu_uuids),
            cpus=round((1 + util / 20 * len(self.gpu_uuids)) * (1 - wobble), 2),
            memory_bytes=vram // 2 * max(1, len(self.gpu_uuids)),
            idle_s=None if util else now - self.began,
        )

    def report(self, now: float) -> AttemptReport:
        if self.step < StartStep.RUN:
            phase = Phase.REFUSED if now >= self.stopped_at else Phase.STARTING
            return AttemptReport(id=self.id, phase=phase, step=self.step)
        load, is_over = self.load(min(now, self.ends)), now >= self.ends
        code, is_pausing = int(self.flag("exit", 0)), self.pause.order or self.spec.preempt
        reason = Reason(Code.EXIT_CODE, f"Exited with code {code}.") if code else None
        return AttemptReport(
            id=self.id,
            phase=Phase.ENDED if is_over else Phase.RUNNING,
            started_ago_s=now - self.began,
            ended_ago_s=now - self.ends if is_over else None,
            outcome=Outcome(reason=reason, exit_code=code) if is_over else None,
            usage=Usage(
                vram_peak_bytes=max(filter(None, load.vram_bytes), default=None),
                gpu_util_mean=self.flag("util", 85) if self.gpu_uuids else None,
                memory_peak_bytes=load.memory_bytes,
                progress=Progress(iteration=self._step(now), total=_STEPS),
            ),
            load=None if is_over else load,
            pause=replace(self.pause, paused_s=self.paused_s(now)) if is_pausing else None,
        )

    def log(self, now: float) -> bytes:
        """All of it so far."""
        parts, per_epoch = ["\x1b[33mThis job is simulated.\x1b[0m\n"], _STEPS // _EPOCHS
        for step in range(1, self._step(now) + 1):
            bar = ("█" * (20 * step // _STEPS)).ljust(20)
            parts.append(f"\r{100 * step // _STEPS:3}%|{bar}| {step}/{_STEPS} [simulated]")
            if step % per_epoch == 0:
                loss = 2.4 / math.sqrt(step / 30)
                epoch = f"\x1b[1mepoch {step // per_epoch}\x1b[0m"
                parts.append(f"\r\x1b[K{epoch}  loss \x1b[32m{loss:.3f}\x1b[0m\n")
        return "".join(parts).encode()

    def _step(self, now: float) -> int:
        part = (min(now, self.ends) - self.began - self.paused_s(now)) / max(
            self.flag("seconds", 30), 1e-9
        )
        return min(_STEPS, round(_STEPS * part))


class FakeWorker:
    def __init__(self, name: str, machine: Machine) -> None:
        self.name, self.machine = name, machine
        self.acts: dict[str, Act] = {}
        self._news = asyncio.Event()
        self._refreshed = 0

    def report(self, now: float) -> Report:
        reports = {act.id: act.report(now) for act in self.acts.values()}
        loads = [(act, load) for act in self.acts.values() if (load := reports[act.id].load)]
        present = [(act, load) for act, load in loads if not act.paused_at]
        gpus = [
            _reading(gpu, [load for act, load in present if gpu.uuid in act.gpu_uuids])
            for gpu in self.machine.gpus
        ]
        cpus = sum(load.cpus or 0 for _, load in loads)
        figures: dict[str, float | None] = {
            "cpu": min(100, 2 + 100 * cpus / self.machine.cpus),
            "memory": 6 * GIB + sum(load.memory_bytes or 0 for _, load in loads),
            "network_in": cpus * 4e6,
            "network_out": cpus * 6e5,
            "disk_read": cpus * 9e6,
            "disk_write": cpus * 1e6,
        }
        machine = replace(self.machine, gpus=tuple(gpus), figures=figures)
        return Report(
            name=self.name,
            machine=machine,
            attempts=tuple(reports.values()),
            refreshed=self._refreshed,
        )

    async def perform(self, link: ClientConnection, every_s: float, with_logs: bool) -> None:
        self.machine = replace(self.machine, sample_interval_s=every_s)
        await race(self._keep_reporting(link, every_s, with_logs), self._keep_obeying(link))

    async def _keep_reporting(
        self, link: ClientConnection, every_s: float, with_logs: bool
    ) -> None:
        await link.send(encode(self.report(time.time())))
        while True:
            ends = [left for act in self.acts.values() if (left := act.ends - time.time()) > 0]
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), min([every_s, *ends]))
            self._news.clear()
            now = time.time()
            for act in list(self.acts.values()) if with_logs else ():
                if more := act.log(now)[act.log_offset :]:
                    await link.send(encode_log(act.id, [Piece(act.log_offset, False, more)]))
                    act.log_offset += len(more)
            await link.send(encode(self.report(now)))

    async def _keep_obeying(self, link: ClientConnection) -> None:
        while True:
            orders, now = decode(Orders, await link.recv(decode=True)), time.time()
            self.acts = {name: act for name, act in self.acts.items() if name in orders.live}
            for new in orders.new:
                self.acts[new.id] = Act(new.id, new.spec, new.gpu_uuids, now)
                self.acts[new.id].step = 0 if new.hosts else StartStep.RUN
            for name in self.acts.keys() & orders.stop:
                self.acts[name].stopped_at = min(now, self.acts[name].stopped_at)
            switched = [self.acts[o.id].obey(o, now) for o in orders.pauses if o.id in self.acts]
            switched += [self.acts[o.id].take_step(o.step, now) for o in orders.steps]
            if orders.new or orders.stop or any(switched) or orders.refresh != self._refreshed:
                self._refreshed = orders.refresh
                self._news.set()


def _reading(gpu: Gpu, loads: list[Load]) -> Gpu:
    if gpu.problem:
        return gpu
    outside = (gpu.outside or OutsideUse(processes=())).processes
    util = min(100, round(sum(load.gpu_util or 0 for load in loads)))
    vram = sum(load.vram_bytes[0] or 0 for load in loads) + sum(p.vram_bytes or 0 for p in outside)
    figures: dict[str, float | None] = {
        "utilisation": util,
        "vram": vram,
        "temperature": 33 + util * 0.4,
        "power": 60 + util * 3.1,
    }
    return replace(gpu, util=util, vram_used_bytes=vram, figures=figures)
