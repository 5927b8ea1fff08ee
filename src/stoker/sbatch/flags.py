"""sbatch's flags, from a script's header and from the command line."""

import argparse
import shlex
from collections.abc import Iterator, Sequence
from typing import NoReturn

from stoker.errors import Refused

Flags = dict[str, str]  # by long name, with no dashes. A switch is empty.

# Each is `long[,short]`, with `=` if it takes a value, and `?` if it may.
_TAKEN = """
    array,a= begin,b= chdir,D= cpus-per-gpu= cpus-per-task,c= dependency,d= error,e= export=
    gpus,G= gpus-per-node= gpus-per-task= gres= hold,H job-name,J= mem= mem-per-cpu= mem-per-gpu=
    nice? no-requeue nodelist,w= nodes,N= ntasks,n= ntasks-per-gpu= ntasks-per-node= output,o=
    open-mode= parsable partition,p= quiet,Q requeue signal= test-only time,t= wait,W wrap= help,h
"""
_NO_COUNTERPART = """
    account,A= acctg-freq= batch= clusters,M= comment= constraint,C= contiguous core-spec,S=
    cores-per-socket= cpu-freq= distribution,m= exclude,x= exclusive? get-user-env? gpu-bind=
    gpu-freq= gres-flags= hint= kill-on-invalid-dep= licenses,L= mail-type= mail-user= mem-bind=
    mincpus= network= no-kill,k ntasks-per-core= ntasks-per-socket= overcommit,O
    oversubscribe,s prefer= priority= profile= propagate? qos,q= sockets-per-node=
    spread-job switches= threads-per-core= time-min= tmp= use-min-nodes verbose,v wait-all-nodes=
    wckey=
"""
_REFUSED = {
    "container=": "Use `stoker submit --image`.",
    "container-image=": "Use `stoker submit --image`.",
    "deadline=": "Use --time and --begin.",
    "export-file=": "Use --export.",
    "gpus-per-socket=": "Use --gpus-per-node.",
    "input,i=": "A job has no input. Redirect it in the script.",
    "nodefile,F=": "Stoker chooses the nodes.",
    "tres-per-task=": "Use --cpus-per-task and --gpus-per-task.",
    "uid=": "A job runs as its submitter.",
    "gid=": "A job runs as its submitter.",
}
# Stoker's own, which go to it as they are.
OWN = (
    "project",
    "reservation",
    "vram",
    "min-vram",
    "continue",
    "retries",
    "preempt",
    "idle-limit",
    "keep",
    "secret",
)
_ALIASES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
# Of each group, a flag on the command line replaces any in the header.
_ALTERNATIVES = (
    ("gres", "gpus", "gpus-per-node", "gpus-per-task"),
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("requeue", "no-requeue"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message[0].upper()}{message[1:]}.")


def _long(entry: str) -> str:
    return entry.rstrip("=?").partition(",")[0]


def read_flags(words: Sequence[str]) -> tuple[Flags, list[str]]:
    """The flags, and what follows them. As in Slurm, a long flag may be shortened."""
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    entries = [*_TAKEN.split(), *_NO_COUNTERPART.split(), *_REFUSED]
    for entry in [*entries, *(f"{name}=" for name in (*OWN, *_ALIASES))]:
        name, _, short = entry.rstrip("=?").partition(",")
        names, dest = [f"--{name}", *[f"-{short}"] * bool(short)], _ALIASES.get(name, name)
        if entry.endswith(("=", "?")):
            parser.add_argument(*names, dest=dest)
        else:
            parser.add_argument(*names, dest=dest, action="store_const", const="")
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    optional = {f"--{_long(entry)}" for entry in entries if entry.endswith("?")}
    given, unknown = parser.parse_known_args([w + "=" * (w in optional) for w in words])
    if unknown:
        raise Refused(f"Stoker knows no flag {unknown[0]} of sbatch. See `stoker sbatch --help`.")
    flags = vars(given)
    rest = len(flags.pop("rest", ()))
    return flags, list(words[len(words) - rest :])


def read_header(script: str, name: str) -> tuple[Flags, list[int]]:
    """With the numbers of the #SBATCH lines that come too late, and that Slurm too ignores."""
    flags: Flags = {}
    late, has_begun = [], False
    for number, line in enumerate(script.split("\n"), 1):
        has_begun |= not line.lstrip().startswith("#") and bool(line.strip())
        if line.startswith("#SBATCH") and has_begun:
            late.append(number)
        elif line.startswith("#SBATCH"):
            try:
                flags |= _read_line(line.removeprefix("#SBATCH"))
            except (Refused, ValueError) as error:
                raise Refused(f"Line {number} of {name}: {str(error).rstrip('.')}.") from None
    return flags, late


def _read_line(text: str) -> Flags:
    flags, rest = read_flags(shlex.split(text, comments=True))
    if rest and rest[0] in ("hetjob", "packjob"):
        raise Refused("A job's nodes are all alike, so submit each part of a hetjob by itself")
    if rest:
        raise Refused(f"{rest[0]!r} is not a flag")
    return flags


def combined(header: Flags, given: Flags) -> Flags:
    replaced = {name for group in _ALTERNATIVES if given.keys() & group for name in group}
    flags = {name: value for name, value in header.items() if name not in replaced} | given
    for entry, advice in _REFUSED.items():
        if _long(entry) in flags:
            raise Refused(f"The job would mean something else without --{_long(entry)}. {advice}")
    return flags


def without_counterpart(flags: Flags) -> Iterator[str]:
    names = set(map(_long, _NO_COUNTERPART.split()))
    return (f"--{name}" for name in flags if name in names)
