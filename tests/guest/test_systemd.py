"""Limits, logout, unit restarts and reboots, under real systemd with cgroup v2.

ada uses the system service. The others have personal daemons: bo and di linger, and cy does not.
 The tests share one guest, and each leaves no job running.
"""

import json

import pytest

from tests.guest.jobs import BY_CGROUP, KILLING, show, start_saver

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(2400)]

SEMAPHORES = """
import multiprocessing, os, time
if __name__ == "__main__":
    spawning = multiprocessing.get_context("spawn")
    queue = spawning.Queue()
    open("/data/semaphores.ready", "w").close()
    while not os.path.exists("/data/semaphores.go"):
        time.sleep(0.2)
    child = spawning.Process(target=print, args=[queue])
    child.start()
    child.join()
    raise SystemExit(child.exitcode)
"""


@pytest.fixture(scope="module")
def guest(booted):
    booted.write("/opt/semaphores.py", SEMAPHORES)
    booted.root("""
        for user in bo cy di; do sed -i '1i export STOKER_HOME=~/own' /home/$user/.bashrc; done
        loginctl enable-linger bo di
        cp /opt/deploy/*.service /etc/systemd/system/
        systemctl enable --now stoker-server stoker-worker
    """)
    wait_for_worker(booted)
    return booted


def wait_for_worker(guest):
    guest.until("journalctl -b _PID=$(systemctl show -P MainPID stoker-worker) | grep Connected")


def doctor(guest, user):
    findings = json.loads(guest.login(user, "stoker doctor --json"))
    return {finding["check"]: f"{finding['status']}: {finding['message']}" for finding in findings}


def test_a_job_of_the_service_keeps_its_semaphores_when_its_user_logs_out(guest):
    waiting = "until [ -e /data/semaphores.ready ]; do sleep 0.5; done"
    guest.login("ada", f"stoker submit -G0 python3 /opt/semaphores.py; {waiting}")
    guest.login("cy", "touch /dev/shm/of-cy")  # This shows when logind has had its time.
    guest.until("! test -e /dev/shm/of-cy")
    guest.root("touch /data/semaphores.go")
    assert show(guest, "ada")["state"] == "succeeded"


@pytest.mark.parametrize("user", ["ada", "bo", "cy"])
def test_the_kernel_holds_a_job_to_its_limits_as_doctor_says(guest, user):
    assert BY_CGROUP in doctor(guest, user)["limits"]
    line = (
        'cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.max; python3 -c "b\\"x\\" * 2**29"'
    )
    said = guest.login(user, f"stoker run -G0 --cpus 0.5 --memory 100M '{line}'", code=None)

    assert "50000 100000" in said
    job = show(guest, user)
    assert (job["reason"]["code"], job["enforcement"]) == ("memory_limit", BY_CGROUP)
    assert not guest.root("find /sys/fs/cgroup -regex '.*/stoker-[0-9a-f]+-[0-9.]+'")


def test_a_restart_of_both_units_spares_a_job_and_the_next_has_limits_too(guest):
    start_saver(guest, "ada", "restart")
    guest.root("systemctl restart stoker-server stoker-worker")
    wait_for_worker(guest)
    guest.login("ada", "stoker run -G0 --cpus 0.5 --memory 100M true")
    later = show(guest, "ada")
    assert later["enforcement"] == BY_CGROUP

    earlier = json.loads(guest.login("ada", f"stoker show --json {later['id'] - 1}"))
    assert (earlier["state"], earlier["attempts"]) == ("running", 1)
    guest.login("ada", f"stoker cancel {earlier['id']}")
    assert guest.until("cat /data/restart.saved") == "1\n"
    guest.until("test $(systemctl list-units --no-legend 'stoker-jobs-*' | wc -l) = 1")


def test_without_linger_a_job_outlives_its_daemon_and_the_logout(guest):
    assert "log out" not in start_saver(guest, "cy", "logout")
    guest.login("cy", "stoker daemon stop")
    guest.login("ada", "true")
    guest.root("loginctl disable-linger ada")
    guest.wait_for_logout("ada")  # This shows when logind has had its time.

    assert '"running"' in guest.login("cy", "stoker ps --json")
    assert guest.root("ls /data/logout.*") == "/data/logout.ready\n"
    guest.login("cy", "stoker cancel")
    assert show(guest, "cy")["state"] == "cancelled"
    guest.login("cy", "stoker daemon stop")
    guest.wait_for_logout("cy")  # Nothing of Stoker's keeps the session open any longer.


def test_where_a_logout_ends_jobs_submit_and_doctor_warn_and_the_job_has_its_grace(guest):
    guest.login("cy", "stoker daemon stop")
    guest.write(KILLING, "[Login]\nKillUserProcesses=yes\n")
    guest.root("systemctl restart systemd-logind")
    try:
        assert doctor(guest, "cy")["logout"].startswith("warn: systemd stops your jobs")
        assert doctor(guest, "bo")["logout"].startswith("ok")
        waiting = "until [ -e /data/killed.ready ]; do sleep 0.5; done"
        said = guest.login("cy", f"stoker submit -G0 python3 /opt/saver.py killed; {waiting}")
        assert "stops your jobs when you log out" in said
        assert "log out" not in start_saver(guest, "bo", "spared")
        guest.wait_for_logout("cy")
        assert guest.root("cat /data/killed.saved") == "1\n"
        assert guest.root("ls /data/spared.*") == "/data/spared.ready\n"
        guest.login("bo", "stoker cancel; stoker wait || :")
    finally:
        guest.root(f"rm {KILLING}; systemctl restart systemd-logind")
    assert "(no retry spent)" in str(show(guest, "cy")["events"])


@pytest.mark.parametrize("user", ["ada", "bo"])
def test_what_is_entered_has_the_jobs_cgroup_and_may_trace_it_where_only_parents_may(guest, user):
    guest.root("echo 1 >/proc/sys/kernel/yama/ptrace_scope")
    guest.root("systemctl restart stoker-worker")
    guest.login("bo", "stoker daemon restart")
    wait_for_worker(guest)
    job = guest.login(user, "stoker submit -G0 --memory 200M -o out sleep 600 2>/dev/null").strip()
    process = "/proc/" + guest.until(f"pgrep -fx 'sleep 600' -u {user}").strip()
    assert "Permission denied" in guest.login(user, f"true <{process}/mem", code=1)
    peek = f"cmp {process}/cgroup /proc/self/cgroup && true <{process}/mem"
    guest.login(user, f"stoker enter {job} '{peek}'; test -O out; stoker cancel; stoker wait || :")


def test_a_reboot_gives_each_job_one_sigterm_and_its_grace_and_starts_installed_daemons(guest):
    assert "systemd starts" in guest.login("di", "stoker daemon install; stoker daemon install")
    assert "cron starts" in guest.login("cy", "stoker daemon install")
    users = ("ada", "bo", "cy")
    for user in users:
        start_saver(guest, user, user)
    guest.reboot()
    wait_for_worker(guest)
    guest.until("pgrep -u cy stoker-worker && pgrep -u di stoker-worker")

    assert [guest.root(f"cat /data/{user}.saved") for user in users] == ["1\n"] * 3
    for user in users:
        job = show(guest, user)
        assert (job["state"], job["attempts"]) == ("succeeded", 2)
        assert "queued again after worker_lost (no retry spent)" in str(job["events"])
        assert guest.login(user, "stoker logs") == "saving\n"
    guest.login("di", "stoker run -G0 --cpus 0.5 --memory 100M true")
    assert show(guest, "di")["enforcement"] == BY_CGROUP
    for user in ("cy", "di"):
        left = "crontab -l 2>/dev/null; find .config -name '*.service' 2>/dev/null"
        assert not guest.login(user, f"stoker daemon uninstall 2>/dev/null; set +e; {left}; true")


def test_a_command_before_the_services_socket_waits_or_says_that_it_is_down(guest):
    guest.root("systemctl stop stoker-server; rm -r /run/stoker")
    assert "systemctl start stoker-server" in guest.login("ada", "stoker submit true", code=1)
    assert guest.root("ls -A /home/ada/.local/state", code=None).startswith("ls: cannot access")

    guest.root("""
        systemd-run -q --uid=ada --unit=early -p RemainAfterExit=yes stoker submit --hold -G0 true
        until journalctl -u early | grep -q Waiting; do sleep 0.2; done
        systemctl start stoker-server
    """)
    guest.until("systemctl show -P SubState early | grep -x exited")
    assert '"held"' in guest.login("ada", "stoker show --json; stoker cancel")


def test_a_power_cut_just_after_a_success_leaves_the_log_whole(guest):
    users = ("ada", "bo")
    guest.root("sync")
    for user in users:
        guest.login(user, "stoker run -G0 seq 1000")
    guest.cut_power()
    wait_for_worker(guest)

    for user in users:
        log = guest.login(user, "stoker logs 2>/dev/null")  # It may note that the daemon is slow.
        assert log.split() == list(map(str, range(1, 1001)))
        assert show(guest, user)["attempts"] == 1
