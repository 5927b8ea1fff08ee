"""Hosts that are added over SSH, in the HTTP API."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from stoker.model.queues import DEFAULT_QUEUE
from stoker.protocol.requests import Body, Labels, Name, Names
from stoker.protocol.views import WorkerView

_Path = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00-\x1f]+$")]


class WorkerFlagsBody(Body):
    queues: Names = Field([DEFAULT_QUEUE], min_length=1)
    labels: Labels = Field(default_factory=dict)
    address: Name | None = None
    run_as_submitter: bool = False
    ephemeral: bool = False
    devices: Names | None = None
    cpus: float | None = Field(None, gt=0, le=100_000)
    memory_bytes: int | None = Field(None, gt=0, le=2**62)
    simulate_gpus: int = Field(0, ge=0, le=1024)


class HostBody(WorkerFlagsBody):
    target: str = Field(max_length=300, description="[USER@]HOST, as `ssh` takes it.")
    name: Name | None = Field(None, description="Default: the host's.")
    ssh_config: _Path | None = Field(None, description="A file on the server.")
    ssh_agent: _Path | None = Field(None, description="An agent's socket on the server.")
    python: _Path | None = Field(None, description="On the host. Default: any from 3.11.")
    home: _Path | None = Field(None, description="The folder on the host to keep its own in.")


class AddedView(TypedDict):
    worker: WorkerView
    folder: str  # on the host
    is_new: bool
    notes: list[str]
