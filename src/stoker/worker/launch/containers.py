"""Finding a container engine, and telling it what a job may use."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from stoker.model.machines import VISIBLE_DEVICES, Gpu
from stoker.model.specs import Request
from stoker.settings import Settings
from stoker.staging.containers import mount


def find_engine(setting: str) -> str | None:
    """Finds Docker or Podman. Docker's client is often there with no engine behind it."""
    if setting != "auto":
        return setting if setting != "none" and shutil.which(setting) else None
    sockets = ("/var/run/docker.sock", f"/run/user/{os.getuid()}/docker.sock")  # or a rootless one
    has_engine = os.environ.get("DOCKER_HOST") or any(os.access(one, os.W_OK) for one in sockets)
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
        "--security-opt=label=disable",  # SELinux would deny the mounts, or have them relabelled.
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
        return [
            "--device=/dev/kfd",
            "--device=/dev/dri",
            *(f"--group-add={g}" for g in amd_groups()),
        ]
    if engine == "docker":
        # Docker reads this as CSV, so the quotes are part of the argument.
        return ["--gpus", f'"device={",".join(gpu.uuid for gpu in gpus)}"']
    names = (gpu.label.replace(".", ":") for gpu in gpus)
    return [f"--device=nvidia.com/gpu={name}" for name in names]


def amd_groups(folder: Path = Path("/dev")) -> list[int]:
    """The groups for AMD's devices, by number, since an image's names may differ."""
    devices = (*folder.glob("kfd"), *folder.glob("dri/renderD*"), *folder.glob("dri/card*"))
    return sorted({device.stat().st_gid for device in devices} - {0})


def inner_devices(kind: str | None, devices: Mapping[str, str], gpus: int) -> dict[str, str]:
    """NVIDIA's runtime shows a container only its own GPUs, numbered from 0."""
    if not gpus:
        return {**devices, "NVIDIA_VISIBLE_DEVICES": "void"}  # CUDA images default to "all".
    if kind != "nvidia":
        return dict(devices)
    return {**devices, VISIBLE_DEVICES: ",".join(map(str, range(gpus)))}
