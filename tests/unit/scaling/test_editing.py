"""A pool keeps to its latest quote, whatever is changed and whenever."""

from dataclasses import replace

import pytest

from stoker.errors import Conflict, Refused
from stoker.model.pools import PoolSettings
from stoker.model.reasons import Code
from stoker.providers.base import find_provider
from stoker.scaling import commands, policy
from stoker.server.pools import prices
from stoker.server.views.pools import offer_view, pool_view
from stoker.store.store import Store
from tests.support.cloud import CloudWorld, offer
from tests.unit.scaling.test_pools import HOUR, console, leases, spent


@pytest.fixture
def world(tmp_path):
    return CloudWorld(store=Store(str(tmp_path / "stoker.db")))


def view(world):
    return pool_view(world.state, world.state.fleet("p"), None)


def three_busy_machines(world, **settings):
    world.add_pool(max_machines=3, **settings)
    first = world.run_job(HOUR, array=range(20))
    world.live(300)
    assert world.rate() == 24
    return list(range(first, first + 3))


@pytest.mark.parametrize("budget", [None, 40])
def test_a_lower_limit_drains_the_surplus_and_its_jobs_finish(world, budget):
    running = three_busy_machines(world, budget=budget)
    world.edit_pool(max_machines=1)
    assert "at $24.00 an hour, until the jobs" in view(world)["warnings"][0]
    world.live(HOUR)
    assert [(world.job(job).state, world.job(job).attempts) for job in running] == [
        ("succeeded", 1)
    ] * 3
    assert (world.rate(), len(world.active()), view(world)["warnings"]) == (8, 1, [])


@pytest.mark.parametrize(
    "before", [{"max_machines": 1, "budget": 100}, {"max_machines": 3, "min_machines": 1}]
)
def test_one_machine_does_not_keep_the_whole_budget(world, before):
    world.add_pool(**before)
    first = world.run_job(2 * HOUR)
    world.live(300)
    world.edit_pool(max_machines=3, budget=100)
    jobs = [first, world.run_job(2 * HOUR), world.run_job(2 * HOUR)]
    world.live(2 * HOUR + 300)
    assert [(world.job(job).state, world.job(job).attempts) for job in jobs] == [
        ("succeeded", 1)
    ] * 3


def test_time_is_not_given_twice_while_its_machine_has_not_heard_of_the_cut(world):
    world.add_pool(max_machines=1, budget=20)
    world.run_job(9 * HOUR, array=range(2))
    world.live(300)
    world.edit_pool(max_machines=2)
    world.alive()[0].has_worker = False
    world.keys_work = False
    world.live(60)
    assert [lease.cut_to is not None for lease in leases(world)] == [True]


def test_raising_the_limit_again_opens_the_surplus_unless_the_pool_is_drained(world):
    three_busy_machines(world)
    for most, serving in ((1, 1), (2, 2), (1, 1)):
        world.edit_pool(max_machines=most)
        assert len(world.state.fleet("p").in_service()) == serving
    world.do(commands.drain, world.state.fleet("p"))
    world.edit_pool(max_machines=3)
    assert world.state.fleet("p").in_service() == []


def test_a_pool_that_is_being_deleted_says_so(world):
    three_busy_machines(world)
    world.keys_work = False
    world.do(commands.delete, fleet := world.state.fleet("p"))
    world.live(900)
    for change in (world.add_pool, lambda: world.do(commands.set_paused, fleet, False)):
        with pytest.raises(Refused, match="being deleted"):
            change()
    assert (view(world)["obstacle"], console(world).count("will be repeated")) == (None, 1)


def test_a_paused_pool_says_what_it_costs_and_can_be_drained_and_opened_again(world):
    running = three_busy_machines(world)
    world.do(commands.set_paused, world.state.fleet("p"), True)
    assert "3 machines, at $24.00 an hour, and goes on taking jobs" in view(world)["warnings"][0]
    world.do(commands.drain, world.state.fleet("p"))
    world.do(commands.set_paused, world.state.fleet("p"), False)
    assert [lease.stage for lease in leases(world)] == ["running"] * 3
    world.do(commands.drain, world.state.fleet("p"))
    world.live(HOUR)
    assert (world.states(*running), world.active(), world.rate()) == (["succeeded"] * 3, [], 0)
    assert (view(world)["waiting_jobs"], "paused" in view(world)["obstacle"]) == (17, True)


def test_resuming_does_not_reopen_a_machine_that_was_outdated_while_it_drained(world):
    three_busy_machines(world)
    world.do(commands.drain, world.state.fleet("p"))
    world.edit_pool([offer(price=1)], hourly_price=1)
    world.do(commands.set_paused, world.state.fleet("p"), False)
    assert [lease.stage for lease in leases(world)] == ["draining"] * 3


def test_deleting_ends_a_machine_that_was_draining(world):
    three_busy_machines(world)
    world.do(commands.drain, world.state.fleet("p"))
    world.do(commands.delete, world.state.fleet("p"))
    world.live(400)
    assert (world.alive(), world.state.fleets) == ([], {})


@pytest.mark.parametrize("after_s", [20, 300], ids=["booting", "running"])
def test_a_kept_machine_of_the_old_shape_is_replaced(world, after_s):
    world.add_pool(min_machines=1, max_machines=1)
    world.live(after_s)
    world.edit_pool([offer("big", 2, 15.0)], gpus=2)
    job = world.run_job(60, gpus=2)
    world.live(800)
    assert (world.states(job), [one.offer.machine_type for one in world.alive()]) == (
        ["succeeded"],
        ["big"],
    )


@pytest.mark.parametrize(("away_s", "is_kept"), [(60, True), (200, False)])
def test_a_kept_machine_may_be_out_of_touch_until_it_is_lost(world, away_s, is_kept):
    world.add_pool(min_machines=1, idle_limit_s=60)
    world.live(600)
    [first] = world.alive()
    first.has_worker = False
    world.live(away_s)
    first.has_worker = True
    world.live(600)
    assert [one is first for one in world.alive()] == [is_kept]


def test_a_change_of_limits_alone_keeps_the_machines(world):
    three_busy_machines(world)
    world.edit_pool(budget=900, idle_limit_s=5, max_machines=3)
    assert [lease.stage for lease in leases(world)] == ["running"] * 3


def test_settings_made_from_an_older_revision_are_refused(world):
    pool = world.add_pool(budget=100).pool
    seen, settings = pool.revision, pool.settings
    world.edit_pool(budget=10)
    with pytest.raises(Conflict, match="Someone else"):
        commands.review(world.state, settings, False, seen)


def test_a_launch_during_an_outage_is_billed_from_when_the_provider_made_it(world):
    world.add_pool()
    world.keys_work = False
    world.run_job(60)
    world.live(600)
    world.keys_work = True
    world.live(900)
    assert (len(world.instances), spent(world)) == (1, pytest.approx(world.bill(), abs=0.03))


def test_a_small_budget_says_what_is_set_aside(world):
    world.add_pool(budget=2)
    waiting = world.run_job(HOUR, array=range(2)) + 1
    shown = view(world)
    assert (shown["status"], shown["spent"] + shown["set_aside"]) == ("active", pytest.approx(2))
    assert world.why(waiting).code is Code.BUDGET
    assert " is set aside for 1 running machine" in world.why(waiting).message


def test_an_error_is_shown_with_its_time_and_only_while_it_holds_something_up(world):
    world.add_pool()
    world.script["launch"] = ["sold out"]
    world.run_job(HOUR)
    world.live(60)
    assert (view(world)["last_error"], bool(view(world)["last_error_at"])) == (
        "the cloud says sold out",
        True,
    )
    world.live(400)
    assert (view(world)["last_error"], view(world)["status"]) == (None, "active")


def test_a_failure_is_forgotten_once_a_kept_machine_has_stayed_up(world):
    world.add_pool(min_machines=1)
    world.script["launch"] = ["refused"]
    world.live(600)
    assert (len(world.alive()), view(world)["last_error"]) == (1, None)


def test_debug_lines_explain_decisions_and_do_not_repeat(world):
    world.do(commands.set_debugging, world.add_pool(max_machines=1), True)
    world.run_job(9 * HOUR, array=range(2))
    world.live(600)
    said = console(world)
    world.live(HOUR)
    assert (console(world), "at its limit" in said) == (said, True)


def test_a_forced_delete_needs_no_provider_and_names_what_may_be_left(world):
    running = three_busy_machines(world)
    world.keys_work = False
    left = world.do(commands.abandon, world.state.fleet("p"))
    world.restart()
    assert sorted(lease.id for lease in left) == sorted(world.instances)
    assert (world.state.fleets, world.state.workers) == ({}, {})
    assert world.states(*running) == ["queued"] * 3


def test_a_stored_pool_with_a_price_for_no_named_type_books_the_higher_one(world):
    settings = PoolSettings(name="p", provider="ec2", cpus=8, hourly_price=0.75, budget=500)
    stored = replace(offer("p5.4xlarge", price=0.75), price_source="hourly_price")
    world.do(commands.store, settings, [stored], {}, True)
    world.run_job(9 * HOUR)
    world.live(HOUR)
    world.do(prices.raise_understated, 1)
    world.restart()
    assert (view(world)["offer"]["hourly_price"], spent(world)) == (
        6.88,
        pytest.approx(6.88, abs=0.05),
    )
    assert find_provider("ec2").list_prices["p5.4xlarge"] == 6.88


@pytest.mark.parametrize("seed", range(12))
def test_after_any_edits_it_spends_no_more_than_its_latest_quote(seed, tmp_path):
    assert play_edits(tmp_path, seed).instances


@pytest.mark.parametrize(
    ("module", "name", "broken"),
    [(policy, "_retire_surplus", lambda *_: None), (commands, "outdated", lambda *_: [])],
)
def test_those_histories_catch_a_pool_that_keeps_its_old_machines(
    module, name, broken, monkeypatch, tmp_path
):
    monkeypatch.setattr(module, name, broken)

    def play_all():
        for seed in range(12):
            play_edits(tmp_path, seed)

    with pytest.raises(AssertionError, match="quote"):
        play_all()


def play_edits(folder, seed):
    world = CloudWorld(store=Store(str(folder / f"{seed}.db")), seed=seed, trouble=0.1)
    chance = world.chance
    world.add_pool(offers=[offer("big", 2, 15.0)], gpus=2, max_machines=3, budget=60)
    world.run_job(600, array=range(6))
    world.live(300)
    highest_budget = 60
    for _ in range(3):
        for _ in range(50):
            roll = chance.random()
            if roll < 0.25:
                world.run_job(chance.choice([20, 300, 600]))
            elif roll < 0.33:
                edit_at_random(world)
            elif roll < 0.35:
                world.restart()
            world.live(10)
            highest_budget = max(highest_budget, world.state.fleet("p").pool.settings.budget)
            assert world.bill() <= highest_budget + 1e-6, "budget"
        check_quote(world)
    return world


def edit_at_random(world):
    chance, fleet = world.chance, world.state.fleet("p")
    match chance.choice(["limits", "limits", "shape", "budget", "pause", "drain", "keys"]):
        case "limits":
            most = chance.randint(1, 3)
            world.edit_pool(max_machines=most, min_machines=chance.randint(0, most))
        case "shape":
            gpus = chance.choice([1, 2])
            world.edit_pool([offer(f"x{gpus}", gpus, chance.choice([2, 8]) * gpus)], gpus=gpus)
        case "budget":
            world.edit_pool(budget=chance.choice([5, 20, 100, 100]))
        case "pause":
            world.do(commands.set_paused, fleet, not fleet.pool.paused)
        case "drain":
            world.do(commands.drain, fleet)
        case "keys":
            world.keys_work = not world.keys_work
            world.edit_pool()


def check_quote(world):
    """Jobs keep coming, so that no machine ends merely for want of work."""
    world.keys_work = True
    world.run_job(600, array=range(24))
    pool = world.state.fleet("p").pool
    quote = offer_view(pool.settings, pool.offers)
    world.live(900)  # Every job that ran at the last edit has ended, and so has its machine.
    before = world.bill()
    world.live(300)
    assert world.rate() <= quote["most_hourly"], "quote"
    assert world.bill() <= max(before, quote["most_per_cycle"]) + 1e-6, "quote for the cycle"
