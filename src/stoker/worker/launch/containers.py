"""Finding a container engine, and telling it what a job may use."""

import os
import shutil
from collections.abc import Mapping, Sequence

import psutil

from stoker.model.machines import VISIBLE_DEVICES, Gpu
from stoker.model.specs import Request
from stoker.settings import Settings
from stoker.staging.containers import mount


def find_engine(setting: str) -> str | None:
    """Docker's client alone is not enough: it is often there with no engine behind it."""
    if setting != "auto":
        return setting if setting != "none" and shutil.which(setting) else None
    has_engine = os.environ.get("DOCKER_HOST") or os.access("/var/run/docker.sock", os.W_OK)
    if has_engine and shutil.which("docker"):
        return "docker"
    return "podman" if shutil.which("podman") else None


def general_arguments(request: Request, settings: Settings) -> list[str]:
    shared_memory = request.memory_bytes or psutil.virtual_memory().total // 2
    arguments = [
        "--init",  # or the job, as pid 1, would not die of SIGTERM
        "--entrypoint=",  # An image's own could take the command for mere arguments.
        "--network=host",
        "--log-driver=none",  # Stoker's log is the only copy, so secrets stay masked.
        "--stop-timeout=0",
        f"--shm-size={shared_memory}",  # The default of 64 MB kills data loaders.
        *(mount(path) for path in settings.shared_paths if os.path.isdir(path)),
    ]
    if request.memory_bytes:
        arguments += [f"--memory={request.memory_bytes}", f"--memory-swap={request.memory_bytes}"]
    if request.cpus:
        arguments.append(f"--cpus={request.cpus:g}")
    return arguments


def gpu_arguments(engine: str, kind: str | None, gpus: Sequence[Gpu]) -> list[str]:
    if not gpus or kind not in ("nvidia", "amd"):
        return []
    if kind == "amd":
        return ["--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"]
    if engine == "docker":
        # Docker reads this as CSV, so the quotes are part of the argument.
        return ["--gpus", f'"device={",".join(gpu.uuid for gpu in gpus)}"']
    names = (gpu.label.replace(".", ":") for gpu in gpus)
    return [*(f"--device=nvidia.com/gpu={name}" for name in names), "--security-opt=label=disable"]


def inner_devices(kind: str | None, devices: Mapping[str, str], gpus: int) -> dict[str, str]:
    """NVIDIA's runtime shows a container only its own GPUs, numbered from 0."""
    if not gpus:
        return {**devices, "NVIDIA_VISIBLE_DEVICES": "void"}  # CUDA images default to "all".
    if kind != "nvidia":
        return dict(devices)
    return {**devices, VISIBLE_DEVICES: ",".join(map(str, range(gpus)))}
