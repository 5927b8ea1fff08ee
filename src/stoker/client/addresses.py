"""Where a server is, and opening a socket to it."""

from __future__ import annotations

import _socket

from stoker.errors import Refused, TimedOut

DEFAULT_PORT = 7433
_CONNECT_S = 5
# Each system has only some. The second is what macOS calls the first.
_KEEP_ALIVE_OPTIONS = ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL", "TCP_KEEPCNT")
_URL = r"(https?)://(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9_][A-Za-z0-9_.-]*)(?::([0-9]{1,5}))?(/[!-~]*)?"

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl


class Address:
    """`https://host:port`, `http://host:port`, `unix:/path`, or `tunnel:/path` for SSH's end."""

    def __init__(self, url: str, ca_file: str | None = None) -> None:
        self.url, self._ca_file = url.rstrip("/"), ca_file
        scheme, _, path = url.partition(":")
        self.is_tunnel = scheme == "tunnel"
        self.socket_path = path if scheme in ("unix", "tunnel") else None
        self.is_tls, self.authority, self.prefix = False, "stoker", ""
        if self.socket_path:
            return
        import re

        match = re.fullmatch(_URL, self.url)
        if (
            not match
            or int(match[3] or 0) > 65535
            or not all(0 < len(p) < 64 for p in match[2].split("."))
        ):
            shown = url.rpartition("@")[2]  # A password may come before it.
            raise Refused(
                f"{shown!r} is not a server's address. Write it as https://HOST:{DEFAULT_PORT}"
            )
        self.is_tls, self.host, self.prefix = (
            match[1] == "https",
            match[2].strip("[]"),
            match[4] or "",
        )
        self.port = int(match[3] or (443 if self.is_tls else 80))
        self.authority = f"{match[2]}:{self.port}"

    @classmethod
    def parse_all(cls, urls: str, ca_file: str | None = None) -> list[Address]:
        """A server and its standbys, with commas between."""
        return [cls(url.strip(), ca_file) for url in urls.strip(", ").split(",")]

    @property
    def is_exposed(self) -> bool:
        """Whether tokens and code would cross a network in the clear."""
        return not (self.socket_path or self.is_tls or is_loopback(self.host))

    def connect(self) -> _socket.socket:
        """Raises OSError if nothing listens there."""
        if self.socket_path:
            return connect_unix(self.socket_path)
        import socket

        link = socket.create_connection((self.host, self.port), _CONNECT_S)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        keep_alive(link)
        if self.is_tls:
            link = self.tls_context().wrap_socket(link, server_hostname=self.host)
        link.settimeout(None)
        return link

    def tls_context(self) -> ssl.SSLContext:
        import ssl

        try:
            return ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise Refused(
                f"{self._ca_file} is not a certificate that can be read ({error.strerror}). "
                "Name the server's, in PEM form."
            ) from None

    def explain(self, error: Exception) -> str:
        """Why it could not be reached, as a sentence."""
        if cause := getattr(error, "verify_message", None):
            return (
                f"The certificate of {self.url} is not trusted: {cause.rstrip('.')}. If the server "
                "made its own, name a copy with --ca-file, and use a host name that is in it."
            )
        if "WRONG_VERSION_NUMBER" in str(error):
            return f"{self.url} does not speak TLS. Try http:// in place of https://."
        cause = getattr(error, "strerror", None) or str(error) or "it did not answer"
        cause = "it does not answer" if isinstance(error, TimedOut) else cause.rstrip(".")
        return f"The server at {self.url} cannot be reached: {cause}."


def keep_alive(link: _socket.socket) -> None:
    """A log or a stream may be silent for days, so only the kernel can tell that it is dead."""
    if link.family != _socket.AF_UNIX:
        link.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
        for name in _KEEP_ALIVE_OPTIONS:
            if hasattr(_socket, name):
                link.setsockopt(_socket.IPPROTO_TCP, getattr(_socket, name), 5)


def connect_unix(path: str) -> _socket.socket:
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        link.connect(path)
    except OSError:
        link.close()
        raise
    return link


def is_loopback(host: str) -> bool:
    import re

    return host in ("localhost", "::1") or bool(re.fullmatch(r"127(\.[0-9]+){3}", host))
