"""Telling a job, and the launchers in it, which node of how many it is."""

import os
import re
from collections.abc import Mapping

from stoker.model.specs import Spec
from stoker.protocol.worker import Assignment
from stoker.worker.link.addresses import LOOPBACK

# On a Slurm pool these describe the worker's own batch job, and Lightning and JAX would go by them.
OF_THE_WORKER = re.compile(r"SLURMD?_\w+")
_SCRIPT = re.compile(r"(ba|da|z)?sh|make|.*\.sh")


def node_variables(
    assignment: Assignment, interface: str | None, base: Mapping[str, str]
) -> dict[str, str]:
    """Launchers are told only with -N, so that a plain `torchrun` keeps to its own defaults."""
    hosts, rank, request = assignment.hosts or (LOOPBACK,), assignment.rank, assignment.spec.request
    own = {
        "STOKER_NODE_RANK": rank,
        "STOKER_NODE_COUNT": len(hosts),
        "STOKER_HOSTS": ",".join(hosts),
    }
    master = assignment.environment.chosen.get("MASTER_ADDR") or hosts[0]
    for_launchers = {
        **dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), master),
        **dict.fromkeys(("NODE_RANK", "PET_NODE_RANK"), rank),
        "PET_NNODES": len(hosts),
        "PET_NPROC_PER_NODE": max(1, request.gpus),
    }
    # Gloo otherwise goes by the host's name, which on many systems means loopback.
    interfaces = {"GLOO": interface, "TP": interface, "NCCL": f"={interface}"} if interface else {}
    named = {f"{library}_SOCKET_IFNAME": name for library, name in interfaces.items()}
    variables = own | (for_launchers if request.nodes else {})
    variables |= {name: base.get(name, value) for name, value in named.items()}
    return {name: str(value) for name, value in variables.items()}


def may_use_accelerate(spec: Spec) -> bool:
    """It reads no variables, so `startup/sitecustomize.py` gives it flags. A script may run it."""
    program = os.path.basename(spec.command[0].split()[0])
    is_distributed = spec.request.nodes or spec.request.gpus > 1
    is_named = any("accelerate" in word for word in spec.command)
    return not spec.is_batch and (is_named or bool(is_distributed and _SCRIPT.fullmatch(program)))
