"""A host that was added over SSH, where logind and PAM see the tunnel as a login.

bo's daemon adds the account cy, which does not linger. Its own worker takes no jobs.
"""

import pytest

from tests.guest.jobs import BY_CGROUP, KILLING, show, start_saver

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(2400)]

ADD = "stoker worker add cy@127.0.0.1 --name far"
ITS_FILES = "find /home/cy | sort"


@pytest.fixture(scope="module")
def guest(booted):
    booted.root("""
        install -o bo -m 600 /root/.ssh/id_ed25519 /root/.ssh/config /home/bo/.ssh
        install -o bo -d /home/bo/work
        sed -i '1i cd ~/work' /home/bo/.bashrc
        loginctl enable-linger bo
    """)
    booted.login("bo", "stoker daemon start; stoker drain guest")
    return booted


@pytest.fixture
def added(guest):
    before = guest.root(ITS_FILES)
    assert "Warning" not in guest.login("bo", ADD)
    yield
    guest.login("bo", "stoker cancel --all; stoker worker remove far")
    guest.wait_for_logout("cy")
    assert guest.root(ITS_FILES) == before


def test_a_job_has_its_limits_and_outlives_the_tunnels_logout(guest, added):
    start_saver(guest, "bo", "logout")
    guest.login("bo", "stoker daemon stop")
    guest.until("loginctl show-user cy -P State | grep -x closing")
    guest.login("di", "true")
    guest.wait_for_logout("di")  # This shows when logind has had its time.
    assert guest.root("ls /data/logout.*") == "/data/logout.ready\n"

    guest.login("bo", "stoker cancel")
    job = show(guest, "bo")
    assert (job["state"], job["attempts"], job["enforcement"]) == ("cancelled", 1, BY_CGROUP)
    assert guest.root("stat -c %U /data/logout.saved") == "cy\n"


def test_a_reboot_lets_a_job_save_and_the_next_login_runs_it_again(guest, added):
    start_saver(guest, "bo", "reboot")
    guest.reboot()
    job = show(guest, "bo")
    assert guest.root("cat /data/reboot.saved") == "1\n"
    assert (job["state"], job["attempts"]) == ("succeeded", 2)
    assert "(no retry spent)" in str(job["events"])


def test_where_a_logout_ends_jobs_adding_warns_and_its_fix_works(guest, added):
    guest.login("bo", "stoker worker remove far")
    guest.write(KILLING, "[Login]\nKillUserProcesses=yes\n")
    guest.root("systemctl restart systemd-logind")
    try:
        assert "Run there: loginctl enable-linger" in guest.login("bo", ADD)
        guest.root("loginctl enable-linger cy")
        assert "Warning" not in guest.login("bo", ADD)
        start_saver(guest, "bo", "spared")
        guest.login("bo", "stoker daemon stop")
        guest.until("loginctl show-user cy -P State | grep -x lingering")
        assert guest.root("ls /data/spared.*") == "/data/spared.ready\n"
        guest.login("bo", "stoker cancel")
        job = show(guest, "bo")
        assert (job["state"], job["attempts"]) == ("cancelled", 1)
    finally:
        guest.root(f"rm {KILLING}; systemctl restart systemd-logind; loginctl disable-linger cy")
