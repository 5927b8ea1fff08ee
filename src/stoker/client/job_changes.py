"""A job's options as changes to it, for `update` and `retry`."""

import copy
import os
from typing import Any

from stoker.client.job_options import BY_FLAG, GROUPS, Option
from stoker.errors import Refused

Fields = dict[str, Any]

_ONLY_FOR_A_SUBMIT = {
    *("--hold", "--array", "--sweep", "--sweep-file", "--from-file", "--at-once", "--like"),
    *("--workspace", "--git", "--input", "--copy-env", "--dry-run", "--json", "--help"),
}
# What `none` gives.
_CLEARED: dict[str, Fields] = {
    "--vram": {"vram_bytes": None, "vram_auto": False},
    "--nodes": {"nodes": None},
    "--within": {"within": None},
    "--min-vram": {"min_vram_bytes": None},
    "--cpus": {"cpus": None},
    "--memory": {"memory_bytes": None},
    "--worker": {"worker": None},
    "--label": {"labels": {}},
    "--begin": {"begin_at": None, "begin_in_s": None},
    "--after": {"after": []},
    "--after-any": {"after_any": []},
    "--time": {"time_limit_s": None},
    "--idle-limit": {"idle_limit_s": None},
    "--preempt": {"preempt": None},
    "--signal": {"warning_signal": None},
    "--output": {"output": None},
    "--error": {"error": None},
    "--setup": {"setup": None},
    "--image": {"runtime": {"image": None}},
    "--keep": {"keep": []},
    "--mount": {"mounts": []},
    "--secret": {"secrets": []},
    "--reservation": {"reservation": None},
    "--notify": {"notify": None},
}
CHANGEABLE = [
    option
    for group in GROUPS.values()
    for option in group
    if _ONLY_FOR_A_SUBMIT.isdisjoint(option.flags)
]


def read_change(option: Option, text: str) -> Fields:
    if option not in CHANGEABLE:
        raise Refused("That is only for a new job.")
    cleared = next((_CLEARED[flag] for flag in option.flags if flag in _CLEARED), None)
    if cleared and text.strip().lower() == "none":
        return copy.deepcopy(cleared)
    if option is BY_FLAG["--time"] and text.startswith(("+", "-")):
        seconds = option.read(text[1:])["time_limit_s"]
        return {"more_time_s": seconds if text.startswith("+") else -seconds}
    fields = option.read(text)
    return {"folder": os.path.abspath(fields["chdir"])} if "chdir" in fields else fields
