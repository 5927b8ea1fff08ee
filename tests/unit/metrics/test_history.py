import random
import sqlite3
from contextlib import closing

import pytest

from stoker.metrics.history import DAY, PERIODS, History, Series, add_sample, tier_for
from stoker.model.statistics import Statistic

CPU = Statistic("cpu", "%", 100)
NOW = 20_000 * DAY


def record(history, samples, subject="a"):
    batch = {}
    for at, value in samples:
        add_sample(batch, Series("worker", subject, CPU), at, value)
    history.add(batch)


@pytest.mark.parametrize("period", PERIODS)
def test_every_period_gives_the_mean_and_peak_of_the_raw_samples_and_keeps_gaps(tmp_path, period):
    chance, history = random.Random(period), History(str(tmp_path / "history.db"))
    samples = [(NOW - chance.expovariate(1 / PERIODS[period]), chance.random()) for _ in range(900)]
    for start in range(0, len(samples), 100):
        record(history, samples[start : start + 100])
    record(history, [(NOW, 99)], subject="another")
    history.expire(NOW)

    step, expected = tier_for(PERIODS[period]).step_s, {}
    for at, value in sorted(samples):
        if at >= NOW - PERIODS[period]:
            expected.setdefault(at // step * step, []).append(value)
    assert history.read("worker", "a", PERIODS[period], NOW) == {
        CPU: [
            (at, pytest.approx(sum(some) / len(some)), max(some)) for at, some in expected.items()
        ]
    }


def test_nothing_outlives_a_month_not_even_a_name(tmp_path):
    history = History(str(tmp_path / "history.db"))
    record(history, [(NOW, 1)])
    history.expire(NOW + 32 * DAY)
    with closing(sqlite3.connect(tmp_path / "history.db")) as database:
        assert [line for line in database.iterdump() if line.startswith("INSERT")] == []
    record(history, [(NOW, 2)])
    assert history.read("worker", "a", DAY, NOW) == {CPU: [(NOW, 2, 2)]}


def test_a_statistic_that_a_newer_plugin_describes_anew_keeps_its_past(tmp_path):
    history, batch = History(str(tmp_path / "history.db")), {}
    record(history, [(NOW - 60, 1)])
    add_sample(batch, Series("worker", "a", newer := Statistic("cpu", "%", 400, "load")), NOW, 3)
    history.add(batch)
    assert [point.mean for point in history.read("worker", "a", 3600, NOW)[newer]] == [1, 3]


def test_only_the_jobs_that_ran_last_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.metrics.history.MAX_JOB_SERIES", 2)
    history, batch = History(str(tmp_path / "history.db")), {}
    for job, at in (("long", NOW - 2 * DAY), ("a", NOW - DAY), ("b", NOW - DAY), ("long", NOW)):
        add_sample(batch, Series("job", job, CPU), at, 1)
    history.add(batch)
    history.expire(NOW)
    kept = [bool(history.read("job", job, 7 * DAY, NOW)) for job in ("long", "a", "b")]
    assert kept == [True, False, True]
