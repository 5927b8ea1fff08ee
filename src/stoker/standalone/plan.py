"""The settings of `stoker exec`, and their file. The names are those of gpu_wizard_execute."""

import difflib
import json
import math
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from stoker.errors import Refused
from stoker.model.machines import VISIBLE_DEVICES
from stoker.model.units import GIB
from stoker.textfiles import read_user_text

DEFAULT_FILE = Path(".plan.json")

# The least, the most, and whether it must be whole.
_NUMBERS = {
    "core_count": (0, 1_000_000, True),
    "memory_per_core": (0, 1_000_000, False),
    "gpu_percent": (0, 100, False),
    "check_times": (0, 1_000_000, True),
    "check_interval": (0, 86400, False),
}


@dataclass(frozen=True, slots=True)
class Plan:
    core_count: int = 1  # GPUs
    memory_per_core: float = 1  # GiB free on each
    gpu_percent: float = 50  # of each that must be idle
    check_times: int = 1  # passes in a row
    check_interval: float = 15  # seconds
    gpu_env: str = VISIBLE_DEVICES
    set_envs: list[str] = field(default_factory=list)
    unset_envs: list[str] = field(default_factory=list)

    @property
    def vram_bytes(self) -> int:
        return round(self.memory_per_core * GIB)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


KEYS = [setting.name for setting in fields(Plan)]


def read_plan_file(path: Path) -> dict[str, Any]:
    """An empty file sets nothing: `stoker exec -p > .plan.json` empties it before it is read."""
    text = _without_title(read_user_text(path))
    try:
        data = json.loads(text, object_pairs_hook=_unique) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise Refused(
            f"{path} is not valid JSON: {error}. Compare with `stoker exec -h`."
        ) from None
    if not isinstance(data, dict):
        raise Refused(f'{path} must hold one JSON object, such as {{"core_count": 2}}.')
    for key in data.keys() - set(KEYS):
        close = difflib.get_close_matches(key.lower(), KEYS, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(KEYS)}."
        raise Refused(f"{path} has an unknown key, {key!r}. {hint}")
    return {key: check_setting(key, value, f"{key} in {path}") for key, value in data.items()}


def check_setting(key: str, value: object, where: str) -> Any:
    """The value as a plan holds it. Numbers may come as text, as they do from flags."""
    if key in _NUMBERS:
        return _check_number(value, where, *_NUMBERS[key])
    if key == "gpu_env":
        return _check_name(value, where)
    if not isinstance(value, list):
        raise Refused(f'{where} must be a list, such as ["A=1"], not {_shown(value)}.')
    return [(_check_pair if key == "set_envs" else _check_name)(item, where) for item in value]


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:80]


def _without_title(text: str) -> str:
    """The original prints "Default config:" above its JSON. Line numbers are kept."""
    start = text.find("{")
    if start <= 0 or text.lstrip().startswith(("[", '"')):
        return text
    return "\n" * text.count("\n", 0, start) + text[start:]


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key} is given twice, with different values")
        found[key] = value
    return found


def _check_number(value: object, where: str, least: int, most: int, whole: bool) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not least <= number <= most or (whole and not number.is_integer()):
        kind = "a whole number" if whole else "a number"
        raise Refused(f"{where} must be {kind} from {least} to {most:,}, not {_shown(value)}.")
    return int(number) if number.is_integer() else number


def _check_name(value: object, where: str) -> str:
    if not isinstance(value, str) or not value or "=" in value or "\0" in value:
        raise Refused(f"{where} must be the name of a variable, not {_shown(value)}.")
    return value


def _check_pair(value: object, where: str) -> str:
    if not isinstance(value, str) or value.find("=") < 1 or "\0" in value:
        raise Refused(f"{where} must have the form NAME=VALUE, not {_shown(value)}.")
    return value
