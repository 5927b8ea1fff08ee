"""The HTTP reply for each kind of error."""

import json

from starlette.responses import Response

from stoker.errors import (
    Conflict,
    Forbidden,
    NeedsSnapshot,
    NotFound,
    Refused,
    StokerError,
    TooLarge,
    TooMany,
    Unauthorised,
)
from stoker.server.storage import NoRoom

_STATUSES = {
    Unauthorised: 401,
    Forbidden: 403,
    NotFound: 404,
    NeedsSnapshot: 409,
    Conflict: 412,  # Released clients take 409 for NeedsSnapshot.
    TooLarge: 413,
    TooMany: 429,
    Refused: 400,
    NoRoom: 507,
    StokerError: 503,
}


def reply_to(error: StokerError, is_about_token: bool = False) -> Response:
    """With `is_about_token`, a client can tell even from a 429 that waiting will not help."""
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    headers = {"WWW-Authenticate": "Bearer"} if is_about_token else {}
    if isinstance(error, TooMany):
        headers["Retry-After"] = str(error.retry_after_s)
    body = json.dumps({"detail": str(error), "code": error.kind})
    return Response(body, status, headers, "application/json")
