"""Projects and reservations, from the command line and in the dashboard."""

import pytest
from playwright.sync_api import expect

from tests.support.box import until
from tests.support.browser import accessibility_faults, button, card


def test_a_project_lends_its_gpus_and_takes_them_back_across_a_restart(team):
    admin, ada, bo = team.admin, team.user("ada"), team.user("bo")
    team.worker("a")
    admin.stoker("project", "create", "vision", "users=ada", "guaranteed_gpus=2")
    assert "Check the spelling" in admin.stoker("project", "create", "nlp", "users=bo,b0").stderr
    assert "--preempt any" in bo.stoker("submit", "true", code=2).stderr
    loan = bo.submit("-G2", "--preempt=requeue", "sleep 600")
    bo.reach(loan, "running")
    team.restart()
    assert ada.stoker("run", "-G2", "echo mine").stdout == "mine\n"
    until(lambda: bo.job(loan)["attempts"] == 2)

    admin.stoker("project", "set", "vision", "gpu_hours=0.000001", "weight=none")
    ada.waits_for(ada.submit("true"), "quota")
    assert {row["project"] for row in bo.json("usage", "--by=project")} == {"nlp", "vision"}
    assert ada.stoker("project").stdout.split("\n")[2].split()[:4] == ["vision", "0", "1", "0"]
    admin.stoker("queue", "set", "default", "projects=vision")
    assert "only for the project vision" in bo.stoker("submit", "-G0", "true", code=2).stderr
    for bad in ("weight=0", "max_gpus=1", "colour=red"):
        admin.stoker("project", "set", "vision", bad, code=2)


def test_a_reservation_clears_its_gpus_by_itself_and_lapses(team):
    admin, ada, bo = team.admin, team.user("ada"), team.user("bo")
    team.worker("a")
    loan = bo.submit("-G2", "--preempt=requeue", "sleep 600")
    bo.reach(loan, "running")
    admin.stoker("reserve", "paper", "-G2", "--from=+2s", "--for=1h", "--user=ada")
    bo.waits_for(loan, "reservation")
    team.restart()
    assert ada.stoker("run", "--reservation=paper", "echo mine").stdout == "mine\n"
    assert "overlaps paper" in admin.stoker("reserve", "x", "-G1", "--for=1m", code=2).stderr
    admin.stoker("reserve", "delete", "paper")
    bo.reach(loan, "running")
    admin.stoker("reserve", "paper", "-G2", "--for=1h", "--lapse=1s")
    until(
        lambda: bo.json("reserve", "list")[0]["state"] == "lapsed" and bo.job(loan)["attempts"] == 3
    )


@pytest.mark.parametrize(
    ("start", "starts_at", "shown"),
    [
        ("2037-03-28T09:00", "2037-03-28T08:00", "09:00:00 CET until 2037-03-29 10:00:00 CEST"),
        ("2037-03-29T02:30", "2037-03-29T01:30", "03:30:00 CEST until 2037-03-30 03:30:00 CEST"),
        ("2037-10-25T00:00-04:00", "2037-10-25T04:00", "05:00:00 CET until 2037-10-26 05:00:00"),
    ],
)
def test_times_are_in_the_makers_zone_and_a_day_is_24_hours(box, start, starts_at, shown):
    box.stoker("run", "true")
    berlin = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    made = box.stoker("reserve", "x", "-G1", "--from", start, "--for=1d", env=berlin)
    assert shown in made.stderr
    assert box.json("reserve")[0]["starts_at"].startswith(starts_at)


def test_a_drain_says_why_to_those_who_wait(team):
    ada, _ = team.user("ada"), team.worker("a")
    team.admin.stoker("drain", "a", "--reason", "new fans")
    team.restart()
    job = ada.submit("true")
    until(lambda: "drained: new fans" in ada.stoker("why", job).stdout)
    assert "drained: new fans" in ada.stoker("workers").stdout
    team.admin.stoker("undrain", "a")
    assert ada.json("workers")[0]["drain_reason"] is None


def test_the_dashboard_manages_both(team, visit):
    lead, ada, _ = team.user("lead", "admin"), team.user("ada"), team.worker("a")
    page = visit(lead, "/projects")
    button(page, "New project").click()
    for title, text in (("Name", "vision"), ("Members", "ada, lead"), ("Guaranteed GPUs", "9")):
        page.get_by_label(title).fill(text)
    button(page, "Create").click()
    expect(page.get_by_role("dialog")).to_contain_text("only 2 can still be guaranteed")
    page.get_by_label("Guaranteed GPUs").fill("1")
    button(page, "Create").click()
    button(page, "Edit vision").click()
    page.get_by_label("Weight").fill("2.5")
    button(page, "Save").click()
    until(lambda: ada.json("project")[0]["weight"] == 2.5)
    assert accessibility_faults(page) == []

    lead.stoker("reserve", "fans", "-G2", "--for=4h", "--from=+20h", "--maintenance")
    page.get_by_role("link", name="Reservations").click()
    button(page, "Reserve GPUs").click()
    for title, text in (("Name", "paper"), ("GPUs", "1"), ("Duration", "8h")):
        page.get_by_label(title, exact=True).fill(text)
    page.get_by_label("Held for").select_option("project:vision")
    button(page, "Reserve").click()
    expect(card(page, "All reservations")).to_contain_text("project vision")
    paper, fans = (bar.bounding_box() for bar in page.locator(".timeline .track div").all())
    assert (paper["width"] / fans["width"], fans["x"] - paper["x"]) == pytest.approx(
        (2, 5 * fans["width"]), rel=0.02
    )
    assert accessibility_faults(page) == []
    expect(visit(ada, "/").locator(".tile").get_by_text("reserved", exact=True)).to_have_count(1)
    expect(button(visit(ada, "/reservations"), "Delete paper")).to_have_count(0)
    button(page, "Delete paper").click()
    button(page, "Delete").click()
    until(lambda: len(ada.json("reserve")) == 1)
