"""The variables that a job starts with."""

import json
import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pwd import struct_passwd

from stoker.protocol.worker import Assignment
from stoker.worker.launch.allocators import AllocatorLimit, without_added_option
from stoker.worker.launch.nodes import OF_THE_WORKER

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",
)  # fmt: skip
# JAX and TensorFlow otherwise take most of a card at once, whatever they need.
_NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}

# What a launcher tells each of its ranks. A job that a rank submits is not one of those ranks.
_OF_A_RANK = re.compile(
    r"(LOCAL_|GROUP_|ROLE_|NODE_|CROSS_)?(RANK|WORLD_SIZE)|ROLE_NAME|(LOCAL|CROSS)_SIZE|MASTER_ADDR"
    r"|(TORCHELASTIC|PET|OMPI_COMM_WORLD|PMI|PMIX)_\w+|ACCELERATE_USE_(DEEPSPEED|FSDP|MEGATRON_LM)"
)
_SIGNS_OF_A_LAUNCHER = {
    "STOKER_JOB_ID", "TORCHELASTIC_RUN_ID", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
}  # fmt: skip
# For each variable that holds a job to its booking, Stoker's value and the one that it replaced.
_REPLACED = "STOKER_REPLACED"

# All that another account's job gets of the worker's own variables.
_HARMLESS = re.compile(
    r"PATH|LD_LIBRARY_PATH|LANG|LC_\w+|TZ|CUDA_HOME|(?i:https?_proxy|no_proxy)|SSL_CERT_\w+"
    r"|DOCKER_HOST|CONTAINERS_\w+"
)


def own_environment(account: struct_passwd | None) -> dict[str, str]:
    """The variables for a job that did not bring its submitter's along."""
    if account is None:
        return {name: value for name, value in os.environ.items() if not name.startswith("STOKER_")}
    runtime = f"/run/user/{account.pw_uid}"
    return {
        **{name: value for name, value in os.environ.items() if _HARMLESS.fullmatch(name)},
        **dict.fromkeys(("USER", "LOGNAME"), account.pw_name),
        **({"XDG_RUNTIME_DIR": runtime} if os.path.isdir(runtime) else {}),
        "HOME": account.pw_dir,
        "SHELL": account.pw_shell,
    }


def job_environment(
    assignment: Assignment,
    base: dict[str, str],
    extras: Mapping[str, str],
    port: int,
    allocators: AllocatorLimit | None,
    startup_folder: str | None = None,
) -> dict[str, str]:
    base, index = _without_submitters_role(base), assignment.array_index
    if assignment.hosts or assignment.spec.is_batch:
        base = {name: value for name, value in base.items() if not OF_THE_WORKER.fullmatch(name)}
    limit_s = assignment.spec.time_limit_s
    ours = {
        "STOKER_JOB_ID": str(assignment.job_id),
        "STOKER_ATTEMPT": str(assignment.number),
        # None drops the index of a job that submitted this one.
        "STOKER_ARRAY_INDEX": None if index is None else str(index),
        "STOKER_DEADLINE": str(int(time.time() + limit_s)) if limit_s else None,
        **extras,
        "MASTER_PORT": str(port),
        # torchrun reads this one in place of MASTER_PORT.
        "PET_MASTER_PORT": assignment.environment.chosen.get("MASTER_PORT") or str(port),
        "PYTHONUNBUFFERED": base.get("PYTHONUNBUFFERED", "1"),
    }
    if assignment.spec.pty and base.get("TERM", "dumb") == "dumb":
        ours["TERM"] = "xterm-256color"
    limits = _for_booking(assignment)
    given = replace(assignment.environment, inherited=base).apply(
        ours | limits | assignment.secrets
    )
    if startup_folder and assignment.environment.chosen.get("PYTHONPATH", "") is not None:
        given["PYTHONPATH"] = ":".join(filter(None, [startup_folder, given.get("PYTHONPATH")]))
    # These come last, as they take in what the user has set, with --env too.
    merged = allocators.variables(given) if allocators else {}
    replaced = {
        **{name: (value, base.get(name)) for name, value in limits.items()},
        **{name: (value, given.get(name)) for name, value in merged.items()},
    }
    record = {_REPLACED: json.dumps(replaced)} if replaced else {}
    return {name: value for name, value in (given | merged | record).items() if value is not None}


def _for_booking(assignment: Assignment) -> dict[str, str]:
    spec = assignment.spec
    limits: dict[str, str] = {}
    if spec.request.cpus:
        limits |= dict.fromkeys(_THREAD_VARIABLES, str(math.ceil(spec.request.cpus)))
    if spec.request.vram_bytes or spec.vram_auto:
        limits |= _NO_PREALLOCATION
    return limits


def _without_submitters_role(base: dict[str, str]) -> dict[str, str]:
    """Drops the limits and the rank of the job, if any, that this one was submitted from."""
    if _SIGNS_OF_A_LAUNCHER.isdisjoint(base):
        return base
    kept = {
        name: value
        for name, value in without_added_option(base).items()
        if not _OF_A_RANK.fullmatch(name)
    }
    with suppress(ValueError, TypeError, AttributeError, RecursionError):  # A job may edit it.
        for name, (ours, original) in json.loads(kept.pop(_REPLACED, "{}")).items():
            if kept.get(name) == ours:
                kept.pop(name, None)
                kept |= {name: original} if isinstance(original, str) else {}
    return kept
