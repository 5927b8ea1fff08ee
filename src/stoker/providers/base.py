"""The interface of a provider, and finding one by its name."""

import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from stoker.errors import Refused, StokerError
from stoker.model.pools import Offer, PoolSettings, Shape, Sighting
from stoker.model.units import GIB

ENTRY_POINT_GROUP = "stoker.providers"
JOIN_VARIABLE = "STOKER_JOIN"
PILOT = Path(__file__).with_name("pilot.py").read_text()
OUTPUT_BYTES = 8000
DOOR_ACCOUNT = "stoker-tunnel"

_BUILT_IN = {
    "ec2": "Ec2",
    "kubernetes": "Kubernetes",
    "local": "Local",
    "ray": "Ray",
    "slurm": "Slurm",
}


class LaunchRefused(StokerError):
    """It is certain that this call started nothing. Any other error leaves that in doubt."""

    def __init__(self, message: str, is_shortage: bool = False) -> None:
        super().__init__(message)
        self.is_shortage = is_shortage


class Options(BaseModel):
    """A provider's own table in a pool's file."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=())


OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    settings: PoolSettings
    credentials: Mapping[str, str]
    tag: str  # this server's and this pool's; every machine carries it, and no others are touched
    folder: Path  # the provider's own, for any files that it keeps


@dataclass(frozen=True, slots=True, kw_only=True)
class Door:
    """What a machine needs for the server to log in, and to know that it is that machine."""

    host_key: str  # private, and this machine's alone
    pool_key: str  # public

    def shell(self) -> str:
        """Lines for root to run, on a machine with systemd and sshd."""
        home, key = f"/home/{DOOR_ACCOUNT}", "/etc/ssh/ssh_host_ed25519_key"
        return f"""\
useradd --create-home --home-dir {home} --shell /bin/sh --password '*' {DOOR_ACCOUNT}
mkdir -p {home}/.ssh
echo 'restrict,port-forwarding {self.pool_key}' >{home}/.ssh/authorized_keys
rm -f {key}*
(umask 077; echo '{self.host_key}' >{key})
systemctl restart sshd || systemctl restart ssh
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    """The machine must run the Python program `PILOT`, with `ticket` in `JOIN_VARIABLE`."""

    id: str
    offer: Offer
    join: Mapping[str, Any]
    door: Door | None = None  # if its offer `has_door`

    def ticket(self, **more: object) -> str:
        return json.dumps({**self.join, **more}, sort_keys=True)

    def shell(self, python: str, **more: object) -> str:
        """The same as lines of a shell script, which keep the ticket off any command line."""
        setting = f"export {JOIN_VARIABLE}={shlex.quote(self.ticket(**more))}"
        return f"{setting}\nexec {shlex.quote(python)} - <<'STOKER_PILOT'\n{PILOT}STOKER_PILOT\n"


class Provider(ABC, Generic[OptionsT]):
    """Its calls come one at a time, on a thread. Each may block, but must time out by itself."""

    options_type: ClassVar[type[Options]] = Options
    is_remote: ClassVar[bool] = True  # Its machines need `public_url`.
    shares_hosts: ClassVar[bool] = False  # A machine is a grant of part of a host.
    has_spot: ClassVar[bool] = True  # If not, a pool that sets `spot` gets a warning.
    type_option: ClassVar[str | None] = None  # names a machine type, if it otherwise chooses one
    list_prices: ClassVar[Mapping[str, float]] = {}  # by type, as known without asking

    def __init__(self, context: Context, options: OptionsT) -> None:
        self.context, self.settings, self.options = context, context.settings, options

    @abstractmethod
    def offers(self) -> list[Offer]:
        """What suits the pool, in the order to try, at the provider's own prices.

        Raises `Refused` for bad settings or access.
        """

    @abstractmethod
    def launch(self, launch: Launch) -> str:
        """Returns the provider's own id. A repeat of a launch's id starts no second machine."""

    @abstractmethod
    def machines(self) -> list[Sighting]:
        """All that carry the tag. It raises rather than give a list that is cut short."""

    @abstractmethod
    def terminate(self, provider_id: str) -> None:
        """Also for one that is gone already. It leaves nothing of the machine behind."""

    def output(self, provider_id: str) -> str | None:
        """The end of what the machine printed."""
        return None

    def clean_up(self) -> None:
        """Deletes what it made for the pool as a whole, which has been deleted."""

    def close(self) -> None:
        """Its machines carry on."""


def provider_names() -> list[str]:
    return sorted({*_BUILT_IN, *(point.name for point in entry_points(group=ENTRY_POINT_GROUP))})


def find_provider(name: str) -> type[Provider[Any]]:
    built_in = f"stoker.providers.{name}:{_BUILT_IN.get(name)}"
    own = [EntryPoint(name, built_in, ENTRY_POINT_GROUP)] if name in _BUILT_IN else []
    for point in own or entry_points(group=ENTRY_POINT_GROUP, name=name):
        found: type[Provider[Any]] = point.load()
        return found
    raise Refused(f"There is no provider {name!r}. There are: {', '.join(provider_names())}.")


def missing_extra(extra: str) -> Refused:
    return Refused(
        f"This provider needs Stoker's `{extra}` extra on the server. "
        f"From a clone of Stoker: pip install '.[{extra}]'"
    )


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(extra) from None


def requested_shape(settings: PoolSettings) -> Shape:
    """For an engine, which grants what it is asked for."""
    return Shape(
        gpus=settings.gpus,
        gpu_model=settings.gpu,
        cpus=settings.cpus or max(1, settings.gpus),
        memory_bytes=settings.memory_bytes or 4 * GIB * max(1, settings.gpus),
    )


def tail_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - OUTPUT_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return None
