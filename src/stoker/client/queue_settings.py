"""A queue's settings, as `queue set` and `simulate --set` take them."""

from collections.abc import Callable
from functools import partial

from stoker.client import job_options
from stoker.errors import Refused

_read_quota = partial(job_options.read_integer, least=1, most=1_000_000)
_SETTINGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "time": ("default_time_s", job_options.read_time_limit),
    "max_time": ("max_time_s", job_options.read_time_limit),
    "idle_limit": ("idle_limit_s", job_options.read_idle_limit),
    "image": ("image", job_options.read_image),
    "max_gpus": ("max_gpus", _read_quota),
    "max_gpus_per_user": ("max_gpus_per_user", _read_quota),
    "preempt": ("preempt", job_options.read_preempt),
    "short_time": ("short_time_s", job_options.read_time_limit),
}


def read_setting(text: str) -> tuple[str, object]:
    """A field of the queue, and its value."""
    key, equals, value = text.partition("=")
    setting = _SETTINGS.get(key.replace("-", "_"))
    if setting and not equals:
        raise Refused(f"{key} needs a value. Write it as {key}=VALUE, or {key}=none.")
    if not setting:
        choices = ", ".join(f"{name}=" for name in _SETTINGS)
        raise Refused(f"{text!r} is no setting of a queue. There are: {choices}")
    field, read = setting
    return field, None if value.lower() in ("", "none") else read(value)
