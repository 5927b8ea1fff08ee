"""From sbatch's flags to the options of `stoker submit`."""

import json
import os
import re
from collections.abc import Callable, Iterator
from datetime import date, timedelta

from stoker.client import job_options
from stoker.client.job_changes import Fields
from stoker.errors import Refused
from stoker.model import limits
from stoker.model.ranges import parse_ranges
from stoker.model.words import listing
from stoker.sbatch.flags import OWN, Flags, without_counterpart
from stoker.sbatch.resources import Resources, resources_of

Note = Callable[[str], None]

_AS_THEY_ARE = {"chdir": "chdir", "job-name": "name", **{name: name for name in OWN}}
_TIMES_OF_DAY = {"midnight": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_DEPENDENCIES = {"afterok": "--after", "afterany": "--after-any"}
_ALWAYS_EXPORTED = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG")
_SIGNAL_NUMBERS = {"1": "HUP", "2": "INT", "10": "USR1", "12": "USR2", "15": "TERM"}


def options_for(flags: Flags, script: str, name: str, note: Note) -> Fields:
    asked = resources_of(flags)
    options, _ = job_options.parse([f"--name={name}", *_words(flags, asked, note)])
    if ignored := list(without_counterpart(flags)):
        note(f"These have no counterpart in Stoker, and are left out: {', '.join(ignored)}.")
    batch = {
        "script": script,
        "key": os.urandom(16).hex(),  # by which its nodes know each other
        "tasks": asked.tasks,
        "variables": _variables(flags, asked),
    }
    variables = _exported(flags.get("export", "ALL")) | {"STOKER_SBATCH": json.dumps(batch)}
    appends = flags.get("open-mode", "").lower().startswith("a")
    return options | {"is_batch": True, "env": variables, "appends_output": appends}


def _words(flags: Flags, asked: Resources, note: Note) -> Iterator[str]:
    yield f"--gpus={f'{asked.gpu_model}:' if asked.gpu_model else ''}{asked.gpus}"
    yield from [f"--nodes={asked.nodes}"] * (asked.nodes > 1)
    yield from [f"--cpus={asked.cpus}"] * bool(asked.cpus)
    yield from [f"--memory={max(1, (asked.memory_bytes or 0) >> 20)}M"] * bool(asked.memory_bytes)
    yield from (f"--{own}={flags[name]}" for name, own in _AS_THEY_ARE.items() if name in flags)
    yield from ["--hold"] * ("hold" in flags) + ["--dry-run"] * ("test-only" in flags)
    yield from ["--on-lost=requeue"] * ("requeue" in flags)
    if flags.get("time", "0").upper() not in ("0", "-1", "UNLIMITED", "INFINITE"):
        yield f"--time={flags['time']}"
    if "array" in flags:
        yield f"--array={flags['array']}"
    if "nice" in flags:
        yield f"--priority={_priority(flags['nice'])}"
    if "begin" in flags:
        yield f"--begin={_begin(flags['begin'])}"
    if "signal" in flags:
        name, at, before = flags["signal"].rpartition(":")[2].partition("@")
        yield f"--signal={_SIGNAL_NUMBERS.get(name, name)}@{before if at else 60}"
    yield from _place(flags)
    yield from _dependencies(flags.get("dependency", ""))
    output = flags.get("output", "slurm-%A_%a.out" if "array" in flags else "slurm-%j.out")
    yield f"--output={_pattern(output, note)}"
    if flags.get("error", output) != output:
        yield f"--error={_pattern(flags['error'], note)}"


def _priority(nice: str) -> int:
    most = 2**31
    return -min(job_options.read_integer(nice or "100", 0, most), limits.MAX_PRIORITY)


def _place(flags: Flags) -> Iterator[str]:
    for name, own in (("partition", "queue"), ("nodelist", "worker")):
        if re.search(r"[,\[]", flags.get(name, "")):
            raise Refused(f"--{name}={flags[name]}: a job can name only one {own}. Choose one.")
        if name in flags:
            yield f"--{own}={flags[name]}"


def _begin(text: str) -> str:
    """In Slurm a bare number after `now+` is seconds."""
    text = text.lower()
    if found := re.fullmatch(r"now\+(\d+)(?:(s)ec\w*|(m)in\w*|(h)ours?|(d)ays?|(w)eeks?)?", text):
        unit = next(filter(None, found.groups()[1:]), "s")
        return f"+{7 * int(found[1])}d" if unit == "w" else f"+{found[1]}{unit}"
    if text in ("today", "tomorrow"):
        return str(date.today() + timedelta(days=text == "tomorrow"))
    return _TIMES_OF_DAY.get(text, text.upper())


def _dependencies(text: str) -> Iterator[str]:
    for part in filter(None, text.split(",")):
        kind, *ids = ["afterany", part] if part.isdigit() else part.split(":")
        if kind not in _DEPENDENCIES or not (ids and all(map(str.isdigit, ids))):
            raise Refused(
                f"--dependency={text} has no counterpart. Stoker has "
                f"{listing([f'{name}:ID' for name in _DEPENDENCIES])}, joined by commas."
            )
        yield f"{_DEPENDENCIES[kind]}={','.join(ids)}"


def _pattern(text: str, note: Note) -> str:
    """The script has one node, task and step."""
    fixed = {"N": "node0", "n": "0", "t": "0", "s": "batch", "J": "%j"}
    path = re.sub(r"%\d*(.)", lambda found: fixed.get(found[1], f"%{found[1]}"), text)
    if re.search(r"%\d|%N", text):
        note(f"The output {text} becomes {path}.")
    return path


def _exported(text: str) -> dict[str, str | None]:
    """Slurm passes on all of the submitter's variables only with ALL."""
    entries = text.split(",")
    chosen: dict[str, str | None] = {}
    if "ALL" not in map(str.upper, entries):
        dropped = os.environ.keys() - {*_ALWAYS_EXPORTED, "CUDA_VISIBLE_DEVICES"}
        chosen = dict.fromkeys(name for name in dropped if not name.startswith("STOKER_"))
    for name, equals, value in (entry.partition("=") for entry in entries):
        if equals or name in os.environ:
            chosen[name] = value if equals else os.environ[name]
    return chosen


def _variables(flags: Flags, asked: Resources) -> dict[str, str]:
    """Those that are known now. As in Slurm, most are set only by their flag."""
    echoed = ("cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "gpus-per-node", "gpus-per-task")
    variables = {f"SLURM_{n.upper().replace('-', '_')}": flags.get(n) for n in (*echoed, "gpus")}
    indices = [n for span in _array(flags) for n in (span[0], span[-1])]
    variables |= {
        "SLURM_NTASKS": str(asked.tasks or ""),
        "SLURM_NPROCS": str(asked.tasks or ""),
        "SLURM_MEM_PER_NODE": str((asked.memory_bytes or 0) >> 20 or ""),
        "SLURM_JOB_PARTITION": flags.get("partition", "default"),
        "SLURM_JOB_ACCOUNT": flags.get("account"),
        "SLURM_SUBMIT_HOST": os.uname().nodename,
        "SLURM_SUBMIT_DIR": os.getcwd() if "chdir" in flags else None,
    }
    if indices:
        variables |= {
            "SLURM_ARRAY_TASK_COUNT": str(sum(map(len, _array(flags)))),
            "SLURM_ARRAY_TASK_MIN": str(min(indices)),
            "SLURM_ARRAY_TASK_MAX": str(max(indices)),
            "SLURM_ARRAY_TASK_STEP": str(_array(flags)[0].step),
        }
    return {name: value for name, value in variables.items() if value}


def _array(flags: Flags) -> list[range]:
    text = flags.get("array", "").partition("%")[0]
    return parse_ranges(text, limits.MAX_JOBS_AT_ONCE, "indices") if text else []
