"""Sizes and durations, read and written as people do."""

from __future__ import annotations

from stoker.errors import Refused

MIB = 1 << 20
GIB = 1 << 30

_SIZE_UNITS = {"k": 1 << 10, "m": MIB, "g": GIB, "t": 1 << 40}
_DURATION_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)"
_DURATION_PART = rf"({_NUMBER})\s*(ms|[wdhms])\s*"


def parse_size(text: str) -> int:
    """Bytes. Units are binary however they are spelt, as they are on the side of a GPU's box."""
    import re

    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b|i)?|(b))?", text.strip().lower())
    if not match:
        raise Refused(f"{text!r} is not a size. Write it as 512M, 8G or 1.5T.")
    number, unit, in_bytes = match.groups()
    if not unit and not in_bytes and float(number):
        raise Refused(f"{text!r} has no unit. Write {number}G or {number}M.")
    if unit not in ("g", "t") and re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", number):
        whole = text.strip().replace(".", "")
        raise Refused(f"{text!r} is ambiguous. If the point is for thousands, write {whole}.")
    return round(float(number) * _SIZE_UNITS.get(unit, 1))


def parse_duration(text: str) -> float:
    """Seconds."""
    import re

    lowered = text.strip().lower()
    if re.fullmatch(_NUMBER, lowered):
        if float(lowered):
            raise Refused(f"{text!r} has no unit. Write {lowered}s, {lowered}m or {lowered}h.")
        return 0.0
    if not re.fullmatch(f"(?:{_DURATION_PART})+", lowered):
        raise Refused(f"{text!r} is not a duration. Write it as 90s, 15m, 2h30m or 1d.")
    parts = re.findall(_DURATION_PART, lowered)
    return sum(float(number) * _DURATION_UNITS[unit] for number, unit in parts)


def parse_time_limit(text: str) -> float:
    """A duration, or one of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    import re

    match = re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text.strip())
    if not match:
        return parse_duration(text)
    days, clock = match[1], [int(part) for part in match[2].split(":")]
    scales = (3600, 60, 1) if days or len(clock) == 3 else (60, 1)
    return float(int(days or 0) * 86400 + sum(n * s for n, s in zip(clock, scales, strict=False)))


def format_size(size: float) -> str:
    for unit, scale in (("TiB", 1 << 40), ("GiB", GIB), ("MiB", MIB), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    """The two largest units, such as `2h30m`."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    first = next(place for place, (number, _) in enumerate(parts) if number)
    return "".join(f"{number}{unit}" for number, unit in parts[first : first + 2] if number)
