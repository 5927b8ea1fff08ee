"""The state as Prometheus text. A figure that is unknown has no sample."""

import re
from collections.abc import Iterable, Iterator
from copy import copy

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stoker.engine.state import State
from stoker.model import statistics
from stoker.model.machines import Gpu
from stoker.model.sizes import CARD_MARGIN_BYTES
from stoker.model.statistics import Statistic
from stoker.model.units import MIB
from stoker.model.workers import Worker
from stoker.scaling.money import spent
from stoker.server.monitoring.figures import Described, gpu_figures, host_figures, job_figures
from stoker.server.views.gpus import gpu_state

Labels = dict[str, str]

_SAMPLES_AT_ONCE = 50

# Prometheus wants base units, and their names at the end of a metric's.
_UNITS = {
    "%": ("_ratio", 0.01),
    "bytes": ("_bytes", 1),
    "bytes/s": ("_bytes_per_second", 1),
    "°C": ("_celsius", 1),
    "W": ("_watts", 1),
    "MHz": ("_hertz", 1e6),
    "s": ("_seconds", 1),
}
_DCGM_BY_ROLE = {
    statistics.UTILISATION: ("GPU_UTIL", 1),
    statistics.MEMORY: ("FB_USED", 1 / MIB),
    statistics.TEMPERATURE: ("GPU_TEMP", 1),
    statistics.POWER: ("POWER_USAGE", 1),
}
_DCGM_BY_NAME = {"sm_clock": ("SM_CLOCK", 1), "memory_bus": ("MEM_COPY_UTIL", 1)}


def expose(state: State) -> Iterator[str | None]:
    """Gives the text in small steps, for `Pacer.walk`."""
    gauges = _Gauges()
    for queue in state.open_queues():
        tally, labels = state.tallies[queue.id], {"queue": queue.name}
        for name, jobs in (
            ("queued", tally.queued),
            ("held", tally.held),
            ("running", tally.running),
            ("paused", tally.paused),
        ):
            gauges.add("stoker_queue_jobs", "Unfinished jobs.", jobs, labels | {"state": name})
        gauges.add("stoker_queue_paused", "1 if it starts no jobs.", queue.paused, labels)
        wait = tally.mean_wait_s(state.now)
        gauges.add(
            "stoker_queue_mean_wait_seconds", "Of the jobs that are queued now.", wait, labels
        )
    for fleet in state.fleets.values():
        labels, budget = {"pool": fleet.pool.name}, fleet.pool.settings.budget
        gauges.add("stoker_pool_machines", "Not yet confirmed gone.", len(fleet.leases), labels)
        gauges.add("stoker_pool_spent_dollars", "In this cycle.", spent(fleet, state.now), labels)
        gauges.add("stoker_pool_budget_dollars", "For each cycle.", budget, labels)
    for worker in list(state.workers.values()):
        _add_worker(gauges, state, worker)
        yield None
    yield from gauges.texts()


class _Part(Collector):
    """Some of the samples of one gauge."""

    def __init__(self, family: Metric, start: int) -> None:
        self._family = copy(family)
        self._family.samples = family.samples[start : start + _SAMPLES_AT_ONCE]

    def collect(self) -> Iterable[Metric]:
        return [self._family]


class _Gauges:
    def __init__(self) -> None:
        self._families: dict[str, GaugeMetricFamily] = {}

    def texts(self) -> Iterator[str]:
        for family in self._families.values():
            for start in range(0, len(family.samples), _SAMPLES_AT_ONCE):
                text = generate_latest(_Part(family, start)).decode()
                yield text.split("\n", 2)[2] if start else text  # HELP and TYPE come only once.

    def add(self, name: str, text: str, value: float | None, labels: Labels) -> None:
        if value is not None:
            if name not in self._families:
                self._families[name] = GaugeMetricFamily(name, text)
            self._families[name].add_sample(name, labels, float(value))

    def add_described(self, subject: str, figures: Described, labels: Labels) -> None:
        for statistic, value in figures:
            suffix, scale = _UNITS.get(statistic.unit, ("", 1))
            name = re.sub(r"[^a-z0-9]+", "_", statistic.name.lower()).removesuffix(suffix)
            text = f"The {subject}'s {statistic.name.replace('_', ' ')}."
            self.add(f"stoker_{subject}_{name}{suffix}", text, value and value * scale, labels)


def _add_worker(gauges: _Gauges, state: State, worker: Worker) -> None:
    machine, labels = worker.machine, {"worker": worker.name}
    gauges.add("stoker_worker_up", "1 if it is connected.", worker.connected, labels)
    gauges.add("stoker_worker_draining", "1 if it is drained.", worker.draining, labels)
    gauges.add("stoker_worker_jobs", "The jobs that it runs.", len(worker.jobs), labels)
    silent_s = worker.silent_s(state.now) or 0
    gauges.add(
        "stoker_worker_silent_seconds", "0 while its readings are current.", silent_s, labels
    )
    if not worker.is_heard(state.now):
        return
    failing = bool(machine.driver_problem)
    gauges.add("stoker_worker_driver_failing", "1 if its GPU driver fails.", failing, labels)
    gauges.add_described("worker", host_figures(machine), labels)
    for gpu in machine.gpus:
        _add_gpu(gauges, worker, gpu)
    _add_dcgm(gauges, worker)
    for job, placement in worker.placements():
        user, queue = job.submission.user, state.queues[job.queue_id].name
        about = {"job_id": str(job.id), "name": job.name, "user": user, "queue": queue}
        gauges.add_described("job", job_figures(job, placement, placement.load), labels | about)


def _add_gpu(gauges: _Gauges, worker: Worker, gpu: Gpu) -> None:
    labels = {"worker": worker.name, "gpu": gpu.label, "uuid": gpu.uuid}
    about = {"state": gpu_state(worker, gpu), "model": gpu.model or ""}
    gauges.add("stoker_gpu_state", "1, under the state that it is in.", 1, labels | about)
    gauges.add("stoker_gpu_vram_capacity_bytes", "All of its VRAM.", gpu.vram_total_bytes, labels)
    gauges.add_described("gpu", gpu_figures(worker.machine, gpu), labels)


def _add_dcgm(gauges: _Gauges, worker: Worker) -> None:
    """Adds dcgm-exporter's gauges.

    Slices of one GPU instance share its memory, so they count once.
    """
    distinct = {tuple(_dcgm_labels(worker, gpu).items()): gpu for gpu in worker.machine.gpus}
    for labels, gpu in distinct.items():
        for name, value in _dcgm_fields(worker, gpu):
            gauges.add(f"DCGM_FI_DEV_{name}", "As dcgm-exporter gives it.", value, dict(labels))


def _dcgm_fields(worker: Worker, gpu: Gpu) -> Iterable[tuple[str, float | None]]:
    for statistic, value in gpu_figures(worker.machine, gpu):
        if field := _dcgm_field(statistic):
            yield field[0], value and value * field[1]
    if gpu.vram_bookable_bytes is not None and gpu.vram_used_bytes is not None:
        yield "FB_FREE", (gpu.vram_bookable_bytes + CARD_MARGIN_BYTES - gpu.vram_used_bytes) / MIB


def _dcgm_field(statistic: Statistic) -> tuple[str, float] | None:
    return _DCGM_BY_ROLE.get(statistic.role or "") or _DCGM_BY_NAME.get(statistic.name)


def _dcgm_labels(worker: Worker, gpu: Gpu) -> Labels:
    """Dashboards tell hosts apart by `instance`, and know the host's label by either spelling."""
    labels = {
        "gpu": str(gpu.index),
        "UUID": gpu.uuid,
        "pci_bus_id": gpu.bus_id or "",
        "device": f"nvidia{gpu.index}",
        "modelName": gpu.model or "",
        **dict.fromkeys(("hostname", "Hostname", "instance"), worker.name),
    }
    return labels if gpu.mig_slice is None else labels | _dcgm_labels_of_slice(gpu)


def _dcgm_labels_of_slice(gpu: Gpu) -> Labels:
    """A slice takes its card's names. NVML calls it `NVIDIA A100-SXM4-40GB MIG 1c.3g.20gb`."""
    card_model, _, profile = (gpu.model or "").partition(" MIG ")
    return {
        "UUID": gpu.card_uuid or gpu.uuid,
        "modelName": card_model,
        "GPU_I_PROFILE": re.sub(r"^\d+c\.", "", profile),
        "GPU_I_ID": str(gpu.mig_slice if gpu.mig_instance is None else gpu.mig_instance),
    }
