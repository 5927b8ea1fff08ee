"""How much of an NVIDIA chip is at work, from NVML's GPM counters (Hopper and later)."""

import math
import time
from contextlib import suppress
from typing import Any

import pynvml

from stoker.model.statistics import Figures

_METRICS = {
    "sm_activity": pynvml.NVML_GPM_METRIC_SM_UTIL,
    "tensor_activity": pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
}
_LEAST_GAP_S = 0.15  # NVML wants over 100 ms between two samples.


class ActivityWatch:
    """One card's activity between one reading and the next."""

    def __init__(self, card: Any) -> None:
        self._samples: list[Any] = []  # the earlier, and room for the later
        self._sampled_at: float | None = None
        self._figures: Figures = {}
        with suppress(pynvml.NVMLError):
            if pynvml.nvmlGpmQueryDeviceSupport(card).isSupportedDevice:
                self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]

    def read(self, card: Any, is_in_use: bool) -> Figures:
        """An unused card is not sampled, so that no job's first figure has time before it."""
        now = time.monotonic()
        if not self._samples:
            return {}
        if not is_in_use:
            self._sampled_at, self._figures = None, dict.fromkeys(_METRICS, 0.0)
        elif now >= (self._sampled_at or -math.inf) + _LEAST_GAP_S:
            try:
                pynvml.nvmlGpmSampleGet(card, self._samples[1])
                self._figures = self._compare() if self._sampled_at else {}
                self._sampled_at = now
                self._samples.reverse()
            except pynvml.NVMLError:  # A profiler may have the counters.
                self._sampled_at, self._figures = None, {}
        return self._figures

    def _compare(self) -> Figures:
        asked = pynvml.c_nvmlGpmMetricsGet_t()
        asked.version, asked.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
        asked.sample1, asked.sample2 = self._samples
        for metric, number in zip(asked.metrics, _METRICS.values(), strict=False):
            metric.metricId = number
        pynvml.nvmlGpmMetricsGet(asked)
        return {
            name: round(min(metric.value, 100), 1)
            for name, metric in zip(_METRICS, asked.metrics, strict=False)
            if metric.nvmlReturn == pynvml.NVML_SUCCESS and metric.value >= 0  # not NaN
        }
