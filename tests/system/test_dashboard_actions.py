"""In a browser, with two users: an action does what it says, and everything can be found."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.box import until
from tests.support.browser import accessibility_faults, button, card, link


def toast(page):
    return page.locator(".toast")


def order_on(page):
    return page.locator("[data-job]").evaluate_all("all => all.map(row => +row.dataset.job)")


def drag(page, job, onto, y=3):
    row = page.locator(f'[data-job="{onto}"]')
    page.locator(f'[data-job="{job}"] .grip').drag_to(row, target_position={"x": 50, "y": y})


@pytest.mark.thorough
def test_undrain_undoes_only_the_drain_and_the_command_names_what_it_reopens(team, visit):
    rig, ada = team.worker("a", gpus=1).box.rig, team.user("ada")
    rig.raise_xid(0, 48)
    until(lambda: ada.json("gpus")[0]["state"] == "faulty")
    job = ada.submit("true")
    page = visit(team.admin, "/workers/a")
    button(page, "Drain a").dblclick(delay=300)
    button(page, "Undrain a").click()
    expect(toast(page)).to_contain_text(re.compile("GPU 0 of a is still faulty: .*Xid 48"))
    assert (ada.json("gpus")[0]["state"], ada.job(job)["state"]) == ("faulty", "queued")
    actions = [entry["action"] for entry in team.admin.json("audit")]
    assert [action for action in actions if "drain" in action] == ["drain", "undrain"]
    said = team.admin.stoker("undrain", "a").stderr
    assert re.search("Opened GPU 0 of a to jobs. It was out of service: .*Xid 48", said), said
    assert ada.finished(job)["state"] == "succeeded"


@pytest.mark.thorough
def test_a_gpu_that_stays_shut_says_why(team, visit):
    rig = team.worker("a").box.rig
    rig.set("gpu1", error=15)
    team.admin.stoker("drain", "a:0")
    team.admin.stoker("drain", "a")
    page = visit(team.admin, "/workers/a")
    button(page, "Undrain GPU 0").click()
    expect(toast(page)).to_contain_text("stays shut while its worker is drained")
    button(page, "Clear fault of GPU 1").click()
    button(page, "Clear the fault").click()
    expect(toast(page)).to_contain_text("GPU 1 of a is still faulty")


@pytest.mark.thorough
def test_a_job_that_is_dragged_up_rises_or_stays_with_the_reason(team, visit):
    ada, bo = team.user("ada"), team.user("bo")
    for user in (bo, ada, bo, ada):
        user.submit("true")
    low = bo.submit("--priority=-5", "true")
    for who in (ada, team.admin):
        page = visit(who, "/queues/default")
        expect(page.get_by_text("This order is an estimate")).to_be_visible()
        before = order_on(page)
        first_of_adas = next(job for job in before if job in (2, 4))
        drag(page, first_of_adas, before[0])
        expect(toast(page)).to_contain_text("stays: fair share decides")
        assert [job["id"] for job in ada.json("ps")] == before
    page = visit(ada, "/queues/default")
    expect(page.locator("[data-job]")).to_have_count(5)
    drag(page, 4, 1)
    until(lambda: order_on(page) == [1, 4, 3, 2, low])
    drag(page, 4, low, y=40)
    until(lambda: order_on(page) == [1, 2, 3, 4, low])
    assert [ada.job(job)["priority"] for job in (2, 4)] == [0, 0]


def test_a_waiting_job_is_held_and_cancelled_by_those_names(team, visit):
    job = team.user("ada").submit("true")
    page = visit(team.admin, "/queues/default")
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("It has 1 unfinished job")
    button(page, "Close").click()
    button(page, f"Actions for job {job}").click()
    expect(page.get_by_role("menuitem")).to_contain_text(["Cancel", "Hold"])
    page.get_by_role("menuitem", name="Cancel").click()
    button(page, f"Cancel job {job}").click()
    expect(page.get_by_text("No job waits here")).to_be_visible()
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("Jobs that name no queue go to this one")


def test_renaming_a_queue_strands_no_job(team):
    admin, ada = team.admin, team.user("ada")
    team.worker("a", "--queue", "default")
    assert "name no queue go to main" in admin.stoker("queue", "rename", "default", "main").stderr
    assert ada.finished(ada.submit("true"))["queue"] == "main"
    assert "as well as main" in admin.stoker("queue", "create", "default").stderr
    jobs = ada.finished(ada.submit("-qmain", "true"), ada.submit("true"))
    assert [(job["queue"], job["state"]) for job in jobs] == [
        ("main", "succeeded"),
        ("default", "succeeded"),
    ]
    assert "must now name a queue" in admin.stoker("queue", "delete", "default").stderr
    assert "Name one with -q: main" in ada.stoker("submit", "true", code=2).stderr


@pytest.mark.thorough
def test_a_copy_keeps_its_worker_and_priority_and_errors_name_the_fields(lab, visit):
    job = lab.ada.submit("--hold", "--worker=a", "--priority=-3", "true")
    page = visit(lab.ada, f"/jobs/{job}")
    button(page, "Submit a copy").click()
    page.get_by_label("CPUs").fill("0.001")
    button(page, "Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("“CPUs”")
    page.get_by_label("CPUs").fill("")
    button(page, "Submit").click()
    expect(page).to_have_url(re.compile(f"/jobs/{job + 1}$"))
    body = {"command": ["true"], "workspace": {"path": "/"}, "copy_of": job}
    for copy in map(lab.ada.job, (job + 1, *lab.ada.api.request("POST", "/jobs", body)["ids"])):
        assert (copy["request"]["worker"], copy["priority"]) == ("a", -3)
    lab.ada.stoker("cancel", job)


@pytest.mark.thorough
def test_an_edit_after_a_lost_answer_is_not_taken_for_queued(team, visit):
    ada = team.user("ada")
    page = visit(ada, "/jobs")
    page.route("**/api/v1/jobs", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Submit a job").click()
    page.get_by_label("Folder").fill("/data")
    for command, outcome in (("old", "may or may not"), ("new", "did arrive, and is job 1")):
        page.get_by_role("dialog").get_by_label("Command").fill(command)
        button(page, "Submit").click()
        expect(page.get_by_role("alert")).to_contain_text(outcome)
    button(page, "Submit").click()
    expect(toast(page)).to_contain_text("Queued job 2")
    assert [job["command"] for job in ada.json("ps")] == [["old"], ["new"]]


def test_retry_is_one_action_and_the_log_follows_it(lab, visit):
    job = lab.ada.submit("echo attempt $STOKER_ATTEMPT")
    lab.ada.finished(job)
    page = visit(lab.ada, "/jobs")
    held_back = []
    page.route("**/log?*", lambda route: held_back.append(route), times=1)
    page.goto(f"/jobs/{job}?attempt=1")
    expect(page.get_by_label("Output")).to_have_text("Loading…")
    until(lambda: page.wait_for_timeout(10) or held_back)[0].continue_()
    button(page, "Retry").dblclick(delay=300)
    expect(page.locator(".log > div")).to_have_text(["attempt 2"])
    assert (page.locator(".toast.bad, dialog").count(), lab.ada.finished(job)["attempts"]) == (0, 2)


@pytest.mark.thorough
def test_a_sweep_is_one_row_with_a_page_on_which_its_failures_are_retried(team, visit):
    ada, bo = team.user("ada"), team.user("bo")
    team.worker("a")
    mended = team.admin.gate()
    command = f"[ {{n}} -lt 3 ] || [ -e {mended.path} ]"
    ids = ada.stoker("submit", "-J", "run-{n}", "--sweep", "n=1,2,3,4", command).stdout.split()
    ada.finished(*map(int, ids))
    bo.submit_array(500, "--hold", "-J", "big", "true")
    page = visit(ada, "/jobs")
    expect(page.locator("tbody tr")).to_have_text(
        [re.compile("big 500 jobs0 of 500 ended.*500 held"), re.compile("2 succeeded2 failed")]
    )
    link(page, "run-{n}").click()
    expect(page.locator("tbody tr")).to_have_count(4)
    assert accessibility_faults(page) == []
    mended.open()
    button(page, "Retry the failed").click()
    expect(page.get_by_label("Summary")).to_contain_text("4 succeeded")
    assert [ada.job(int(job))["attempts"] for job in ids] == [1, 1, 2, 2]

    page.goto("/sweeps/5")
    expect(page.get_by_label("Summary")).to_contain_text("500 held")
    expect(button(page, "Cancel the rest")).to_have_count(0)
    page = visit(bo, "/sweeps/5")
    button(page, "Cancel the rest").click()
    button(page, "Cancel 500 jobs").click()
    expect(page.get_by_label("Summary")).to_contain_text("500 cancelled")


def test_several_jobs_are_selected_and_changed(team, visit):
    ada, bo = team.user("ada"), team.user("bo")
    jobs = [ada.submit("true"), ada.submit("true"), *ada.submit_array(3, "true"), bo.submit("true")]
    ada.stoker("cancel", jobs[0])
    page = visit(ada, "/jobs")

    def states_become(*states):
        until(lambda: [ada.api.get(f"/jobs/{job}")["state"] for job in jobs] == list(states))

    page.get_by_label("Select all").check()
    button(page, "Hold").click()
    states_become("cancelled", *["held"] * 4, "queued")
    button(page, "Retry").click()
    states_become("queued", *["held"] * 4, "queued")
    page.get_by_label("Select job 2").uncheck()
    button(page, "Cancel").click()
    button(page, "Cancel 4 jobs").click()
    states_become("cancelled", "held", *["cancelled"] * 3, "queued")


@pytest.mark.thorough
def test_a_job_is_found_by_what_is_shown_of_it(team, visit):
    ada = team.user("ada")
    ada.stoker("submit", "-J", "lr-{lr}", "--sweep", "lr=0.1,0.25", "python", "t.py", "--lr={lr}")
    ada.stoker("submit", "--from-file", "-", input="echo first\necho second\n")
    ada.stoker("submit", "--array=10-30:10", "-J", "shard", "true")
    page = visit(team.user("bo"), "/jobs")
    for text, shown in (
        ("lr-0.25", "lr-0.25[1]"),
        ("t.py --lr=0.1", "lr-0.1[0]"),
        ("lr=0.25", "lr-0.25[1]"),
        ("#3", "stdin[0]"),
        ("echo second", "stdin[1]"),
        ("first", "stdin[0]"),
        ("shard[20]", "shard[20]"),
        ("LR-0.25[1]", "lr-0.25[1]"),
    ):
        page.get_by_label("Search").fill(text)
        expect(page.locator("tbody .name a")).to_have_text([shown])
    page.get_by_label("Search").fill("shard[21]")
    expect(card(page, "0 jobs")).to_be_visible()
    page.goto("/jobs?user=Ada&page=4")
    link(page, "Waiting").click()
    expect(card(page, "7 jobs").locator("tbody tr")).to_have_count(3)
    assert len(ada.api.get("/jobs", user="Ada")) == 7


@pytest.mark.thorough
def test_an_unknown_address_a_used_link_and_a_revoked_sign_in_say_what_they_are(team, visit):
    cy = team.user("cy")
    used = cy.api.request("POST", "/links", {})
    page = visit(cy, link=used)
    assert page.goto("/no/such/page").status == 404
    expect(page.get_by_text("There is no page at this address")).to_be_visible()
    page.goto(f"/jobs#code={used['code']}")
    expect(toast(page)).to_contain_text("That link has been used")
    team.admin.stoker("token", "revoke", "cy")
    for _ in ("at once", "after a reload"):
        expect(page.get_by_role("alert")).to_contain_text("Your sign-in has been revoked")
        page.reload()
