"""The worker's end of a visit to a supervisor. See `supervisor.visits`."""

import json
import socket
from collections.abc import Sequence
from contextlib import ExitStack

from stoker.errors import NotRunning, StokerError
from stoker.supervisor.visits import new_socket
from stoker.worker.attempts.runs import Run


def visit(run: Run, request: dict[str, object], descriptors: Sequence[int] = ()) -> socket.socket:
    with ExitStack() as on_failure:
        link = on_failure.enter_context(new_socket())
        try:
            with run.spool.socket_address() as address:
                link.connect(address)
            socket.send_fds(link, [json.dumps(request).encode()], descriptors)
        except (ConnectionRefusedError, BrokenPipeError):
            raise NotRunning("The job has just ended.") from None
        except OSError as error:
            raise StokerError(
                f"The job's supervisor cannot be reached in {run.spool.path}: {error.strerror}."
            ) from None
        on_failure.pop_all()
    return link


def size_in(message: str) -> list[int] | None:
    """A client's words go no further than the worker, since a supervisor must never fail."""
    match json.loads(message):
        case {"size": [int(rows), int(columns)]} if 0 < rows < 0xFFFF and 0 < columns < 0xFFFF:
            return [rows, columns]
    return None
