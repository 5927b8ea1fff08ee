"""Which addresses a user may have the server call."""

from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from stoker.errors import Forbidden
from stoker.model.access import Caller
from stoker.settings import check_webhook


def check_allowed(url: str, caller: Caller, allowed: Sequence[str]) -> None:
    """Refuses an address that is not allowed, or a user could call anything in reach."""
    path = unquote(urlsplit(check_webhook(url)).path)
    is_under = any(url == top or url.startswith(top.rstrip("/") + "/") for top in allowed)
    if not (caller.is_admin or (is_under and not any(way in path for way in ("..", "\\", "%")))):
        raise Forbidden(
            "The server may not call that address. An administrator can add it, or the start of "
            "it, to allowed_webhooks."
        )
