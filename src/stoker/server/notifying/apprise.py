"""Sending a message to a chat service or by email, through Apprise."""

import logging
import re
from typing import Any
from urllib.parse import quote

from stoker.errors import Refused
from stoker.server.notifying.messages import Message
from stoker.settings import Settings

log = logging.getLogger(__name__)
_WORTH_REPEATING = (408, 429)


def service_for(address: str, settings: Settings) -> Any:
    try:
        import apprise
    except ImportError:
        raise Refused(
            "That address needs Stoker's `notify` extra on the server. "
            "From a clone of Stoker: pip install '.[notify]'"
        ) from None
    logging.getLogger("apprise").propagate = False  # Its log may hold an address's key.
    if "://" not in address:
        if not settings.mail_url:
            raise Refused("To send email, the server needs its setting mail_url.")
        address = (
            f"{settings.mail_url}{'&' if '?' in settings.mail_url else '?'}to={quote(address)}"
        )
    # A redirect would lead to an address that no administrator allowed.
    looks = apprise.AppriseAsset(http_redirects=False, image_url_mask="", image_url_logo="")
    looks.app_id = looks.app_desc = "Stoker"
    if not (service := apprise.Apprise.instantiate(address, looks)):
        raise Refused("Apprise cannot use that address. Check it with: apprise -vv -b test ADDRESS")
    return service


def send(address: str, message: Message, about: str, settings: Settings) -> bool:
    """False if it failed, and another try may mend that."""
    try:
        service = service_for(address, settings)
    except Refused as error:
        log.warning("A notice of %s is dropped. %s", about, error)
        return True
    from apprise import Apprise

    with Apprise(service).notify(message.body, message.title, message.tone, "text") as result:
        if result:
            return True
        said = " ".join(entry.message for entry in result.logs())
    # Apprise gives an HTTP status only in its log. For ntfy, two more digits follow.
    status = int(found[1]) if (found := re.search(r"error=(\d{3})", said)) else 0
    is_final = 300 <= status < 500 and status not in _WORTH_REPEATING
    cause = f"answered {status}" if status else "could not be reached, or refused it"
    sequel = "It is dropped" if is_final else "It will be sent again"
    log.warning("A notice of %s failed: %s %s. %s.", about, service.service_name, cause, sequel)
    return is_final
