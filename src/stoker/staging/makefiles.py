"""The part of a Makefile that some goals lead to. Its other rules may well name the job's code."""

import re
from typing import NamedTuple

NAMES = ("GNUmakefile", "makefile", "Makefile")
_RULE = re.compile(r"^([^\s#:=][^\n#:=]*)::?(?!=)(.*)\n?((?:\t.*\n?|\n)*)", re.MULTILINE)
_VARIABLE = re.compile(r"^(?:export +)?(\w+) *[:?+]*= *(.*)", re.MULTILINE)


class Plan(NamedTuple):
    targets: set[str]
    commands: str  # as a shell script, with a line that names each rule's prerequisites


def includes(text: str) -> list[str]:
    return " ".join(re.findall(r"(?m)^-?include +(.*)", text)).split()


def plan(text: str, goals: list[str]) -> Plan:
    rules = [(names.split(), *rest) for names, *rest in _RULE.findall(_expanded(text))]
    known = [name for names, *_ in rules for name in names if not name.startswith(".")]
    default = re.findall(r"(?m)^\.DEFAULT_GOAL *:?= *(\S+)", text) or known[:1]
    pending = [goal for goal in goals if goal in known] or default
    targets, lines = set[str](), []
    while pending:
        if (target := pending.pop()) in targets:
            continue
        for names, prerequisites, recipe in rules:
            if target in names:
                targets.add(target)
                pending += prerequisites.split()
                lines += [f": {prerequisites}", re.sub(r"(?m)^\t[@+-]*", "", recipe)]
    return Plan(targets, "\n".join(lines).replace("$$", "$"))


def _expanded(text: str) -> str:
    """Variables are filled in, and those that they name."""
    text = text.replace("\\\n", " ")
    values = {"MAKE": "make"} | dict(_VARIABLE.findall(text))
    for _ in range(2):
        text = re.sub(r"\$[({](\w+)[)}]", lambda found: values.get(found[1], found[0]), text)
    return text
