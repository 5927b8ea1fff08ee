"""Replies in JSON: whole, or streamed so that a long list takes no more memory than a short one."""

import json
from collections.abc import AsyncIterator, Mapping

from fastapi import Response
from fastapi.responses import StreamingResponse

Batches = AsyncIterator[list[str]]  # of items that are JSON already

_BLOCK = 1 << 16
_JSON = "application/json"

# FastAPI's own encoder is slow for long lists, and fails on non-UTF-8 arguments.
to_json = json.JSONEncoder(separators=(",", ":")).encode


def respond(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type=_JSON)


async def respond_with_list(batches: Batches) -> Response:
    """Each item has a line of its own, so that a client can read one at a time."""
    return await respond_with_text(_framed("[", batches, "]"), _JSON)


async def respond_with_object(
    fields: Mapping[str, object], name: str, batches: Batches
) -> Response:
    """An object with these fields, and one more that is a long list."""
    opening = to_json({**fields, name: []}).removesuffix("]}")
    return await respond_with_text(_framed(opening, batches, "]}"), _JSON)


async def respond_with_text(parts: AsyncIterator[str], media_type: str) -> Response:
    """The first block is made before the reply starts, so that an early failure has its status."""
    first = await _next_block(parts)
    if len(first) < _BLOCK:
        return Response(first, media_type=media_type)

    async def blocks(block: str) -> AsyncIterator[str]:
        while block:
            yield block
            block = await _next_block(parts)

    return StreamingResponse(blocks(first), media_type=media_type)


async def _framed(opening: str, batches: Batches, closing: str) -> AsyncIterator[str]:
    yield opening
    separator = "\n"
    async for batch in batches:
        yield separator + ",\n".join(batch)
        separator = ",\n"
    yield f"\n{closing}"


async def _next_block(parts: AsyncIterator[str]) -> str:
    block = ""
    while len(block) < _BLOCK and (part := await anext(parts, None)) is not None:
        block += part
    return block
