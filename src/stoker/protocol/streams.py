"""Streams into a running job: its terminal, a command inside it, one of its ports, its processes.

A client opens a WebSocket, sends a `StreamBody` and waits for the answer. The job's worker is told
to dial one of its own, and the server joins the two. No side reads more than it can pass on, so a
slow reader slows the writer.

Binary messages are data. Text messages are JSON objects, of which the first to the client is
`{ready}` or `{error: {code, message}}`, and the last is `{end}` or an error. The client then
closes. A stream that closes without either was cut.

| Kind | To the job | From the job |
| --- | --- | --- |
| `terminal` | keys; `{size}` | output; `{offset}` of what follows in the log, null for a replay |
| `enter` | input; `{size}`; `{eof}` | `STDOUT` or `STDERR` and output; `{end, status, problem}` |
| `port` | bytes; `{eof}` | bytes; `{eof}` |
| `ports`, `processes` | | `{ready, ports}`; `{ready, processes}` |
"""

import json
from collections.abc import Collection
from typing import Any

from stoker import errors
from stoker.model.words import numbered

CLIENT_PATH = "/api/v1/jobs/{job_id}/stream"
WORKER_PATH = "/api/v1/streams/{stream_id}"
STDOUT, STDERR = b"1", b"2"
BLOCK_BYTES = 1 << 18

Message = dict[str, Any]

_KINDS = (
    errors.Forbidden, errors.NotFound, errors.NotListening, errors.NotRunning, errors.Refused,
    errors.TooMany, errors.Unauthorised, errors.Unreachable,
)  # fmt: skip


def text_of(**message: object) -> str:
    return json.dumps(message)


def refusal_of(error: errors.StokerError) -> str:
    return text_of(error={"code": error.kind, "message": str(error)})


def describe_absence(port: int, others: Collection[int]) -> str:
    instead = f" It listens on {numbered('port', sorted(others))}." if others else ""
    return f"No process of the job listens on port {port}.{instead}"


def read_text(text: str) -> Message:
    """Raises the error that it carries, if it does."""
    message: Message = json.loads(text)
    if error := message.get("error"):
        known = (kind(error["message"]) for kind in _KINDS)
        found = (one for one in known if one.kind == error["code"])
        raise next(found, errors.StokerError(error["message"]))
    return message
