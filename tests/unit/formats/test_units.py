import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.client.job_options import GROUPS, parse
from stoker.errors import Refused
from stoker.model.units import (
    GIB,
    MIB,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
    parse_time_limit,
)
from stoker.model.words import count, listing, printable
from stoker.server.submit.validation import name_for


@pytest.mark.parametrize("text", ["8G", "8GB", "8 GiB", "8gb", "8Gi", " 8g ", "8192M", "8.0G"])
def test_sizes_are_binary_however_they_are_spelt(text):
    assert parse_size(text) == 8 * GIB


@pytest.mark.parametrize(
    "text", ["8", "", "G", "-1G", "1,5G", "1e3M", "8GG", "infG", "\u0668G", "16.384M"]
)
def test_ambiguous_or_malformed_sizes_are_refused(text):
    with pytest.raises(Refused):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0.5s", 0.5), ("90s", 90), ("2h30m", 9000), ("2h 30m", 9000), ("1D", 86400), ("50ms", 0.05)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_time_limit(text) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 1800), ("10:05", 605), ("1:30:00", 5400), ("2-12", 216000), ("1-0:01", 86460)],
)
def test_time_limits_take_slurms_forms_but_durations_do_not(text, seconds):
    assert parse_time_limit(text) == seconds
    with pytest.raises(Refused):
        parse_duration(text)


def test_formats():
    assert [format_size(n) for n in (0, 512 * MIB, 18.2 * GIB)] == ["0 B", "512 MiB", "18.2 GiB"]
    shown = [format_duration(s) for s in (-1, 0.25, 9.99, 59.6, 3601, 9000, 90000)]
    assert shown == ["0s", "0.2s", "10s", "1m", "1h", "2h30m", "1d1h"]
    assert [count(n, "CPU") for n in (1, 0.5, 1234567)] == ["1 CPU", "0.5 CPUs", "1,234,567 CPUs"]
    assert [listing(range(n), most=2) for n in (1, 2, 5)] == ["0", "0 and 1", "0, 1 and 3 more"]


@given(st.integers(0, 1 << 50), st.floats(0, 1e9))
def test_what_is_printed_can_be_typed_back(size, seconds):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.1)


@given(st.text(st.characters()))
def test_printable_text_is_printable(text):
    assert printable(text).isprintable()


FLAGS = [flag for group in GROUPS.values() for option in group for flag in option.flags]


@given(
    st.lists(st.sampled_from(FLAGS) | st.text("0129-+:%,.=Ggsh ²\udcff", max_size=6), max_size=5)
)
def test_any_options_are_either_read_or_refused(words):
    try:
        _, command = parse(words)
    except Refused:
        return
    assert command == words[len(words) - len(command) :]


def test_options_end_at_the_command():
    words = ["-G2", "--after=1,2", "--after", "4", "--priority", "-3", "python", "-G", "5"]
    options = {"gpus": 2, "gpu_model": None, "after": [1, 2, 4], "priority": -3}
    assert parse(words) == (options, ["python", "-G", "5"])
    assert parse(["--", "--odd", "--"]) == ({}, ["--odd", "--"])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["/venv/bin/python3.12", "-u", "src/train.py", "--lr", "3"], "train.py"),
        (["torchrun", "--nproc-per-node", "2", "-m", "lab.fit"], "lab.fit"),
        (["uv run eval.py && echo done"], "eval.py"),
        (["python", "-c", "import this"], "python"),
        (["sleep", "5"], "sleep"),
    ],
)
def test_a_job_is_named_for_what_it_runs(command, name):
    assert name_for(command) == name
