"""The command and the variables of a job from `stoker sbatch`. See the folder `slurm`."""

import os
import sys

from stoker.protocol.worker import Assignment

# The worker's own Python may be out of reach, to another account or in a container.
_FIRST_FOUND = 'command -v "$0" >/dev/null && exec "$0" "$@"; exec python3 "$@"'


def command_for(assignment: Assignment, programs: str, own_folder: str) -> list[str]:
    batch = ["-ES", f"{programs}/batch.py", own_folder, *assignment.spec.command[1:]]
    return ["/bin/sh", "-c", _FIRST_FOUND, sys.executable, *batch]


def variables_for(assignment: Assignment) -> dict[str, str]:
    spec, index = assignment.spec, assignment.array_index
    cpus = int(spec.request.cpus or len(os.sched_getaffinity(0)))
    variables = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), assignment.job_id),
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), cpus),
        "SLURM_JOB_NAME": spec.name,
        "SLURM_JOB_USER": assignment.user,
        "SLURM_CLUSTER_NAME": "stoker",
        "SLURM_RESTART_COUNT": assignment.number - 1 or None,
        "SLURM_ARRAY_TASK_ID": index,
        "SLURM_ARRAY_JOB_ID": None if index is None else assignment.array_id,
        "STOKER_MAY_CONTINUE": spec.continues or None,
    }
    return {name: str(value) for name, value in variables.items() if value is not None}
