"""What sets a browser apart: it sends its cookie along, whichever site made it ask."""

import ipaddress
import re
import secrets
import socket
import time
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from stoker.errors import Forbidden, Unauthorised
from stoker.model.access import Caller

LINK_LIFE_S = 600
PAGES = (
    "workers",
    "queues",
    "projects",
    "reservations",
    "jobs",
    "sweeps",
    "usage",
    "pools",
    "embeds",
    "embed",
)


def is_page(path: str) -> bool:
    return path == "/" or path[1:].partition("/")[0] in (*PAGES, "assets")


class Browsers:
    def __init__(self, deployment: str, public_url: str | None) -> None:
        self.cookie_name = f"stoker_{deployment}"  # Cookies do not tell a host's ports apart.
        self._public = urlsplit((public_url or "").partition(",")[0])
        self._links: dict[str, tuple[Caller, float]] = {}

    def check(self, request: HTTPConnection, may_come_from_elsewhere: bool) -> None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._is_our_name(re.sub(r":\d+$", "", host).strip("[]").lower()):
            raise Forbidden(
                f"This server is not known as {host[:100]!r}. To use that name for the dashboard, "
                "put it in the server's public_url setting."
            )
        if may_come_from_elsewhere:
            return
        if origin is None:  # Browsers leave it out of a GET only.
            site = request.headers.get("sec-fetch-site", "none")
            is_ours = request.scope["method"] == "GET" and site in ("none", "same-origin")
        else:
            is_ours = origin.partition("://")[2] in filter(None, (host, self._public.netloc))
        if not is_ours:
            raise Forbidden("The request did not come from the dashboard's own pages.")

    def make_link(self, caller: Caller) -> str:
        now, code = time.monotonic(), secrets.token_urlsafe(24)
        self._links = {code: link for code, link in self._links.items() if link[1] > now}
        self._links[code] = caller, now + LINK_LIFE_S
        return code

    def use_link(self, code: str) -> Caller:
        caller, ends_at = self._links.pop(code, (None, 0.0))
        if caller is None or ends_at < time.monotonic():
            raise Unauthorised("That link has been used, or has expired. Run `stoker ui` again.")
        return caller

    def _is_our_name(self, name: str) -> bool:
        """Whether a Host header is ours.

        Another site can point its own name here, but not an IP address.
        """
        try:
            ipaddress.ip_address(name)
        except ValueError:
            own = socket.gethostname().lower()
            return name in ("localhost", own, own.partition(".")[0], self._public.hostname)
        return True
