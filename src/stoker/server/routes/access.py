"""Routes for tokens, secrets and the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from stoker import __version__
from stoker.engine import access
from stoker.errors import Forbidden, TooLarge
from stoker.model.access import EVERYONE, Caller, Secret, Token, digest_of
from stoker.model.limits import MAX_SECRET_BYTES, byte_length
from stoker.model.units import format_size
from stoker.protocol.requests import Name, NewTokenBody, SecretBody
from stoker.protocol.views import AuditView, CallerView, NewTokenView, SecretView, TokenView
from stoker.server.auth.identity import new_token_text
from stoker.server.notifying.addresses import DEFAULT_SECRET, read_default
from stoker.server.routes.context import Admin, Anyone, Member, Services
from stoker.server.routes.replies import respond, respond_with_list, to_json
from stoker.server.views.jobs import timestamp
from stoker.store.rows import Values

router = APIRouter(tags=["access"])


@router.get("/me", response_model=CallerView)
async def me(caller: Anyone, services: Services) -> Response:
    """Who the server takes the caller to be."""
    return respond(caller_view(caller, services))


@router.get("/tokens", response_model=list[TokenView])
async def list_tokens(_: Admin, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond(list(map(_token_view, access.live_tokens(state))))


@router.post("/tokens", response_model=NewTokenView, status_code=201)
async def create_token(caller: Admin, body: NewTokenBody, services: Services) -> Response:
    """The reply is the only place where the token itself ever appears."""
    text = new_token_text()
    token = await services.act(
        caller,
        "token create",
        lambda made: f"{made.id}: {made.name}, {made.role}",
        lambda state: access.create_token(state, caller, body.name, body.role, digest_of(text)),
    )
    return respond(NewTokenView(**_token_view(token), token=text), 201)


@router.delete("/tokens/{name_or_id}", response_model=list[TokenView])
async def revoke_tokens(caller: Admin, name_or_id: str, services: Services) -> Response:
    """One token, or all of a name. Their open connections are closed too."""
    revoked = await services.act(
        caller, "token revoke", name_or_id, lambda state: access.revoke_tokens(state, name_or_id)
    )
    return respond(list(map(_token_view, revoked)))


@router.get("/secrets", response_model=list[SecretView])
async def list_secrets(caller: Member, services: Services) -> Response:
    """The names of the caller's own and of the shared ones. No route gives a value."""
    async with services.writer.committed_state() as state:
        found = [s for _, s in sorted(state.secrets.items()) if s.owner in (caller.name, EVERYONE)]
    return respond(list(map(_secret_view, found)))


@router.put("/secrets/{name}", response_model=SecretView)
async def set_secret(
    caller: Member, name: str, body: SecretBody, services: Services, shared: bool = False
) -> Response:
    """Every user's jobs may ask for a `shared` one, which only an administrator sets."""
    owner = _owner(caller, shared)
    if byte_length(body.value) > MAX_SECRET_BYTES:
        raise TooLarge(f"A secret may be up to {format_size(MAX_SECRET_BYTES)}.")
    if name == DEFAULT_SECRET:
        read_default(body.value, caller, services.settings)
    sealed = services.vault.seal(body.value)
    secret = await services.act(
        caller, "secret set", _describe, lambda state: access.set_secret(state, owner, name, sealed)
    )
    return respond(_secret_view(secret))


@router.delete("/secrets/{name}", response_model=SecretView)
async def delete_secret(
    caller: Member, name: str, services: Services, shared: bool = False
) -> Response:
    owner = _owner(caller, shared)
    secret = await services.act(
        caller, "secret delete", _describe, lambda state: access.delete_secret(state, owner, name)
    )
    return respond(_secret_view(secret))


@router.get("/audit", response_model=list[AuditView])
async def audit_trail(
    _: Admin,
    services: Services,
    user: Name | None = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
) -> Response:
    """The latest changes and refusals, oldest first."""
    ids = await services.writer.query(lambda reader: reader.latest_audit_ids(user, limit))
    pages = services.pacer.rows(ids, lambda reader, rest, n: reader.audit_entries(user, rest, n))
    return await respond_with_list([to_json(_audit_view(row)) for row in p] async for p in pages)


def caller_view(caller: Caller, services: Services) -> CallerView:
    return CallerView(
        name=caller.name,
        role=caller.role,
        server_version=__version__,
        snapshot_limit_bytes=services.settings.snapshot_limit,
        copy_env_paths=list(services.settings.copy_env_paths),
    )


def _owner(caller: Caller, shared: bool) -> str:
    if shared and not caller.is_admin:
        raise Forbidden("Only an administrator changes a shared secret.")
    return EVERYONE if shared else caller.name


def _describe(secret: Secret) -> str:
    return secret.name if secret.owner else f"{secret.name} (shared)"


def _audit_view(row: Values) -> AuditView:
    return AuditView(
        at=timestamp(row["at"]),
        user=row["user"],
        token_id=row["token_id"],
        action=row["action"],
        detail=row["detail"],
    )


def _token_view(token: Token) -> TokenView:
    return TokenView(
        id=token.id,
        name=token.name,
        role=token.role,
        created_at=timestamp(token.created_at),
        created_by=token.created_by,
    )


def _secret_view(secret: Secret) -> SecretView:
    shared = secret.owner == EVERYONE
    return SecretView(name=secret.name, shared=shared, updated_at=timestamp(secret.updated_at))
