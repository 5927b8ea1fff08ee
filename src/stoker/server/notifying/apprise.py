"""Sending a message to a chat service or by email, through Apprise."""

import logging
from typing import Any
from urllib.parse import quote

from stoker.errors import Refused
from stoker.server.notifying.messages import Message
from stoker.settings import Settings

log = logging.getLogger(__name__)


def service_for(address: str, settings: Settings) -> Any:
    try:
        import apprise
    except ImportError:
        raise Refused(
            "That address needs Stoker's `notify` extra on the server. "
            "From a clone of Stoker: pip install '.[notify]'"
        ) from None
    logging.getLogger("apprise").setLevel(logging.CRITICAL)  # It would log addresses, with keys.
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


def send(address: str, message: Message, settings: Settings) -> bool:
    """False if it failed. Apprise does not say whether another try may mend that."""
    try:
        service = service_for(address, settings)
    except Refused as error:
        log.warning("A notice is dropped. %s", error)
        return True
    from apprise import Apprise

    if not (is_sent := Apprise(service).notify(message.body, message.title, message.tone, "text")):
        log.warning("A notice to %s failed.", service.service_name)
    return bool(is_sent)
