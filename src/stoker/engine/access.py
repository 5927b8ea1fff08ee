"""Tokens, secrets, the audit trail, and whose jobs are whose."""

import re
from collections.abc import Iterable
from dataclasses import replace

from stoker.engine.state import State
from stoker.errors import Forbidden, NotFound, Refused, Unauthorised
from stoker.model.access import EVERYONE, AuditEntry, Caller, Role, Secret, Token, Use, check_name
from stoker.model.jobs import Job
from stoker.model.limits import MAX_DERIVED_TOKENS, MAX_SECRETS_PER_USER
from stoker.model.machines import VISIBLE_DEVICES
from stoker.model.words import printable

_LONGEST_DETAIL = 500


def audit(state: State, caller: Caller, action: str, detail: str) -> None:
    entry = AuditEntry(
        at=state.now,
        user=caller.name,
        token_id=caller.token.id if caller.token else None,
        action=action,
        detail=printable(detail)[:_LONGEST_DETAIL],
    )
    state.changes.audit.append(entry)


def require_owner(state: State, caller: Caller, job_ids: Iterable[int]) -> None:
    for job in state.named(job_ids):
        check_owner(caller, job)


def check_owner(caller: Caller, job: Job) -> None:
    if not caller.speaks_for(job.user):
        raise Forbidden(
            f"Job {job.id} is {job.user}'s, and you are {caller.name}. "
            "Ask its owner or an administrator."
        )


def require_current(state: State, caller: Caller) -> None:
    if not is_current(state, caller):
        raise Unauthorised("That token has been revoked. Ask an administrator for a new one.")


def is_current(state: State, caller: Caller) -> bool:
    """False once the caller's token is revoked, for those who hold a connection open."""
    token = caller.token and state.tokens.get(caller.token.digest)
    return caller.token is None or bool(token and token.is_valid(state.now))


def live_tokens(state: State, use: Use = Use.BEARER) -> list[Token]:
    live = (t for t in state.tokens.values() if t.use is use and t.is_valid(state.now))
    return sorted(live, key=lambda token: token.id)


def create_token(state: State, caller: Caller, name: str, role: Role, digest: str) -> Token:
    return _save_token(state, _new_token(state, caller, check_name(name, "a user"), role, digest))


def derive_token(
    state: State, caller: Caller, use: Use, digest: str, life_s: float | None, subject: str | None
) -> Token:
    """Makes a token that stands for the caller, and lasts no longer than the caller's own."""
    require_current(state, caller)
    if sum(token.name == caller.name for token in live_tokens(state, use)) >= MAX_DERIVED_TOKENS:
        raise Refused(f"You have {MAX_DERIVED_TOKENS:,} of these, the limit. Revoke some first.")
    own = caller.token
    token = replace(
        _new_token(state, caller, caller.name, caller.role, digest),
        use=use,
        parent_id=(own.id if own.use is Use.BEARER else own.parent_id) if own else None,
        expires_at=life_s and state.now + life_s,
        subject=subject,
    )
    return _save_token(state, token)


def revoke(state: State, token: Token) -> Token:
    for derived in [t for t in state.tokens.values() if t.parent_id == token.id]:
        _save_token(state, replace(derived, revoked_at=derived.revoked_at or state.now))
    return _save_token(state, replace(token, revoked_at=state.now))


def revoke_tokens(state: State, name_or_id: str) -> list[Token]:
    live = live_tokens(state)
    found = [t for t in live if t.name == name_or_id] or [
        t for t in live if str(t.id) == name_or_id
    ]
    if not found:
        raise NotFound(f"No token has the name or id {name_or_id!r}. See: stoker token list")
    return [revoke(state, token) for token in found]


def set_secret(state: State, owner: str, name: str, ciphertext: str) -> Secret:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
        raise Refused(
            f"{name[:80]!r} cannot be a secret's name, which jobs get as a variable. "
            "Write it as in HF_TOKEN."
        )
    if name == VISIBLE_DEVICES or name.startswith("STOKER_JOB"):
        raise Refused(f"Stoker sets {name} itself. Choose another name.")
    if sum(key[0] == owner and key[1] != name for key in state.secrets) >= MAX_SECRETS_PER_USER:
        raise Refused(f"You have {MAX_SECRETS_PER_USER} secrets, the limit. Delete one first.")
    secret = Secret(owner=owner, name=name, ciphertext=ciphertext, updated_at=state.now)
    state.secrets[owner, name] = state.changes.secrets[owner, name] = secret
    return secret


def delete_secret(state: State, owner: str, name: str) -> Secret:
    if (owner, name) not in state.secrets:
        raise NotFound(f"There is no secret named {name!r}. See: stoker secret list")
    state.changes.secrets[owner, name] = None
    return state.secrets.pop((owner, name))


def find_secret(state: State, user: str, name: str) -> Secret:
    """Finds a secret by name. A user's own goes before a shared one."""
    if secret := state.secrets.get((user, name)) or state.secrets.get((EVERYONE, name)):
        return secret
    raise NotFound(f"{user} has no secret named {name!r}. Store it with: stoker secret set {name}")


def _new_token(state: State, caller: Caller, name: str, role: Role, digest: str) -> Token:
    number = max((token.id for token in state.tokens.values()), default=0) + 1
    return Token(
        id=number, name=name, role=role, digest=digest, created_at=state.now, created_by=caller.name
    )


def _save_token(state: State, token: Token) -> Token:
    state.tokens[token.digest] = state.changes.tokens[token.id] = token
    return token
