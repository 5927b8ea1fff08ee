"""The dashboard in real Chromium, against a real server. Each action is checked through the API."""

import re
import shlex
import signal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.support.box import until
from tests.support.browser import accessibility_faults, button, card, link
from tests.system.test_identity import call

MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'


@pytest.mark.thorough
def test_the_overview_of_a_personal_daemon_shows_each_state_and_follows_a_restart(make_box, visit):
    box = make_box(gpus=5)
    box.outsider(1)
    box.rig.set("gpu2", error=15)
    said = box.stoker("ui")
    assert "ssh -NL" in said.stderr
    address, _, code = said.stdout.strip().partition("/#code=")
    box.stoker("drain", f"{box.json('workers')[0]['name']}:3")
    page = visit(box, link={"address": address, "code": code})
    for name, mib in (("first", 10240), ("second", 5120)):
        box.submit("-J", name, "--vram", "15G", *box.rig.use_gpu(mib=mib, util=30, seconds=600))

    tiles = page.locator(".tile")
    expect(tiles.locator(".badge")).to_have_text(
        ["busy", "outside use", "faulty", "drained", "free"]
    )
    expect(tiles.first).to_contain_text(re.compile(r"60%.*15 / 40 GiB.*first.*second"))
    widths = (
        tiles.first.locator(".bar")
        .last.locator("i")
        .evaluate_all("all => all.map(i => i.style.width)")
    )
    assert widths == ["25%", "12.5%"]
    expect(page.locator(".problems")).to_contain_text("fell off the bus")
    expect(page.locator(".totals")).to_contain_text("2 of 5")

    box.stoker("daemon", "stop")
    expect(page.get_by_text("Disconnected.")).to_be_visible()
    box.stoker("cancel", 1, 2)
    expect(tiles.first).to_contain_text("free")
    expect(page.get_by_text("Disconnected.")).to_be_hidden()


@pytest.mark.thorough
def test_a_worker_has_a_panel_with_jobs_and_charts_and_can_be_drained(lab, visit):
    job = lab.ada.submit(
        "-J", "trainer", f"echo step 12/50; {shlex.join(lab.a.box.rig.use_gpu(seconds=600))}"
    )
    page = visit(lab.admin, "/workers")
    expect(card(page, "Busy and total workers")).to_contain_text(re.compile(r"Total workers \d"))
    expect(card(page, "All workers")).to_contain_text(re.compile("2 . A100.*default.*580.95.05"))
    link(page, "a").click()
    expect(card(page, "a")).to_contain_text(re.compile("Last update.*trainer.*12 / 50"))
    for title, legend in (
        ("Memory", "GiB"),
        ("Video memory", "VRAM"),
        ("Network", "Network in"),
        ("CPU and GPU", "GPU use"),
    ):
        link(page, title).click()
        expect(card(page, title).locator(".legend")).to_contain_text(legend)
    for period, key in (
        ("6 h", "6h"),
        ("12 h", "12h"),
        ("1 day", "1d"),
        ("1 week", "1w"),
        ("1 month", "1mo"),
    ):
        with page.expect_response(re.compile(f"history/worker.*period={key}")) as answer:
            link(page, period).click()
        assert answer.value.ok
    link(page, "GPU 0").click()
    page.reload()
    expect(card(page, "Temperature").locator(".legend")).to_contain_text("°C")

    chart = card(page, "Power")
    for go_to_the_past in (
        lambda: chart.locator(".u-over").hover(position={"x": 20, "y": 20}),
        lambda: chart.get_by_role("slider").press("Home"),
    ):
        page.mouse.move(0, 0)
        expect(chart.locator(".legend")).to_contain_text(re.compile(r"Power [\d.]+ W"))
        go_to_the_past()
        expect(chart.locator(".legend")).to_contain_text(re.compile(r"Power \D"))

    button(page, "Drain GPU 1").click()
    until(lambda: lab.ada.api.get("/gpus")[1]["state"] == "drained")
    button(page, "Drain a").click()
    until(lambda: lab.state_of("a") == "draining")
    button(page, "Undrain a").click()
    button(page, "Undrain GPU 1").click()
    until(lambda: lab.ada.api.get("/gpus")[1]["state"] == "free")
    lab.ada.stoker("cancel", job)


def test_queues_are_made_renamed_paused_and_deleted_only_when_empty(lab, visit):
    page = visit(lab.admin, "/queues")
    dialog = page.get_by_role("dialog")

    def queues():
        return {queue["name"]: queue["paused"] for queue in lab.admin.api.get("/queues")}

    button(page, "New queue").click()
    for name in ("no spaces", "fresh"):
        dialog.get_by_label("Name").fill(name)
        button(dialog, "Create").click()
        expect(dialog.get_by_role("alert")).to_have_count(int(name != "fresh"))
    button(page, "Rename").click()
    dialog.get_by_label("Name").fill("renamed")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("/queues/renamed$"))
    button(page, "Pause").click()
    until(lambda: queues() == {"default": False, "renamed": True})

    job = lab.ada.submit("-qrenamed", "true")
    link(page, "Workers (0)").click()
    expect(page.get_by_text("No worker listens to it")).to_be_visible()
    lab.ada.stoker("cancel", job)
    expect(link(page, "Waiting jobs (0)")).to_be_visible()
    button(page, "Delete").click()
    button(dialog, "Delete").click()
    until(lambda: queues() == {"default": False})


@pytest.mark.thorough
def test_jobs_are_reordered_by_dragging_by_keyboard_and_by_menu(team, visit):
    team.admin.stoker("queue", "create", "other")
    ada = team.user("ada")
    ada.submit_array(4, "true")
    page = visit(ada, "/queues/default")

    def order_becomes(*ids):
        until(lambda: [job["id"] for job in ada.api.get("/jobs", queue="default")] == list(ids))
        until(
            lambda: (
                page.locator("[data-job]").evaluate_all("all => all.map(r => +r.dataset.job)")
                == list(ids)
            )
        )

    def row(job):
        return page.locator(f'[data-job="{job}"]')

    row(4).locator(".grip").drag_to(row(2), target_position={"x": 50, "y": 3})
    order_becomes(1, 4, 2, 3)
    row(1).locator(".grip").drag_to(row(3), target_position={"x": 50, "y": 40})
    order_becomes(4, 2, 3, 1)
    row(2).locator(".grip").focus()
    for key, order in (("Down", (4, 3, 2, 1)), ("Down", (4, 3, 1, 2)), ("Up", (4, 3, 2, 1))):
        page.keyboard.press(f"Arrow{key}")
        order_becomes(*order)

    for job, item, order in (
        (1, "Move to top", (1, 4, 3, 2)),
        (4, "Move to bottom", (1, 3, 2, 4)),
        (3, "Move to other", (1, 2, 4)),
    ):
        row(job).click(button="right")
        page.get_by_role("menuitem", name=item).click()
        order_becomes(*order)
    for state in ("held", "queued"):
        button(page, "Actions for job 2").press("Enter")
        page.keyboard.press("End")
        page.keyboard.press("Enter")
        ada.reach(2, state)
        expect(row(2).locator(".badge")).to_have_count(int(state == "held"))
    assert ada.job(3)["queue"] == "other"
    button(page, "Actions for job 1").press("Enter")
    page.get_by_role("menuitem", name="Move to bottom").press("Enter")
    order_becomes(2, 4, 1)
    expect(button(page, "Actions for job 1")).to_be_focused()


@pytest.mark.thorough
def test_jobs_are_searched_filtered_and_paged_on_the_server(team, visit):
    ada, bo = team.user("ada"), team.user("bo")
    ada.submit_array(120, "-J", "sweep", "python", "Größe.py")
    bo.submit("--hold", "-J", "50%_done", "true")
    page = visit(ada, "/sweeps/1")
    rows = page.locator("tbody tr")
    for shown in (50, 50, 20):
        expect(rows).to_have_count(shown)
        if shown == 50:
            link(page, "Next").click()
    link(page, "Jobs").click()
    for text, found in (
        ("größe SWEEP", "120 jobs"),
        ("%_", "1 job"),
        ("command", "0 jobs"),
        ("", "121 jobs"),
    ):
        page.get_by_label("Search").fill(text)
        expect(card(page, found)).to_be_visible()
    page.get_by_label("User").fill("bo")
    expect(rows).to_have_count(1)
    link(page, "Failed").click()
    page.reload()
    expect(page.get_by_label("User")).to_have_value("bo")
    expect(page.get_by_text("No job matches")).to_be_visible()


def test_a_jobs_page_has_charts_a_live_log_and_its_actions_and_text_stays_text(lab, visit):
    ada, gate = lab.ada, lab.admin.gate()
    use = shlex.join(lab.a.box.rig.use_gpu(mib=1000, util=20, until=gate.path))
    output = rf"\033[31mred\033(B\033[m\n\r10%%|#\r90%%|##..\b\b##\n{MARKUP}\n"
    job = ada.submit(
        "-J", MARKUP, "--vram=20G", "--env=A=same", f"printf '{output}'; {use}; echo $A"
    )
    page = visit(ada, f"/jobs/{job}")
    lines = page.locator(".log > div")
    expect(lines).to_have_text(["red", "90%|####", MARKUP, re.compile("holding")])
    expect(lines.first.locator(".ansi-1")).to_have_text("red")
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    expect(card(page, "VRAM against its booking")).to_contain_text("Limit 20 GiB")
    for title in ("GPU use", "CPU", "Memory"):
        expect(card(page, title).locator("canvas")).to_be_visible()
    gate.open()
    expect(lines.last).to_have_text("same")
    expect(page.get_by_text("Advice:").locator("..")).to_contain_text("--vram 2G")
    page.get_by_label("Search the log").fill("90%|")
    expect(lines.locator("mark")).to_have_text(["90%|"])
    with page.expect_download() as download:
        link(page, "Download").click()
    assert download.value.path().read_bytes() == ada.stoker("logs", job, text=False).stdout

    button(page, "Retry").click()
    expect(card(page, "Attempts").locator("tbody tr")).to_have_count(2)
    button(page, "Submit a copy").click()
    page.get_by_label("Command").fill("echo $A again")
    button(page, "Submit").click()
    expect(page).to_have_url(re.compile(f"/jobs/{job + 1}$"))
    copy = ada.finished(job + 1)
    assert (ada.logs(job + 1), copy["workspace"]) == ("same again\n", ada.job(job)["workspace"])
    for path in ("/", "/jobs", "/usage"):
        page.goto(path)
        expect(page.locator(".loading")).to_have_count(0)
        assert (page.locator("main img").count(), page.evaluate("window.hacked")) == (0, None)
    expect(card(page, "Jobs that wasted most")).to_contain_text(MARKUP)
    expect(card(page, "GPU-hours by user")).to_contain_text("ada")
    expect(card(page, "GPU-hours by queue")).to_contain_text("default")


@pytest.mark.thorough
def test_five_windows_follow_a_log_at_once(lab, visit):
    gate = lab.admin.gate()
    job = lab.ada.submit(f"echo one; {gate.shell}; echo two")
    first = visit(lab.ada, f"/jobs/{job}")
    pages = [first, *(first.context.new_page() for _ in range(4))]
    for page in pages:
        page.goto(f"/jobs/{job}")
        expect(page.locator(".log > div")).to_have_text(["one"])
    gate.open()
    for page in pages:
        expect(page.locator(".log > div")).to_have_text(["one", "two"])


@pytest.mark.thorough
def test_any_attempts_log_is_reached_and_a_copy_keeps_its_index_and_may_drop_its_gpu(lab, visit):
    command = "echo $STOKER_ARRAY_INDEX.$STOKER_ATTEMPT; [ -z $CUDA_VISIBLE_DEVICES ]"
    job = lab.ada.submit("--array=7", "--retries=8", "-GA100:1", command)
    lab.ada.finished(job)
    page = visit(lab.ada, f"/jobs/{job}")
    expect(page.get_by_label("Summary")).to_contain_text("1 A100 GPU")
    link(card(page, "Attempts"), "1").click()
    expect(page.locator(".log > div")).to_have_text(["7.1"])
    button(page, "Submit a copy").click()
    page.get_by_label("GPUs").fill("0")
    button(page, "Submit").click()
    expect(page).to_have_url(re.compile(f"/jobs/{job + 1}$"))
    assert (lab.ada.finished(job + 1)["state"], lab.ada.logs(job + 1)) == ("succeeded", "7.1\n")


@pytest.mark.thorough
def test_an_unreachable_worker_has_gpus_in_no_known_state_and_can_be_undrained(team, visit):
    worker = team.worker("gone")
    team.admin.stoker("drain", "gone")
    worker.kill()
    page = visit(team.admin, "/workers/gone")
    expect(card(page, "GPUs").locator(".badge")).to_have_text(["unknown", "drained"] * 2)
    button(page, "Undrain gone").click()
    until(lambda: not team.admin.json("workers")[0]["drained"])


def test_long_names_do_not_crush_the_list_of_jobs(team, visit):
    user, queue = team.user("firstname.lastname@research.example.org"), "q" * 60
    team.admin.stoker("queue", "create", queue)
    user.submit("-q", queue, "-J", "finetune", "true")
    page = visit(user, "/jobs")
    page.set_viewport_size({"width": 940, "height": 900})
    assert page.locator("tbody tr").bounding_box()["height"] < 150
    assert page.evaluate("document.documentElement.scrollWidth") <= 940


def test_a_job_is_submitted_held_released_and_cancelled(team, visit):
    ada = team.user("ada")
    page = visit(ada, "/jobs")
    button(page, "Submit a job").click()
    for name, text in (
        ("Command", "python x.py"),
        ("Folder", "/data"),
        ("GPUs", "2"),
        ("Memory", "16"),
        ("Time limit", "2h30m"),
    ):
        page.get_by_label(name).fill(text)
    button(page, "Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("is not a size")
    page.get_by_label("Memory").fill("16G")
    button(page, "Submit").click()
    expect(page.get_by_text("Waits for a worker")).to_be_visible()
    assert (
        ada.job(1)["request"].items()
        >= {"gpus": 2, "memory_bytes": 16 << 30, "time_limit_s": 9000}.items()
    )
    for name, state in (("Hold", "held"), ("Release", "queued")):
        button(page, name).click()
        ada.reach(1, state)
    button(page, "Cancel").click()
    button(page, "Cancel job").click()
    assert ada.finished(1)["state"] == "cancelled"


@pytest.mark.parametrize("role", ["read-only", "user"])
def test_controls_that_a_role_may_not_use_are_not_offered(lab, visit, role):
    job = lab.ada.submit("--hold", "true")
    page = visit(lab.user("visitor", role))
    for path, sign in (
        ("/workers/a", "GPU 1"),
        ("/queues/default", "held"),
        (f"/jobs/{job}", "Only ada"),
    ):
        page.goto(path)
        expect(page.get_by_text(sign).last).to_be_visible()
        offered = set(page.locator("main button").all_inner_texts())
        assert offered <= ({"Embed"} if role == "user" else set())
    lab.ada.stoker("cancel", job)


@pytest.mark.thorough
def test_an_embedded_chart_opens_in_another_sites_frame_and_nothing_else_until_revoked(
    lab, visit, browser
):
    page = visit(lab.ada, "/workers")
    button(page, "Embed Busy and total workers").click()
    code = page.get_by_label("Embed code").input_value()
    token = re.search(r"/embed/(\w+)", code)[1]

    class Wiki(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{code}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Wiki) as wiki, browser.new_context() as stranger:
        Thread(target=wiki.serve_forever, daemon=True).start()
        reader = stranger.new_page()
        reader.goto(f"http://127.0.0.1:{wiki.server_port}")
        wiki.shutdown()
        frame = reader.frame_locator("iframe")
        expect(frame.locator(".legend")).to_contain_text(re.compile(r"Total workers \d"))
        series = stranger.request.get(f"{lab.url}/embed/{token}/data").json()["history"]["series"]
        assert {one["name"] for one in series} == {"busy_workers", "total_workers"}
        assert lab.ada.stoker("ps", env={"STOKER_TOKEN": token}, code=2)

        link(page.get_by_role("dialog"), "Embeds").click()
        button(page, "Revoke").click()
        expect(frame.get_by_role("alert")).to_contain_text("revoked")
        expect(frame.locator("canvas")).to_have_count(0)


def test_signing_in_gives_a_guarded_cookie_that_ends_with_its_token(lab, browser):
    cy = lab.user("cy")
    with browser.new_context(base_url=lab.url) as context:
        page, used = context.new_page(), cy.api.request("POST", "/links", {})["code"]
        api, own = context.request, {"Origin": lab.url}
        assert api.post("/api/v1/session", data={"code": used}, headers=own).ok
        assert api.delete("/api/v1/session", headers=own).ok
        policy = page.goto(f"/#code={used}").headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy,
            "frame-ancestors 'none'" in policy,
            "unsafe" in policy,
        ) == (True, True, False)
        expect(page.get_by_role("alert")).to_contain_text("has been used")
        page.get_by_label("Token").fill(cy.token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("cy (user)")).to_be_visible()

        [cookie] = context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"], cookie["value"] == cy.token) == (
            True,
            "Strict",
            False,
        )
        for headers, status in (
            (own, 200),
            ({}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "a.example", "Origin": "http://a.example"}, 403),
        ):
            sent = headers | {"Cookie": f"{cookie['name']}={cookie['value']}"}
            assert (
                call(lab, None, "POST", "/api/v1/jobs/cancel", b'{"ids":[]}', **sent)[0] == status
            )
        lab.admin.stoker("token", "revoke", "cy")
        expect(button(page, "Sign in")).to_be_visible()


@pytest.mark.thorough
def test_the_demo_is_labelled_and_no_page_has_a_serious_accessibility_fault_or_overflows(
    make_box, visit, tmp_path
):
    box = make_box(gpus=None)
    (scratch := tmp_path / "scratch").mkdir()
    demo = box.spawn("demo", "--ui", env={"TMPDIR": str(scratch)})
    address, _, code = demo.stdout.readline().strip().partition("/#code=")
    page = visit(box, link={"address": address, "code": code})
    expect(page.get_by_text("held, idle")).to_be_visible()
    job = link(page, "debug").get_attribute("href")
    for theme, width in (("light", 1400), ("dark", 360)):
        page.emulate_media(color_scheme=theme)
        page.set_viewport_size({"width": width, "height": 900})
        for path in (
            "/",
            "/workers/sim-a100?gpu=1",
            "/queues/default",
            "/pools",
            "/jobs",
            "/sweeps/1",
            job,
            "/usage",
            "/embeds",
        ):
            page.goto(path)
            expect(page.get_by_text("Simulation.")).to_be_visible()
            expect(page.locator(".loading")).to_have_count(0)
            assert accessibility_faults(page) == [], path
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    demo.send_signal(signal.SIGINT)
    assert (demo.wait(), list(scratch.iterdir())) == (0, [])
