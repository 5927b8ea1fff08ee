"""`stoker simulate`, on traces that are small enough to work out by hand."""

import json

import pytest

POOL = 'name = "p"\nprovider = "ec2"\nmax_machines = 2\nidle_limit = "100s"\nhourly_price = 36\n'


@pytest.fixture
def simulate(make_box):
    box = make_box(gpus=None)

    def run(jobs, on, *flags, code=0):
        (box.work / "jobs.csv").write_text(jobs)
        (box.work / "on").write_text(on)
        where = "--pool=on" if "provider" in on else "--machines=on"
        return box.stoker("simulate", "jobs.csv", where, *flags, code=code)

    run.box = box
    return run


def test_waits_placements_limits_and_jobs_that_are_too_large(simulate):
    jobs = "submit_s,duration_s,gpus,time_limit_s\n0,999,2,100\n10,50,1,\n20,50,2,\n30,5,9,\n"
    done = simulate(jobs, "name,gpus\n=a,2\n", "--json", "--out=out.csv")
    summary = json.loads(done.stdout)
    assert [
        summary[key]
        for key in ("started", "mean_wait_s", "max_wait_s", "utilisation", "paid_hours")
    ] == [3, pytest.approx(220 / 3), 130, 350 / 400, None]
    assert simulate.box.lines("out.csv")[1:] == [
        "0,0.0,'=a,0|1,100.0,0.0",
        "1,100.0,'=a,0,150.0,0.0",
        "2,150.0,'=a,0|1,200.0,0.0",
    ]
    assert "1 job could never start on on, such as row 3" in done.stderr
    assert "Waiting jobs" in simulate(jobs, "name,gpus\na,2\n", "--chart").stdout


@pytest.mark.parametrize(
    ("first", "second", "settings", "lines", "delay_s"),
    [
        ("1,,,", "1,,1,", [], ["0,0.0,a,0,1000.0,0.0", "1,1000.0,a,0,1050.0,0.0"], 450),
        ("1,,,Pause", "1,,1,", [], ["0,0.0,a,0,1110.0,110.0", "1,100.0,a,0,150.0,0.0"], 55),
        ("1,,-1,requeue", "1,,,", [], ["0,150.0,a,0,1150.0,0.0", "1,100.0,a,0,150.0,0.0"], 75),
        (
            "1,,,",
            "1,60,,",
            ["--set=preempt=any", "--set=short_time=1m"],
            ["0,0.0,a,0,1110.0,110.0", "1,100.0,a,0,150.0,0.0"],
            55,
        ),
    ],
)
def test_a_pause_costs_a_minute_and_a_requeue_all(
    simulate, first, second, settings, lines, delay_s
):
    jobs = (
        f"submit_s,duration_s,gpus,time_limit_s,priority,preempt\n0,1000,{first}\n100,50,{second}\n"
    )
    done = simulate(jobs, "name,gpus\na,1\n", "--json", "--out=out.csv", *settings)
    assert simulate.box.lines("out.csv") == ["row,start_s,machine,gpus,end_s,paused_s", *lines]
    assert json.loads(done.stdout)["mean_delay_s"] == delay_s


def test_a_bad_way_or_setting_is_named(simulate):
    jobs, machines = "submit_s,duration_s,gpus,preempt\n0,5,1,{}\n", "name,gpus\na,1\n"
    assert "has 'yes' for preempt" in simulate(jobs.format("yes"), machines, code=2).stderr
    assert "is no setting" in simulate(jobs.format(""), machines, "--set=x=1", code=2).stderr


def test_packing_keeps_scarce_models_and_cpus_for_the_jobs_that_need_them(simulate):
    machines = "name,gpus,gpu_model,vram_mib,cpus\n"
    machines += "rare,2,T4,1000,16\nlean,2,G2,1000,8\nrich,2,G2,1000,64\n"
    rows = ["1,,4,T4|P100", "1,600,4,", "1,400,4,", "0,,8,", "1,,4,T4", "1,,4,T4"]
    jobs = "submit_s,duration_s,gpus,vram_mib,cpus,gpu_model\n" + "".join(
        f"0,9,{row}\n" for row in rows
    )
    simulate(jobs, machines, "--no-queue", "--out=out.csv")
    places = [",".join(line.split(",")[2:4]) for line in simulate.box.lines("out.csv")[1:]]
    assert places == ["rare,0", "rich,0", "rich,0", "rich,", "rare,1"]


def test_a_pool_pays_for_boots_and_idle_time_and_reuses_a_machine(simulate):
    jobs = "submit_s,duration_s,gpus\n0,100,1\n200,100,1\n1000,40,1\n"
    summary = json.loads(simulate(jobs, POOL, "--boot=60s", "--json").stdout)
    assert [summary[key] for key in ("mean_wait_s", "paid_hours", "cost")] == pytest.approx(
        [40, 600 / 3600, 6]
    )


def test_a_job_too_large_for_a_pool_is_named_with_only_what_is_known_of_its_machines(simulate):
    said = simulate("submit_s,duration_s,gpus\n0,1,9\n", POOL).stderr
    assert said.endswith("has 1 GPU (1 x unknown).\n")


def test_a_job_that_is_left_out_does_not_lower_the_utilisation(simulate):
    done = simulate("submit_s,duration_s,gpus\n0,100,1\n900,10,8\n", "name,gpus\na,1", "--json")
    assert json.loads(done.stdout)["utilisation"] == 1


@pytest.mark.parametrize(("flags", "paid_s"), [((), 2 * 320), (("--vram=24G",), 320)])
def test_a_pool_shares_cards_only_when_told_their_size(simulate, flags, paid_s):
    jobs = "submit_s,duration_s,gpus,vram_mib\n" + "0,100,1,8000\n" * 2
    summary = json.loads(simulate(jobs, POOL, "--json", *flags).stdout)
    assert (summary["max_wait_s"], summary["paid_hours"]) == (120, pytest.approx(paid_s / 3600))


def test_a_pools_least_machines_are_up_and_none_is_launched_for_a_dropped_job(simulate):
    jobs = "submit_s,duration_s,gpus\n0,60,1\n1,60,1\n"
    done = simulate(jobs, POOL + "min_machines = 1", "--json", "--no-queue")
    assert [json.loads(done.stdout)[key] for key in ("started", "max_wait_s")] == [1, 0]
    assert json.loads(simulate(jobs, POOL, "--json", "--no-queue").stdout)["paid_hours"] == 0


def test_an_input_is_never_overwritten(simulate):
    jobs = "submit_s,duration_s,gpus\n0,60,1\n"
    assert "overwrite" in simulate(jobs, "name,gpus\na,1", "--out=./jobs.csv", code=2).stderr
    assert (simulate.box.work / "jobs.csv").read_text() == jobs


def test_it_replays_what_usage_prints(shared_box, simulate):
    shared_box.stoker("run", "-G2", "--memory=1G", "true")
    shared_box.stoker("run", "-G0", "true")
    own = shared_box.stoker("usage", "--by=job", "--csv").stdout
    assert "2 of 2" in simulate(own, "name,gpus\na,2\n").stdout
    assert "It needs 1 CPU" in simulate(own, "name,gpus,cpus\na,2,0.5\n").stderr


@pytest.mark.parametrize(
    ("jobs", "on", "cause"),
    [
        ("submit_s,gpus\n0,1", "name,gpus\na,1", "no column named duration_s"),
        (
            "submit_s,duration_s,gpus\n0,nan,1",
            "name,gpus\na,1",
            "Line 2 of jobs.csv has 'nan' for duration_s",
        ),
        ("submit_s,duration_s,gpus\n0,1,1", "name,gpus\na,1\na,2", "Line 3 of on needs a name"),
        ("submit_s,duration_s,gpus\n0,1,1", "name,gpus\na,1\nTotal,1", "like a sum"),
        ("submit_s,duration_s,gpus\n0,1,1", POOL + "idle = 1", "on: The pool is not valid"),
    ],
)
def test_a_bad_file_is_named(simulate, jobs, on, cause):
    assert cause in simulate(jobs, on, code=2).stderr


def test_a_job_on_several_nodes_waits_for_all_of_them_and_has_a_line_for_each(make_box):
    box = make_box(gpus=None)
    jobs = "submit_s,duration_s,gpus,nodes\n0,100,1,\n1,50,8,2\n2,50,8,3\n"
    (box.work / "jobs.csv").write_text(jobs)
    (box.work / "m.csv").write_text("name,gpus\na,8\nb,8\n")
    done = box.stoker("simulate", "jobs.csv", "--machines=m.csv", "--out=out.csv", "--json")
    assert "needs 3 nodes with 8 GPUs each" in done.stderr
    assert json.loads(done.stdout)["busy_gpu_hours"] == pytest.approx(900 / 3600)
    assert [line.split(",")[:3] for line in box.lines("out.csv")[2:]] == [
        ["1", "100.0", name] for name in "ab"
    ]
