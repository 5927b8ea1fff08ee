"""Pools of real worker processes, and their files."""

import signal
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from stoker.cli.describe import seconds_since_epoch
from tests.support.box import kill_all, reason_code, until
from tests.support.browser import accessibility_faults, button, card
from tests.support.terminal import Terminal

CLEARML = """
hyper_params:
  git_user: ada
  git_pass: git-secret
  cloud_credentials_key: AKIA
  cloud_credentials_secret: cloud-secret
  cloud_credentials_region: eu-west-1
  default_docker_image: nvidia/cuda:12 --ipc=host
  max_idle_time_min: 15
  polling_interval_time_min: 5
  tags: team=vision, env=dev
configurations:
  extra_clearml_conf: sdk.x=1
  extra_vm_bash_script: echo hello
  queues:
    default: [[GPU_Small, 3]]
  resource_configurations:
    GPU_Small:
      {instance_type: g5.xlarge, is_spot: true, availability_zone: eu-west-1b, ebs_volume_size: 200}
"""


def make_pool(box, verb="create", tables="", code=0, **settings):
    keys = {"name": "p", "provider": "local", "max_machines": 3, "idle_limit": "1s"} | settings
    (box.work / "pool.toml").write_text("".join(f"{k} = {v!r}\n" for k, v in keys.items()) + tables)
    return box.stoker("pool", verb, "pool.toml", code=code)


def machines(box):
    return box.api.get("/pools/p")["machines"]


def pilots(box):
    found = []
    for process in box.processes():
        with suppress(psutil.Error):
            found += [process] * ("class Pilot" in str(process.cmdline()))
    return found


@pytest.fixture
def admin(team):
    return team.admin


def test_a_burst_goes_from_no_machine_to_the_limit_and_back_and_the_ledger_matches(admin, tmp_path):
    script = f"echo $PPID $(date +%s.%N) >>{tmp_path}/born"
    said = make_pool(
        admin,
        gpus=2,
        hourly_price=3600,
        startup_script=script,
        tables='[storage]\nKEY = "bucket-key"',
    ).stdout
    assert "at most $10,800.00 an hour" in said
    admin.stoker("project", "create", "vision", f"users={admin.json('whoami')['name']}")
    gate = admin.gate()
    jobs = admin.submit_array(14, f"{gate.shell}; echo $KEY ${{#KEY}}; echo $STOKER_JOB_ID >result")
    admin.waits_for(jobs[-1], "pool_limit")
    until(lambda: sum(len(one["jobs"]) for one in machines(admin)) == 6)
    assert [worker["pool"] for worker in admin.json("workers")] == ["p"] * 3
    gate.open()
    admin.stoker("wait", *jobs)
    until(lambda: not machines(admin))
    assert (pilots(admin), admin.json("workers"), admin.json("token", "list")) == ([], [], [])

    ledger = admin.api.get("/pools/p/ledger")
    spans = [
        [seconds_since_epoch(one[f"{edge}_at"]) for edge in ("launched", "ended")] for one in ledger
    ]
    born = [float(line.split()[1]) for line in (tmp_path / "born").read_text().splitlines()]
    assert len(ledger) == len(born) == 3
    for lease, (start, end) in zip(ledger, spans, strict=True):
        own = [job for job in admin.finished(*jobs) if job["worker"] == lease["id"]]
        assert start < max(born) < max(seconds_since_epoch(job["ended_at"]) for job in own) < end
        assert lease["cost"] == pytest.approx(end - start, abs=0.01)
    [by_pool], [by_user] = admin.json("usage", "--by", "pool"), admin.json("usage")
    assert (
        by_pool["cost"]
        == pytest.approx(admin.json("pool", "show", "p")["spent"])
        == sum(one["cost"] for one in ledger)
    )
    assert (
        0
        < by_user["cost"]
        == pytest.approx(sum(job["cost"] for job in admin.finished(*jobs)), abs=0.01)
    )
    [by_project] = admin.json("usage", "--by", "project")
    assert (by_project["project"], by_project["cost"]) == ("vision", by_user["cost"])
    assert admin.logs(jobs[0]) == "*** 10\n"
    admin.stoker("fetch", jobs[0], "--to", ".")
    assert admin.lines("result") == ["1"]
    console = admin.stoker("pool", "logs", "p").stdout
    assert [console.count(words) for words in ("for job", "it has been idle", "is gone")] == [
        3,
        3,
        3,
    ]


@pytest.mark.thorough
def test_every_line_of_a_cancelled_job_is_there_once_after_its_machine_has_gone(make_team):
    admin = make_team("--tls").admin
    make_pool(admin, idle_limit="0s")
    job = admin.submit("trap 'seq 1001 300000; exit' TERM; seq 1000; sleep 600 & wait")
    until(lambda: "1000" in admin.logs(job))
    admin.stoker("cancel", job)
    until(lambda: not machines(admin))
    is_whole = admin.logs(job).split() == list(map(str, range(1, 300_001)))
    assert is_whole


@pytest.mark.thorough
def test_with_the_server_gone_the_job_finishes_and_the_machine_ends_itself(team, admin):
    make_pool(admin)
    gate, done = admin.gate(), admin.work / "done"
    admin.reach(admin.submit(f"{gate.shell}; touch {done}"), "running")
    team.server.kill()
    gate.open()
    until(done.exists)
    until(lambda: not admin.processes(), "the machine to end itself")


@pytest.mark.parametrize("server_is_up", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_work_is_stopped_gracefully_within_the_budget(team, admin, server_is_up):
    make_pool(admin, hourly_price=3600, budget=30, max_machines=1)
    saved = admin.work / "saved"
    job = admin.submit(f"trap 'touch {saved}; exit' TERM; echo up; sleep 600 & wait")
    until(lambda: admin.logs(job))
    if not server_is_up:
        team.server.kill()
    until(lambda: saved.exists() and not pilots(admin))
    if not server_is_up:
        team.server.start()
        team.server.wait_to_say("Listening")

    until(lambda: not machines(admin))
    assert reason_code(admin.waits_for(job, "budget")["history"][0]) == "budget"
    assert 24 < admin.json("pool", "show", "p")["spent"] <= 30
    assert "is spent" in admin.stoker("pool", "logs", "p").stdout


@pytest.mark.thorough
def test_a_notice_a_dead_machine_and_a_delete_each_requeue_the_job(make_team):
    admin = make_team(lost_after="2s").admin
    make_pool(admin)
    job = admin.submit("echo up; sleep 600")

    def pilot_of(attempt):
        until(lambda: admin.logs(job).count("up") == attempt and len(pilots(admin)) == 1)
        return pilots(admin)[0]

    pilot_of(1).send_signal(signal.SIGTERM)
    pilot = pilot_of(2)
    kill_all([pilot.pid, *(child.pid for child in pilot.children(recursive=True))])
    pilot_of(3)
    assert "Deleted" in admin.stoker("pool", "delete", "p").stderr
    history = admin.reach(job, "queued")["history"]
    assert (list(map(reason_code, history)), pilots(admin)) == (["worker_lost"] * 3, [])


@pytest.mark.thorough
def test_a_failed_start_is_in_the_console_with_its_output_and_on_the_job(admin):
    make_pool(admin, startup_script="echo no such mirror; false")
    job = admin.waits_for(admin.submit("true"), "pool_error")
    until(lambda: "no such mirror" in admin.stoker("pool", "logs", "p").stdout)
    assert "debug" not in admin.stoker("pool", "logs", "p").stdout
    admin.stoker("pool", "logs", "p", "--level=debug")
    until(lambda: "The provider lists" in admin.stoker("pool", "logs", "p").stdout)
    make_pool(admin, "update")
    admin.stoker("wait", job["id"])


@pytest.mark.thorough
def test_the_personal_daemon_can_have_a_pool_and_keeps_its_own_jobs_at_home(make_box):
    box = make_box(gpus=None)
    at_home = box.submit("--hold", "pwd")
    make_pool(box, gpus=2)
    (box.work / "code").write_text("travelled")
    assert box.stoker("run", "-G2", "cat code").stdout == "travelled"
    box.stoker("release", at_home)
    box.stoker("wait", at_home)
    assert box.logs(at_home) == f"{box.work}\n"
    box.stoker("pool", "delete", "p")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_machine": 2}, "max_machine is not a setting (did you mean max_machines?)"),
        ({"idle_limit": 5}, "idle_limit: '5' has no unit"),
        ({"budget": -1}, "budget: Input should be greater"),
        ({"min_machines": 9}, "min_machines is above max_machines"),
        ({"provider": "gcp"}, "There are: ec2, kubernetes, local, ray, slurm"),
        ({"queue": "absent"}, "no queue named 'absent'"),
        ({"name": "A b"}, "name takes up to 40"),
        ({"tables": "[local]\nregion = 1"}, "local.region is not a setting"),
        ({"tables": "[worker]\nlog_limt = '1G'"}, "Did you mean log_limit?"),
        ({"tables": "= ="}, "not valid TOML"),
        ({"provider": "ec2"}, "ec2.region is missing"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_created(lab, settings, cause):
    assert cause in make_pool(lab.admin, code=2, **settings).stderr
    assert lab.admin.json("pool", "list") == []


def test_an_export_has_no_secret_and_makes_the_same_pool_again(lab):
    admin = lab.admin
    make_pool(
        admin,
        memory="1.5G",
        idle_limit="90s",
        budget=5,
        tables='[git]\npassword = "git-secret"\n[labels]\nrack = 1',
    )
    exported = admin.stoker("pool", "export", "p")
    assert ("git-secret" in exported.stdout, "git.password" in exported.stderr) == (False, True)
    assert not [
        p for p in Path(admin.home.root).glob("stoker.db*") if b"git-secret" in p.read_bytes()
    ]
    (admin.work / "again.toml").write_text(exported.stdout)
    admin.stoker("pool", "update", "again.toml")
    shown = admin.json("pool", "show", "p")
    assert (shown["settings"], shown["secrets"]) == (
        tomllib.loads(exported.stdout),
        ["git.password"],
    )
    assert (shown["memory"], shown["idle_limit"], shown["status"]) == ("1536M", "90s", "active")
    make_pool(admin, "update", tables="[git]")
    assert admin.json("pool", "show", "p")["secrets"] == []
    assert "The pool p serves" in admin.stoker("queue", "delete", "default", code=2).stderr
    admin.stoker("pool", "delete", "p")


def test_clearmls_file_is_translated_with_a_list_of_what_has_no_counterpart(lab):
    assert lab.admin.api.request("POST", "/pools/import", {"text": CLEARML}) == {
        "pools": [
            {
                "name": "gpu-small",
                "provider": "ec2",
                "queue": "default",
                "max_machines": 3,
                "gpus": 1,
                "spot": True,
                "disk": "200G",
                "idle_limit": "15m",
                "image": "nvidia/cuda:12",
                "startup_script": "set +e\necho hello\ntrue\n",
                "git": {"user": "ada", "password": "git-secret"},
                "credentials": {"access_key_id": "AKIA", "secret_access_key": "cloud-secret"},
                "ec2": {
                    "region": "eu-west-1",
                    "instance_type": "g5.xlarge",
                    "zones": ["eu-west-1b"],
                    "tags": {"team": "vision", "env": "dev"},
                },
            }
        ],
        "left_out": [
            "extra_clearml_conf",
            "polling_interval_time_min",
            "the arguments in default_docker_image",
        ],
    }


@pytest.mark.thorough
def test_a_pool_is_made_from_a_file_watched_edited_and_deleted_in_the_dashboard(team, admin, visit):
    page, file = visit(admin, "/pools"), admin.work / "pool.toml"
    file.write_text(
        'name = "p"\nprovider = "local"\ngpus = 2\nhourly_price = 360\nbudget = "$50"\n'
        '[labels]\nrack = "1"\n[git]\npassword = "git-secret"\nhost = "git.example"'
    )
    button(page, "New pool").click()
    page.get_by_label("Fill from").set_input_files(file)
    expect(page.get_by_label("GPUs on each")).to_have_value("2")
    button(page, "Check").click()
    expect(page.get_by_role("alert")).to_contain_text("“Budget per cycle")
    page.get_by_label("Budget").fill("50")
    page.get_by_label("Idle limit").fill("soon")
    button(page, "Check").click()
    expect(page.get_by_role("alert")).to_contain_text("“Idle limit”")
    page.get_by_label("Idle limit").fill("1h")
    page.get_by_label("Worker settings").fill("log_limit = 1G")
    button(page, "Check").click()
    expect(page.locator("dialog")).to_contain_text("at most $360.00 an hour, and $50.00")
    button(page, "Save").dispatch_event("click", {"detail": 2})  # the rest of a double click
    assert (accessibility_faults(page), admin.json("pool", "list")) == ([], [])
    button(page, "Save").click()

    expect(card(page, "p")).to_contain_text("available")
    job = admin.submit("true")
    expect(card(page, "Machines now")).to_contain_text("running")
    expect(card(page, "Console")).to_contain_text(f"for job {job}")
    expect(card(page, "Cost this billing cycle")).to_contain_text("$360.00 an hour")
    button(page, "Show debug lines").click()
    expect(card(page, "Console")).to_contain_text("The provider lists 1 machine")
    expect(card(page, "Machines over time").locator("canvas")).to_be_visible()
    assert accessibility_faults(page) == []
    button(page, "Embed Machines over time").click()
    framed = page.get_by_label("Embed code").input_value().split('src="')[1].split('"')[0]
    reader = visit(team.user("ada"), "/pools")
    expect(card(reader, "Machines now")).to_be_visible()
    assert (card(reader, "Console").count(), button(reader, "Edit").count()) == (0, 0)
    reader.goto(framed)
    expect(reader.locator("canvas")).to_be_visible()

    button(page, "Close").click()
    button(page, "Edit").click()
    page.get_by_label("Most machines").fill("4")
    page.get_by_label("Git password").fill("rotated")
    button(page, "Check").click()
    button(page, "Save").click()
    expect(card(page, "All pools")).to_contain_text("1 of 4")
    shown = admin.json("pool", "show", "p")
    assert [shown[key] for key in ("labels", "worker", "secrets", "idle_limit")] == [
        {"rack": "1"},
        {"log_limit": "1G"},
        ["git.host", "git.password"],
        "60m",
    ]
    button(page, "Delete").click()
    button(page.locator("dialog"), "Delete").click()
    expect(page.get_by_text("There is no pool.")).to_be_visible()
    assert pilots(admin) == []


@pytest.mark.thorough
def test_a_job_on_a_pools_machine_has_a_terminal_and_can_be_entered(team, admin):
    make_pool(admin, gpus=1, max_machines=1)
    ada = team.user("ada")
    terminal = Terminal(ada, "run", "--pty", "echo up; read line; echo got $line")
    terminal.wait_for("Ctrl-]")
    assert ada.stoker("enter", 1, "echo $STOKER_JOB_ID").stdout == "1\n"
    terminal.run("it", "got it")
    assert terminal.exit_code() == 0


@pytest.mark.thorough
def test_a_pools_machine_has_its_mounts_and_leaves_inputs_and_metrics(team, admin, tmp_path):
    (tmp_path / "point").write_text('{"loss": 2}')
    make_pool(admin, gpus=1, max_machines=1, tables=f"[worker]\nmount_paths = '{tmp_path}'")
    ada = team.user("ada")
    ada.stoker("run", f"--mount={tmp_path}:data", "tee out <data/point >$STOKER_METRICS")
    until(lambda: not pilots(admin))
    assert ada.json("results", 1)[0]["metrics"] == {"loss": 2}
    assert ada.stoker("run", "--input=1:out", "cat out").stdout == '{"loss": 2}'
