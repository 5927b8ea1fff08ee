"""In a browser: each figure is what was measured, over the time that it names."""

import os
import re
import shlex
import signal
import time

import pytest
from playwright.sync_api import expect

from stoker.metrics.history import History, Series, add_sample
from stoker.model.statistics import Statistic
from tests.support.box import until
from tests.support.browser import accessibility_faults, button, card, link


@pytest.mark.thorough
def test_a_silent_worker_says_so_at_once_and_leaves_a_gap(team, visit):
    worker, ada = team.worker("a"), team.user("ada")
    job = ada.submit(*worker.box.rig.use_gpu(seconds=600))
    page = visit(ada)
    expect(page.locator(".tile").first).to_contain_text("90%")
    os.kill(worker.child.pid, signal.SIGSTOP)
    try:
        expect(page.locator(".machine header")).to_contain_text(re.compile(r"silent for \d+s"))
        expect(page.locator(".tile .badge")).to_have_text(["unknown"] * 2)
        for command in (["workers"], ["why", job], ["top"], ["ps"]):
            assert "silent for" in ada.stoker(*command).stdout
        until(lambda: ada.json("usage")[0]["gpu_hours_unmeasured"] * 3600 > 3)
        late = ada.submit("true")
        assert "has fallen silent" in ada.stoker("why", late).stdout
        assert ada.job(job)["load"]["gpu_util"] is None
        [use, *_] = ada.api.get("/history/gpu", subject="a:0")["series"]
        assert use["present"] is None
    finally:
        os.kill(worker.child.pid, signal.SIGCONT)
    expect(page.locator(".machine header .badge")).to_have_text(["online"])
    assert ada.finished(late)["state"] == "succeeded"
    ada.stoker("cancel", job)
    ada.finished(job)
    assert ada.json("usage")[0]["gpu_hours_unmeasured"] * 3600 > 3


@pytest.mark.thorough
def test_a_jobs_page_has_each_gpu_now_each_sample_and_its_power(team, visit):
    worker, ada = team.worker("a", gpus=2), team.user("ada")
    rig = worker.box.rig
    job = ada.submit("-G2", *rig.use_gpu(mib=20480, util=95, delay=2, seconds=600))
    page = visit(ada, f"/jobs/{job}")
    rows = card(page, "GPUs now").locator("tbody tr")
    expect(rows).to_have_text([re.compile(rf"{n} A100.*95%20 / 40383 W70°C") for n in (0, 1)])
    expect(card(page, "GPU use").locator(".legend")).to_have_text("GPU 0 95%GPU 1 95%now")
    expect(card(page, "VRAM against its card").locator(".legend")).to_contain_text("GPU 1 20 GiB")
    expect(card(page, "Power").locator(".legend")).to_contain_text("Power 766 W")
    expect(page.get_by_label("Summary")).to_contain_text(re.compile(r"Energy[\d.]+ Wh"))
    history = ada.api.get("/history/job", subject=job, period="all")
    values = [mean for _, mean, _ in history["series"][0]["points"]]
    assert (history["are_means"], set(values), len(values) > 3) == (False, {0, 95}, True)
    assert accessibility_faults(page) == []


@pytest.mark.thorough
def test_activity_is_shown_where_the_driver_has_it_and_labelled_on_a_shared_card(make_box, visit):
    box = make_box(gpus=1)
    box.rig.set("gpu0", sm_percent=40, tensor_percent=20)
    job = box.submit("--vram=8G", *box.rig.use_gpu(util=50, seconds=600))
    page = visit(box, f"/jobs/{job}")
    now = card(page, "GPUs now")
    expect(now.locator("tbody td")).to_contain_text(["A100", "50%", "20%", "10%"])
    expect(card(page, "Chip at work")).to_contain_text("SM activity 20%")
    expect(now).not_to_contain_text("*")
    box.submit("--vram=8G", *box.rig.use_gpu(util=25, seconds=600))
    expect(now.locator("tbody td")).to_contain_text(["A100", "50%", "30%*", "15%*"])
    expect(now).to_contain_text("Of the whole card, which this job shares")
    expect(card(page, "Power, of the whole card")).to_be_visible()
    assert "of whole cards, which it shared" in box.stoker("show", job).stdout


def test_a_jobs_unused_card_is_idle_and_counts_in_its_activity(box):
    for card_file in ("gpu0", "gpu1"):
        box.rig.set(card_file, sm_percent=60)
    use = shlex.join(box.rig.use_gpu(util=90, seconds=600))
    job = box.submit("-G2", f"CUDA_VISIBLE_DEVICES=0 {use}")
    until(lambda: box.job(job)["load"]["sm_activity"] == 27)
    assert [gpu["idle_s"] is None for gpu in box.json("gpus")] == [True, False]


@pytest.mark.parametrize("obstacle", ["the setting", "a profiler"])
def test_without_the_counters_a_job_is_measured_as_before(make_box, obstacle):
    box = make_box(gpus=1, gpu_activity=str(obstacle != "the setting"))
    box.rig.set("gpu0", sm_percent=40, unsupported="gpm" if obstacle == "a profiler" else "")
    usage = box.finished(box.submit(*box.rig.use_gpu(seconds=1.5)))["usage"]
    assert (usage["sm_activity_mean"], usage["gpu_util_mean"] > 0) == (None, True)


@pytest.mark.thorough
def test_a_legend_has_the_present_and_labels_a_mean(team, visit):
    ada = team.user("ada")
    page = visit(ada, "/queues/default")
    legend = card(page, "Queued jobs and mean wait").locator(".legend")
    expect(legend).to_contain_text("Queued 0")
    ada.submit_array(3, "true")
    expect(legend).to_have_text(re.compile("Queued 3Mean wait .*now"))
    card(page, "Queued jobs and mean wait").get_by_role("slider").press("End")
    expect(legend).to_contain_text("mean of 1m from")


@pytest.mark.thorough
def test_ages_are_by_the_servers_clock(lab, visit):
    job = lab.ada.reach(lab.ada.submit("sleep 600"), "running")["id"]
    page = visit(lab.ada)
    page.clock.set_system_time(time.time() + 300)
    page.goto("/workers/a")
    assert page.evaluate("Date.now()") / 1000 > time.time() + 250
    expect(card(page, "a")).to_contain_text(re.compile(r"Last update\ds ago"))
    page.goto(f"/jobs/{job}")
    expect(page.locator(".reason")).to_have_text(re.compile(r"Has been running for \d+s\."))
    lab.ada.stoker("cancel", job)


def test_an_embedded_chart_of_a_finished_job_has_its_own_period(team, visit):
    ada, batch = team.user("ada"), {}
    job = ada.submit("--hold", "true")
    for minute in range(20):
        at = time.time() - 5 * 3600 + 60 * minute
        add_sample(batch, Series("job", str(job), Statistic("cpus", "cores")), at, 7)
    History(team.admin.home.history).add(batch)
    chart = {"title": "CPU", "scope": "job", "subject": str(job), "names": ["cpus"], "period": "3h"}
    page = visit(ada, "/embeds")
    page.goto(ada.api.request("POST", "/embeds", chart)["path"])
    expect(page.locator(".legend")).to_contain_text("CPUs 7")


@pytest.mark.thorough
def test_usage_is_of_its_period_adds_up_and_ranks_waste_by_user(team, visit):
    rig = team.worker("a").box.rig
    ada, bo, gate = team.user("ada"), team.user("bo"), team.admin.gate()
    busy = " ".join(rig.use_gpu(util=100, seconds=3))
    idle = " ".join(rig.use_gpu(util=0, until=gate.path))
    worked = ada.submit(f"{busy}; echo rested; {idle}")
    until(lambda: (ada.job(worked)["load"]["idle_s"] or 0) > 2 and "rested" in ada.logs(worked))
    [lately], [ever] = ada.json("usage", "--since=1.5s"), ada.json("usage")
    assert (lately["gpu_hours_busy"], ever["gpu_hours_busy"] * 3600 > 2) == (0, True)
    gate.open()
    ada.finished(worked)
    bo.finished(bo.submit("-G2", *rig.use_gpu(util=100, seconds=ada.job(worked)["ran_s"] / 2 + 1)))

    parts = [f"gpu_hours_{part}" for part in ("held", "busy", "idle", "unmeasured")]
    sums = [
        [sum(row[part] for row in ada.json("usage", f"--by={by}")) for part in parts]
        for by in ("user", "queue", "job", "pool")
    ]
    assert sums[1:] == [pytest.approx(sums[0], abs=1e-5)] * 3
    assert sums[0][0] == pytest.approx(sum(sums[0][1:]), abs=1e-5)
    page = visit(bo, "/usage")
    users = card(page, "GPU-hours by user").locator("tbody td:first-child")
    expect(users).to_have_text(["bo", "ada", "Total"])
    link(page, "Most wasted").click()
    expect(users).to_have_text(["ada", "bo", "Total"])
    assert [row["user"] for row in ada.json("usage", "--most-wasteful=1")] == ["ada"]


def test_every_holder_can_be_read_and_an_idle_outsider_counts(make_box, visit):
    box = make_box(gpus=1)
    pids = [box.outsider(0, mib=4000, util=0).pid for _ in range(4)]
    box.stoker("daemon", "start")
    page = visit(box)

    def a_minute_on(route):
        answer = route.fetch().json()
        [tile] = answer["workers"][0]["gpus"]
        tile["idle_s"], tile["holders"][0]["name"] = 61, "python " + "long_name_" * 9
        route.fulfill(json=answer)

    expect(page.locator(".holder")).to_have_count(4)
    page.route("**/overview", a_minute_on)
    expect(page.locator(".totals")).to_contain_text("1 held but idle")
    page.get_by_text("1 more").click()
    for pid in pids:
        expect(page.get_by_text(f"pid {pid}")).to_be_visible()
    is_cut = "all => all.some(one => one.scrollWidth > one.clientWidth)"
    assert not page.locator(".holder").evaluate_all(is_cut)
    page.unroute_all(behavior="ignoreErrors")


def test_each_state_of_a_worker_and_its_gpus_shows(team, visit):
    rig, ada = team.worker("node10", gpus=4).box.rig, team.user("ada")
    ada.reach(ada.submit("sleep 600"), "running")
    team.admin.stoker("drain", "node10:0")
    for gpu in (1, 2, 3):
        rig.set(f"gpu{gpu}", error=15)
    team.worker("node9").box.rig.set("gpu0", error=18)
    page = visit(ada, "/workers/node10")
    rows = card(page, "All workers").locator("tbody tr")
    expect(rows).to_have_text([re.compile("^node9has a fault"), re.compile("GPU 1: .*2: .*3: ")])
    expect(page.locator("main .badge.good", has_text="online")).to_have_count(0)
    expect(card(page, "GPUs").locator("tbody tr").first).to_contain_text("busydrained")
    link(page, "GPU 0").click()
    expect(page.get_by_role("heading", name="GPU 0 of node10")).to_be_in_viewport()
    expect(button(page, "Drain GPU 0")).to_have_count(0)
