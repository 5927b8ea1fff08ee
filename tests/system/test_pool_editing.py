"""Changing and deleting pools, by command and in a browser, with a provider that misbehaves."""

import os
import tomllib
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.box import until
from tests.support.browser import accessibility_faults, button, card, link
from tests.system.test_pools import machines, make_pool, pilots

PLUGIN = Path(__file__).parents[1] / "support/moody"


@pytest.fixture
def moods(tmp_path):
    (folder := tmp_path / "moods").mkdir()
    return folder


@pytest.fixture
def make_moody_team(make_team, moods):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PLUGIN)]))
    yield lambda **settings: make_team(
        env={"PYTHONPATH": path, "TEST_MOODS": str(moods)}, **settings
    )
    for mood in moods.iterdir():
        mood.unlink()


@pytest.fixture
def team(make_moody_team):
    return make_moody_team()


@pytest.fixture
def admin(team):
    return team.admin


def moody_pool(box, verb="create", **settings):
    return make_pool(box, verb, **{"provider": "moody", "idle_limit": "1h"} | settings)


def edit(page, **values):
    button(page, "Edit").click()
    for label, value in values.items():
        page.get_by_label(label.replace("_", " ")).fill(value)


def save(page):
    button(page, "Check").click()
    button(page, "Save").click()


@pytest.mark.thorough
def test_a_smaller_pool_gives_back_its_surplus_and_a_drained_one_all(admin):
    moody_pool(admin, max_machines=2)
    gate, last_gate = admin.gate(), admin.gate()
    first = admin.submit_array(2, gate.shell)
    last, never = admin.submit_array(2, last_gate.shell)
    for job in first:
        admin.reach(job, "running")
    said = moody_pool(admin, "update", max_machines=1).stderr
    assert (
        "gives back 1 machine, once running jobs have ended. Until then it costs up to $2" in said
    )
    gate.open()
    admin.reach(last, "running")
    until(lambda: len(machines(admin)) == 1)
    assert "1 machine, at $1.00 an hour, and goes on" in admin.stoker("pool", "pause", "p").stderr
    assert "takes no more jobs" in admin.stoker("pool", "drain", "p").stderr
    last_gate.open()
    until(lambda: not machines(admin))
    assert [(job["state"], job["attempts"]) for job in map(admin.job, (*first, last, never))] == [
        *[("succeeded", 1)] * 3,
        ("queued", 0),
    ]
    assert "1 job. It waits for the pool p, which is paused" in (
        admin.stoker("pool", "show", "p").stdout
    )


@pytest.mark.thorough
def test_a_real_machine_gives_back_the_budget_that_another_needs(admin):
    moody_pool(admin, max_machines=1, budget=100)
    first, second = admin.submit_array(2, "sleep 600")
    admin.reach(first, "running")
    moody_pool(admin, "update", max_machines=2, budget=100)
    admin.reach(second, "running")


def test_prices_are_read_again_at_a_restart(team, admin, moods):
    moody_pool(admin)
    (moods / "price").write_text("50")
    team.restart()
    until(lambda: admin.json("pool", "show", "p")["offer"]["hourly_price"] == 50)


@pytest.mark.thorough
def test_with_the_provider_down_limits_can_be_changed_and_a_delete_can_be_forced(admin, moods):
    moody_pool(admin, min_machines=1, budget=100)
    job = admin.reach(admin.submit("sleep 600"), "running")
    (moods / "down").touch()
    moody_pool(admin, "update", min_machines=1, budget=50)
    assert "is down" in moody_pool(admin, "update", gpus=2, code=2).stderr
    shown = admin.json("pool", "show", "p")
    assert (shown["budget"], shown["gpus"]) == (50, 1)

    forced = admin.stoker("pool", "delete", "p", "--force")
    assert (job["worker"] in forced.stdout, "may be left" in forced.stderr) == (True, True)
    assert (admin.json("pool", "list"), admin.job(job["id"])["state"]) == ([], "queued")
    until(lambda: not pilots(admin), "the machine to end itself")


def test_a_delete_says_that_the_provider_is_down_and_names_the_way_out(admin, moods):
    moody_pool(admin, min_machines=1)
    until(lambda: pilots(admin))
    (moods / "down").touch()
    said = admin.stoker("pool", "delete", "p").stderr
    assert ("the provider is down" in said, "delete p --force" in said) == (True, True)
    (moods / "down").unlink()
    until(lambda: not admin.json("pool", "list"))


def test_settings_that_will_not_do_what_they_say_get_a_warning(admin):
    said = moody_pool(admin, start_limit="1s", tables="spot = true").stderr
    assert "moody has no spot machines" in said
    assert "take about 4s to start, but start_limit ends them after 1s" in said
    assert "Warning" not in moody_pool(admin, "update").stderr


def test_keys_that_work_are_not_replaced_by_ones_that_do_not(admin, moods):
    moody_pool(admin)
    (moods / "expired").touch()
    keys = '[credentials]\nsession_token = "old"'
    assert "expired" in moody_pool(admin, "update", tables=keys, code=2).stderr
    assert admin.json("pool", "show", "p")["secrets"] == []


def test_a_save_is_only_of_what_was_checked_and_at_the_price_shown(admin, visit, moods):
    moody_pool(admin, max_machines=1)
    page = visit(admin, "/pools")
    edit(page, GPUs_on_each="2")
    (moods / "hang").touch()
    button(page, "Check").click()
    expect(page.get_by_text("Waiting for the answer")).to_be_visible()
    page.get_by_label("Most machines").fill("50")
    (moods / "hang").unlink()
    expect(page.get_by_role("alert")).to_contain_text("changed while it was being checked")
    button(page, "Check").click()
    expect(page.locator("dialog")).to_contain_text("at most $100.00 an hour")
    (moods / "price").write_text("3")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("could now cost $300.00")
    expect(button(page, "Check")).to_be_visible()
    assert admin.json("pool", "show", "p")["max_machines"] == 1


@pytest.mark.thorough
def test_a_provider_that_hangs_is_shown_and_a_save_says_what_came_of_it(
    make_moody_team, visit, moods
):
    admin = make_moody_team(provider_timeout="3s").admin
    moody_pool(admin)
    page = visit(admin, "/pools")
    edit(page, GPUs_on_each="2")
    button(page, "Check").click()
    button(page, "Save").wait_for()
    (moods / "hang").touch()
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer within 3s")
    button(page, "Close").click()
    expect(card(page, "p")).to_contain_text("has not answered a call")
    expect(card(page, "p")).to_contain_text("unavailable")
    (moods / "hang").unlink()
    expect(card(page, "p")).not_to_contain_text("has not answered")
    assert admin.json("pool", "show", "p")["gpus"] == 1


def test_two_administrators_do_not_undo_each_others_changes(team, admin, visit):
    moody_pool(admin, budget=500)
    first, second = visit(admin, "/pools"), visit(team.user("bo", "admin"), "/pools")
    edit(first, Budget="20")
    edit(second, Idle_limit="9m")
    button(second, "Check").click()
    save(first)
    expect(card(first, "Cost this billing cycle")).to_contain_text("of $20.00")
    button(second, "Save").click()
    expect(second.get_by_role("alert")).to_contain_text("“Budget per cycle, in USD” is now 20.")
    save(second)
    expect(card(second, "p")).to_contain_text("9m")
    assert admin.json("pool", "show", "p")["budget"] == 20


@pytest.mark.thorough
def test_an_expired_token_is_removed_and_a_stuck_delete_is_forced_in_the_page(admin, visit, moods):
    keys = '[credentials]\nsession_token = "t"\n[git]\npassword = "s"\nhost = "git.example"'
    moody_pool(admin, min_machines=1, tables=keys)
    page = visit(admin, "/pools")
    expect(card(page, "Machines now")).to_contain_text("running")
    (moods / "expired").touch()
    expect(card(page, "p")).to_contain_text("the token has expired")
    edit(page)
    expect(page.get_by_label("Git host")).to_have_value("git.example")
    page.get_by_label("Remove the stored credentials.session_token").check()
    save(page)
    expect(card(page, "p")).not_to_contain_text("expired")
    assert admin.json("pool", "show", "p")["secrets"] == ["git.host", "git.password"]

    (moods / "down").touch()
    expect(card(page, "p")).to_contain_text("is down")
    [machine] = machines(admin)
    for name in ("Delete", "Force delete"):
        button(card(page, "p"), name).click()
        button(page.locator("dialog"), "Delete").click()
    expect(page.locator("dialog")).to_contain_text("End them there.")
    expect(page.locator("dialog")).to_contain_text(machine["provider_id"])
    until(lambda: not pilots(admin), "the machine to end itself")


@pytest.mark.thorough
def test_the_form_shows_every_key_and_takes_what_people_type(admin, visit):
    page, file = visit(admin, "/pools"), admin.work / "pool.toml"
    file.write_text('name = "p"\nprovider = "ec2"\nmax_machine = 2\n[ec2]\nzones = ["a", "b"]')
    button(page, "New pool").click()
    page.get_by_label("Fill from").set_input_files(file)
    expect(page.get_by_label("Zones")).to_have_value("a, b")
    page.get_by_label("Provider").select_option("local")
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    button(page, "Check").click()
    expect(page.get_by_role("alert")).to_contain_text("(did you mean “Most machines”?)")
    page.get_by_label("max_machine", exact=True).fill("")
    page.get_by_label("Storage credentials").fill("A B=1")
    button(page, "Check").click()
    expect(page.get_by_role("alert")).to_contain_text("not only letters, digits and underscores")
    page.get_by_label("Storage credentials").fill('# ours\nexport KEY="a=bc"')
    page.get_by_label("Queue", exact=True).fill("fresh")
    button(page, "Check").click()
    expect(page.locator("dialog")).to_contain_text("no queue named fresh yet")
    assert accessibility_faults(page) == []
    button(page, "Save").click()
    with page.expect_download() as download:
        link(page, "Export").click()
    assert (
        tomllib.loads(download.value.path().read_text())
        == (admin.json("pool", "show", "p")["settings"])
    )
    assert admin.stoker("run", "-q", "fresh", "echo ${#KEY}").stdout == "4\n"


@pytest.mark.thorough
def test_the_card_has_the_cause_the_waiting_jobs_and_the_warning(team, admin, visit):
    make_pool(admin, startup_script="echo no such mirror; exit 7", hourly_price=3600, budget=1000)
    admin.submit("true")
    page, reader = visit(admin, "/pools"), visit(team.user("ada"), "/pools")
    for one in (page, reader):
        expect(card(one, "p")).to_contain_text("its start-up script failed with exit code 7")
    button(page, "Pause").dblclick()
    expect(card(page, "p")).to_contain_text("no such mirror")
    expect(card(page, "p")).to_contain_text("1 job queued in default. It waits for the pool p")
    expect(card(page, "Machines now")).to_contain_text("The pool is paused")
    assert "no such mirror" not in reader.content()

    spent = admin.json("pool", "show", "p")["spent"]
    admin.stoker("cancel", 1)
    make_pool(admin, "update", hourly_price=1, budget=spent / 0.92)
    admin.stoker("pool", "resume", "p")
    expect(card(page, "p")).to_contain_text("is spent")
    expect(card(page, "All pools")).to_contain_text("with a warning")


def test_the_console_has_pages_and_a_filter(admin, visit):
    make_pool(admin)
    for number in range(120):
        admin.api.request("PATCH", "/pools/p", {"paused": number % 2 == 0})
    page = visit(admin, "/pools")
    lines = card(page, "Console").get_by_role("log").locator("p")
    expect(lines).to_have_count(100)
    button(page, "Older").click()
    expect(lines).to_have_count(21)
    expect(lines.last).to_contain_text("Created.")
    page.get_by_label("Search the console").fill("resumed")
    expect(lines).to_have_count(60)
    page.get_by_label("Lines").select_option("warning")
    expect(card(page, "Console")).to_contain_text("No line matches")
