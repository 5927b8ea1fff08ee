"""Release 0.1.0, really installed: what it stored opens, and its programs work with this server."""

import signal
import sys
from pathlib import Path

import pytest

from tests.support import failing_migration
from tests.support.box import reason_code, until
from tests.support.releases import FIRST_RELEASE, install, missing

pytestmark = [pytest.mark.thorough, pytest.mark.install, pytest.mark.timeout(900)]

STORED = (
    "id", "name", "user", "queue", "state", "command", "priority", "array_index", "parameters",
    "attempts", "exit_code", "submitted_at", "started_at", "ended_at", "worker", "gpus",
)  # fmt: skip
PROGRAM = """
import stoker

@stoker.task(gpus=0)
def double(x):
    return 2 * x

job = stoker.submit(["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"], gpus=2, time="1h", name="both")
assert (job.wait()["exit_code"], job.state, job.logs()) == (0, "succeeded", "0,1\\n")

runs = stoker.sweep(["sh", "-c", "exit {code}"], {"code": [0, 3]}, gpus=0)
assert [failure.info()["exit_code"] for failure in runs.wait()] == [3]

held = stoker.submit(["true"], hold=True, after=[job])
assert held.why()["code"] == "held"
assert [one["id"] for one in stoker.jobs()] == [held.id]
held.cancel()
held.wait()
assert held.state == "cancelled"

assert double.submit(double.submit(3)).result() == 12
assert [handle.result() for handle in double.map([1, 2])] == [2, 4]
print(len(stoker.gpus()), len(stoker.workers()), len(stoker.queues()))
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return install(FIRST_RELEASE, tmp_path_factory.mktemp("first-release"))


def upgrade(box):
    box.stoker("daemon", "stop")
    box.release = None
    box.stoker("daemon", "start")


def upgrade_server(team):
    team.admin.release = None
    team.restart()


def stored_part(job):
    return {name: job[name] for name in STORED} | {"after": job["request"]["after"]}


def start_saving_job(box):
    """One that exits with 5 when it is asked to stop."""
    job = box.submit("trap 'echo saved; exit 5' TERM; echo up; while :; do sleep 0.1; done")
    until(lambda: box.logs(job) == "up\n")
    return job


def assert_cancelled_in_good_order(box, job):
    ended = box.finished(job)
    assert (ended["state"], reason_code(ended), ended["exit_code"]) == ("cancelled", "cancelled", 5)
    assert "saved" in box.logs(job)


def test_its_home_opens_whole_and_its_waiting_jobs_run(make_box, old):
    box = make_box(release=old)
    done = [box.submit("echo one"), box.submit("--retries=1", "--vram=4G", "exit 3")]
    doomed = box.submit(f"--after={done[1]}", "true")
    box.finished(*done, doomed, *box.submit_array(2, "echo $STOKER_ARRAY_INDEX"))
    box.stoker("queue", "pause", "default")
    waiting, held = box.submit("--priority=3", "echo waited"), box.submit("--hold", "echo held")
    array = box.submit_array(5, f"--after={held}", "echo $STOKER_ARRAY_INDEX")
    box.stoker("cancel", array[1])
    box.stoker("hold", array[3])
    last = box.submit(f"--after={array[0]},{array[4]}", "echo last")
    sweep = box.stoker("submit", "--sweep=x=a b,c", "echo", "{x}").stdout.split()
    jobs, usage = box.json("ps", "-a"), box.json("usage")
    shown = {job: box.json("show", job) for job in (*done, doomed)}

    upgrade(box)
    assert list(map(stored_part, box.json("ps", "-a"))) == list(map(stored_part, jobs))
    assert [job["id"] for job in box.api.get("/jobs/search", text="echo a b")["jobs"]] == [
        int(sweep[0])
    ]
    assert [missing(before, box.json("show", job)) for job, before in shown.items()] == [[]] * 3
    assert missing(usage, box.json("usage")) == []
    assert box.logs(done[0]) == "one\n"

    box.stoker("queue", "resume", "default")
    box.stoker("wait", waiting, *sweep)
    box.waits_for(array[0], "dependency")
    box.stoker("release", held)
    box.stoker("wait", last, array[2])
    states = [box.job(job)["state"] for job in array]
    assert states == ["succeeded", "cancelled", "succeeded", "held", "succeeded"]
    logs = [box.logs(job) for job in (waiting, array[2], last, *sweep)]
    assert logs == ["waited\n", "3\n", "last\n", "a b\n", "c\n"]
    box.stoker("retry", done[1])
    box.stoker("wait", doomed, code=1)
    assert box.job(done[1])["attempts"] == 4
    assert box.submit("true") == int(sweep[-1]) + 1


def test_its_running_jobs_are_adopted_and_keep_their_gpus_and_exit_codes(make_box, old):
    box = make_box(gpus=3, release=old)
    gate, saving = box.gate(), box.gate()
    running = box.submit(f"echo before; {gate.shell}; echo after; exit 7")
    to_cancel = start_saving_job(box)
    stopping = box.submit("--grace=10m", f'trap "{saving.shell}; exit 6" TERM; echo up; sleep 600')
    until(lambda: box.logs(stopping) == "up\n")
    box.stoker("cancel", stopping)
    before, waiting = box.reach(running, "running"), box.submit("echo $CUDA_VISIBLE_DEVICES")

    upgrade(box)
    box.waits_for(waiting, "gpus_busy")
    assert [box.job(running)[name] for name in ("pid", "gpus")] == [before["pid"], before["gpus"]]
    assert box.job(stopping)["state"] == "stopping"
    for command in (
        ["enter", running, "true"],
        ["update", running, "--time=1h"],
        ["pause", running],
    ):
        assert "under an older Stoker" in box.stoker(*command, code=2).stderr

    box.stoker("cancel", to_cancel)
    assert_cancelled_in_good_order(box, to_cancel)
    assert box.finished(waiting)["gpus"] == box.job(to_cancel)["gpus"]
    gate.open()
    saving.open()
    ends = [(j["state"], j["exit_code"], j["attempts"]) for j in box.finished(running, stopping)]
    assert ends == [("failed", 7, 1), ("cancelled", 6, 1)]
    assert box.logs(running) == "before\nafter\n"


def test_its_commands_work_with_this_daemon(make_box, old):
    box = make_box()
    box.stoker("daemon", "start")
    box.release = old
    run = box.stoker("run", "-G2", "echo $CUDA_VISIBLE_DEVICES; exit 7", code=7)
    assert run.stdout == "0,1\n"
    array = box.submit_array(3, "--hold", "echo $STOKER_ARRAY_INDEX")
    after = box.submit(f"--after={array[0]}-{array[-1]}", "echo after")
    sweep = box.stoker("submit", "--sweep=x=a,b", "echo", "{x}").stdout.split()
    assert "held" in box.stoker("ps").stdout
    assert str(array[0]) in box.stoker("why", after).stdout
    assert box.json("show", after)["request"]["after"] == array
    assert "echo after" in box.stoker("show", after).stdout
    box.stoker("cancel", array[1])
    box.stoker("wait", after, code=1)
    box.stoker("retry", array[1])
    box.stoker("release", array[0], array[2])
    box.stoker("wait", after, *sweep)
    assert [box.logs(job) for job in (array[1], after, *sweep)] == ["2\n", "after\n", "a\n", "b\n"]
    assert [job["id"] for job in box.json("ps", "-a")] == list(range(1, 8))

    job = start_saving_job(box)
    for command in ("ps -a", f"show {job}", "gpus", "workers", "usage", "queue list", "history"):
        assert box.stoker(*command.split()).stdout, command
    box.stoker("cancel", job)
    assert_cancelled_in_good_order(box, job)
    assert "no job 99" in box.stoker("show", 99, code=2).stderr.lower()


def test_its_python_api_works_with_this_daemon(make_box, old):
    box = make_box()
    box.stoker("daemon", "start")
    box.release = old
    program = box.start(box.script(PROGRAM))
    output, errors = program.communicate()
    assert (program.returncode, output) == (0, "2 1 1\n"), errors


def test_its_worker_and_client_carry_on_when_the_server_is_upgraded(make_team, old, database):
    team = make_team(release=old, **{"database_url": database} if "://" in database else {})
    worker, ada = team.worker("a", release=old), team.user("ada")
    ada.release, gate = old, ada.gate()
    ada.stoker("secret", "set", "KEY", input="hush-hush")
    running = ada.submit(f"echo before; {gate.shell}; echo after; exit 7")
    to_cancel = start_saving_job(ada)

    upgrade_server(team)
    ada.stoker("cancel", to_cancel)
    assert_cancelled_in_good_order(ada, to_cancel)
    gate.open()
    assert (ada.finished(running)["exit_code"], ada.logs(running)) == (7, "before\nafter\n")

    (ada.work / "input").write_text("text ")
    job = ("run", f"--after={ada.submit('true')}", "--secret=KEY", "cat input; echo $KEY | tee out")
    assert ada.stoker(*job).stdout == "text ***\n"
    assert ada.json("fetch")["files"] == 1
    ada.stoker("wait", *ada.submit_array(3, "--vram=4G", "true"))

    to_cancel = start_saving_job(ada)
    team.admin.stoker("requeue", to_cancel)
    until(lambda: ada.logs(to_cancel).count("up") == 2)
    worker.kill()
    worker.box.release = None
    worker.start()
    team.admin.stoker("requeue", to_cancel)
    until(lambda: ada.logs(to_cancel).count("up") == 3)
    ada.stoker("cancel", to_cancel)
    assert_cancelled_in_good_order(ada, to_cancel)


def test_a_failed_migration_leaves_the_database_to_the_old_release(make_team, old, database):
    team = make_team(release=old, **{"database_url": database} if "://" in database else {})
    admin, gate = team.admin, team.admin.gate()
    team.worker("a", release=old)
    admin.finished(admin.submit("exit 3"))
    running = admin.reach(admin.submit(f"{gate.shell}; exit 7"), "running")["id"]
    array = admin.submit_array(3, "--hold", f"--after-any={running}", "true")
    jobs = list(map(stored_part, admin.json("ps", "-a")))

    for fault, step in (("kill", 3), ("kill", "last"), ("error", 3), ("error", "last")):
        team.server.kill()
        script = [sys.executable, Path(failing_migration.__file__), fault, step]
        server = admin.start([*script, "server", "--port", team.port])
        errors = server.communicate()[1]
        if fault == "kill":
            assert server.returncode == -signal.SIGKILL, errors
        else:
            assert server.returncode == 1, errors
            assert "a_planted_fault" in errors
            assert "Traceback" not in errors
        team.server.start()
        team.server.wait_to_say("Listening")
        assert list(map(stored_part, admin.json("ps", "-a"))) == jobs

    admin.stoker("wait", admin.submit("true"))
    upgrade_server(team)
    gate.open()
    admin.stoker("release", *array)
    admin.stoker("wait", *array)
    assert admin.job(running)["exit_code"] == 7
