"""Sending a message to a chat service or by email, through Apprise."""

import logging
import re
import threading
from typing import Any
from urllib.parse import quote

from stoker.errors import Refused
from stoker.server.notifying.messages import Message
from stoker.settings import Settings

log = logging.getLogger(__name__)
_WORTH_REPEATING = (408, 429)


class _Statuses(logging.Handler):
    """Apprise gives an HTTP status only in its log, which may also hold an address's key."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.by_thread: dict[int | None, int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"error=(\d{3})", record.getMessage()):  # ntfy adds two digits.
            self.by_thread[record.thread] = int(found[1])


_statuses = _Statuses()


def service_for(address: str, settings: Settings) -> Any:
    try:
        import apprise
    except ImportError:
        raise Refused(
            "That address needs Stoker's `notify` extra on the server. "
            "From a clone of Stoker: pip install '.[notify]'"
        ) from None
    its_log = logging.getLogger("apprise")
    its_log.handlers, its_log.propagate = [_statuses], False
    if "://" not in address:
        if not settings.mail_url:
            raise Refused("To send email, the server needs its setting mail_url.")
        address = (
            f"{settings.mail_url}{'&' if '?' in settings.mail_url else '?'}to={quote(address)}"
        )
    # A redirect would lead to an address that no administrator allowed.
    looks = apprise.AppriseAsset(http_redirects=False, image_url_mask="", image_url_logo="")
    looks.async_mode = False  # so that it logs on our thread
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

    is_sent = Apprise(service).notify(message.body, message.title, message.tone, "text")
    status = _statuses.by_thread.pop(threading.get_ident(), 0)
    if is_sent:
        return True
    is_final = 300 <= status < 500 and status not in _WORTH_REPEATING
    cause = f"answered {status}" if status else "could not be reached, or refused it"
    sequel = "It is dropped" if is_final else "It will be sent again"
    log.warning("A notice of %s failed: %s %s. %s.", about, service.service_name, cause, sequel)
    return is_final
