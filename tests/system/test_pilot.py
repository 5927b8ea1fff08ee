"""What a pool's new machine does before its worker starts."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from stoker.providers.base import JOIN_VARIABLE, PILOT
from tests.support.box import until
from tests.support.components import need
from tests.system.test_pools import CLEARML, make_pool

ROOT = Path(__file__).parents[2]


def test_clearmls_script_goes_on_past_a_failure_and_its_exports_reach_jobs(team):
    script = "|\n    source /clearml_agent_venv/bin/activate\n    export DATA=/data\n    false"
    file = CLEARML.replace("echo hello", script)
    found = team.admin.api.request("POST", "/pools/import", {"text": file})
    assert "/clearml_agent_venv in extra_vm_bash_script" in found["left_out"]
    settings = {"name": "p", "provider": "local"}
    settings["startup_script"] = found["pools"][0]["startup_script"]
    team.admin.api.request("POST", "/pools", {"settings": settings})
    assert team.admin.stoker("run", "echo $DATA").stdout == "/data\n"


@pytest.fixture
def other_machine(make_team, tmp_path):
    """Makes a pool whose pilot, unlike the local provider's, is started by `command`."""

    def make(command, **settings):
        ticket = tmp_path / "ticket"
        (tmp_path / "by_hand.py").write_text(_BY_HAND.format(ticket=str(ticket)))
        (info := tmp_path / "by_hand-1.dist-info").mkdir()
        (info / "entry_points.txt").write_text("[stoker.providers]\nhand = by_hand:ByHand")
        (info / "METADATA").write_text("Name: by_hand\nVersion: 1")
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(tmp_path)]))
        admin = make_team(env={"PYTHONPATH": path}).admin
        make_pool(admin, provider="hand", min_machines=1, max_machines=1, **settings)
        until(lambda: ticket.exists() and ticket.read_text())
        env = {JOIN_VARIABLE: ticket.read_text(), "TMPDIR": str(tmp_path), "PYTHONPATH": ""}
        return admin, admin.start([*command, "-c", PILOT], env=env)

    return make


_BY_HAND = """
from pathlib import Path
from stoker.model.pools import Sighting
from stoker.providers.local import Local

class ByHand(Local):
    ids = set()

    def launch(self, launch):
        Path({ticket!r}).write_text(launch.ticket())
        self.ids.add(launch.id)
        return launch.id

    def machines(self):
        return [Sighting(launch_id=one, provider_id=one, state="running") for one in self.ids]

    def terminate(self, provider_id):
        self.ids.discard(provider_id)
"""


@pytest.mark.thorough
def test_on_python_3_10_the_script_can_bring_a_newer_one(other_machine, tmp_path):
    old = ROOT / ".venv/python3.10/bin"
    need(old.exists(), "Python 3.10, from `tests/install-components all`")
    (tools := tmp_path / "bin").mkdir()
    for name in ("bash", "sh", "env", "ln"):
        (tools / name).symlink_to(shutil.which(name))
    admin, _ = other_machine(
        ["env", f"PATH={old}:{tools}", "python3"],
        gpus=0,
        startup_script=f"ln -s {sys._base_executable} {tools}/python3.{sys.version_info.minor}",
    )
    assert "3.10" in admin.stoker("run", "-G0", "python3 -V").stdout


@pytest.mark.thorough
def test_the_driver_is_found_where_gke_mounts_it(other_machine, make_box):
    need(os.geteuid() == 0, "root, to mount a folder")
    rig = make_box(gpus=1).rig
    mount = (
        "mkdir -p $TMPDIR/up/nvidia/lib64 && "
        "mount -t overlay none /usr/local -o lowerdir=$TMPDIR/up:/usr/local && "
        f'mount --bind {rig.root} /usr/local/nvidia/lib64 && exec "$@"'
    )
    admin, _ = other_machine(["unshare", "-m", "sh", "-c", mount, "sh", sys.executable])
    [gpu] = until(lambda: admin.json("gpus"))
    assert gpu["state"] == "free"


@pytest.mark.thorough
def test_amd_cards_are_read_with_the_amdsmi_that_comes_with_rocm(other_machine, tmp_path):
    """Against a stand-in for amdsmi."""
    shutil.copytree(ROOT / "tests/support/rocm", tmp_path / "rocm/share/amd_smi")
    admin, _ = other_machine(["env", f"ROCM_PATH={tmp_path}/rocm", sys.executable], gpus=2)
    assert admin.stoker("run", "-G2", "echo $ROCR_VISIBLE_DEVICES").stdout == "1,0\n"
