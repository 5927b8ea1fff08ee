"""Whether a job runs where it was submitted, and what goes with it if it may not."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from stoker import git
from stoker.engine.state import State
from stoker.engine.submitting import Draft
from stoker.errors import Refused
from stoker.model.access import Caller
from stoker.model.jobs import Job
from stoker.model.specs import Environment, Request, Workspace
from stoker.model.workers import Worker
from stoker.protocol.requests import SubmitBody
from stoker.scheduling.rules import could_ever_fit, is_allowed
from stoker.server.routes.context import Services
from stoker.server.submit.submitter import with_settings_of
from stoker.server.submit.validation import to_draft
from stoker.server.workers.assignments import git_login

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()


async def find_source(body: SubmitBody, caller: Caller, services: Services) -> Workspace:
    """Finds where the job's code is. `auto` comes back as a path, for `settle` to decide."""
    asked = body.workspace
    in_place = Workspace(path=asked.path, umask=asked.umask)
    if asked.kind == "git":
        if not asked.git_url:
            raise Refused("A git workspace needs a git_url.")
        commit = await _pin(asked.git_url, asked.git_ref, body.queue, caller, services)
        return replace(in_place, kind="git", git_url=asked.git_url, git_commit=commit)
    if asked.kind != "snapshot":
        return in_place
    if asked.digest and not services.files.touch_snapshot(caller.name, asked.digest):
        raise Refused(f"The snapshot {asked.digest} has not been sent. PUT it first.")
    return replace(in_place, kind="snapshot", digest=asked.digest)


def copy(original: Job, body: SubmitBody, caller: Caller, services: Services) -> Draft:
    workspace, files = original.spec.workspace, services.files
    if original.spec.call:
        raise Refused(f"Job {original.id} is a Python function. Retry it, or call it again.")
    if workspace.digest and not files.touch_snapshot(caller.name, workspace.digest):
        if not files.touch_snapshot(original.user, workspace.digest):
            raise Refused(
                f"The snapshot of job {original.id} has expired. Submit its folder again."
            )
        own = files.snapshot(caller.name, workspace.digest)
        own.parent.mkdir(0o700, exist_ok=True)
        own.hardlink_to(files.snapshot(original.user, workspace.digest))
    draft, before = to_draft(body, caller.name, workspace), original.environment
    asked, given = original.spec.request, body.model_fields_set
    worker = body.worker if "worker" in given else asked.worker
    request = replace(draft.spec.request, among=asked.among, worker=worker)
    if "priority" not in given:
        draft = replace(
            draft, priority=original.priority if caller.is_admin else min(original.priority, 0)
        )
    environment = replace(before, chosen=before.chosen | body.env)
    return replace(draft, spec=replace(draft.spec, request=request), environment=environment)


def settle(
    state: State, draft: Draft, body: SubmitBody, caller: Caller, services: Services
) -> Draft:
    if body.copy_of is not None:
        return draft
    spec = draft.spec
    queue_id = state.queue(draft.queue).id

    def all_are(condition: Callable[[Worker], bool]) -> bool:
        """False if there is none. In a large fleet the first one settles it."""
        verdicts = map(condition, _candidates(state, queue_id, spec.request))
        return next(verdicts, False) and all(verdicts)

    def is_elsewhere(worker: Worker) -> bool:
        return bool(worker.lease) or worker.name in state.hosts

    is_own = services.personal and spec.request.worker not in state.hosts
    if is_own and not any(map(is_elsewhere, _candidates(state, queue_id, spec.request))):
        own = tuple(worker.name for worker in state.workers.values() if not is_elsewhere(worker))
        return _kept_to(with_settings_of(caller.pid, draft), own)
    if draft.user == "root" and all_are(lambda worker: worker.machine.account is None):
        raise Refused(
            "Jobs here run as their submitter, and never as root. Use an ordinary account."
        )
    if caller.on_this_host and all_are(lambda worker: _is_at_home(worker, draft.user)):
        # A machine that joins later has neither its folder nor a right to its environment.
        here = sorted(worker.name for worker in _candidates(state, queue_id, spec.request))
        return _kept_to(with_settings_of(caller.pid, draft), here)
    workspace, environment = spec.workspace, draft.environment
    if body.workspace.kind == "auto" and not _is_shared(
        workspace.path, services.settings.shared_paths
    ):
        workspace = replace(workspace, kind="snapshot")
    is_copied = workspace.kind == "path" and _is_shared(
        workspace.path, services.settings.copy_env_paths
    )
    if caller.on_this_host and not (body.copy_env or is_copied):
        environment = Environment(chosen=environment.chosen)
    spec = replace(spec, workspace=workspace, request=replace(spec.request, visible_devices=None))
    return replace(draft, spec=spec, environment=environment)


def _candidates(state: State, queue_id: int, request: Request) -> Iterator[Worker]:
    workers = state.possible_workers(queue_id)
    return (w for w in workers if (could_ever_fit if w.lease else is_allowed)(w, request))


def _kept_to(draft: Draft, names: Sequence[str]) -> Draft:
    request = replace(draft.spec.request, among=tuple(names) or None)
    return replace(draft, spec=replace(draft.spec, request=request))


def _is_at_home(worker: Worker, user: str) -> bool:
    machine = worker.machine
    is_here = (machine.boot_id, machine.host_name) == (_BOOT_ID, socket.gethostname())
    return is_here and not worker.lease and machine.account in (None, user)


def _is_shared(folder: str, shared_paths: tuple[str, ...]) -> bool:
    return any(PurePath(os.path.normpath(folder)).is_relative_to(path) for path in shared_paths)


async def _pin(url: str, ref: str | None, queue: str, caller: Caller, services: Services) -> str:
    """Turns a git ref into a commit. The server does so only with a stored login."""
    git.check_url(url)
    state = services.writer.uncommitted_state
    pools = state.pools_of(state.queue(queue).id)
    stored = git_login(state, caller.name, pools, url, services.vault)
    if ref and git.COMMIT.fullmatch(ref) and (len(ref) >= 40 or not stored):
        return ref
    if not stored:
        raise Refused(
            f"The commit of {ref or 'HEAD'} at {url} is not known. Name a commit, or store a "
            "login for it: stoker secret set GIT_USER, and GIT_PASSWORD."
        )
    login = git.Login(user=stored[0], password=stored[1])
    try:
        return await asyncio.to_thread(
            git.pin, url, ref, git.environment_for(url, login, os.environ)
        )
    except git.GitFailed as error:
        raise Refused(f"{url} cannot be read with the stored git login: {error}.") from None
