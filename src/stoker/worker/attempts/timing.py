"""How long ago an attempt started and ended, by the clock that is never set, where that can be."""

import time
from dataclasses import dataclass

from stoker.supervisor.processes import boot_id
from stoker.supervisor.spool import Exit, Started


@dataclass(frozen=True, slots=True)
class Timing:
    """When an attempt started and ended, by this boot's monotonic clock."""

    started: float | None = None
    ended: float | None = None
    is_steady: bool = False  # No change of the date has any part in its length.

    @classmethod
    def of(cls, started: Started | None, record: Exit | None) -> "Timing":
        began = started.get("monotonic") if started else None
        ended = record.get("monotonic") if record else None
        if started and began is not None and started["boot_id"] == boot_id():
            return cls(began, ended or (record and _from_date(record["at"])), is_steady=True)
        if record and began is not None and ended is not None:
            end = _from_date(record["at"])
            return cls(end - (ended - began), end, is_steady=True)
        return cls(started and _from_date(started["at"]), record and _from_date(record["at"]))

    @property
    def ran_s(self) -> float:
        return (self.ended or time.monotonic()) - self.started if self.started else 0.0


def seconds_since(moment: float | None) -> float | None:
    return None if moment is None else max(0.0, time.monotonic() - moment)


def _from_date(at: float) -> float:
    return time.monotonic() - max(0.0, time.time() - at)
