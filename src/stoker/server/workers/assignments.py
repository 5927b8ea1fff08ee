"""What a worker is told of a job, its secrets included."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from stoker.engine.access import find_secret
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.git import is_http
from stoker.model.access import EVERYONE
from stoker.model.ids import NO_IDS
from stoker.model.jobs import Job
from stoker.model.placements import Placement, port_of, with_rank
from stoker.model.pools import Pool
from stoker.model.specs import Runtime
from stoker.protocol.worker import Assignment
from stoker.server.auth.vault import Vault
from stoker.server.pools.drivers import pool_secrets
from stoker.settings import Settings


def assignment_of(
    state: State, job: Job, placement: Placement, vault: Vault, settings: Settings
) -> Assignment:
    attempt, url = job.attempt, job.spec.workspace.git_url
    gang = attempt.gang if attempt else None
    pool = state.pools.get(placement.pool_id or 0)
    spec = replace(
        job.spec,
        name=job.name,
        command=job.command,
        keep=job.keep,
        output=_file_of_rank(job, job.output, placement.rank),
        error=_file_of_rank(job, job.error, placement.rank),
        preempt=None if gang else job.spec.preempt,
        notify=None,
        after=NO_IDS,  # An older worker reads no ranges.
        after_any=NO_IDS,
    )
    if pool and pool.settings.image and not spec.runtime.image:
        spec = replace(spec, runtime=Runtime(kind="container", image=pool.settings.image))
    assignment = Assignment(
        id=placement.id,
        job_id=job.id,
        number=attempt.number if attempt else job.attempts + 1,
        rank=placement.rank,
        hosts=tuple(node.address for node in gang.nodes) if gang else (),
        port=port_of(job.key, attempt.id) if attempt and gang else None,
        array_index=job.array_index,
        gpu_uuids=placement.gpu_uuids,
        gpu_indices=placement.gpu_indices,
        vram_bytes=placement.vram_bytes,
        spec=spec,
        environment=job.environment,
        user=job.user,
        workspace_name=workspace_name(job),
        shares_output=job.spec.appends_output or job.shares(job.spec.output),
        shares_error=job.spec.appends_output or job.shares(job.spec.error),
        array_id=job.submission.id,
        snapshot_limit=settings.snapshot_limit,
        result_limit=settings.result_limit,
    )
    try:
        found = (find_secret(state, job.user, name) for name in job.spec.secrets)
        secrets = pool_secrets(state, pool, "storage", vault) if pool else {}
        secrets |= {secret.name: vault.open(secret.ciphertext) for secret in found}
        login = git_login(state, job.user, [pool] if pool else [], url, vault) if url else None
    except Refused as error:
        return replace(assignment, problem=f"a secret is missing. {error}")
    return replace(assignment, secrets=secrets, git_login=login)


def _file_of_rank(job: Job, path: str | None, rank: int) -> str | None:
    """A Slurm script's other nodes send their output to the first."""
    return None if path is None or (rank and job.spec.is_batch) else with_rank(path, rank)


def workspace_name(job: Job) -> str:
    return job.key


def git_login(
    state: State, user: str, pools: Sequence[Pool], url: str, vault: Vault
) -> tuple[str, str] | None:
    """Finds the login for a URL. A shared one must name its host, since anyone can name a URL."""
    parts = urlsplit(url)
    own, shared = (_stored_login(state, owner, vault) for owner in (user, EVERYONE))
    unless_named = {"host": parts.hostname or ""}
    logins = [
        unless_named | own,
        *(unless_named | pool_secrets(state, p, "git", vault) for p in pools),
        shared,
    ]
    for login in logins if is_http(url) else ():
        password, host = login.get("password") or login.get("token"), login.get("host", "").lower()
        if password and host and host in (parts.hostname, parts.netloc.lower()):
            return login.get("user") or parts.username or "git", password
    return None


def _stored_login(state: State, owner: str, vault: Vault) -> dict[str, str]:
    keys = ("user", "password", "token", "host")
    found = {key: state.secrets.get((owner, f"GIT_{key.upper()}")) for key in keys}
    return {key: vault.open(secret.ciphertext) for key, secret in found.items() if secret}
