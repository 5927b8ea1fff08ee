"""Engines and devices that cannot be had here, from what they say of themselves."""

import json
import os

import pytest

from stoker.model.specs import Request
from stoker.settings import Settings
from stoker.staging.engines import Engine
from stoker.worker.launch.containers import amd_groups, general_arguments
from tests.support.components import need

LIMITS = ["--memory=9", "--memory-swap=9", "--cpus=1"]
DOCKER = {"ServerVersion": "28", "CpuCfsQuota": True, "MemoryLimit": True, "SecurityOptions": None}


def podman(controllers, rootless=True):
    return {"host": {"cgroupControllers": controllers, "security": {"rootless": rootless}}}


@pytest.mark.parametrize(
    ("info", "kept", "unenforced"),
    [
        (podman(["memory", "pids"]), LIMITS[:2], ["cpu"]),
        (podman(None), [], ["cpu", "memory"]),
        (podman(["cpu", "memory"]), LIMITS, []),
        (DOCKER | {"CpuCfsQuota": False}, LIMITS[:2], ["cpu"]),
        (DOCKER | {"ServerVersion": "", "CpuCfsQuota": False}, LIMITS, []),  # It is down.
        ("no answer", LIMITS, []),
    ],
)
def test_only_a_limit_whose_controller_is_known_to_be_missing_is_left_out(info, kept, unenforced):
    engine = Engine.from_info("docker", json.dumps(info))
    assert (engine.adapt(LIMITS), engine.unenforced(LIMITS)) == (kept, unenforced)


def test_a_container_gets_the_groups_of_the_amd_devices(tmp_path):
    need(os.geteuid() == 0, "root")
    (tmp_path / "dri").mkdir()
    for name, group in {"kfd": 109, "dri/renderD128": 109, "dri/card0": 44, "dri/card1": 0}.items():
        (tmp_path / name).touch()
        os.chown(tmp_path / name, 0, group)
    assert amd_groups(tmp_path) == [44, 109]

    groups = ["--group-add=44", "--group-add=109"]
    assert Engine(is_podman=True, is_rootless=False).adapt(groups) == groups
    assert Engine(is_podman=True, is_rootless=True).adapt(groups) == ["--group-add=keep-groups"]


def test_selinux_labels_are_off_for_a_job_with_no_gpu():
    assert "--security-opt=label=disable" in general_arguments(Request(gpus=0), Settings())
