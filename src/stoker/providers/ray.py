"""Ray (the `ray` extra). Each machine is a detached actor.

Ray's client lives in `ray_client`, a process of its own, as it can hang or exit with its cluster.
"""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from pydantic import Field

from stoker.errors import Refused
from stoker.model.pools import Offer, Sighting, Timing
from stoker.providers.base import (
    PILOT,
    Context,
    Launch,
    Options,
    Provider,
    missing_extra,
    requested_shape,
    tail_of,
)

_TIMING = Timing(boot_s=20, wind_down_s=60, shutdown_s=10, poll_s=1)
_PATIENCE_S = 45


class RayOptions(Options):
    address: str  # HOST:6379 on a node of the cluster, or ray://HOST:10001 from outside it
    accelerator_type: str | None = None  # default: the pool's `gpu`
    resources: dict[str, float] = Field(default_factory=dict)


class Ray(Provider[RayOptions]):
    options_type = RayOptions
    has_spot = False
    shares_hosts = True

    def __init__(self, context: Context, options: RayOptions) -> None:
        super().__init__(context, options)
        if find_spec("ray") is None:
            raise missing_extra("ray")
        if unknown := context.credentials.keys() - {"token"}:
            raise Refused(f"credentials.{min(unknown)} is unknown. There is only: token.")
        self._client: subprocess.Popen[bytes] | None = None

    def offers(self) -> list[Offer]:
        self.machines()
        return [
            Offer(machine_type="a Ray actor", shape=requested_shape(self.settings), timing=_TIMING)
        ]

    def launch(self, launch: Launch) -> str:
        self._call("launch", launch.id, self._request(), PILOT, launch.ticket(watch=["parent"]))
        return launch.id

    def machines(self) -> list[Sighting]:
        found = self._call("machines", self._request())
        return [
            Sighting(launch_id=name, provider_id=name, state=state, note=note)
            for name, state, note in found
        ]

    def terminate(self, provider_id: str) -> None:
        self._call("terminate", provider_id)

    def output(self, provider_id: str) -> str | None:
        return str(self._call("output", provider_id))

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(ProcessLookupError):
                os.killpg(client.pid, signal.SIGKILL)
            with suppress(OSError):
                client.communicate()

    def _request(self) -> dict[str, float]:
        """In the names that Ray gives a node's resources."""
        shape, kind = (
            requested_shape(self.settings),
            self.options.accelerator_type or self.settings.gpu,
        )
        typed = {f"accelerator_type:{kind}": 0.001} if kind else {}
        return {
            "CPU": shape.cpus,
            "GPU": shape.gpus,
            "memory": shape.memory_bytes,
            **typed,
            **self.options.resources,
        }

    def _call(self, *message: object) -> Any:
        client = self._client = self._client or self._spawn()
        assert client.stdin
        assert client.stdout
        line, poller = b"", select.poll()
        with suppress(OSError):
            client.stdin.write(json.dumps(message).encode() + b"\n")
            client.stdin.flush()
            poller.register(client.stdout, select.POLLIN)
            line = client.stdout.readline() if poller.poll(_PATIENCE_S * 1000) else b""
        answer = json.loads(line) if line.endswith(b"\n") else {"error": self._last_words()}
        if "error" in answer:
            self.close()  # Only a new process can connect afresh.
            raise RuntimeError(f"Ray at {self.options.address}: {answer['error']}")
        return answer["result"]

    def _spawn(self) -> subprocess.Popen[bytes]:
        token = self.context.credentials.get("token")
        access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if token else {}
        self.context.folder.mkdir(parents=True, exist_ok=True)
        with (self.context.folder / "client.log").open("wb") as log:
            return subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "stoker.providers.ray_client",
                    self.options.address,
                    f"stoker-{self.context.tag}",
                ],
                env=os.environ | access | {"RAY_USAGE_STATS_ENABLED": "0"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )

    def _last_words(self) -> str:
        lines = (tail_of(self.context.folder / "client.log") or "").strip().splitlines()
        last = "".join(lines[-1:])[-300:]
        return f"no answer. Check the address, and that the cluster is up. {last}"
