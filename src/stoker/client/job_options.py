"""A job's options: one table, for `run` and `submit`, their help, and the Python API.

It has its own small parser because loading argparse takes as long as the rest of a submit.
"""

from __future__ import annotations

import os

from stoker.errors import Refused
from stoker.model import limits, ranges, units
from stoker.model.limits import MAX_JOBS_AT_ONCE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Fields = dict[str, Any]


class Option:
    def __init__(
        self, flags: str, value: str | None, read: Callable[[str], Fields], description: str
    ) -> None:
        """`read` turns the option's text into fields of the request. A switch has no `value`."""
        self.flags, self.value, self.read = flags.split(), value, read
        self.description = description


def read_integer(text: str, least: int, most: int) -> int:
    digits = text.strip().removeprefix("-").removeprefix("+")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20 and "-+" not in text):
        raise Refused(f"{text!r} is not a whole number.")
    if not least <= int(text) <= most:
        raise Refused(f"{text} is out of range. Give {least:,} to {most:,}.")
    return int(text)


def read_cpus(text: str) -> float:
    try:
        cpus = float(text)
    except ValueError:
        cpus = 0
    if not 0.01 <= cpus <= 1_000_000:
        raise Refused(f"{text!r} is not a number of CPUs. Give one such as 4 or 0.5.")
    return cpus


def read_size(text: str) -> int:
    size = units.parse_size(text)
    if not units.MIB <= size <= 1 << 53:
        raise Refused(f"{text!r} is out of range. Give 1M to 8192T.")
    return size


def read_time_limit(text: str) -> float:
    seconds = _within_ten_years(units.parse_time_limit(text), text)
    if not seconds:
        raise Refused("A time limit must be above zero. Leave it out to have none.")
    return seconds


def read_duration(text: str) -> float:
    return _within_ten_years(units.parse_duration(text), text)


def read_idle_limit(text: str) -> float:
    seconds = read_duration(text)
    if not seconds:
        raise Refused("An idle limit must be above zero. Leave it out to have none.")
    return seconds


def read_ids(text: str) -> list[range]:
    """Spaces separate too, for `--after "$(stoker submit --array ...)"`."""
    listed = ",".join(text.replace(",", " ").split())
    return ranges.parse_ranges(listed, MAX_JOBS_AT_ONCE, "job ids")


def read_name(text: str) -> str:
    if not 0 < len(text.strip()) <= limits.MAX_NAME_LENGTH:
        raise Refused(
            f"A name has 1 to {limits.MAX_NAME_LENGTH} characters, not {len(text.strip())}."
        )
    return text.strip().encode(errors="backslashreplace").decode()


def _within_ten_years(seconds: float, text: str) -> float:
    if seconds > limits.MAX_SECONDS:
        raise Refused(f"{text!r} is over the limit of ten years.")
    return seconds


def _gpus(text: str) -> Fields:
    model, colon, number = text.rpartition(":")
    if not colon and any(char.isalpha() for char in text):
        raise Refused(
            f"{text!r} is not a number of GPUs. Write it as 2, or with a model as A100:2."
        )
    gpus = read_integer(number, 0, 1_000_000)
    return {"gpus": gpus, "gpu_model": read_name(model) if colon else None}


def _vram(text: str) -> Fields:
    auto = text.strip().lower() == "auto"
    return {"vram_bytes": None if auto else read_size(text), "vram_auto": auto}


def _parents(text: str) -> list[int | str]:
    return ranges.to_json(read_ids(text))


def _array(text: str) -> Fields:
    indices, percent, limit = text.partition("%")
    array = {"array": ranges.to_json(ranges.parse_ranges(indices, MAX_JOBS_AT_ONCE, "indices"))}
    return {**array, "array_limit": _at_once(limit)} if percent else array


def _begin(text: str) -> Fields:
    """A time from now is by the server's clock, which is the one that the job waits for."""
    import re

    wait = text.strip().lower().removeprefix("now").removeprefix("+")
    if text.strip() and not re.search("[-:]|^[a-z]", wait):
        return {"begin_at": None, "begin_in_s": read_duration(wait or "0")}
    import time

    from stoker.client.moments import read_moment

    return {"begin_at": read_moment(text.strip(), time.time()), "begin_in_s": None}


def _warning(text: str) -> Fields:
    """As Slurm has it, a bare number after the @ is seconds."""
    name, at, before = text.partition("@")
    if (name := name.strip().upper().removeprefix("SIG")) not in limits.WARNING_SIGNALS:
        choices = ", ".join(limits.WARNING_SIGNALS)
        raise Refused(
            f"{text!r} names no signal that can warn. Write USR1@5m, with any of {choices}."
        )
    seconds = read_duration(before + "s" * before.isdigit()) if at else limits.DEFAULT_WARNING_S
    if not seconds:
        raise Refused("At the limit itself the job gets SIGTERM. Give a time above zero.")
    return {"warning_signal": name, "warning_s": seconds}


def _path(text: str) -> str:
    if not 0 < limits.byte_length(text) <= 4096:
        raise Refused("A path has 1 to 4,096 bytes.")
    return text


def _output(text: str) -> str:
    import re

    if unknown := set(re.findall(r"%(.?)", text)) - set("jAaxu%"):
        raise Refused(
            f"%{min(unknown)} stands for nothing. There are %j (id), %x (name), %a (index), "
            "%A (an array's first id), %u (user) and %% for a percent sign."
        )
    return _path(text).encode(errors="backslashreplace").decode()


def _moments(text: str) -> list[str]:
    return list(dict.fromkeys(map(_one_of("start", "end", "fail"), text.split(","))))


def _input(text: str) -> list[str]:
    from stoker.model.data import Input

    Input.read(_path(text))
    return [text]


def _mount(text: str) -> list[str]:
    from stoker.model.data import Mount

    Mount.read(_path(text))
    return [text]


def _env(text: str) -> Fields:
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        raise Refused(f"{text!r} is not of the form NAME=VALUE, nor a variable that is set here.")
    return {"env": {name: value if equals else os.environ[name]}}


def read_label(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals and value.strip()):
        raise Refused(f"{text!r} is not of the form KEY=VALUE.")
    return {read_name(key): read_name(value)}


def read_image(text: str) -> str:
    import re

    if not re.fullmatch(limits.IMAGE_PATTERN, text):
        raise Refused(f"{text!r} is not the name of an image. Write it as pytorch/pytorch:2.9")
    return text


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise Refused(f"{text!r} is not a choice. Give {' or '.join(choices)}.")
        return text

    return read


read_preempt = _one_of("never", "pause", "requeue", "any")


def _unset_env(text: str) -> Fields:
    if not text or "=" in text:
        raise Refused(f"{text!r} is not the name of a variable.")
    return {"env": {text: None}}


def _into(field: str, read: Callable[[str], object]) -> Callable[[str], Fields]:
    return lambda text: {field: read(text)}


def _switch(field: str) -> Callable[[str], Fields]:
    return lambda _: {field: True}


def _priority(text: str) -> int:
    return read_integer(text, -limits.MAX_PRIORITY, limits.MAX_PRIORITY)


def _at_once(text: str) -> int:
    return read_integer(text, 1, MAX_JOBS_AT_ONCE)


def _nodes(text: str) -> int:
    return read_integer(text, 1, limits.MAX_NODES)


def _retries(text: str) -> int:
    return read_integer(text, 0, limits.MAX_RETRIES)


# fmt: off
GROUPS = {
    "resources": [
        Option("-G --gpus", "[MODEL:]N", _gpus,
               "whole GPUs, as in 2 or A100:2 (default 1, or 0 on a machine with none)"),
        Option("-N --nodes", "N", _into("nodes", _nodes),
               "run it on N workers at once; the other resources are for each"),
        Option("--vram", "SIZE|auto", _vram,
               "book this much on each GPU, and share the rest; auto goes by earlier runs"),
        Option("--min-vram", "SIZE", _into("min_vram_bytes", read_size),
               "only cards at least this large, as in 24G"),
        Option("--cpus", "N", _into("cpus", read_cpus),
               "CPUs to book and be held to; sets OMP_NUM_THREADS and the like"),
        Option("--memory --mem", "SIZE", _into("memory_bytes", read_size),
               "memory to book; the job is killed if it uses more"),
        Option("--worker", "NAME", _into("worker", read_name), "only on this worker"),
        Option("--label", "K=V", _into("labels", read_label),
               "only on workers with this label; may be repeated"),
        Option("--within", "LABEL", _into("within", read_name),
               "keep its nodes to one value of this label (default: rack), or `any`"),
    ],
    "order": [
        Option("-q --queue", "NAME", _into("queue", read_name), "the queue (default: default)"),
        Option("--priority", "N", _into("priority", _priority), "higher goes first (default 0)"),
        Option("--project", "NAME", _into("project", read_name), "default: your own"),
        Option("--reservation", "NAME", _into("reservation", read_name),
               "wait for this reservation, and run only on its GPUs"),
        Option("--hold", None, _switch("hold"), "do not start until `stoker release`"),
        Option("--begin", "TIME", _begin, "not before this, as in 22:00, +2h or 2027-01-05T09:00"),
        Option("--after", "ID", _into("after", _parents),
               "after these jobs succeed, as in 7 or 7-9,12"),
        Option("--after-any", "ID", _into("after_any", _parents), "after they end in any way"),
        Option("--array", "0-99[%8]", _array,
               "one job per index, given in STOKER_ARRAY_INDEX; here at most 8 at once"),
    ],
    "sweeps": [
        Option("--sweep", "NAME=A,B", _into("sweep", lambda text: [text]),
               "one job per value, filling {NAME}; repeat it for every combination"),
        Option("--sweep-file", "FILE.csv", _into("sweep_file", str),
               "one job per row, filling {NAME} from the column of that name"),
        Option("--from-file", "FILE", _into("from_file", str), "one job per line, as its command"),
        Option("--at-once", "N", _into("array_limit", _at_once), "run at most this many together"),
    ],
    "ending": [
        Option("--time", "DURATION", _into("time_limit_s", read_time_limit),
               "time limit, as in 90s or 2h30m, or as Slurm writes it"),
        Option("--idle-limit", "DURATION", _into("idle_limit_s", read_idle_limit),
               "stop it once its GPUs have done nothing for this long"),
        Option("--on-idle", "stop|pause", _into("on_idle", _one_of("stop", "pause")),
               "or pause it then, if another job needs the GPU, until you type (default stop)"),
        Option("--preempt", "HOW", _into("preempt", read_preempt),
               "how it gives way to more urgent work: pause, requeue, any or never"),
        Option("--grace", "DURATION", _into("grace_s", read_duration),
               "time between SIGTERM and SIGKILL (default 30s)"),
        Option("--retries", "N", _into("retries", _retries), "more attempts after a failure"),
        Option("--signal", "USR1@5m", _warning,
               "send this signal, that long before the time limit, to what handles it"),
        Option("--continue", "N", _into("continues", _retries), "more attempts after a time limit"),
        Option("--on-lost", "wait|requeue", _into("on_lost", _one_of("wait", "requeue")),
               "what to do while its worker is silent (default wait)"),
    ],
    "terminal": [
        Option("--pty", None, _switch("pty"), "give it a terminal, as pdb and vim need"),
        Option("--detached-limit", "DURATION", _into("detached_limit_s", read_idle_limit),
               "stop it once its terminal has been detached and idle this long (default 1h)"),
    ],
    "code and results": [
        Option("--like", "ID", _into("like", lambda text: read_integer(text, 1, 10**15)),
               "take that job's code, variables and options, and by default its command"),
        Option("--chdir", "DIR", _into("chdir", _path), "run there, as if submitted from there"),
        Option("-o --output", "FILE", _into("output", _output),
               "also write the log there; %j is the id, %x the name and %a the index"),
        Option("-e --error", "FILE", _into("error", _output), "write its stderr there instead"),
        Option("--workspace", "path|snapshot", _into("workspace", _one_of("path", "snapshot")),
               "run in this folder, or in a copy of it as it is now"),
        Option("--git", "URL[@REF]", _into("git", str), "run in a clone, at the commit of now"),
        Option("--setup", "CMD", _into("setup", str),
               "build its environment first, once per lock file and worker"),
        Option("--fresh", None, _switch("fresh"), "for a function: never fork it from a warm one"),
        Option("--rebuild", None, _switch("rebuild"), "run --setup afresh"),
        Option("--image", "IMAGE", lambda text: {"runtime": {"image": read_image(text)}},
               "run in a container"),
        Option("--input", "ID:PATH[:AS]", _into("inputs", _input),
               "put what that job kept in its folder, once it succeeds; may be repeated"),
        Option("--mount", "PATH[:AS]", _into("mounts", _mount),
               "link this folder of its worker's into its own; may be repeated"),
        Option("--keep", "PATH", _into("keep", lambda text: [read_name(text)]),
               "save this on the server when it ends, for `stoker fetch`; may be repeated"),
    ],
    "other": [
        Option("-J --name", "NAME", _into("name", read_name), "default: taken from the command"),
        Option("--env", "K=V", _env,
               "set a variable, or with K alone pass yours on; may be repeated"),
        Option("--secret", "NAME", _into("secrets", lambda text: [read_name(text)]),
               "give it a stored secret as a variable; may be repeated"),
        Option("--copy-env", None, _switch("copy_env"),
               "send all of your variables along, even to another machine"),
        Option("--unset-env", "K", _unset_env, "leave a variable out; may be repeated"),
        Option("--notify", "URL", _into("notify", str),
               "tell this webhook, Apprise or email address"),
        Option("--notify-on", "WHEN", _into("notify_on", _moments),
               "any of start,end,fail (default end)"),
        Option("--notify-each", None, _switch("notify_each"),
               "a message for each job of a sweep, and not one for all"),
        Option("--dry-run", None, _switch("dry_run"), "check it and show it, but queue nothing"),
        Option("--json", None, _switch("json"), "print what was queued, or an error, as JSON"),
        Option("-h --help", None, _switch("help"), "show this help"),
    ],
}
# fmt: on
BY_FLAG = {flag: option for group in GROUPS.values() for option in group for flag in option.flags}


def parse(arguments: list[str]) -> tuple[Fields, list[str]]:
    """The options, and the command, which starts at the first word that is not an option."""
    fields: Fields = {}
    rest = arguments[::-1]
    while rest and rest[-1].startswith("-"):
        word = rest.pop()
        if word == "--":
            break
        flag, text = _split(word)
        option = BY_FLAG.get(flag) or _refuse_unknown(flag)
        if option.value is None and text is not None:
            raise Refused(f"{flag} takes no value.")
        if option.value and text is None and not rest:
            raise Refused(f"{flag} needs a value: {flag} {option.value}")
        try:
            merge(fields, option.read(rest.pop() if option.value and text is None else text or ""))
        except Refused as error:
            raise Refused(f"{flag}: {error}") from None
    return fields, rest[::-1]


def own_words(arguments: list[str]) -> list[str]:
    """The options that come before the command, found without reading their values."""
    own, rest = [], arguments[::-1]
    while rest and rest[-1].startswith("-") and rest[-1] != "--":
        own.append(word := rest.pop())
        flag, text = _split(word)
        takes_next = text is None and (
            BY_FLAG[flag].value if flag in BY_FLAG else rest[-1:] != ["--json"]
        )
        del rest[len(rest) - bool(takes_next) :]
    return own


def _split(word: str) -> tuple[str, str | None]:
    """`--gpus=2` and `-G2` carry their value."""
    if word.startswith("--"):
        flag, equals, text = word.partition("=")
        return flag, text if equals else None
    return word[:2], word[2:].removeprefix("=") if word[2:] else None


def merge(fields: Fields, more: Fields) -> None:
    """Repeated lists and variables add up. Of any other option, the last counts."""
    for name, value in more.items():
        if name in ("after", "after_any", "keep", "inputs", "mounts", "secrets", "sweep"):
            fields.setdefault(name, []).extend(value)
        elif name in ("env", "labels"):
            fields.setdefault(name, {}).update(value)
        else:
            fields[name] = value


def _refuse_unknown(flag: str) -> Option:
    import difflib

    from stoker.client.slurm_hints import for_flag

    close = difflib.get_close_matches(flag, BY_FLAG, n=1, cutoff=0.75)
    close = close or [known for known in BY_FLAG if known.lower() == flag.lower()]
    hint = f"Did you mean {close[0]}?" if close else "See `stoker run --help`."
    raise Refused(f"There is no option {flag}. {for_flag(flag) or hint}")
