"""Which addresses a user may have the server call, and the one that they have stored."""

from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from stoker.engine.state import State
from stoker.errors import Forbidden, Refused
from stoker.model.access import Caller
from stoker.model.notices import MOMENTS, is_webhook
from stoker.protocol.requests import SubmitBody
from stoker.server.auth.vault import Vault
from stoker.server.notifying.apprise import service_for
from stoker.settings import Settings, check_recipient

DEFAULT_SECRET = "NOTIFY"


def check_allowed(address: str, caller: Caller, settings: Settings) -> None:
    """Refuses an address that is not allowed, or a user could call anything in reach."""
    check_recipient(address)
    if not (caller.is_admin or _is_listed(address, settings.allowed_webhooks)):
        raise Forbidden(
            "The server may not call that address. An administrator can add it, or the start of "
            "it, to allowed_webhooks."
        )
    if not is_webhook(address):
        service_for(address, settings)


def read_default(text: str, caller: Caller, settings: Settings) -> tuple[str, tuple[str, ...]]:
    """An address, and then perhaps when to tell it."""
    address, *moments = text.split(maxsplit=1) or [""]
    moments = "".join(moments).replace(",", " ").split()
    if not set(moments).issubset(MOMENTS):
        raise Refused(f"{DEFAULT_SECRET} is an address, and then any of {','.join(MOMENTS)}.")
    check_allowed(address, caller, settings)
    return address, tuple(dict.fromkeys(moments))


def with_default(
    body: SubmitBody, caller: Caller, state: State, vault: Vault, settings: Settings
) -> SubmitBody:
    """Not for a terminal, at which its user is anyway."""
    if body.notify == "none":
        return body.model_copy(update={"notify": None})
    stored = state.secrets.get((caller.name, DEFAULT_SECRET))
    if (body.notify_on or body.notify_each) and not (body.notify or stored or body.like):
        raise Refused(f"Say whom to tell with --notify, or: stoker secret set {DEFAULT_SECRET}")
    if body.notify or body.pty or not stored:
        return body
    try:
        address, moments = read_default(vault.open(stored.ciphertext), caller, settings)
    except Refused as error:
        raise Refused(f"Your secret {DEFAULT_SECRET}: {error} Or use --notify none.") from None
    return body.model_copy(update={"notify": address, "notify_on": body.notify_on or moments})


def _is_listed(address: str, allowed: Sequence[str]) -> bool:
    """Apprise takes another host, or a file to read, from an address's query."""
    if "://" not in address:
        return address in allowed or address[address.index("@") :] in allowed
    ways_out = ("..", "\\", "%")
    if is_webhook(address):
        is_plain = not any(way in unquote(urlsplit(address).path) for way in ways_out)
    else:
        is_plain = address in allowed or not any(way in address for way in ("?", ";", *ways_out))
    return is_plain and any(
        address == t or address.startswith(t.rstrip("/") + "/") for t in allowed
    )
