"""Posting a notice as JSON."""

import html
import json
import logging
import ssl
from urllib.parse import urlsplit

from stoker import __version__
from stoker.model.notices import Notice
from stoker.server.views.jobs import timestamp

log = logging.getLogger(__name__)

_ANSWER_S = 10
_WORTH_REPEATING = (408, 425, 429)


def post(notice: Notice) -> bool:
    """False if it failed in a way that another try may mend."""
    import httpx  # Late, since most servers have no webhook.

    host = urlsplit(notice.url).hostname
    headers = {"Content-Type": "application/json", "User-Agent": f"stoker/{__version__}"}
    trust = ssl.create_default_context()  # The system's certificates include a lab's own.
    try:
        # No redirect is followed, as it would lead to an address that no administrator allowed.
        with httpx.stream(
            "POST",
            notice.url,
            content=_body(notice),
            headers=headers,
            timeout=_ANSWER_S,
            verify=trust,
        ) as answer:
            status = answer.status_code
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError) as error:
        log.warning("The webhook at %s failed: %s", host, error)  # A SOCKS proxy needs a module.
        return False
    if status >= 300:
        log.warning("The webhook at %s failed: HTTP %d", host, status)
    return status < 500 and status not in _WORTH_REPEATING


def _body(notice: Notice) -> str:
    text = html.escape(notice.text, quote=False)  # Chat programs read <!channel> as an order.
    head = {"id": notice.id, "event": notice.occasion, "at": timestamp(notice.at), "text": text}
    return json.dumps(head | notice.facts)
