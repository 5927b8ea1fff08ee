"""A real server, with workers and users who each have a box of their own."""

import re
import subprocess
import time

from stoker.client.addresses import Address
from stoker.client.team import TeamConnection
from stoker.errors import StokerError
from tests.support.box import PATIENCE_S, kill_all, until
from tests.support.components import free_port
from tests.support.relay import Relay


def _connect(url, token):
    connection = TeamConnection(Address.parse_all(url), token)
    connection.deadline = time.monotonic() + PATIENCE_S
    return connection


class Process:
    """A server or a worker, which can be killed and started again."""

    def __init__(self, box, *arguments):
        self.box, self._arguments = box, arguments
        self._log = box.work.parent / "output"
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self._said_before = log.tell()
            self.child = self.box.spawn(*self._arguments, stdout=log, stderr=subprocess.STDOUT)

    def kill(self):
        kill_all([self.child.pid])
        self.child.wait()

    def said(self):
        return self._log.read_text()

    def wait_to_say(self, pattern):
        def look():
            is_over, text = self.child.poll() is not None, self.said()[self._said_before :]
            match = re.search(pattern, text)
            assert match or not is_over, text
            return match

        return until(look, pattern)


class Team:
    def __init__(self, make_box, *flags, port=None, env=None, **settings):
        self._make_box, self.processes, self._relays = make_box, [], []
        self.admin, self.port = make_box(gpus=None, **settings), port or free_port()
        self.admin.env |= env or {}
        self.url = f"http://127.0.0.1:{self.port}"
        self.admin.connect = lambda: _connect(f"unix:{self.admin.home.socket_address()}", None)
        self.server = self.run(self.admin, "server", "--port", self.port, *flags)
        self.server.wait_to_say("Listening")

    def run(self, box, *arguments):
        self.processes.append(Process(box, *arguments))
        return self.processes[-1]

    def token(self, name, role="user"):
        return self.admin.api.request("POST", "/tokens", {"name": name, "role": role})["token"]

    def user(self, name, role="user", url=None):
        box, url = self._make_box(gpus=None), url or self.url
        box.token = self.token(name, role)
        box.env |= {"STOKER_SERVER": url, "STOKER_TOKEN": box.token}
        box.connect = lambda: _connect(url, box.token)
        return box

    def worker(self, name, *flags, url=None, env=None, prefix=(), **options):
        box = self._make_box(**options)
        box.prefix = list(prefix)
        box.env |= {"STOKER_TOKEN": self.token(name, "worker"), "WORKER": name, **(env or {})}
        flags = ("--server", url or self.url, "--name", name, "--cpus", 8, *flags)
        worker = self.run(box, "worker", *flags)
        worker.wait_to_say("Connected")
        return worker

    def state_of(self, name):
        return next(w for w in self.admin.api.get("/workers", fresh=False) if w["name"] == name)[
            "state"
        ]

    def relay(self):
        self._relays.append(Relay(self.port))
        return self._relays[-1]

    def restart(self):
        self.server.kill()
        self.server.start()
        self.server.wait_to_say("Listening")

    def close(self):
        """Jobs are ended in good order if they can be. The boxes then end all that is left."""
        try:
            online = {
                w["name"] for w in self.admin.api.get("/workers") if w["state"] != "unreachable"
            }
            ids = [
                job["id"] for job in self.admin.api.get("/jobs") if job["worker"] in {None, *online}
            ]
            self.admin.api.request("POST", "/jobs/cancel", {"ids": ids})
            self.admin.finished(*ids)
            for pool in self.admin.api.get("/pools"):
                self.admin.stoker("pool", "delete", pool["name"])
        except StokerError:
            pass
        finally:
            for relay in self._relays:
                relay.close()
        for process in self.processes:
            assert "Traceback" not in process.said(), process.said()
