"""A clock that is set while jobs run."""

import time
from pathlib import Path

import pytest

from stoker.cli.describe import seconds_since_epoch
from tests.support.box import until
from tests.support.preloads import preloading

DAY = 86400


class Clock:
    """The date, for the processes that are started with `env`."""

    def __init__(self, folder):
        self._file = folder / "offset"
        self.env = preloading("clock.c", folder) | {"TEST_CLOCK": str(self._file)}

    def set(self, offset_s):
        (draft := self._file.with_suffix(".draft")).write_text(str(offset_s))
        draft.replace(self._file)


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


def ran_s(job):
    return seconds_since_epoch(job["ended_at"]) - seconds_since_epoch(job["started_at"])


@pytest.mark.parametrize("offset_s", [100 * DAY, -7200])
def test_a_daemon_charges_and_counts_down_real_time(make_box, clock, offset_s):
    box, began = make_box(gpus=1), time.monotonic()
    box.env |= clock.env
    gate = box.gate()
    job, waiting = box.submit("--time=1h", gate.shell), box.submit("true")
    box.reach(job, "running")
    clock.set(offset_s)

    message = box.waits_for(waiting, "gpus_busy")["reason"]["message"]
    assert any(f", {left}" in message for left in ("1h left", "59m", "58m")), message
    gate.open()
    assert 0 < ran_s(box.finished(job)) < time.monotonic() - began
    [usage] = box.json("usage")
    assert 0 < usage["gpu_hours_held"] * 3600 < time.monotonic() - began


@pytest.mark.thorough
def test_a_clock_that_is_set_while_the_daemon_is_down_costs_no_hours_and_no_logs(make_box, clock):
    box, began = make_box(), time.monotonic()
    box.env |= clock.env
    gate = box.gate()
    done = box.finished(box.submit("echo kept"))["id"]
    job = box.reach(box.submit(gate.shell), "running")["id"]
    box.stoker("daemon", "stop")
    clock.set(100 * DAY)
    gate.open()

    box.stoker("daemon", "start", env={"STOKER_KEEP_SNAPSHOTS": "0.2s"})  # for frequent expiry
    assert 0 < ran_s(box.finished(job)) < time.monotonic() - began
    passes = set()
    until(lambda: passes.add(Path(box.home.root, "clock").read_text()) or len(passes) > 3)
    assert box.logs(done) == "kept\n"


def test_a_workers_clock_has_no_say_in_a_duration(team, clock):
    team.worker("a", env=clock.env)
    ada, gate, began = team.user("ada"), team.admin.gate(), time.monotonic()
    job = ada.reach(ada.submit(gate.shell), "running")
    clock.set(100 * DAY)
    gate.open()
    ended = ada.finished(job["id"])
    assert (ended["started_at"], 0 < ran_s(ended) < time.monotonic() - began) == (
        job["started_at"],
        True,
    )


@pytest.mark.thorough
def test_a_servers_clock_does_not_make_an_absent_worker_lost(make_team, clock):
    team = make_team(env=clock.env)
    worker, ada, gate = team.worker("a"), team.user("ada"), team.admin.gate()
    job = ada.reach(ada.submit("--on-lost=requeue", gate.shell), "running")["id"]
    worker.kill()
    until(lambda: team.state_of("a") == "unreachable")
    clock.set(100 * DAY)
    team.server.wait_to_say("The clock was set forward by 100d")

    worker.start()
    gate.open()
    assert ada.finished(job)["attempts"] == 1
