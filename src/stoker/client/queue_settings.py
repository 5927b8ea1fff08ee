"""A queue's settings, as `queue set` takes them."""

from collections.abc import Callable
from functools import partial

from stoker.client.job_options import read_idle_limit, read_image, read_integer, read_time_limit
from stoker.errors import Refused

_read_quota = partial(read_integer, least=1, most=1_000_000)
_SETTINGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "time": ("default_time_s", read_time_limit),
    "max_time": ("max_time_s", read_time_limit),
    "idle_limit": ("idle_limit_s", read_idle_limit),
    "image": ("image", read_image),
    "max_gpus": ("max_gpus", _read_quota),
    "max_gpus_per_user": ("max_gpus_per_user", _read_quota),
}


def read_setting(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    setting = _SETTINGS.get(key.replace("-", "_"))
    if not setting or not equals:
        choices = ", ".join(f"{name}=" for name in _SETTINGS)
        raise Refused(f"{text!r} is no setting of a queue. There are: {choices}")
    field, read = setting
    return field, None if value.lower() in ("", "none") else read(value)
