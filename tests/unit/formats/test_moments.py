"""`--begin`, across zones and changes of the clocks."""

import time
from datetime import datetime

import pytest

from stoker.client.job_options import parse
from stoker.client.moments import read_moment
from stoker.errors import Refused


@pytest.fixture
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("now", "text", "meant"),
    [
        ("2027-01-04T21:59+01", "22:00", "2027-01-04T22:00+01"),
        ("2027-01-04T22:00+01", "22:00", "2027-01-05T22:00+01"),
        ("2027-01-04T23:30+01", "0:15", "2027-01-05T00:15+01"),
        ("2027-03-27T23:00+01", "9:00", "2027-03-28T09:00+02"),  # a night of one hour less
        ("2027-03-27T23:00+01", "02:30", "2027-03-28T03:30+02"),  # skipped
        ("2027-10-30T23:00+02", "02:30", "2027-10-31T02:30+02"),  # twice
        ("2027-10-31T02:45+02", "02:30", "2027-10-31T02:30+01"),
        ("2027-01-04T12:00+01", "2027-07-05T09:00", "2027-07-05T09:00+02"),
        ("2027-01-04T12:00+01", "2027-07-05 09:00-07:00", "2027-07-05T09:00-07"),
        ("2027-01-04T00:30+01", "23:45Z", "2027-01-03T23:45Z"),
        ("2027-01-04T12:00+01", "2027-01-06", "2027-01-06T00:00+01"),
    ],
)
def test_a_time_is_the_next_one_on_the_submitters_clock(in_berlin, now, text, meant):
    moments = [datetime.fromisoformat(one).timestamp() for one in (now, meant)]
    assert read_moment(text, moments[0]) == moments[1]


@pytest.mark.parametrize("text", ["25:00", "2027-02-30", "tonight", "-2h", "22", "", "9999-01-01"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(Refused, match="--begin"):
        parse([f"--begin={text}"])
