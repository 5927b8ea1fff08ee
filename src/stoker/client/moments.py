"""Reading a time such as `22:00`, in the zone of the machine that it is typed on."""

import re
from datetime import date, datetime, timedelta
from datetime import time as clock_time

from stoker.errors import Refused
from stoker.model.limits import LATEST_TIME


def read_moment(text: str, now: float) -> float:
    """Seconds since 1970. A time of day means the next one. One that the clocks skip is later."""
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            moments = _occurrences(datetime.fromisoformat(text))
        else:
            moments = _next_occurrences(text, now)
    except (ValueError, OverflowError, OSError):
        raise Refused(
            f"{text!r} is not a time. Write it as 22:00, +2h or 2027-01-05T09:00."
        ) from None
    moment = next((one for one in moments if one > now), moments[-1])
    if not 0 <= moment <= LATEST_TIME:
        raise Refused(f"{text!r} is out of range. Check its year.")
    return moment


def _next_occurrences(text: str, now: float) -> list[float]:
    if not re.match(r"\d\d?:\d\d", text):
        raise ValueError(text)
    of_day = clock_time.fromisoformat(text if text[2] == ":" else f"0{text}")
    today = datetime.fromtimestamp(now, of_day.tzinfo).date()
    days: list[date] = [today, today + timedelta(days=1)]
    return [moment for day in days for moment in _occurrences(datetime.combine(day, of_day))]


def _occurrences(local: datetime) -> list[float]:
    """Two where the clocks go back."""
    first = local.timestamp()
    return [first, max(first, local.replace(fold=1).timestamp())]
