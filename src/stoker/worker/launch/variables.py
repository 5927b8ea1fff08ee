"""The variables that a job starts with."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pwd import struct_passwd

from stoker.protocol.worker import Assignment

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",
)  # fmt: skip
# JAX and TensorFlow otherwise take most of a card at once, whatever they need.
_NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


# All that another account's job gets of the worker's own variables.
_HARMLESS = re.compile(
    r"PATH|LD_LIBRARY_PATH|LANG|LC_\w+|TZ|CUDA_HOME|(?i:https?_proxy|no_proxy)|SSL_CERT_\w+"
    r"|DOCKER_HOST|CONTAINERS_\w+"
)


def own_environment(account: struct_passwd | None) -> dict[str, str]:
    """For a job whose submitter's stayed behind."""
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
    assignment: Assignment, base: dict[str, str], extras: Mapping[str, str], port: int
) -> dict[str, str]:
    index = assignment.array_index
    ours = {
        "STOKER_JOB_ID": str(assignment.job_id),
        "STOKER_ATTEMPT": str(assignment.number),
        # None drops the index of a job that submitted this one.
        "STOKER_ARRAY_INDEX": None if index is None else str(index),
        **extras,
        "MASTER_PORT": str(port),
        # torchrun reads this one in place of MASTER_PORT.
        "PET_MASTER_PORT": assignment.environment.chosen.get("MASTER_PORT") or str(port),
        "PYTHONUNBUFFERED": base.get("PYTHONUNBUFFERED", "1"),
    }
    if cpus := assignment.spec.request.cpus:
        ours |= dict.fromkeys(_THREAD_VARIABLES, str(math.ceil(cpus)))
    if assignment.spec.request.vram_bytes or assignment.spec.vram_auto:
        ours |= _NO_PREALLOCATION
    return replace(assignment.environment, inherited=base).apply(ours | assignment.secrets)
