"""The files of `stoker simulate`: jobs, machines and a pool."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import cast, get_args

from stoker.client.tables import Sheet, plain, read_sheet
from stoker.errors import Refused
from stoker.model.limits import MAX_NODES, MAX_PRIORITY, MAX_SECONDS
from stoker.model.machines import Gpu, Machine
from stoker.model.pauses import Preempt
from stoker.model.placements import Ability
from stoker.model.pools import Offer, PoolSettings, Shape, Timing
from stoker.model.specs import Request
from stoker.model.units import MIB
from stoker.model.words import printable
from stoker.providers import ec2_prices
from stoker.scheduling.virtual_workers import ANY_CPUS, ANY_MEMORY
from stoker.server.pools.files import parse_pool, read_pools
from stoker.textfiles import read_user_text

_MOST_MIB = 200
_SUMS = ("total", "totals", "grand total", "sum")
_TEXTS = ("name", "user", "gpu_model", "preempt")
# How the name of an optional column starts when it is misspelt, or has another unit.
_STEMS = {
    "vram_mib": ("vram", "gpu_mem"),
    "memory_mib": ("mem", "ram"),
    "cpus": ("cpu", "vcpu", "cores"),
    "gpu_model": ("model", "gpu_type", "gpu_name"),
    "time_limit_s": ("time_limit", "timelimit"),
    "user": ("user", "owner"),
    "priority": ("prio",),
    "nodes": ("node", "nnode", "num_node"),
    "preempt": ("preempt", "pre_empt"),
}

Note = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class TracedJob:
    submit_s: float
    duration_s: float
    request: Request
    user: str = "anyone"
    priority: int = 0
    preempt: Preempt | None = None


class _Row:
    def __init__(self, path: str, line: int, cells: dict[str, str]) -> None:
        self._path, self._line, self._cells = path, line, cells

    def text(self, name: str) -> str | None:
        return " ".join(self._cells.get(name, "").split()) or None  # with only plain spaces

    def number(self, name: str, most: float, whole: bool = False, least: float = 0) -> float:
        try:
            value = float(text := self._cells.get(name, ""))
        except ValueError:
            value = math.nan
        if not least <= value <= most or (whole and not value.is_integer()):
            kind = "a whole number" if whole else "a number"
            raise self.refusal(
                f"has {text!r:.40} for {name}. Give {kind} from {least:,} to {most:,}"
            )
        return value

    def optional(self, name: str, most: float = 10**9) -> float | None:
        return self.number(name, most) if self.text(name) else None

    def size(self, name: str) -> int | None:
        mib = self.optional(name)
        return None if mib is None else round(mib * MIB)

    def refusal(self, what: str) -> Refused:
        return Refused(printable(f"Line {self._line} of {self._path} {what}."))


def read_jobs(path: str, note: Note | None = None) -> list[TracedJob]:
    optional = (
        "vram_mib",
        "cpus",
        "memory_mib",
        "gpu_model",
        "user",
        "time_limit_s",
        "priority",
        "preempt",
        "nodes",
    )
    request, jobs = cache(Request), []  # Equal requests are then one object.
    for row in _rows(path, ("submit_s", "duration_s", "gpus"), optional, note):
        gpus = int(row.number("gpus", 10**6, whole=True))
        asked = request(
            gpus=gpus,
            nodes=_nodes(row),
            gpu_model=row.text("gpu_model") if gpus else None,
            vram_bytes=(row.size("vram_mib") or None) if gpus else None,
            cpus=row.optional("cpus") or 0.0,
            memory_bytes=row.size("memory_mib"),
            time_limit_s=row.optional("time_limit_s", MAX_SECONDS) or None,
        )
        times = row.number("submit_s", 10**10), row.number("duration_s", MAX_SECONDS)
        user = row.text("user") or "anyone"
        jobs.append(TracedJob(*times, asked, user, _priority(row), _preempt(row)))
    return jobs


def _nodes(row: _Row) -> int | None:
    nodes = int(row.number("nodes", MAX_NODES, whole=True, least=1)) if row.text("nodes") else 1
    return nodes if nodes > 1 else None


def _priority(row: _Row) -> int:
    most = MAX_PRIORITY
    return int(row.number("priority", most, whole=True, least=-most)) if row.text("priority") else 0


def _preempt(row: _Row) -> Preempt | None:
    text, choices = (row.text("preempt") or "").lower(), get_args(Preempt)
    if text and text not in choices:
        raise row.refusal(f"has {text!r:.40} for preempt. Give {' or '.join(choices)}")
    return cast(Preempt, text) or None


def on_whole_cards(jobs: Iterable[TracedJob]) -> list[TracedJob]:
    whole = cache(lambda request: replace(request, vram_bytes=None))
    return [replace(job, request=whole(job.request)) for job in jobs]


def read_machines(path: str, note: Note | None = None) -> dict[str, Machine]:
    machines: dict[str, Machine] = {}
    optional = ("gpu_model", "vram_mib", "cpus", "memory_mib")
    for row in _rows(path, ("name", "gpus"), optional, note):
        name, cpus, memory = row.text("name"), row.optional("cpus"), row.size("memory_mib")
        if not name or name in machines:
            raise row.refusal("needs a name of its own")
        if name.lower() in _SUMS:
            raise row.refusal(f"is named {name}, like a sum of the others. Remove or rename it")
        shape = Shape(
            gpus=int(row.number("gpus", 1024, whole=True)),
            gpu_model=row.text("gpu_model"),
            vram_bytes=row.size("vram_mib"),
            cpus=ANY_CPUS if cpus is None else cpus,
            memory_bytes=ANY_MEMORY if memory is None else memory,
        )
        machines[name] = machine_of(name, shape)
    return machines


def read_pool(path: str, boot_s: float, vram_bytes: int | None) -> tuple[PoolSettings, Offer]:
    """No provider is asked, so a machine has what the file says, and otherwise no limit."""
    try:
        table, *others = read_pools(read_user_text(Path(path)))["pools"] or [{}]
        if others:
            raise Refused("It has several pools. Give one.")
        _, settings = parse_pool(table)
    except Refused as error:
        raise Refused(f"{path}: {error}") from None
    listed = ec2_prices.TABLE.get(str(settings.options.get("instance_type")), 0.0)
    shape = Shape(
        gpus=settings.gpus,
        gpu_model=settings.gpu,
        vram_bytes=vram_bytes,
        cpus=settings.cpus or ANY_CPUS,
        memory_bytes=settings.memory_bytes or ANY_MEMORY,
    )
    price = listed if settings.hourly_price is None else settings.hourly_price
    offer = Offer(
        machine_type="simulated", shape=shape, hourly_price=price, timing=Timing(boot_s=boot_s)
    )
    return replace(settings, queue="default", start_limit_s=math.inf), offer


def machine_of(name: str, shape: Shape) -> Machine:
    """A card of unknown size is not shared."""
    gpus = (
        Gpu(
            uuid=f"{name}/{index}",
            index=index,
            model=shape.gpu_model,
            vram_total_bytes=shape.vram_bytes,
            vram_bookable_bytes=shape.vram_bytes,
        )
        for index in range(shape.gpus)
    )
    return Machine(
        boot_id="",
        cpus=shape.cpus,
        memory_bytes=shape.memory_bytes,
        gpus=tuple(gpus),
        simulated=True,
        abilities=(Ability.NODES,),
    )


def _rows(
    path: str, needed: tuple[str, ...], optional: tuple[str, ...], note: Note | None
) -> Iterator[_Row]:
    sheet = read_sheet(path, (*needed, *optional), _MOST_MIB)
    for name in needed:
        if name not in sheet.header:
            raise Refused(f"{path} has no column named {name}. It needs {', '.join(needed)}.")
    if not sheet.rows:
        raise Refused(f"{path} has a header, and nothing below it.")
    if sheet.line_of_total:
        raise Refused(f"Line {sheet.line_of_total} of {path} looks like a sum. Remove it.")
    _check_points(sheet, [name for name in (*needed, *optional) if name not in _TEXTS], path)
    for name in (name for name in optional if name not in sheet.header):
        near = [other for other in sheet.header if plain(other).startswith(_STEMS[name])]
        if near and note:
            note(f"Warning: the column {near[0]} of {path} is not read. Did you mean {name}?")
    return (_Row(path, line, cells) for line, cells in sheet.rows)


def _check_points(sheet: Sheet, names: list[str], path: str) -> None:
    """Between commas, 1.250 is a likely number of seconds or CPUs, but not of MiB."""
    for name in names:
        is_checked = name.endswith("_mib") or not sheet.has_commas
        if is_checked and (found := sheet.find_unclear_point(name)):
            line, text = found
            fraction = f"{text}0".removesuffix(".0000")
            raise Refused(
                f"Line {line} of {path} has {text} for {name}, which is ambiguous: the point may "
                f"be for thousands. Write {text.replace('.', '')} or {fraction}."
            )
