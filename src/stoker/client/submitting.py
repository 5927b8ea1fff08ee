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

        body["workspace"] = snapshot_of(body["workspace"], body["command"], connection)
        submitted = connection.request("POST", "/jobs", body, repeatable=True)
    for text in submitted["notes"]:
        connection.note(text)
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if active and not (submitted["inherits_environment"] or "like" in body):
        connection.note(
            f"Warning: your active environment, {active}, does not go with this job."
            + _advice_on_environment(submitted)
        )
    return submitted


def _advice_on_environment(submitted: SubmittedView) -> str:
    if submitted["request"]["setup"] or submitted["request"]["image"]:
        return ""
    if submitted["workspace"]["kind"] == "path":
        return (
            " If the workers see it at that path, add --copy-env. If not, use --setup or --image."
        )
    return " Build one there with --setup, or use --image."


def body_for(options: Fields, command: list[str], connection: Connection) -> Fields:
    """Checked here as well as in the server, so that a refusal need not wait for a daemon."""
    if "like" in options:
        return _body_like(options, command, connection)
    options, command = _with_sweep(options, command, connection)
    folder, kind = _folder_for(options, connection)
    chosen = dict(options.get("env", {}))
    inherited = {name: value for name, value in os.environ.items() if name and name not in chosen}
    inherited.pop("STOKER_TOKEN", None)  # The server stores only digests of those.
    if "chdir" in options:
        inherited["PWD"] = folder
    is_wanted = connection.is_on_this_host or options.get("copy_env")
    if not (is_wanted or _is_copied(options, folder, connection)):
        inherited = {}
    if chosen.get(_VISIBLE_DEVICES, "") is None:
        del chosen[_VISIBLE_DEVICES]  # It only lifts the submitter's own restriction.
    limits.check_command(command)
    limits.check_environment(inherited | {k: v for k, v in chosen.items() if v is not None})
    workspace = {"kind": kind, "path": folder, "umask": _current_umask()}
    if "git" in options:
        from stoker.client.code_upload import pinned

        workspace |= pinned(options["git"], options.get("workspace"), connection.note)
    return {name: value for name, value in options.items() if name not in ("git", "chdir")} | {
        "key": os.urandom(16).hex(),
        "command": command,
        "workspace": workspace,
        "inherited_env": inherited,
        "env": chosen,
        "visible_devices": _visible_devices(inherited),
    }


def _body_like(options: Fields, command: list[str], connection: Connection) -> Fields:
    """The server has the rest."""
    if unfit := options.keys() & {"workspace", "git", "chdir", "copy_env"}:
        flag = "--" + min(unfit).replace("_", "-")
        raise Refused(f"--like takes the other job's code and variables. Leave out {flag}.")
    if not (command or "from_file" in options):
        command = connection.get(f"/jobs/{options['like']}")["command"]
    options, command = _with_sweep(options, command, connection)
    workspace = {"path": _current_folder()}  # It is not used, but a body must have one.
    return options | {"key": os.urandom(16).hex(), "command": command, "workspace": workspace}


def _with_sweep(
    options: Fields, command: list[str], connection: Connection
) -> tuple[Fields, list[str]]:
    if "call" in options or not SWEEP_OPTIONS & options.keys():
        return options, command
    from stoker.client.sweeps import expand

    return expand(options, command, connection.note)


def _folder_for(options: Fields, connection: Connection) -> tuple[str, str]:
    """With the kind of workspace. A folder that is not here may be on a team's workers."""
    kind = options.get("workspace", "auto")
    if "chdir" not in options:
        return _current_folder(), kind
    if "git" in options:
        raise Refused(
            "A --git job starts at the top of its clone. Leave out --chdir, and use `cd`."
        )
    asked = options["chdir"]
    folder = os.path.normpath(asked if os.path.isabs(asked) else f"{_current_folder()}/{asked}")
    if os.path.isdir(folder):
        return folder, kind
    if kind == "path" or (
        kind == "auto" and os.path.isabs(asked) and not connection.is_on_this_host
    ):
        return folder, "path"
    raise Refused(f"--chdir: {folder} is not a folder. Make it, or give another.")


def _is_copied(options: Fields, folder: str, connection: Connection) -> bool:
    """Whether the server has made --copy-env the default for a job in this folder."""
    if "git" in options or options.get("workspace") == "snapshot":
        return False
    here = f"{folder}/"
    paths = connection.get("/me").get("copy_env_paths", ())  # An older server does not say.
    return any(here.startswith(f"{path.rstrip('/')}/") for path in paths)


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
    try:
        with open("/proc/self/status", "rb") as status:
            return next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))
    except (OSError, StopIteration):
        umask = os.umask(0o077)  # Outside Linux there is no other way. For that moment, it is safe.
        os.umask(umask)
        return umask
