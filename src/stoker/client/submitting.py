"""From a job's options to the request that queues it."""

from __future__ import annotations

import os

from stoker.errors import NeedsSnapshot, Refused
from stoker.model import limits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stoker.client.connection import Connection
    from stoker.client.job_options import Fields
    from stoker.protocol.views import SubmittedView

_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
SWEEP_OPTIONS = frozenset({"sweep", "sweep_file", "from_file"})


def send(connection: Connection, body: Fields) -> SubmittedView:
    try:
        submitted: SubmittedView = connection.request("POST", "/jobs", body, repeatable=True)
    except NeedsSnapshot:
        from stoker.client.code_upload import snapshot_of

        body["workspace"] = snapshot_of(body["workspace"], connection)
        submitted = connection.request("POST", "/jobs", body, repeatable=True)
    for text in submitted["notes"]:
        connection.note(text)
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if active and not submitted["inherits_environment"]:
        is_replaced = submitted["request"]["setup"] or submitted["request"]["image"]
        advice = "" if is_replaced else " Build one there with --setup, or use --image."
        connection.note(
            f"Warning: your active environment, {active}, does not go with this job.{advice}"
        )
    return submitted


def body_for(options: Fields, command: list[str], connection: Connection) -> Fields:
    """Checked here as well as in the server, so that a refusal need not wait for a daemon."""
    if SWEEP_OPTIONS & options.keys():
        from stoker.client.sweeps import expand

        options, command = expand(options, command)
    chosen = dict(options.get("env", {}))
    inherited = {name: value for name, value in os.environ.items() if name and name not in chosen}
    inherited.pop("STOKER_TOKEN", None)  # The server stores only digests of those.
    if not (connection.is_on_this_host or options.get("copy_env")):
        inherited = {}
    if chosen.get(_VISIBLE_DEVICES, "") is None:
        del chosen[_VISIBLE_DEVICES]  # It only lifts the submitter's own restriction.
    limits.check_command(command)
    limits.check_environment(inherited | {k: v for k, v in chosen.items() if v is not None})
    workspace = {
        "kind": options.get("workspace", "auto"),
        "path": _current_folder(),
        "umask": _current_umask(),
    }
    if "git" in options:
        from stoker.client.code_upload import pinned

        workspace |= pinned(options["git"], options.get("workspace"), connection.note)
    return {name: value for name, value in options.items() if name != "git"} | {
        "key": os.urandom(16).hex(),
        "command": command,
        "workspace": workspace,
        "inherited_env": inherited,
        "env": chosen,
        "visible_devices": _visible_devices(inherited),
    }


def _visible_devices(environment: dict[str, str]) -> list[str] | None:
    """Inside a job the variable is Stoker's own doing, and no limit on the jobs that it submits."""
    if _VISIBLE_DEVICES not in environment or "STOKER_JOB_ID" in environment:
        return None
    return [entry for part in environment[_VISIBLE_DEVICES].split(",") if (entry := part.strip())]


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Refused("The current folder has been deleted. Change to one that exists.") from None


def _current_umask() -> int:
    """Asking with `os.umask` would change it for a moment, for other threads too."""
    with open("/proc/self/status", "rb") as status:
        return next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))
