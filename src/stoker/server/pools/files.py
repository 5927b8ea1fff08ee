"""Reading a pool's file, ours or that of ClearML's AWS autoscaler, and writing ours."""

import json
import re
import tomllib
from typing import Any

from stoker.errors import Refused
from stoker.model.pools import PoolSettings
from stoker.model.units import GIB, MIB
from stoker.protocol.pools import ImportedView, PoolFile, checked
from stoker.providers.base import find_provider, provider_names
from stoker.settings import check_settings

Table = dict[str, Any]

_CLEARML_HEADING = re.compile(r"^\s*[\"']?(hyper_params|configurations)[\"']?\s*:", re.MULTILINE)


def read_pools(text: str) -> ImportedView:
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    if _CLEARML_HEADING.search(text):
        from stoker.server.pools.clearml import read_clearml  # Late, for the size of YAML.

        return read_clearml(text)
    try:
        table = tomllib.loads(text)
        json.dumps(table, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise Refused(
            f'The file is not valid TOML: {error}. Write each key as in: idle_limit = "5m"'
        ) from None
    return ImportedView(pools=[table], left_out=[])


def parse_pool(table: dict[str, object]) -> tuple[PoolFile, PoolSettings]:
    """Checks a pool's settings.

    The tables of other providers may stay in a file, and are left out.
    """
    providers = provider_names()
    common = {key: value for key, value in table.items() if key not in providers}
    file = checked(PoolFile, common)
    find_provider(file.provider)
    options = table.get(file.provider, {})
    if not isinstance(options, dict):
        raise Refused(f"{file.provider} must be a table, as in [{file.provider}].")
    check_settings(file.worker, "the table worker")
    return file, file.settings(options)


def as_file(settings: PoolSettings, queue: str) -> Table:
    """A pool's settings as its file would have them, without any secret."""
    plain = (
        "gpu",
        "gpus",
        "cpus",
        "min_machines",
        "max_machines",
        "budget",
        "cycle_day",
        "hourly_price",
        "image",
        "spot",
        "startup_script",
        "labels",
        "worker",
    )
    table = {
        "name": settings.name,
        "provider": settings.provider,
        "queue": queue,
        **{key: getattr(settings, key) for key in plain},
        "memory": settings.memory_bytes and _exact_size(settings.memory_bytes),
        "disk": settings.disk_bytes and _exact_size(settings.disk_bytes),
        "idle_limit": _exact_duration(settings.idle_limit_s),
        "start_limit": _exact_duration(settings.start_limit_s),
        settings.provider: settings.options,
    }
    return {key: value for key, value in table.items() if value is not None and value != {}}


def _exact_size(size: int) -> str:
    return (
        f"{size // GIB}G"
        if size % GIB == 0
        else f"{size // MIB}M"
        if size % MIB == 0
        else f"{size}B"
    )


def _exact_duration(seconds: float) -> str:
    return f"{seconds / 60:.0f}m" if seconds and seconds % 60 == 0 else f"{seconds:.10g}s"
