"""After each sample: measure every running job, and act on what the figures show."""

import time
from dataclasses import replace

from stoker.model.machines import longest_gap_s
from stoker.model.units import format_duration, format_size
from stoker.model.words import numbered
from stoker.supervisor.spool import Launch
from stoker.worker.attempts.outcomes import in_force_for_vram
from stoker.worker.attempts.runs import Run
from stoker.worker.monitoring.gpus import GpuMonitor
from stoker.worker.monitoring.processes import ProcessTrees

_YOUNG_FOR_SAMPLES = 5


class Enforcer:
    def __init__(self, gpus: GpuMonitor, sample_interval_s: float) -> None:
        self._gpus, self._longest_gap_s = gpus, longest_gap_s(sample_interval_s)
        self._process_trees = ProcessTrees()

    def inspect(self, runs: list[Run], brief: bool) -> None:
        """Measures jobs and holds them to their limits.

        `brief` skips CPU and memory, but for young jobs.
        """
        for run in (run for run in runs if run.root and run.pauses.stands_still):
            run.meter.stand_still(time.monotonic())
            run.save_totals()
        running = (run for run in runs if not run.pauses.stands_still)
        watched = [(run, run.launch, run.root) for run in running if run.launch and run.root]
        trees = self._process_trees.measure(
            [pid for _, _, pid in watched],
            [pid for run, _, pid in watched if not brief or run.meter.samples < _YOUNG_FOR_SAMPLES],
        )
        for run, launch, root in watched:
            shares = self._gpus.shares_of(run.id, launch["gpu_uuids"])
            if run.is_preparing:  # The idle clock starts with the job's own command.
                shares = [replace(share, idle=False) for share in shares]
            cards = self._gpus.whole_cards(run.id, launch["gpu_uuids"])
            run.meter.add(shares, trees.get(root), time.monotonic(), cards, self._longest_gap_s)
            self._flag_strays(run, launch)
            self._enforce_vram(run, launch)
            if not launch.get("lends_when_idle"):
                _enforce_idle_limit(run, launch)
            run.save_totals()

    def stop_doomed(self, runs: list[Run]) -> None:
        """Stops the jobs on a dead GPU, which often hang for ever instead of dying."""
        for index, reading in self._gpus.faults.items():
            for run in runs if reading.fault_kills_jobs else ():
                if run.launch and index in run.launch.get("gpu_indices", ()):
                    run.stop(
                        "gpu_fault", f"Was stopped, as its GPU {index} failed: {reading.fault}."
                    )

    def _flag_strays(self, run: Run, launch: Launch) -> None:
        known = run.meter.totals.stray_gpus
        own = launch.get("gpu_indices", ()) if run.pauses.latest_order else ()  # as it came back
        if new := sorted(set(self._gpus.strayed_onto(run.id)) - {*known, *own}):
            known += new
            run.warn(f"this job is using {numbered('GPU', new)}, which it was not given.")

    def _enforce_vram(self, run: Run, launch: Launch) -> None:
        booked, load = launch.get("vram_bytes"), run.meter.load
        if not booked or load is None:
            return
        for uuid, used in zip(launch["gpu_uuids"], load.vram_bytes, strict=True):
            if used and used > booked and uuid in self._gpus.all:
                run.stop(
                    "vram_limit",
                    f"Was killed: it used {format_size(used)} of VRAM on GPU "
                    f"{self._gpus.all[uuid].label}, over its booking of {format_size(booked)}.\n"
                    "Raise --vram, or add --retries to have it raised for you."
                    + in_force_for_vram(launch),
                )


def _enforce_idle_limit(run: Run, launch: Launch) -> None:
    limit, load = launch.get("idle_limit_s"), run.meter.load
    idle_s = load.idle_s if load else None
    if not limit or idle_s is None or idle_s < limit / 2:
        run.warned_of_idleness = False
    elif not run.warned_of_idleness:
        run.warned_of_idleness = True
        run.warn(
            f"this job's GPUs have been idle for {format_duration(idle_s)}. "
            f"It will be stopped if that lasts for {format_duration(limit)}."
        )
    elif idle_s >= limit:
        message = f"Was stopped: its GPUs were idle for its idle limit of {format_duration(limit)}."
        run.stop("idle_gpu", f"{message}\nRaise it with --idle-limit.")
