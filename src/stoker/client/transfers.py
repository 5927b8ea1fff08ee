"""Files and pages, which go to and from a server by httpx."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stoker.client.connection import Connection
from stoker.client.http import failure_of
from stoker.errors import TimedOut, Unreachable

if TYPE_CHECKING:
    import httpx

_STALL_S = 300  # with no byte moving


def upload(connection: Connection, path: str, blocks: Iterable[bytes]) -> None:
    with _request(connection, "PUT", f"/api/v1{path}", blocks):
        pass


def post(connection: Connection, path: str) -> Any:
    """For work on files, which may take the server longer than any other request."""
    with _request(connection, "POST", f"/api/v1{path}") as response:
        response.read()
        return response.json()


@contextmanager
def download(connection: Connection, path: str) -> Iterator[httpx.Response]:
    """The caller reads the body inside the `with`."""
    with _request(connection, "GET", f"/api/v1{path}") as response:
        yield response


def get_page(connection: Connection, target: str) -> str:
    """One that is outside the JSON API."""
    with _request(connection, "GET", target) as response:
        return response.read().decode()


@contextmanager
def _request(
    connection: Connection, method: str, target: str, content: Iterable[bytes] | None = None
) -> Iterator[httpx.Response]:
    import httpx  # Late, since it takes 0.1 s, and each function's job imports this module.

    address = connection.find_server()
    transport = httpx.HTTPTransport(
        uds=address.socket_path, verify=address.is_tls and address.tls_context()
    )
    url = f"{'http://stoker' if address.socket_path else address.url}{target}"
    headers = {"Authorization": f"Bearer {connection.token}"} if connection.token else {}
    try:
        with (
            httpx.Client(transport=transport, timeout=_STALL_S, trust_env=False) as client,
            client.stream(method, url, content=content, headers=headers) as response,
        ):
            if not response.is_success:
                raise failure_of(response.status_code, response.read(), response.headers)
            yield response
    except httpx.TimeoutException:
        raise TimedOut("The transfer has stalled. Try it again.") from None
    except httpx.HTTPError:
        raise Unreachable("The server went away during the transfer. Try it again.") from None
