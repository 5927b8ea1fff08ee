"""Signing a browser in and out."""

from fastapi import APIRouter, Request, Response

from stoker.engine import access
from stoker.errors import Refused, Unauthorised
from stoker.model.access import Caller, Role, Use, digest_of
from stoker.protocol.requests import LinkBody, SignInBody
from stoker.protocol.views import CallerView, LinkView
from stoker.server.auth.browsers import LINK_LIFE_S
from stoker.server.auth.identity import find_token, new_token_text
from stoker.server.routes.access import caller_view
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.replies import respond

router = APIRouter(tags=["access"])

_SESSION_S = 30 * 86400


@router.post("/links", response_model=LinkView, status_code=201)
async def make_link(caller: Viewer, body: LinkBody, services: Services) -> Response:
    """A code that signs one browser in as the caller, at `/#code=CODE`."""
    if caller.token and caller.token.use is Use.SESSION:
        raise Refused("A browser cannot sign another in. Run `stoker ui`.")
    address = services.listeners.web_address(body.port if services.personal else 0)
    view = LinkView(
        address=address
        if services.personal
        else (services.settings.public_url or address).split(",")[0],
        code=services.browsers.make_link(caller),
        expires_in_s=LINK_LIFE_S,
    )
    return respond(view, 201)


@router.post("/session", response_model=CallerView)
async def sign_in(body: SignInBody, request: Request, services: Services) -> Response:
    """Trades a token, or the code of a link, for a cookie."""
    if body.code:
        caller = services.browsers.use_link(body.code)
    else:
        token = find_token(services.writer.uncommitted_state.tokens, body.token or "", Use.BEARER)
        caller = Caller(token.name, token.role, token)
    if caller.role is Role.WORKER:
        raise Unauthorised("That is a worker's token. Sign in with a user's.")
    text = new_token_text()
    await services.act(
        caller,
        "sign in",
        request.client.host if request.client else "",
        lambda state: access.derive_token(
            state, caller, Use.SESSION, digest_of(text), _SESSION_S, None
        ),
    )
    response = respond(caller_view(caller, services))
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        services.browsers.cookie_name,
        text,
        _SESSION_S,
        httponly=True,
        secure=is_secure,
        samesite="strict",
    )
    return response


@router.delete("/session", response_model=CallerView)
async def sign_out(caller: Viewer, services: Services) -> Response:
    if (token := caller.token) and token.use is Use.SESSION:
        await services.act(caller, "sign out", "", lambda state: access.revoke(state, token))
    response = respond(caller_view(caller, services))
    response.delete_cookie(services.browsers.cookie_name)
    return response
