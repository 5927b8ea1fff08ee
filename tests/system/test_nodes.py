"""Jobs on several nodes, with real workers and plain commands."""

import os
import sys

import pytest
from playwright.sync_api import expect

from stoker.model.placements import PORTS
from tests.support.box import reason_code, until
from tests.support.rig import is_alive


@pytest.fixture
def ada(team):
    user = team.user("ada")
    user.workers = {
        name: team.worker(name, f"--address=127.0.0.{number}")
        for number, name in enumerate("abc", 1)
    }
    return user


def said_by_all(user, job, text, ranks=2):
    until(lambda: user.logs(job).count(text) >= ranks, f"{ranks} ranks to say {text}")


def test_each_node_has_its_variables_code_and_secrets_and_one_log_shows_them_all(ada):
    ada.stoker("secret", "set", "KEY", input="hunter2hunter2")
    names = "STOKER_NODE_COUNT STOKER_HOSTS MASTER_ADDR NODE_RANK PET_NNODES PET_NPROC_PER_NODE"
    (ada.work / "run.sh").write_text(f"echo ${names.replace(' ', ' $')} $KEY; printf end")
    done = ada.stoker("run", "-N2", "-G2", "--secret=KEY", "sh", "run.sh")
    assert "Job 1 is running on a and b." in done.stderr
    lines = sorted(done.stdout.splitlines())
    assert [line[:-4] if "127" in line else line for line in lines] == [
        "[0] 2 127.0.0.1,127.0.0.2 127.0.0.1 0 2 2",
        "[0] end",
        "[1] 2 127.0.0.1,127.0.0.2 127.0.0.1 1 2 2",
        "[1] end",
    ]
    assert ada.stoker("logs", 1, "--rank=1", "--tail=1").stdout == "end"
    assert "has 2 nodes, numbered from 0" in ada.stoker("logs", 1, "--rank=2", code=2).stderr
    assert ada.job(1)["placements"] == [
        {"rank": rank, "worker": name, "gpus": [0, 1]} for rank, name in enumerate("ab")
    ]
    assert [job["id"] for job in ada.json("ps", "-a")] == [1]
    plain = "echo $STOKER_NODE_RANK $STOKER_NODE_COUNT $PET_NPROC_PER_NODE"
    assert [ada.stoker("run", *flags, plain).stdout for flags in ((), ["-N1"])] == [
        "0 1\n",
        "0 1 1\n",
    ]


@pytest.mark.thorough
def test_no_rank_starts_until_all_are_set_up_even_through_restarts(team, ada):
    gate = ada.gate()
    setup = f"[ $WORKER = a ] || {gate.shell}"
    job = ada.submit("-N2", "--setup", setup, f"echo $WORKER >>{ada.work}/ran")

    def states():
        return [node["state"] for node in ada.job(job)["nodes"]]

    until(lambda: states() == ["ready", "preparing"])
    team.restart()
    for worker in map(ada.workers.get, "ab"):
        worker.kill()
        worker.start()
        worker.wait_to_say("Connected")
    assert (states(), ada.lines("ran")) == (["ready", "preparing"], [])
    gate.open()
    assert (ada.finished(job)["attempts"], sorted(ada.lines("ran"))) == (1, ["a", "b"])


@pytest.mark.thorough
def test_a_set_up_that_fails_on_one_node_starts_no_rank(ada):
    said = ada.stoker("run", "-N3", "--setup", "[ $WORKER != b ]", f"touch {ada.work}/ran", code=1)
    assert "Job 1 failed at rank 1, on b: it could not start" in said.stderr
    assert not (ada.work / "ran").exists()


@pytest.mark.thorough
def test_a_refusal_withdraws_all_and_costs_nothing(team):
    """Idle workers sample slowly, so the server has not heard of the outsider."""
    _, b = (team.worker(n, "--address=127.0.0.1", gpus=1, sample_interval="60s") for n in "ab")
    ada, outsider = team.user("ada"), b.box.outsider(0)
    job = ada.submit("-N2", f"echo $WORKER >>{ada.work}/ran")
    assert ada.waits_for(job, "outside_process")["attempts"] == 0
    assert ada.stoker("run", "--worker=a", "echo free").stdout == "free\n"
    outsider.kill()
    until(lambda: ada.json("gpus") and ada.job(job)["ended_at"])
    assert (ada.job(job)["attempts"], sorted(ada.lines("ran"))) == (1, ["a", "b"])


@pytest.mark.thorough
def test_the_port_is_free_for_the_job_itself(ada):
    source = """if 1:
        import os, socket
        if os.environ["NODE_RANK"] == "0":
            socket.socket().bind(("127.0.0.1", int(os.environ["MASTER_PORT"])))
        print(os.environ["MASTER_PORT"])"""
    ports = ada.stoker("run", "-N3", sys.executable, "-c", source).stdout.split()[1::2]
    assert ports == ports[:1] * 3
    assert int(ports[0]) in PORTS


@pytest.mark.thorough
def test_a_failure_stops_the_rest_with_their_grace_and_only_its_owner_reads_the_error(team, ada):
    gate = ada.gate()
    failing = f"{gate.shell}; echo 'KeyError: private'; exit 7"
    waiting = "trap 'echo saved; exit 3' TERM; echo up; while :; do sleep 0.1; done"
    job = ada.submit("-N3", f"if [ $NODE_RANK = 1 ]; then {failing}; fi; {waiting}")
    said_by_all(ada, job, "up")
    gate.open()
    done = ada.finished(job)
    assert (done["exit_code"], ada.logs(job).count("saved")) == (7, 2)
    assert done["reason"]["message"].splitlines() == [
        "Failed at rank 1, on b: it exited with code 7.",
        "  Its last error: KeyError: private",
    ]
    assert [node["state"] for node in ada.job(job)["nodes"]] == ["stopped", "failed", "stopped"]
    bo = team.user("bo")
    assert "private" not in str([bo.job(job)[key] for key in ("reason", "history", "nodes")])
    assert "private" not in bo.json("ps", "-a")[0]["reason"]["message"]


@pytest.mark.thorough
def test_a_gpu_fault_on_one_node_moves_the_job(ada):
    gate, rig = ada.gate(), ada.workers["b"].box.rig
    job = ada.submit("-N2", "-G2", f"echo up; {gate.shell}")
    said_by_all(ada, job, "up")
    rig.raise_xid(0, 79)
    said_by_all(ada, job, "up", 4)
    gate.open()
    assert [one["worker"] for one in ada.finished(job)["placements"]] == ["a", "c"]
    first = ada.job(job)["history"][0]
    assert (reason_code(first), "rank 1, on b" in first["reason"]["message"]) == ("gpu_fault", True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("command", "code"),
    [(["cancel"], "cancelled"), (["requeue"], "requeued"), (["update"], "time_limit")],
)
def test_a_stop_reaches_every_rank(ada, command, code):
    script = "[ $STOKER_ATTEMPT = 1 ] || exit 0; trap 'echo saved; exit 1' TERM; "
    script += "echo up; sleep 600 & wait"
    job = ada.submit("-N2", script)
    said_by_all(ada, job, "up")
    assert "several nodes" in ada.stoker("pause", job, "--force", code=2).stderr
    limit = [f"--time={ada.job(job)['ran_s'] + 5:.0f}s"] if code == "time_limit" else []
    ada.stoker(command[0], job, *limit)
    ada.finished(job)
    assert (reason_code(ada.job(job)["history"][0]), ada.logs(job).count("saved")) == (code, 2)


@pytest.mark.thorough
def test_a_rank_whose_worker_was_away_at_the_cancel_is_stopped_when_it_returns(make_team):
    team = make_team(lost_after="2s")
    ada, (_, b) = team.user("ada"), [team.worker(name, "--address=127.0.0.1") for name in "ab"]
    job = ada.submit("-N2", "echo up $$; exec sleep 600")
    said_by_all(ada, job, "up")
    pid = int(ada.stoker("logs", job, "--rank=1").stdout.split()[1])
    b.kill()
    ada.stoker("cancel", job)
    assert (ada.finished(job)["state"], is_alive(pid)) == ("cancelled", True)
    b.start()
    until(lambda: not is_alive(pid), "the rank to be stopped")


ROTATION = """
echo sees $(find ck -mindepth 1 2>/dev/null | sort)
[ $NODE_RANK = 1 ] && rm -f ck/shard* || rm -rf ck/step*
mkdir -p ck
[ $NODE_RANK = 1 ] && touch ck/shard$STOKER_ATTEMPT
[ $NODE_RANK = 0 ] && mkdir ck/step$STOKER_ATTEMPT && touch ck/step$STOKER_ATTEMPT/w
touch {0}/saved$STOKER_ATTEMPT$NODE_RANK
until [ $(ls {0}/saved$STOKER_ATTEMPT? | wc -l) = 2 ]; do sleep 0.1; done
[ $STOKER_ATTEMPT = 4 -o $NODE_RANK = 0 ]
"""


@pytest.mark.thorough
def test_what_any_rank_deletes_is_gone_on_every_node_and_from_fetch(ada):
    (ada.work / "run.sh").write_text(ROTATION.format(ada.work))
    job = ada.submit("-N2", "--keep=ck", "--retries=3", "sh", "run.sh")
    assert ada.finished(job)["state"] == "succeeded"
    for n in (1, 2, 3):
        log = ada.stoker("logs", job, f"--attempt={n + 1}").stdout
        assert log.count(f"sees ck/shard{n} ck/step{n} ck/step{n}/w\n") == 2, log
        assert "restored 2 files" in log
    for folder in ("from-workers", "from-server"):
        ada.stoker("fetch", job, "--to", folder)
        assert sorted(os.listdir(ada.work / folder / "ck")) == ["shard4", "step4"]
        for worker in ada.workers.values():
            worker.kill()
    assert "all of its ranks kept" in ada.stoker("fetch", job, "--rank=1").stderr


@pytest.mark.thorough
def test_slips_in_a_label_or_a_rank_are_named(ada):
    for label in ("rak", "rack=b"):
        said = ada.stoker("submit", "-N2", "--within", label, "true", code=2).stderr
        assert f"No worker of its queue has the label {label!r}" in said
    ada.stoker("run", "-N3", "echo rank $NODE_RANK")
    ada.stoker("retry", 1, "-N2")
    ada.finished(1)
    assert ada.stoker("logs", 1, "--rank=2", "--attempt=1").stdout == "rank 2\n"
    assert "has 2 nodes" in ada.stoker("logs", 1, "--rank=3", code=2).stderr


SHARDS = """
mkdir -p out
echo sees $(cat out/* 2>/dev/null)
echo $STOKER_ATTEMPT.$NODE_RANK | tee out/shard$NODE_RANK >out/both
[ $STOKER_ATTEMPT != 1 ] || echo old >out/old$NODE_RANK
[ $STOKER_ATTEMPT$NODE_RANK != 20 ] || rm out/old*
touch {0}/saved$STOKER_ATTEMPT$NODE_RANK
until [ -e {0}/saved${{STOKER_ATTEMPT}}0 -a -e {0}/saved${{STOKER_ATTEMPT}}1 ]; do sleep 0.1; done
[ $STOKER_ATTEMPT = 3 -o $NODE_RANK = 0 ]
"""


@pytest.mark.thorough
def test_every_node_gets_what_every_rank_kept_and_fetch_brings_it_all(team, ada):
    (ada.work / "run.sh").write_text(SHARDS.format(ada.work))
    job = ada.submit("-N2", "--keep=out", "--retries=2", "sh", "run.sh")
    assert ada.finished(job)["state"] == "succeeded"
    second = ada.stoker("logs", job, "--attempt=2").stdout
    assert second.count("sees 1.0 old old 1.0 1.1\n") == 2
    assert ada.stoker("logs", job, "--attempt=3").stdout.count(" 2.0 2.1\n") == 2

    def fetched(folder, *flags):
        ada.stoker("fetch", job, "--to", folder, *flags)
        return [ada.lines(f"{folder}/out/{name}")[0] for name in ("both", "shard0", "shard1")]

    assert fetched("all") == ["3.0", "3.0", "3.1"]
    assert fetched("one", "--rank=1") == ["3.1", "2.0", "3.1"]
    for worker in ada.workers.values():
        worker.kill()
    assert fetched("kept") == ["3.0", "3.0", "3.1"]
    assert ada.lines("kept/out/old0") == []


@pytest.mark.thorough
def test_enter_reaches_each_rank_and_usage_is_by_rank_and_in_total(ada, visit):
    gate, rigs = ada.gate(), [worker.box.rig for worker in ada.workers.values()]
    uses = [
        " ".join(rig.use_gpu(util=u, until=gate.path))
        for rig, u in zip(rigs, (90, 90, 0), strict=True)
    ]
    cases = "".join(f"{name}) {use};; " for name, use in zip("abc", uses, strict=True))
    job = ada.submit("-N3", f"echo from $WORKER; case $WORKER in {cases}esac")
    until(lambda: "rank 2 (c) left its GPUs idle" in str(ada.job(job)["advice"]))
    assert ada.stoker("enter", job, "--rank=1", "--", "echo $NODE_RANK $WORKER").stdout == "1 b\n"
    until(lambda: ada.job(job)["load"]["gpu_util"] == 60)
    assert [node["load"]["gpu_util"] for node in ada.job(job)["nodes"]] == [90, 90, 0]
    series = ada.api.get("/history/job", subject=job, period="all")["series"]
    present = {one["name"]: one["present"] for one in series}
    assert (present["gpu_util"], present["gpu_util@2"]) == (60, 0)
    assert [row["id"] for row in ada.json("ps")] == [job]

    page = visit(ada, f"/jobs/{job}")
    expect(page.get_by_role("region", name="Output")).to_contain_text("[2] from c")
    page.get_by_role("link", name="Rank 1", exact=True).click()
    expect(page.get_by_role("region", name="Output")).not_to_contain_text("from c")
    expect(page.get_by_role("region", name="Output")).to_contain_text("from b")
    gate.open()
    ran_s = ada.finished(job)["ran_s"]
    [row] = ada.json("usage", "--by=job")
    assert (row["nodes"], row["gpu_hours_held"]) == (3, pytest.approx(3 * ran_s / 3600, rel=0.01))


TASKS = """
import os, stoker

@stoker.task(nodes=2, gpus=0)
def rank(fail):
    if fail and os.environ["NODE_RANK"] == "1":
        raise KeyError("on rank 1")
    return os.environ["STOKER_NODE_RANK"], os.environ["STOKER_NODE_COUNT"]

print(rank.submit(False).result())
try:
    rank.submit(True).result()
except KeyError as error:
    print(error)
"""


def test_a_task_gives_rank_0s_result_or_the_exception_of_the_rank_that_failed(ada):
    said, _ = ada.start(ada.script(TASKS)).communicate()
    assert said == "('0', '2')\n'on rank 1'\n"


@pytest.mark.thorough
def test_a_local_pool_starts_from_nothing(team):
    ada, pool = team.user("ada"), team.admin.work / "pool.toml"
    pool.write_text(
        'name = "p"\nprovider = "local"\nmax_machines = 2\nidle_limit = "1s"\nhourly_price = 36.0\n'
    )
    team.admin.stoker("pool", "create", pool)
    said = ada.stoker("run", "-N2", "echo $STOKER_HOSTS")
    assert sorted(said.stdout.splitlines()) == [f"[{n}] 127.0.0.1,127.0.0.1" for n in range(2)]
    assert "waits for 2 machines of the pool p" in said.stderr
    job = ada.job(1)
    assert job["cost"] == pytest.approx(sum(node["cost"] for node in job["nodes"]), abs=1e-5)
    until(lambda: not ada.json("workers"), "the machines to be given back")
