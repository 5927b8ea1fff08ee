"""`--setup`: an environment that is built once for each user, command and set of inputs.

KEY.lock       is held during a build, and names the latest BUILD
BUILD/env      a virtual environment, or conda's, active during the set-up and the job
BUILD/spare    with conda, a virtual environment for a pip that conda's does not bring
BUILD/source   the copy of the first job's folder in which the set-up ran
BUILD/ready    the paths that the set-up made there, which each job's folder gets too
BUILD/edited   the paths that it changed or removed there, each with the digest that it had before

A rebuild is another BUILD, so that running jobs keep theirs.
"""

import fcntl
import glob
import hashlib
import json
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

from stoker.staging import setup_changes, setup_script, workspaces
from stoker.staging.activation import Activation, activation_of, add_code_finder
from stoker.staging.containers import Container
from stoker.staging.folders import copy_tree, remove_tree, sync_filesystem
from stoker.staging.setup_inputs import Inputs
from stoker.staging.tripwire import before_the_driver
from stoker.supervisor.launching import SHELL, StartFailed
from stoker.supervisor.spool import Launch, Staging

_NOTICE_AFTER_S = 3


def provide(launch: Launch, staging: Staging, container: Container | None) -> Activation:
    command, folder, workspace = staging["setup"], launch["folder"], staging["workspace"]
    if command is None:
        return Activation()
    if not workspace:
        root = _find_or_build(command, launch, staging, container)
        return activation_of(root, None, launch["environment"])
    # A retry's folder has the edits already, and so no longer tells which build is its own.
    is_retry, record = workspaces.is_filled(workspace), Path(workspace, "build")
    root = record.read_text() if is_retry and record.exists() else ""
    if root and os.path.exists(f"{root}/ready"):
        os.utime(root)
    else:
        root = _find_or_build(command, launch, staging, container)
    for name in () if is_retry else _edited(root):
        setup_changes.replace(os.path.join(root, "source", name), os.path.join(folder, name))
    if _edited(root) or staging.get("is_ahead"):  # What it made may change the key as well.
        record.write_text(root)
    else:
        record.unlink(missing_ok=True)
    for name in json.loads(Path(root, "ready").read_text()):
        setup_changes.bring(os.path.join(root, "source", name), os.path.join(folder, name))
    return activation_of(root, folder, launch["environment"])


def _find_or_build(
    command: str, launch: Launch, staging: Staging, container: Container | None
) -> str:
    """A build that edited a file serves only the jobs that have that file as it found it."""
    folder, in_place = launch["folder"], not staging["workspace"]
    inputs = Inputs(command, folder, in_place)
    image = staging["container"] and staging["container"]["image"]
    variables = inputs.variables(launch["environment"], launch.get("secrets", []))
    # A set-up in place builds in that place.
    key = _hash(command, image, in_place and folder, inputs.digest(), *variables.items())
    while True:
        with _locked_build(key, staging) as root:
            if not os.path.exists(f"{root}/ready"):
                source = folder if in_place else f"{root}/source"
                _build(command, inputs, launch, root, source, container)
                return root
        edited = _edited(root)
        if (own := setup_changes.digests(folder, edited)) == edited:
            return root
        key = _hash(key, own)


@contextmanager
def _locked_build(key: str, staging: Staging) -> Iterator[str]:
    """Gives the place of the key's build. One that is made there becomes the latest."""
    rebuild = staging.get("rebuild")
    with open(os.path.join(staging["environments"], f"{key}.lock"), "a+") as lock:
        _wait_for(lock)
        lock.seek(0)
        latest = lock.read().strip("\0") or key
        root = os.path.join(staging["environments"], _hash(key, rebuild) if rebuild else latest)
        is_new = not os.path.exists(f"{root}/ready")
        yield root
        if is_new:
            lock.truncate(0)
            print(os.path.basename(root), end="", file=lock, flush=True)
            os.fsync(lock)
        os.utime(root)  # Those that no job has used for long are removed.


def _wait_for(lock: IO[str]) -> None:
    """A job that only reuses a build has the lock for a moment, which is not worth a word."""
    text = "stoker: waiting for its set-up, which was begun earlier and is still running."
    notice = threading.Timer(_NOTICE_AFTER_S, print, [text], {"file": sys.stderr, "flush": True})
    notice.start()
    fcntl.flock(lock, fcntl.LOCK_EX)
    notice.cancel()
    notice.join()


def _hash(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _edited(root: str) -> dict[str, str]:
    record = Path(root, "edited")
    return dict(json.loads(record.read_text())) if record.exists() else {}


def _build(
    command: str,
    inputs: Inputs,
    launch: Launch,
    root: str,
    source: str,
    container: Container | None,
) -> None:
    print(f"stoker: building this job's environment: {command}", file=sys.stderr, flush=True)
    folder, with_conda = launch["folder"], setup_script.uses_conda(command, inputs.scripts)
    remove_tree(root)
    os.mkdir(root)
    if source != folder:
        copy_tree(folder, source)
    venv = f"{root}/spare" if with_conda else f"{root}/env"
    if with_conda:
        os.mkdir(venv)
    script = setup_script.script_for(command, shlex.quote(venv), with_conda or bool(container))
    activation = activation_of(root, None, launch["environment"])
    if container:
        code = container.run(["/bin/sh", "-c", script], source, activation)
    else:
        code = _run_here(script, source, dict(activation.apply(launch["environment"])), launch)
    if code:
        has_no_venv = code == setup_script.NO_VENV and not os.path.exists(f"{venv}/bin/activate")
        cause = (
            "could not make a virtual environment" if has_no_venv else f"exited with code {code}"
        )
        remove_tree(root)
        raise StartFailed(f"its set-up {cause}. Its log has the output", "job")
    _drop_if_unused(f"{root}/spare")
    if os.path.isdir(f"{root}/spare") and not os.path.lexists(f"{root}/env"):
        os.symlink("spare", f"{root}/env")  # Conda made none after all.
    add_code_finder(root)
    made, edited = ([], []) if source == folder else setup_changes.compare(source, folder)
    Path(root, "edited").write_text(json.dumps(setup_changes.digests(folder, edited)))
    _mark_ready(root, source, made)


def _run_here(script: str, folder: str, variables: dict[str, str], launch: Launch) -> int:
    """Ahead of its job, one that looks for a GPU counts as failed, and is run again with one."""
    is_ahead = (staging := launch.get("staging")) and staging.get("is_ahead")
    with before_the_driver(variables) if is_ahead else nullcontext(lambda: False) as has_looked:
        code = subprocess.run([SHELL, "-c", script], cwd=folder, env=variables).returncode
        return code or has_looked()


def _drop_if_unused(venv: str) -> None:
    """An empty one would only hide the job's own Python."""
    packages = glob.glob("lib/*/site-packages/*-info", root_dir=venv)
    if all(os.path.basename(path).startswith(("pip-", "setuptools-")) for path in packages):
        remove_tree(venv)


def _mark_ready(root: str, source: str, made: list[str]) -> None:
    """The mark reaches the disk only after all that it vouches for."""
    draft = Path(root, "draft")
    draft.write_text(json.dumps(made))
    for folder in {os.stat(folder).st_dev: folder for folder in (source, root)}.values():
        sync_filesystem(folder)
    draft.rename(Path(root, "ready"))
