"""Settings: `config.toml` in the home, each overridden by `STOKER_<NAME>` in the environment."""

import difflib
import ipaddress
import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from stoker.errors import Refused
from stoker.home import Home
from stoker.model.notices import OCCASIONS, Occasion, is_webhook
from stoker.model.units import GIB, MIB, parse_duration, parse_size
from stoker.textfiles import read_user_text

_DAY = 86400.0


def _interval(text: str) -> float:
    seconds = parse_duration(text)
    if seconds < 0.01:
        raise Refused(f"{text!r} is too short. Give at least 0.01s.")
    return seconds


def _optional_duration(text: str) -> float | None:
    return None if text.lower() in ("none", "never") else parse_duration(text)


def _retention(text: str) -> float | None:
    return None if text.lower() in ("forever", "for ever") else _interval(text)


def _size_of_at_least(least: str, purpose: str) -> Callable[[str], int]:
    def parse(text: str) -> int:
        size = parse_size(text)
        if size < parse_size(least):
            raise Refused(f"{text!r} is too small to {purpose}. Give at least {least}.")
        return size

    return parse


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,14}", text):
        raise Refused(f"{text!r} is not a count. Give a whole number above 0, such as 1000.")
    return int(text)


def _absolute_path(text: str) -> str:
    if not os.path.isabs(text):
        raise Refused(f"{text!r} is not an absolute path. Start it with a slash.")
    return text


def _absolute_paths(text: str) -> tuple[str, ...]:
    parts = (part.strip() for part in re.split("[\n:]", text))
    return tuple(os.path.normpath(_absolute_path(part)) for part in parts if part)


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise Refused(f"{text!r} is not a choice. Give {' or '.join(choices)}.")
        return text

    return parse


def _switch(text: str) -> bool:
    return _one_of("true", "false")({"1": "true", "0": "false"}.get(text, text.lower())) == "true"


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise Refused(f"{error}. Write it as you would in a shell.") from None


def _database_url(text: str) -> str:
    """Its text is never repeated, as it may hold a password."""
    match = re.fullmatch(
        r"postgres(?:ql(?:\+psycopg)?)?://(?:.*@)?(?:\[.*]|[^:/?]*)(?::\d+)?([/?].*)?", text
    )
    if not match:
        raise Refused(
            "write it as postgresql://USER:PASSWORD@HOST/NAME, or leave it out for SQLite."
        )
    return text


def _web_address(text: str) -> str:
    if not all(re.fullmatch(r"https?://[^\s/@]+(/\S*)?", one) for one in text.split(",")):
        raise Refused(f"{text!r} is not an address. Write it as https://stoker.example.org:7433")
    return text.rstrip("/")


def check_address(text: str) -> str:
    try:
        is_valid = not ipaddress.ip_address(text).is_unspecified
    except ValueError:
        is_valid = bool(re.fullmatch(r"(?![\d.]+$)\w[\w.-]{0,252}", text, re.ASCII))
    if not is_valid:
        raise Refused(
            f"{text!r} is not an address of this machine. Give one such as 10.0.0.5, with no "
            "port, or a host's or an interface's name."
        )
    return text


def check_recipient(text: str) -> str:
    """Its text is never repeated, as it may hold a key."""
    webhook = r"https?://([\w.-]+|\[[\da-fA-F:]+])(:\d{1,5})?([/?][!-~]*)?"
    other = r"[a-z][a-z\d]*://[!-~]*|[\w.+-]*@[\w.-]+"
    if not re.fullmatch(webhook if is_webhook(text) else other, text, re.ASCII):
        raise Refused(
            "A webhook is an address such as https://hooks.example.org/lab. For a message, give "
            "one of Apprise's, such as slack://…, or an email address."
        )
    return text


def _webhooks(text: str) -> tuple[str, ...]:
    return tuple(map(check_recipient, text.split()))


def _occasions(text: str) -> tuple[str, ...]:
    return tuple(map(_one_of(*OCCASIONS), text.replace(",", " ").split()))


def _setting(default: object, parse: Callable[[str], object]) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, slots=True)
class Settings:
    """Durations are in seconds and sizes in bytes. `docs/settings.md` describes each."""

    sample_interval: float = _setting(1.0, _interval)
    device_timeout: float = _setting(10.0, _interval)
    pause_timeout: float = _setting(30.0, _interval)
    quiet_period: float = _setting(15.0, parse_duration)
    outside_tolerance: int = _setting(GIB, parse_size)
    reserve_after: float | None = _setting(None, _optional_duration)
    lost_after: float = _setting(120.0, _interval)
    provider_timeout: float = _setting(60.0, _interval)
    log_limit: int = _setting(256 * MIB, _size_of_at_least("64K", "keep a traceback"))
    prepare_ahead: bool = _setting(True, _switch)
    warm_limit: int = _setting(4 * GIB, parse_size)
    device_plugin: str = _setting("auto", str)
    gpu_activity: bool = _setting(True, _switch)
    enforcement: str = _setting("auto", _one_of("auto", "watchdog"))
    bookings_dir: str = _setting("/tmp/stoker-bookings", _absolute_path)
    database_url: str | None = _setting(None, _database_url)
    data_dir: str | None = _setting(None, _absolute_path)
    public_url: str | None = _setting(None, _web_address)
    address: str | None = _setting(None, check_address)
    shared_paths: tuple[str, ...] = _setting((), _absolute_paths)
    mount_paths: tuple[str, ...] = _setting((), _absolute_paths)
    copy_env_on_shared_paths: bool = _setting(False, _switch)
    fair_share_half_life: float = _setting(_DAY, _interval)
    snapshot_limit: int = _setting(500 * MIB, parse_size)
    result_limit: int = _setting(5 * GIB, parse_size)
    body_limit: int = _setting(16 * MIB, _size_of_at_least("1M", "hold a worker's report"))
    header_limit: int = _setting(64 * 1024, _size_of_at_least("4K", "hold a browser's headers"))
    user_request_rate: int = _setting(500, _count)
    user_job_limit: int = _setting(250_000, _count)
    user_queue_limit: int = _setting(256 * MIB, _size_of_at_least("1M", "hold one environment"))
    user_storage_limit: int = _setting(50 * GIB, parse_size)
    bad_token_rate: int = _setting(5, _count)
    keep_jobs: float | None = _setting(None, _retention)
    keep_logs: float | None = _setting(90 * _DAY, _retention)
    keep_snapshots: float | None = _setting(30 * _DAY, _retention)
    keep_workspaces: float | None = _setting(7 * _DAY, _retention)
    webhook: str | None = _setting(None, check_recipient)
    mail_url: str | None = _setting(None, check_recipient)
    webhook_events: tuple[Occasion, ...] = _setting(OCCASIONS, _occasions)
    allowed_webhooks: tuple[str, ...] = _setting((), _webhooks)
    container_engine: str = _setting("auto", _one_of("auto", "docker", "podman", "none"))
    container_args: tuple[str, ...] = _setting((), _words)

    @property
    def copy_env_paths(self) -> tuple[str, ...]:
        """The folders in which a job gets its submitter's variables unasked."""
        return self.shared_paths if self.copy_env_on_shared_paths else ()


_LISTS = (_absolute_paths, _words, _webhooks, _occasions)
_PARSERS: dict[str, Callable[[str], Any]] = {f.name: f.metadata["parse"] for f in fields(Settings)}


def load_settings(home: Home, environ: Mapping[str, str] = os.environ) -> Settings:
    values = {
        name: _parse(name, value, f"{name} in {home.config}")
        for name, value in _read_file(Path(home.config)).items()
    }
    for name in _PARSERS:
        variable = f"STOKER_{name.upper()}"
        if environ.get(variable):
            values[name] = _parse(name, environ[variable], variable)
    return Settings(**values)


def check_settings(table: Mapping[str, str], where: str) -> None:
    _check_names(table, where)
    for name, value in table.items():
        _parse(name, value, f"{name} in {where}")


def _check_names(names: Iterable[str], where: object) -> None:
    for name in set(names) - _PARSERS.keys():
        close = difflib.get_close_matches(name.lower(), _PARSERS, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(_PARSERS)}."
        raise Refused(f"{where} has an unknown setting, {name!r}. {hint}")


def _read_file(path: Path) -> dict[str, object]:
    if not os.path.exists(path):
        return {}
    try:
        table = tomllib.loads(read_user_text(path).replace("\N{NO-BREAK SPACE}", " "))
        json.dumps(table, default=str)  # A hexadecimal number can be too long to show.
    except (ValueError, RecursionError) as error:
        raise Refused(
            f'{path} is not valid TOML: {error}. Write each setting as in: quiet_period = "15s"'
        ) from None
    _check_names(table, path)
    return table


def _parse(name: str, value: Any, where: str) -> Any:
    try:
        is_list = isinstance(value, list) and _PARSERS[name] in _LISTS
        text = "\n".join(map(str, value)) if is_list else str(value)
        return _PARSERS[name](text.strip())
    except Refused as error:
        raise Refused(f"{where}: {error}") from None
