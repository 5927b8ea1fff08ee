"""The settings of a queue or a project, as their `set` and `simulate --set` take them."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

from stoker.client import job_options
from stoker.errors import Refused

Settings = Mapping[str, tuple[str, Callable[[str], object]]]  # each key's field and reader

_read_quota = partial(job_options.read_integer, least=1, most=1_000_000)
_CLEARED: dict[str, object] = {"users": [], "projects": [], "weight": 1}


def _read_names(text: str) -> list[str]:
    return [job_options.read_name(name) for name in text.split(",") if name.strip()]


def _read_amount(text: str) -> float:
    with suppress(ValueError):
        if 0 < (amount := float(text)) < math.inf:
            return amount
    raise Refused(f"{text!r} is not a number above 0. Write it as 2 or 0.5, or as none.")


_OF_A_QUEUE: Settings = {
    "time": ("default_time_s", job_options.read_time_limit),
    "max_time": ("max_time_s", job_options.read_time_limit),
    "idle_limit": ("idle_limit_s", job_options.read_idle_limit),
    "image": ("image", job_options.read_image),
    "max_gpus": ("max_gpus", _read_quota),
    "max_gpus_per_user": ("max_gpus_per_user", _read_quota),
    "preempt": ("preempt", job_options.read_preempt),
    "short_time": ("short_time_s", job_options.read_time_limit),
    "users": ("users", _read_names),
    "projects": ("projects", _read_names),
}
_OF_A_PROJECT: Settings = {
    "users": ("users", _read_names),
    "max_gpus": ("max_gpus", _read_quota),
    "guaranteed_gpus": ("guaranteed_gpus", _read_quota),
    "weight": ("weight", _read_amount),
    "gpu_hours": ("gpu_hours", _read_amount),
}


def read_setting(text: str, of: Literal["queue", "project"] = "queue") -> tuple[str, object]:
    """A field, and its value."""
    settings = _OF_A_QUEUE if of == "queue" else _OF_A_PROJECT
    key, equals, value = text.partition("=")
    setting = settings.get(key.replace("-", "_"))
    if setting and not equals:
        raise Refused(f"{key} needs a value. Write it as {key}=VALUE, or {key}=none.")
    if not setting:
        choices = ", ".join(f"{name}=" for name in settings)
        raise Refused(f"{text!r} is no setting of a {of}. There are: {choices}")
    field, read = setting
    return field, _CLEARED.get(field) if value.lower() in ("", "none") else read(value)
