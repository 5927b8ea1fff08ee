"""The promises under seeded faults, and that each check notices a planted bug.

`TEST_SEEDS=500` runs more histories.
"""

import os
from dataclasses import replace

import pytest

from stoker.engine import attempts, gang_starts, successors, workers
from stoker.engine.waits import Explainer
from stoker.model.attempts import Gang, Outcome
from stoker.scaling import money, provider_calls
from stoker.scheduling.capacity import Capacity
from stoker.scheduling.preemption import returning
from stoker.scheduling.preemption.displacing import Displacing
from stoker.store.reading import Reader
from stoker.store.store import Store
from tests.support.chaos import Broken, Chains, Chaos
from tests.unit.scaling.test_pools import play_a_pools_history

SEEDS = range(int(os.environ.get("TEST_SEEDS", 8)))


def play(folder, seed):
    return Chaos(Store(str(folder / f"{seed}.db")), seed).play(250)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(tmp_path, seed):
    assert any(job.state == "succeeded" for job in play(tmp_path, seed).values())


def play_chains(folder, seed, monkeypatch):
    monkeypatch.setattr(successors, "BRIEF_S", 99)  # A step takes a second.
    (chains := Chains(Store(str(folder / f"{seed}.db")), seed)).play(250)
    return chains


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_with_successors(tmp_path, seed, monkeypatch):
    assert play_chains(tmp_path, seed, monkeypatch).followed > 3


def test_it_notices_a_pledge_that_is_taken_back_without_the_workers_word(tmp_path, monkeypatch):
    def bar(state):
        successors.void(
            state, [job for w in state.workers.values() for job in w.successors.values()]
        )

    monkeypatch.setattr(successors, "bar", bar)
    with pytest.raises(Broken, match="succeeds once"):
        [play_chains(tmp_path, seed, monkeypatch) for seed in range(30)]


def forget_the_queue_at_a_restart(real):
    return lambda reader: replace(
        real(reader), unfinished_jobs=[j for j in real(reader).unfinished_jobs if j.attempt]
    )


def overlook_reboots(real):
    def connect(state, name, machine, reports):
        return real(state, name, replace(machine, boot_id="0"), reports)

    return connect


def overlook_what_a_worker_has(real):
    return lambda state, name, machine, _: real(state, name, machine, [])


def go_on_once_rank_0_has(real):
    def advance(state, job, gang):
        for node in gang.nodes:
            node.done = gang.nodes[0].done
        real(state, job, gang)

    return advance


def take_any_end_for_success(real):
    return lambda state, job, _, at: real(state, job, Outcome(), at)


@pytest.mark.parametrize(
    ("owner", "name", "plant", "broken"),
    [
        (Reader, "stored_state", forget_the_queue_at_a_restart, "never lost"),
        (workers, "connect", overlook_reboots, "started at most once"),
        (attempts, "mark_ended", take_any_end_for_success, "one result"),
        (Capacity, "_book", lambda _: lambda *_: None, "never promised twice"),
        (workers, "connect", overlook_what_a_worker_has, "outlives restarts"),
        (Explainer, "_no_room", lambda _: lambda *_: None, "always a reason"),
        (returning, "blocked_gpus", lambda _: lambda *_: [], "never promised twice"),
        (Displacing, "bring_back", lambda _: lambda *_: None, "runs again"),
        (gang_starts, "advance", go_on_once_rank_0_has, "all or none"),
        (Gang, "can_be_withdrawn", lambda _: True, "all or none"),
    ],
)
def test_a_planted_bug_is_noticed(tmp_path, monkeypatch, owner, name, plant, broken):
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    with pytest.raises(Broken, match=broken):
        [play(tmp_path, seed) for seed in range(40)]


@pytest.mark.parametrize(
    ("owner", "name", "bug", "broken"),
    [
        (money.Budget, "_promised", lambda *_: 0.0, "budget"),
        (
            provider_calls,
            "unanswered",
            lambda s, lease, *_: provider_calls.leases.close(s, s.lease(lease), s.now),
            "limit|budget|left",
        ),
    ],
)
def test_a_planted_bug_in_pools_is_noticed(tmp_path, monkeypatch, owner, name, bug, broken):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=f"^({broken})"):
        [play_a_pools_history(tmp_path, seed) for seed in range(40)]
