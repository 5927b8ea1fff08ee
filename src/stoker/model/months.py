"""Months, as budgets and allowances count them."""

import bisect
import calendar
from functools import cache

_YEAR_S = 31_556_952


def cycle_of(now: float, first_day: int) -> tuple[float, float]:
    """The billing cycle's start and end, at midnight UTC.

    In a short month it starts on the last day.
    """
    starts = _cycle_starts(1970 + int(now // _YEAR_S), first_day)
    place = bisect.bisect_right(starts, now)
    return starts[place - 1], starts[place]


@cache
def _cycle_starts(near_year: int, first_day: int) -> list[int]:
    months = ((y, m) for y in range(near_year - 2, near_year + 3) for m in range(1, 13))
    days = ((y, m, min(first_day, calendar.monthrange(y, m)[1])) for y, m in months)
    return [calendar.timegm((*day, 0, 0, 0)) for day in days]
