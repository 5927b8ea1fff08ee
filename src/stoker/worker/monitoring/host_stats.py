"""The machine's own CPU, memory, network and disk, as in `HOST_STATISTICS`."""

import time
from contextlib import suppress

import psutil

from stoker.model.statistics import Figures


class HostStats:
    def __init__(self, folder: str, shortest_s: float) -> None:
        self.figures: Figures = {}
        self._folder, self._shortest_s = folder, shortest_s
        self._counters, self._counted_at = _counters(), time.monotonic()
        psutil.cpu_percent()  # Its first answer only starts the count.

    def sample(self) -> None:
        now = time.monotonic()
        elapsed = now - self._counted_at
        if elapsed < self._shortest_s:
            return
        before, self._counters, self._counted_at = self._counters, _counters(), now
        memory = psutil.virtual_memory()
        self.figures = {"cpu": psutil.cpu_percent(), "memory": memory.total - memory.available}
        for name, total in self._counters.items():
            # A counter falls when its device goes away.
            if name in before and total >= before[name]:
                self.figures[name] = round((total - before[name]) / elapsed)
        with suppress(OSError):
            self.figures["disk_used"] = psutil.disk_usage(self._folder).percent


def _counters() -> dict[str, int]:
    """Some sandboxes have no such files."""
    counters = {}
    with suppress(OSError, ValueError):
        links = psutil.net_io_counters(pernic=True, nowrap=False)
        outward = [link for name, link in links.items() if name != "lo"]
        counters["network_in"] = sum(link.bytes_recv for link in outward)
        counters["network_out"] = sum(link.bytes_sent for link in outward)
    with suppress(OSError, ValueError, NotImplementedError):
        if disks := psutil.disk_io_counters(nowrap=False):
            counters |= {"disk_read": disks.read_bytes, "disk_write": disks.write_bytes}
    return counters
