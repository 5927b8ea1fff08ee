"""Charts for other pages to show. Each has a token that opens that chart and nothing else."""

import json
import time

from fastapi import APIRouter, Response

from stoker.engine import access
from stoker.engine.state import State
from stoker.errors import NotFound, Refused
from stoker.model.access import Token, Use, digest_of
from stoker.protocol.requests import EmbedBody, JobId
from stoker.protocol.views import EmbeddedView, EmbedView, HistoryView, NewEmbedView
from stoker.server.auth.identity import find_token, new_token_text
from stoker.server.routes.context import Member, Services
from stoker.server.routes.measures import history_view, stored_subject
from stoker.server.routes.replies import respond
from stoker.server.routes.results import curve_views
from stoker.server.views.jobs import timestamp

router = APIRouter(prefix="/embeds", tags=["embeds"])
public = APIRouter(tags=["embeds"])

_POINTS = 400


@router.get("", response_model=list[EmbedView])
async def list_embeds(caller: Member, services: Services) -> Response:
    """The caller's own, or for an administrator all."""
    async with services.writer.committed_state() as state:
        tokens = access.live_tokens(state, Use.EMBED)
    return respond([_view(token) for token in tokens if caller.speaks_for(token.name)])


@router.post("", response_model=NewEmbedView, status_code=201)
async def create_embed(caller: Member, body: EmbedBody, services: Services) -> Response:
    text = new_token_text()
    if body.curves_of and len(body.names) != 1:
        raise Refused("A chart of curves shows one metric. Give its name alone in `names`.")
    if body.curves_of:
        await curve_views(services, body.curves_of, body.names[0], 2)  # It refuses bad ids.

    def create(state: State) -> Token:
        subject = "" if body.curves_of else stored_subject(state, body.scope, body.subject)
        chart = body.model_dump(exclude_none=True) | {"subject": subject}
        return access.derive_token(
            state, caller, Use.EMBED, digest_of(text), None, json.dumps(chart)
        )

    token = await services.act(caller, "embed create", body.title, create)
    return respond(NewEmbedView(**_view(token), path=f"/embed/{text}"), 201)


@router.delete("/{embed_id}", response_model=EmbedView)
async def revoke_embed(caller: Member, embed_id: JobId, services: Services) -> Response:
    def revoke(state: State) -> Token:
        for token in access.live_tokens(state, Use.EMBED):
            if token.id == embed_id and caller.speaks_for(token.name):
                return access.revoke(state, token)
        raise NotFound(f"You have no embedded chart with the id {embed_id}.")

    return respond(_view(await services.act(caller, "embed revoke", str(embed_id), revoke)))


@public.get("/embed/{token}/data", response_model=EmbeddedView)
async def embedded_chart(token: str, services: Services) -> Response:
    """The token in the path is the only one needed."""
    chart = _chart(find_token(services.writer.uncommitted_state.tokens, token, Use.EMBED))
    period = "all" if chart.scope == "job" else chart.period
    if chart.curves_of:
        curves = await curve_views(services, chart.curves_of, chart.names[0], _POINTS)
        now = timestamp(time.time())
        empty = HistoryView(scope="job", subject="", step_s=0, are_means=False, now=now, series=[])
        return respond(EmbeddedView(title=chart.title, period=period, history=empty, curves=curves))
    history = await history_view(services, chart.scope, chart.subject, period)
    history["series"] = [series for series in history["series"] if series["name"] in chart.names]
    return respond(EmbeddedView(title=chart.title, period=period, history=history, curves=None))


def _chart(token: Token) -> EmbedBody:
    return EmbedBody.model_validate_json(token.subject or "")


def _view(token: Token) -> EmbedView:
    chart = _chart(token)
    return EmbedView(
        id=token.id,
        title=chart.title,
        period=chart.period,
        user=token.name,
        created_at=timestamp(token.created_at),
    )
