"""Choosing jobs and changing them, and the options for when and where a job runs."""

import json
import os
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

import stoker
from tests.support.box import reason_code, until
from tests.support.browser import accessibility_faults, button, card
from tests.support.components import torch_program

# It saves when warned and runs on, so each attempt loses the steps since. No step may count twice.
TRAINER = """
import os, signal, time, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
data = torch.utils.data.TensorDataset(x := torch.randn(4000, 4), x.sum(1, keepdim=True))
step, warnings = 0, []
signal.signal(signal.SIGUSR1, lambda *_: (warnings.append(1), print("warned", os.getpid() == main)))
main, attempt = os.getpid(), int(os.environ["STOKER_ATTEMPT"])
if os.path.exists("state.pt"):
    step, weights, momentum = torch.load("state.pt")
    model.load_state_dict(weights), optimiser.load_state_dict(momentum)
print("from", step, "on", os.environ["WORKER"])
rest = range(step * 10, len(data))
for inputs, targets in torch.utils.data.DataLoader(data, 10, sampler=rest, num_workers=2):
    optimiser.zero_grad()
    (loss := (model(inputs) - targets).square().mean()).backward()
    optimiser.step()
    step += 1
    if "STOKER_DEADLINE" in os.environ and attempt < 4 and step >= attempt * 50:
        time.sleep(0.3)  # so that the limit comes first
    if warnings and warnings.pop():
        torch.save((step, model.state_dict(), optimiser.state_dict()), "state.pt")
print("loss", step, loss.item().hex())
"""
RANKS = """
import os, signal, time
import torch.distributed as dist
warnings = []
signal.signal(signal.SIGUSR1, lambda *_: warnings.append(1))
dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()  # which is in torchrun's process
print("ready")
while not warnings:
    time.sleep(0.01)
store.set(os.environ["RANK"], "saving")
store.wait(["0", "1"])
time.sleep(3 * (os.environ["RANK"] == "0"))
print("saved")
raise SystemExit(3)
"""


@pytest.fixture
def ada(lab):
    yield lab.ada
    lab.ada.finished(*lab.ada.json("cancel", "--all")["ids"])


def events(box, job):
    return [event["text"] for event in box.job(job)["events"]]


def test_a_waiting_job_is_changed_and_runs_as_changed(ada):
    job = ada.submit(
        "--hold", "--env=A=1", "--env=B=2", "echo $A $B ${C-none} $CUDA_VISIBLE_DEVICES"
    )
    later = ada.submit("--hold", "true")
    ada.stoker("update", job, "-G2", "--time=2h", "-J", "renamed", "--priority", -3, "--env=B=x")
    ada.stoker("update", job, "--after", later, "--env=C=y", "--unset-env=A", "--time", "+30m")
    ada.stoker("release", job)
    waiting = ada.waits_for(job, "dependency")
    assert (waiting["name"], waiting["priority"]) == ("renamed", -3)
    assert events(ada, job)[:2] == [
        "changed priority 0 to -3, the value of B, gpus 1 to 2, name echo to renamed, "
        "time limit none to 2h",
        f"changed after none to {later}, the value of C and A, time limit 2h to 2h30m",
    ]
    assert "for ever" in ada.stoker("update", later, "--after", job, code=2).stderr
    ada.stoker("update", job, "--after=none")
    ada.finished(job)
    assert ada.logs(job) == "x y 0,1\n"
    assert [one["id"] for one in ada.api.get("/jobs/search", text="renamed")["jobs"]] == [job]


def test_a_refused_change_changes_nothing(lab, ada):
    waiting, running = ada.submit("--hold", "true"), ada.submit("--time=1h", "sleep 600")
    ada.reach(running, "running")
    before = [(ada.job(job)["request"], events(ada, job)) for job in (waiting, running)]
    for flags, cause in (
        (["-G2"], f"Job {running} has started"),
        (["--time=+1h"], "no time limit to add to"),
        (["--time=0.001s", "-J", "x"], "has already run for"),
        (["--priority=1"], "Only an administrator"),
        (["--env=CUDA_VISIBLE_DEVICES=1"], "Stoker sets"),
        (["--time=soon"], "is not a duration"),
        ([], "Say what to change"),
    ):
        assert cause in ada.stoker("update", waiting, running, *flags, code=2).stderr
    assert "never start" in ada.stoker("update", waiting, "-G9", code=2).stderr
    assert "is ada's" in lab.bo.stoker("update", waiting, "-J", "mine", code=2).stderr
    assert [(ada.job(job)["request"], events(ada, job)) for job in (waiting, running)] == before


@pytest.mark.thorough
def test_a_running_jobs_limits_move_and_outlast_a_restart(box):
    flags = ("-G1", "--time=8s", "--idle-limit=8s")
    extended, cut, idle = (box.submit(*more, "sleep 600") for more in (flags, ["-G0"], ["-G1"]))
    box.reach(extended, "running")
    box.stoker("update", extended, "--time=+1h", "--idle-limit=none")
    box.stoker("daemon", "restart")
    box.stoker("update", idle, "--idle-limit=1s")
    until(lambda: box.job(extended)["ran_s"] > 10)
    limit = f"{box.job(cut)['ran_s'] + 5:.0f}s"
    box.stoker("update", cut, f"--time={limit}")
    assert [reason_code(job) for job in box.finished(cut, idle)] == ["time_limit", "idle_gpu"]
    assert limit in box.stoker("why", cut).stdout
    assert box.job(extended)["state"] == "running"


def test_retry_and_like_run_the_same_code_with_changes(ada):
    (ada.work / "code").write_text("first\n")
    job = ada.submit("--env=A=1", "--cpus=2", "-J", "mine", 'cat code; echo $A; [ "$A" = 2 ]')
    ada.finished(job)
    (ada.work / "code").write_text("edited\n")
    ada.stoker("retry", job, "--env=A=2", "--name=again")
    assert (ada.finished(job)["state"], ada.logs(job)) == ("succeeded", "first\n1\nfirst\n2\n")
    assert "retried, and changed the value of A, name mine to again" in events(ada, job)

    copy = ada.finished(ada.submit("--like", job, "--memory=1G"))
    assert (copy["name"], copy["request"]["cpus"], ada.logs(copy["id"])) == (
        "again",
        2,
        "first\n2\n",
    )
    assert "Sends" not in ada.stoker("submit", "--like", job, "--dry-run").stdout
    assert ada.stoker("run", "--like", job, "--env=B=3", "echo $A $B").stdout == "2 3\n"


def test_selectors_mean_ones_own_jobs(lab, ada):
    def chosen(box, *arguments):
        return box.json(*arguments)["ids"]

    swept = ada.stoker("submit", "--hold", "--sweep=lr=1,2", "-J", "lr-{lr}", "exit {lr}").stdout
    first, second = map(int, swept.split())
    other, bos = (
        ada.submit("--hold", "-J", "other", "true"),
        lab.bo.submit("--hold", "-Jlr-1", "true"),
    )
    assert {job["id"] for job in ada.json("ps", "--name=lr-1")} == {first, bos}
    assert chosen(ada, "cancel", "--name=nothing*") == []
    assert chosen(ada, "cancel", other, "--name=lr-*") == []
    ada.stoker("cancel", "--user=bo", code=2)
    assert chosen(ada, "release", "--name=lr-?") == [first, second]
    assert ada.stoker("wait", "--name=lr-*", code=1).stderr.count("exited with code") == 2
    failed = ada.json("ps", "--state=failed", "--name=lr-[2-9]", "--user=ada")
    assert [job["id"] for job in failed] == [second]
    assert chosen(ada, "retry", "--name=lr-2", "--begin=+1h") == [second]
    assert chosen(ada, "update", "--name=lr-*", "--time=1m") == [second]
    assert chosen(ada, "hold", "--all") == [second]
    assert chosen(lab.admin, "cancel", "--all") == []
    assert chosen(lab.admin, "cancel", "--user=bo", "--state=held") == [bos]
    assert "not a state" in ada.stoker("ps", "--state=done", code=2).stderr


def test_a_cancel_of_more_than_a_page_fails_no_job_for_want_of_another(ada):
    first = ada.submit("--hold", "true")
    second = ada.submit("--after", first, "true")
    in_pages_of_one = ada.script(
        "from stoker.model import limits; limits.MAX_JOBS_AT_ONCE = 1\n"
        "from stoker.cli.main import main; main()"
    )
    said = ada.start([*in_pages_of_one, "cancel", "--all"]).communicate()[1]
    assert said == f"Cancelled jobs {first} and {second}.\n"
    assert [reason_code(job) for job in ada.finished(first, second)] == ["cancelled"] * 2


def test_several_ids_and_tails(ada):
    one = ada.submit(
        "--retries=1", "--keep=out", "echo $STOKER_ATTEMPT >out; seq 3; printf end; false"
    )
    two = ada.submit("--keep=out", "echo b | tee out")
    ada.finished(one, two)
    tails = [ada.stoker("logs", one, "--tail", n).stdout for n in (0, 1, 2, 5, 99)]
    assert tails == ["", "end", "3\nend", "end1\n2\n3\nend", "1\n2\n3\nend" * 2]
    both = ada.stoker("logs", one, two, "-n1").stdout
    assert both == f"==> job {one} <==\nend\n==> job {two} <==\nb\n"
    followed = ada.stoker("logs", "-f", one, two, "-n1").stdout
    assert sorted(followed.splitlines()) == sorted([f"[{one}] end", f"[{two}] b"])
    assert [part["id"] for part in ada.json("logs", one, two)] == [one, one, two]
    assert [job["id"] for job in ada.json("show", two, one)] == [two, one]
    ada.stoker("fetch", one, two, "--to", ada.work.parent / "got")
    got = sorted(path.read_text() for path in ada.work.parent.glob("got/job-*/out"))
    assert got == ["2\n", "b\n"]


def test_errors_are_json_when_json_is_asked_for(ada):
    for arguments, code in (
        (["show", 10**8, "--json"], "not_found"),
        (["ps", "--json", "--nonesuch"], "refused"),
        (["submit", "-G", "x", "--json", "true"], "refused"),
        (["submit", "--json", "-q", "nonesuch", "true"], "not_found"),
    ):
        done = ada.stoker(*arguments, code=2)
        error = json.loads(done.stderr)
        assert (done.stdout, error["code"], error.keys()) == ("", code, {"code", "message"})
    assert ada.stoker("submit", "-Gx", "echo", "--json", code=2).stderr.startswith("stoker: ")


def test_a_job_begins_no_sooner_than_asked_in_its_submitters_zone(box):
    zone = "Pacific/Auckland"
    job = box.submit("--begin=22:00", "true", env={"TZ": zone})
    begin_at = box.waits_for(job, "begin")["request"]["begin_at"]
    assert f"{datetime.fromtimestamp(begin_at, ZoneInfo(zone)):%H:%M}" == "22:00"
    assert " 22:00:00 NZ" in box.stoker("ps", env={"TZ": zone}).stdout

    soon = box.submit("--begin=+3s", "date +%s.%N")
    box.stoker("daemon", "restart")
    assert box.finished(soon)["request"]["begin_at"] <= float(box.logs(soon))
    box.stoker("update", job, "--begin=now")
    assert box.finished(job)["state"] == "succeeded"


@pytest.mark.thorough
def test_output_goes_to_a_file_too_in_the_folder_asked_for(shared_box):
    box, folder = shared_box, shared_box.work / "else where"
    folder.mkdir()
    box.stoker("secret", "set", "KEY", input="hunter22")
    flags = (
        "--chdir",
        folder.name,
        "-o",
        "logs/%x-%a.%%",
        "-J",
        "a/b",
        "--secret=KEY",
        "--retries=1",
    )
    box.finished(*box.submit_array(2, *flags, "echo $PWD $KEY; echo oh >&2; false"))
    written = {path.name: path.read_text() for path in folder.glob("logs/*")}
    assert written == dict.fromkeys(["a_b-1.%", "a_b-2.%"], f"{folder} ***\noh\n" * 2)

    for word in ("old", "new"):
        box.stoker("run", "-o", "out", "echo", word)
    assert box.lines("out") == ["new"]
    box.finished(*box.submit_array(3, "-o", "all", "echo $STOKER_ARRAY_INDEX"))
    assert sorted(box.lines("all")) == ["1", "2", "3"]
    assert "gets no more output" in box.stoker("run", "-o", "/dev/full", "echo", "x").stderr
    for path, cause in (("out/x", "cannot be written"), ("/dev/stdout", "its own output")):
        assert cause in box.stoker("run", "-o", path, "true", code=1).stderr
    assert "%z stands for nothing" in box.stoker("run", "-o", "%z", "true", code=2).stderr
    assert "not a folder" in box.stoker("run", "--chdir=nowhere", "true", code=2).stderr


def test_only_a_handler_is_warned_and_only_a_time_limit_is_continued(shared_box):
    box = shared_box
    flags = ("-G0", "--time=1h", "--signal=USR1@59m57s", "--continue=1")
    (box.work / "work.sh").write_text(
        'trap "echo warned; exit $1" USR1; while sleep .1; do :; done'
    )
    saver, done = (box.submit(*flags, f"trap : EXIT; sh work.sh {code}; exit") for code in (3, 0))
    failure = box.submit(*flags, "echo $STOKER_DEADLINE; false")
    deaf = box.submit("-G0", "--time=2s", "--signal=USR1@1s", "--continue=2", "sleep 600")
    ended = [(reason_code(j), j["attempts"]) for j in box.finished(saver, done, failure, deaf)]
    assert ended == [("time_limit", 2), (None, 1), ("exit_code", 1), ("time_limit", 3)]
    assert box.logs(saver).count("sending SIGUSR1.\nwarned") == 2
    assert "code 3 once warned" in (why := box.stoker("why", saver).stdout)
    assert "--continue 1 is used up" in why
    assert "so it has finished" in box.logs(done)
    assert "none of its processes handles SIGUSR1" in box.logs(deaf)
    assert 3500 < int(box.logs(failure)) - time.time() <= 3600
    for flag in ("--signal=USR1@5m", "--continue=1"):
        assert "needs a --time" in box.stoker("submit", flag, "true", code=2).stderr


@pytest.mark.thorough
def test_under_torchrun_a_slow_rank_saves_after_another_has_exited_at_the_warning(box):
    (box.work / "ranks.py").write_text(RANKS)
    flags = ("-G0", "--time=2h", "--signal=USR1@1h", "--env=GLOO_SOCKET_IFNAME=lo")
    job = box.submit(*flags, torch_program("torchrun"), "--nproc-per-node=2", "ranks.py")
    until(lambda: box.logs(job).count("ready") == 2)
    box.stoker("update", job, "--time=1h1s")
    assert (reason_code(box.finished(job)), box.logs(job).count("saved")) == ("time_limit", 2)


@pytest.mark.thorough
def test_a_run_in_four_pieces_on_two_workers_ends_with_the_loss_of_an_unbroken_one(team):
    ada, python = team.user("ada"), torch_program("python")
    team.worker("a")
    (ada.work / "train.py").write_text(TRAINER)
    whole = ada.finished(ada.submit(python, "train.py"))
    limit = f"--time={round(2 * whole['ran_s']) + 10}s"
    job = ada.submit(
        limit, "--signal=USR1@4s", "--continue=5", "--keep=state.pt", python, "train.py"
    )
    until(lambda: "from" in ada.stoker("logs", job, "--attempt=2", code=None).stdout)
    team.worker("b")
    team.admin.stoker("drain", "a")
    until(lambda: ada.job(job)["attempts"] >= 3)
    pieces, lines = ada.finished(job), ada.logs(job).splitlines()

    reasons = [reason_code(attempt) for attempt in ada.job(job)["history"]]
    assert (pieces["state"], reasons) == ("succeeded", ["time_limit"] * 3 + [None])
    starts = [line.split() for line in lines if line.startswith("from")]
    assert [words[3] for words in starts] == ["a", "a", "b", "b"]
    assert sorted({int(words[1]) for words in starts}) == [int(words[1]) for words in starts]
    assert [line for line in lines if line.startswith("warned")] == ["warned True"] * 3
    assert lines[-1] == ada.logs(whole["id"]).splitlines()[-1]


def test_ps_tells_how_many_gpus_from_which(ada):
    job = ada.submit("sleep 600")
    ada.reach(job, "running")
    heads, row = (line.split() for line in ada.stoker("ps").stdout.splitlines())
    assert (row[heads.index("GPUS")], row[heads.index("ON")]) == ("1", "a:gpu0")


def test_from_python(lab, ada, monkeypatch):
    monkeypatch.chdir(ada.work)
    client = stoker.Client(lab.url, ada.token)
    job = client.submit("seq 3; exit $CODE", hold=True, time="1h", env={"CODE": 1}, name="py-a")
    assert [job.update(time="+1h", cpus=2), job.update(cpus=2), job.update(cpus=None)] == [1, 0, 1]
    assert [one["id"] for one in client.jobs(name="py-*", state="held")] == [job.id]
    job.release()
    assert job.wait()["request"]["time_limit_s"] == 7200
    job.retry(env={"CODE": 0})
    assert client.submit(like=job, continue_=1).wait()["exit_code"] == job.wait()["exit_code"] == 0
    assert job.logs(tail=1) == "3\n"


@pytest.mark.thorough
def test_the_jobs_page_edits_it_and_shows_each_change(lab, ada, visit):
    job = ada.submit("--hold", "--time=1h", "sleep 600")
    page = visit(ada, f"/jobs/{job}")
    button(page, "Edit").click()
    page.get_by_label("GPUs").fill("9")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("could never start")
    assert accessibility_faults(page) == []
    ada.stoker("update", job, "-J", "meanwhile")
    page.get_by_label("GPUs").fill("2")
    button(page, "Save").click()
    expect(card(page, "Events")).to_contain_text("changed gpus 1 to 2")

    button(page, "Release").click()
    expect(card(page, "Processes")).to_contain_text("sleep 600")
    button(page, "Edit").click()
    expect(page.get_by_label("VRAM on each")).to_have_count(0)
    page.get_by_label("Time limit").fill("+30m")
    button(page, "Save").click()
    expect(card(page, "Events")).to_contain_text("changed time limit 1h to 1h30m")
    assert ada.job(job)["name"] == "meanwhile"
    others = visit(lab.bo, f"/jobs/{job}")
    expect(card(others, "Events")).to_be_visible()
    expect(button(others, "Edit").or_(card(others, "Processes"))).to_have_count(0)


@pytest.mark.thorough
def test_install_puts_one_line_in_the_crontab_and_uninstall_takes_only_that(make_box, tmp_path):
    """The real cron and systemd are in the guest's tests."""
    box, table = make_box(home=tmp_path / "my 100% home"), tmp_path / "table"
    (crontab := box.work / "crontab").write_text(
        f"#!/bin/sh\n[ $1 = - ] && exec cat >{table}\ncat {table}"
    )
    crontab.chmod(0o755)
    table.write_text("0 3 * * * backup\n")
    box.env |= {"PATH": f"{box.work}:{os.environ['PATH']}", "HOME": str(box.work)}
    assert [box.json("daemon", "install")["at_boot"] for _ in range(2)] == ["cron"] * 2
    mine, line = table.read_text().splitlines()
    box.stoker("daemon", "stop")
    box.start(
        [
            "env",
            "-i",
            f"TEST_BOX={box.env['TEST_BOX']}",
            "sh",
            "-c",
            line.removeprefix("@reboot").replace("\\%", "%"),
        ]
    ).wait()
    assert len(box.api.get("/gpus")) == 2
    assert box.json("daemon", "uninstall")["at_boot"] is None
    assert table.read_text() == f"{mine}\n" == "0 3 * * * backup\n"
