"""Adds up the samples of one attempt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from stoker.model.usage import Load, Usage
from stoker.worker.monitoring.cards import Share, WholeCard
from stoker.worker.monitoring.processes import TreeUse

_SAMPLES_TO_TRUST_ZERO = 3  # A briefer job may have done all of its work between them.


@dataclass(slots=True)
class Integral:
    """A figure, added up over the time for which it was known."""

    total: float = 0.0
    seconds: float = 0.0

    def add(self, value: float | None, seconds: float) -> None:
        if value is not None:
            self.total += value * seconds
            self.seconds += seconds

    @property
    def mean(self) -> float | None:
        return round(self.total / self.seconds, 1) if self.seconds else None


@dataclass(slots=True)
class Totals:
    """What has been measured so far.

    It is saved in the spool, so that a new worker can carry on.
    """

    vram_peaks: dict[int, int] = field(default_factory=dict)  # by place among the job's GPUs
    was_untraceable: bool = False
    util_percent_s: float = 0.0
    util_s: float = 0.0
    util_seen_loaded: bool = False  # whether any known load was from a time when it held VRAM
    unmeasured_s: float = 0.0
    saved_at: float | None = None
    paused_s: float = 0.0  # as of then
    memory_peak_bytes: int | None = None
    cpu_seconds: float | None = None
    stray_gpus: list[int] = field(default_factory=list)
    power: Integral = field(default_factory=Integral)
    sm_activity: Integral = field(default_factory=Integral)
    tensor_activity: Integral = field(default_factory=Integral)
    shared_cards: bool = False


class Meter:
    def __init__(self, totals: Totals, now: float) -> None:
        self.totals = totals
        self.load: Load | None = None
        self.samples = 0
        self._sampled_at = now
        self._tree_at: float | None = None
        self._idle_since: dict[int, float] = {}  # by place among the job's GPUs

    def add(
        self,
        shares: Sequence[Share],
        tree: TreeUse | None,
        now: float,
        cards: Sequence[WholeCard] = (),
        longest_s: float = math.inf,
    ) -> None:
        """A sample stands for the time since the last, unless that is over `longest_s`."""
        elapsed, self._sampled_at = now - self._sampled_at, now
        if elapsed > longest_s:  # The worker was frozen, or the job had yet to start.
            self.totals.unmeasured_s += elapsed if shares and self.samples else 0
            elapsed = 0
        idle_s = self._note_idleness(shares, now)
        last, self.samples = self.load or Load(), self.samples + 1
        self.load = Load(
            vram_bytes=tuple(share.vram_bytes for share in shares),
            gpu_util=self._add_gpus(shares, elapsed),
            cpus=self._add_tree(tree, now) if tree else last.cpus,
            memory_bytes=tree.memory_bytes if tree else last.memory_bytes,
            idle_s=None if None in idle_s else min(idle_s, default=None, key=lambda s: s or 0),
            gpus_idle_s=idle_s if len(idle_s) > 1 else (),
            gpu_utils=tuple(share.util for share in shares),
            power_w=_sum([card.power_w for card in cards]),
            sm_activity=_mean([card.sm_activity for card in cards]),
            tensor_activity=_mean([card.tensor_activity for card in cards]),
            shared_cards=any(card.is_shared for card in cards),
        )
        self._add_cards(self.load, elapsed)

    def stand_still(self, now: float) -> None:
        """In place of a sample, while the job is paused. Its idle clock does not run."""
        elapsed, self._sampled_at, self._tree_at = now - self._sampled_at, now, None
        self._idle_since = {place: since + elapsed for place, since in self._idle_since.items()}
        self.load = Load()

    def note_gap(self, seconds: float) -> None:
        """The job ran for this long with no worker to sample it."""
        self.totals.unmeasured_s += max(0.0, seconds)
        self.totals.was_untraceable = True

    def usage(self) -> Usage:
        totals = self.totals
        peak = max(totals.vram_peaks.values(), default=None)
        # Zeros from before a job had loaded say nothing if it could not be seen once it had.
        seen = peak or not (totals.was_untraceable or self.samples < _SAMPLES_TO_TRUST_ZERO)
        known_util = totals.util_s and (
            totals.util_seen_loaded or totals.util_percent_s or (seen and not totals.unmeasured_s)
        )
        # The zeros from before it loaded say nothing if the counters could not be read after.
        has_activity = totals.sm_activity.total or not totals.util_percent_s
        return Usage(
            vram_peak_bytes=peak if seen else None,
            gpu_util_mean=round(totals.util_percent_s / totals.util_s, 1) if known_util else None,
            memory_peak_bytes=totals.memory_peak_bytes,
            cpu_seconds=totals.cpu_seconds,
            gpus_used=sum(map(bool, totals.vram_peaks.values()))
            if seen and peak is not None
            else None,
            stray_gpus=tuple(totals.stray_gpus),
            unmeasured_s=round(totals.unmeasured_s, 3) or None,
            measured_s=round(totals.util_s, 3) if totals.util_s else None,
            busy_s=round(totals.util_percent_s / 100, 3) if totals.util_s else None,
            energy_j=round(totals.power.total, 1) if totals.power.seconds else None,
            sm_activity_mean=totals.sm_activity.mean if has_activity else None,
            tensor_activity_mean=totals.tensor_activity.mean if has_activity else None,
            shared_cards=totals.shared_cards,
        )

    def _note_idleness(self, shares: Sequence[Share], now: float) -> tuple[float | None, ...]:
        """For how long each GPU has been idle. Unknown is not idle, so no guess stops a job."""
        since = {n: self._idle_since.get(n, now) for n, share in enumerate(shares) if share.idle}
        self._idle_since = since
        return tuple(round(now - since[n], 2) if n in since else None for n in range(len(shares)))

    def _add_cards(self, load: Load, elapsed: float) -> None:
        totals = self.totals
        totals.power.add(load.power_w, elapsed)
        totals.sm_activity.add(load.sm_activity, elapsed)
        totals.tensor_activity.add(load.tensor_activity, elapsed)
        totals.shared_cards |= load.shared_cards

    def _add_gpus(self, shares: Sequence[Share], elapsed: float) -> float | None:
        totals = self.totals
        for place, share in enumerate(shares):
            if share.vram_bytes is None:
                totals.was_untraceable = True
            else:
                totals.vram_peaks[place] = max(share.vram_bytes, totals.vram_peaks.get(place, 0))
        utils = [share.util for share in shares if share.util is not None]
        if not shares or len(utils) < len(shares):
            totals.unmeasured_s += elapsed if shares else 0
            return None
        totals.util_seen_loaded |= any(share.vram_bytes for share in shares)
        util = sum(utils) / len(utils)
        totals.util_percent_s += util * elapsed
        totals.util_s += elapsed
        return util

    def _add_tree(self, tree: TreeUse, now: float) -> float | None:
        totals = self.totals
        before, before_at, self._tree_at = totals.cpu_seconds, self._tree_at, now
        # A process that is reaped between two reads is missed once, and time never runs back.
        totals.cpu_seconds = max(tree.cpu_seconds, before or 0)
        totals.memory_peak_bytes = max(tree.memory_bytes, totals.memory_peak_bytes or 0) or None
        if before is None or before_at is None or now <= before_at:
            return None
        return round((totals.cpu_seconds - before) / (now - before_at), 2)


def _sum(values: Sequence[float | None]) -> float | None:
    """Unknown if any is."""
    return round(sum(filter(None, values)), 1) if values and None not in values else None


def _mean(values: Sequence[float | None]) -> float | None:
    total = _sum(values)
    return None if total is None else round(total / len(values), 1)
