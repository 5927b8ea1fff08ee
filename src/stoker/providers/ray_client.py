"""`python -m stoker.providers.ray_client ADDRESS NAMESPACE`: answers lines of JSON on stdin.

Run as the main module, its actor is sent to Ray by value, so a node needs no Stoker.
"""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

_LINGER_S = 30  # after a failure, for the server to read why
_ANSWER_S = 10
_BUILT_IN = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


class Host:
    """The actor. It holds the grant for as long as its pilot runs."""

    def __init__(self, pilot: str, ticket: str) -> None:
        ticket = json.dumps(
            {**json.loads(ticket), "address": sys.modules["ray"].util.get_node_ip_address()}
        )
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lasts as long as the actor
        # However Ray ends this process, the pilot finds its stdin closed and ends all of its own.
        # The shell keeps it out of reach of Ray, which kills an actor's direct children.
        self._pilot = subprocess.Popen(
            ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", pilot],
            env=os.environ | {"STOKER_JOIN": ticket},
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
        )
        threading.Thread(target=self._leave_with_pilot, daemon=True).start()

    def is_running(self) -> bool:
        return self._pilot.returncode is None

    def output(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        return os.pread(self._output.fileno(), 8000, max(0, size - 8000)).decode(errors="replace")

    def stop(self) -> None:
        """Returns once no process is left, so that the GPUs are free before Ray hands them on."""
        assert self._pilot.stdin
        self._pilot.stdin.close()
        while self.is_running():
            time.sleep(0.05)

    def _leave_with_pilot(self) -> None:
        time.sleep(_LINGER_S if self._pilot.wait() else 1)
        os._exit(0)


class Client:
    def __init__(self, address: str, namespace: str) -> None:
        self._ray: Any = __import__("ray")
        self._ray.init(address, namespace=namespace, log_to_driver=False, logging_level="error")
        self._asked: dict[str, Any] = {}  # An actor that is pending answers only once it starts.
        self._started: set[str] = set()

    def launch(self, name: str, request: dict[str, float], pilot: str, ticket: str) -> None:
        plain = {option: request[resource] for resource, option in _BUILT_IN.items()}
        custom = {resource: n for resource, n in request.items() if resource not in _BUILT_IN}
        actor = self._ray.remote(Host).options(
            name=name, lifetime="detached", get_if_exists=True, resources=custom, **plain
        )
        actor.remote(pilot, ticket)

    def machines(self, request: dict[str, float]) -> list[tuple[str, str, str | None]]:
        names = self._ray.util.list_named_actors()
        for name in set(names) - self._asked.keys():
            with suppress(ValueError):  # It has died since.
                self._asked[name] = self._ray.get_actor(name).is_running.remote()
        self._asked = {name: self._asked[name] for name in names if name in self._asked}
        questions = list(self._asked.values())
        answered = (
            self._ray.wait(questions, num_returns=len(questions), timeout=0.5)[0]
            if questions
            else []
        )
        return [
            (name, *self._state(name, asked in answered, request))
            for name, asked in list(self._asked.items())
        ]

    def output(self, name: str) -> str:
        with suppress(ValueError, self._ray.exceptions.RayError):
            if name in self._started:
                return str(
                    self._ray.get(self._ray.get_actor(name).output.remote(), timeout=_ANSWER_S)
                )
        return ""

    def terminate(self, name: str) -> None:
        with suppress(ValueError):
            actor = self._ray.get_actor(name)
            with suppress(self._ray.exceptions.RayError):
                self._ray.get(
                    actor.stop.remote(), timeout=_ANSWER_S if name in self._started else 0.5
                )
            self._ray.kill(actor)
        self._started.discard(name)

    def _state(
        self, name: str, has_answered: bool, request: dict[str, float]
    ) -> tuple[str, str | None]:
        if not has_answered:
            return (
                ("running", None)
                if name in self._started
                else ("pending", self._why_pending(request))
            )
        self._started.add(name)
        try:
            return ("running" if self._ray.get(self._asked.pop(name)) else "ended"), None
        except self._ray.exceptions.RayError as error:
            return "ended", str(error)[-200:]

    def _why_pending(self, request: dict[str, float]) -> str | None:
        def lacks(resources: dict[str, float]) -> list[str]:
            return [name for name, amount in request.items() if resources.get(name, 0) < amount]

        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if missing := min(map(lacks, nodes), key=len, default=["a node"]):
            return f"infeasible: no node has enough of {', '.join(missing)}"
        busy = lacks(self._ray.available_resources())
        return f"waiting for free {', '.join(busy)}" if busy else None


def _read_orders(orders: queue.Queue[str]) -> None:
    """On a thread, so that this process ends with the server even while Ray hangs."""
    for line in sys.stdin:
        orders.put(line)
    os._exit(0)


def main() -> None:
    answers, orders, client = os.fdopen(os.dup(1), "w"), queue.Queue[str](), None
    os.dup2(2, 1)
    threading.Thread(target=_read_orders, args=[orders], daemon=True).start()
    while True:
        verb, *arguments = json.loads(orders.get())
        try:
            client = client or Client(*sys.argv[1:])
            answer = {"result": getattr(client, verb)(*arguments)}
        except Exception as error:  # noqa: BLE001 - the server is told, whatever it is
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
