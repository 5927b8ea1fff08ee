"""`stoker notebook`: JupyterLab in a job, with its port forwarded."""

from __future__ import annotations

import asyncio
import base64
import random
import re
import secrets
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from stoker.cli.commands.inside import keep_forwarding
from stoker.cli.foreground import Foreground, conclude
from stoker.cli.relay import Relay
from stoker.cli.streams import note, say, say_json
from stoker.cli.submit import refuse_several, submit
from stoker.client.discovery import connect
from stoker.client.submitting import body_for, send
from stoker.errors import NotRunning, Refused

if TYPE_CHECKING:
    from stoker.client.connection import Connection
    from stoker.client.job_options import Fields
    from stoker.protocol.views import JobView, LogEvent

_PORTS = range(8900, 9900)  # Jupyter goes on to another if its own is taken.
_ADDRESS = re.compile(r"is running at:.*?http://127\.0\.0\.1:(\d+)(/\S*?)(?:\?\S*)?\s", re.DOTALL)
_MOST_KEPT = 1 << 16
_NOT_INSTALLED = (
    "JupyterLab must be in the job's environment: pip install jupyterlab, or add "
    "--setup 'pip install jupyterlab'."
)


def notebook(options: Fields, words: list[str]) -> int:
    """`words` are more arguments for `jupyter lab`."""
    refuse_several("notebook", options)
    if options.get("pty"):
        raise Refused("A notebook has terminals of its own. Leave out --pty.")
    token = secrets.token_hex(24)  # In a variable, since everyone can read a job's command.
    command = ["jupyter", "lab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += [f"--port={random.choice(_PORTS)}", *words]
    options = {"name": "notebook", **options}
    options["env"] = {**options.get("env", {}), "JUPYTER_TOKEN": token}
    if options.get("dry_run"):
        return submit(options, command)
    as_json, connection = options.pop("json", False), connect(note)
    foreground = Foreground(connection)
    submitted = foreground.start(lambda: send(connection, body_for(options, command, connection)))
    code = _Session(connection, submitted["ids"][0], token, as_json).follow(foreground)
    return 130 if foreground.is_interrupted else code


class _Session:
    def __init__(self, connection: Connection, job_id: int, token: str, as_json: bool) -> None:
        self._connection, self._job_id = connection, job_id
        self._token, self._as_json = token, as_json
        self._relay = Relay(keep_streams_apart=False, announce_starts=True)
        self._events = connection.log_events(job_id, follow=True)
        self._said = ""  # by the latest attempt
        self._job: JobView
        self._local_port: int | None = None

    def follow(self, foreground: Foreground) -> int:
        has_served = False
        while found := self._until_it_listens():
            has_served, port, path = True, int(found[1]), found[2]
            announce = partial(self._announce, port, path)
            with suppress(NotRunning):
                asyncio.run(
                    keep_forwarding(
                        self._connection, self._job_id, self._local_port, port, announce, self._skim
                    )
                )
        if not (has_served or foreground.is_interrupted):
            self._explain_failure()
        return conclude(self._job, self._relay)

    def _until_it_listens(self) -> re.Match[str] | None:
        for event in self._events:
            self._take(event)
            if event["type"] == "output" and (found := _ADDRESS.search(self._said)):
                return found
        return None

    def _skim(self) -> None:
        """Until the attempt is over."""
        for event in self._events:
            self._take(event)
            if event["type"] == "retry":
                return

    def _take(self, event: LogEvent) -> None:
        if event["type"] == "output":
            text = base64.b64decode(event["base64"]).decode(errors="replace")
            self._said = (self._said + text)[-_MOST_KEPT:]
            return
        if event["type"] == "job":
            self._job = event["job"]
        elif event["type"] == "retry":
            self._said = ""
        self._relay.take(event)

    def _announce(self, port: int, path: str, listener: socket.socket) -> None:
        self._local_port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{self._local_port}{path}?token={self._token}"
        if self._as_json:
            say_json({"id": self._job_id, "port": port, "url": url})
        else:
            say(url)
        sys.stdout.flush()
        again = f"stoker forward {self._job_id} {self._local_port}:{port}"
        note(
            f"Ctrl-C ends the notebook. If this terminal closes, job {self._job_id} carries on.\n"
            f"The link then works again after: {again}"
        )

    def _explain_failure(self) -> None:
        if last_words := self._said.strip().splitlines()[-15:]:
            note("\n".join(last_words))
        reason = self._job["reason"]
        if re.search(r"jupyter.*not found", self._said + (reason["message"] if reason else "")):
            note(_NOT_INSTALLED)
