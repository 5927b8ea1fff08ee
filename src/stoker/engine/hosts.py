"""Adding and removing the hosts on which the server keeps a worker."""

from dataclasses import replace

from stoker.engine import access, workers
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.access import Caller, Role, check_name
from stoker.model.hosts import Host

_LEAVING = "it is being removed"


def add(state: State, caller: Caller, host: Host) -> Host | None:
    """Returns the record that it replaces, whose token it keeps if that is still good."""
    name, before = check_name(host.name, "a worker"), state.hosts.get(host.name)
    if before is None and (name in state.workers or state.lease(name)):
        raise Refused(f"There is a worker named {name} already. Give this one another --name.")
    if before and before.place != host.place:
        raise Refused(
            f"The worker {name} is at {before.target} already, and its host, account, --home and "
            f"--run-as-submitter cannot change. Give this one another --name, or first run: "
            f"stoker worker remove {name}"
        )
    if before and state.tokens[before.token_digest].is_valid(state.now):
        host = replace(host, sealed_token=before.sealed_token, token_digest=before.token_digest)
    else:
        access.create_token(state, caller, name, Role.WORKER, host.token_digest)
    if before and before.is_leaving:
        workers.set_drained(state, name, None, False, only_drain=True)
    _save(state, host)
    return before


def go_back(state: State, before: Host) -> None:
    """Undoes a change that did not work."""
    if now := state.hosts.get(before.name):
        before = replace(before, sealed_token=now.sealed_token, token_digest=now.token_digest)
        _save(state, replace(before, is_leaving=now.is_leaving))


def begin_removal(state: State, name: str) -> None:
    state.worker(name)
    if name not in state.hosts:
        raise Refused(
            f"The worker {name} was not added over SSH. Drain it, stop it on its machine, and "
            f"then run: stoker forget {name}"
        )
    workers.set_drained(state, name, None, True, reason=_LEAVING)
    _save(state, replace(state.hosts[name], is_leaving=True))


def call_off_removal(state: State, name: str) -> None:
    if host := state.hosts.get(name):
        _save(state, replace(host, is_leaving=False))


def drop(state: State, name: str) -> None:
    """With its token and its worker."""
    if host := state.hosts.pop(name, None):
        state.changes.hosts[name] = None
        access.revoke(state, state.tokens[host.token_digest])
        if worker := state.workers.get(name):
            workers.remove_worker(state, worker, "was removed")


def _save(state: State, host: Host) -> None:
    state.hosts[host.name] = state.changes.hosts[host.name] = host
