"""Version 2 cgroups, against a folder of files. `tests/guest` has real ones."""

from pathlib import Path

import pytest

from stoker import systemd
from stoker.supervisor.cgroups import Cgroup
from stoker.worker.launch.cgroups import find_parents, memory_ceiling, own_cgroups

YES = "KillUserProcesses=yes"


@pytest.fixture
def scope(tmp_path):
    folder = tmp_path / "app.scope"
    folder.mkdir()
    (folder / "cgroup.controllers").write_text("cpu io memory pids\n")
    (folder / "cgroup.procs").write_text("41\n")
    return folder


def test_our_own_folders_are_found_from_inside_a_container(tmp_path):
    (tmp_path / "cgroup").write_text("4:cpu,cpuacct:/docker/abc/inner\n0::/user.slice\n")
    (tmp_path / "mountinfo").write_text(
        "1 0 0:1 / / rw - ext4 /dev/vda rw\n"
        "2 1 0:2 /docker/abc /cg/cpu rw master:1 - cgroup cgroup rw,cpu,cpuacct\n"
        "3 1 0:3 / /cg/unified rw - cgroup2 cgroup2 rw\n"
    )
    folders = own_cgroups(tmp_path)
    assert (folders["cpu"], folders[""]) == (Path("/cg/cpu/inner"), Path("/cg/unified/user.slice"))


def test_a_scope_of_our_own_is_split_and_limits_a_job(scope):
    parents = find_parents({"": scope}, our_pids=[41])
    assert (scope / "stoker-daemon/cgroup.procs").read_text() == "41"
    assert parents.describe() == "memory by cgroup v2, CPUs by cgroup v2"
    assert find_parents({"": scope / "stoker-daemon"}, our_pids=[]) == parents

    cgroup = Cgroup(parents.child("job", memory=True, cpu=True))
    cgroup.create(1 << 30, 1.5)
    written = {file.name: file.read_text() for file in (scope / "job").iterdir()}
    assert written.items() >= {"memory.max": str(1 << 30), "cpu.max": "150000 100000"}.items()
    assert cgroup.out_of_memory_kills() == 0
    (scope / "job/memory.events").write_text("max 30\noom 1\noom_kill 2\n")
    assert cgroup.out_of_memory_kills() == 2


def test_a_group_shared_with_a_shell_is_left_alone(scope):
    assert (
        find_parents({"": scope}, our_pids=[7]).describe() == "memory by watchdog, CPUs by affinity"
    )
    assert not (scope / "stoker-daemon").exists()


def test_the_tightest_limit_above_us_is_the_machines_memory(scope):
    (scope / "memory.max").write_text("max\n")
    (scope.parent / "memory.max").write_text("4096\n")
    assert memory_ceiling({"": scope}) == 4096


def test_a_services_own_group_is_not_split_since_it_could_not_be_restarted(scope):
    service = scope.rename(scope.with_suffix(".service"))
    assert find_parents({"": service}, our_pids=[41]).memory is None


@pytest.mark.parametrize(
    ("files", "kills"),
    [
        ({"etc/logind.conf": "#KillUserProcesses=yes"}, False),
        ({"lib/logind.conf.d/a.conf": "KillUserProcesses = yes\r"}, True),
        ({"etc/logind.conf": "KillUserProcesses=no", "lib/logind.conf.d/a.conf": YES}, True),
        ({"etc/logind.conf.d/a.conf": "", "lib/logind.conf.d/a.conf": YES}, False),
        (
            {"etc/logind.conf.d/a.conf": YES, "lib/logind.conf.d/b.conf": "KillUserProcesses=0"},
            False,
        ),
        ({"etc/logind.conf": f"{YES}\nKillExcludeUsers=root ada"}, False),
        ({"etc/logind.conf": f"{YES}\nKillOnlyUsers=bo"}, False),
        ({"etc/logind.conf": "KillOnlyUsers=ada"}, True),
    ],
)
def test_loginds_settings_are_read_as_logind_reads_them(tmp_path, monkeypatch, files, kills):
    monkeypatch.setattr(systemd, "is_running", lambda: False)
    monkeypatch.setattr(systemd, "_user_name", lambda _: "ada")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"[Login]\n{text}\n")
    assert systemd.logout_kills([tmp_path / "etc", tmp_path / "lib"]) is kills
