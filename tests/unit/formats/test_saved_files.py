"""The simulator's tables, ClearML's file and secrets, as people save them."""

import io
import re

import pytest

from stoker.cli.commands import access
from stoker.errors import Refused
from stoker.model.units import MIB
from stoker.server.pools.files import read_pools
from stoker.simulator.traces import read_jobs, read_machines

KEY = "-----BEGIN KEY-----\nabc\n-----END KEY-----\n"


@pytest.fixture
def saved(tmp_path):
    return lambda text: ((tmp_path / "f").write_text(text), str(tmp_path / "f"))[1]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_machines, "name;gpus;vram_mib\na;1;40.000", "Line 2 .* ambiguous.* 40000 or 40.$"),
        (read_machines, "name,gpus,memory_mib\na,1,900\nb,1,16.384", "Line 3 .* ambiguous"),
        (read_jobs, "submit_s\tduration_s\tgpus\n0\t3.600\t1", "Write 3600 or 3.6000"),
        (read_jobs, "id,submit_s,duration_s,gpus\n1,0,5,1\nTotal,0,5,1", "Line 3 .* a sum"),
    ],
)
def test_a_number_that_may_mean_two_things_is_refused(saved, read, text, cause):
    with pytest.raises(Refused, match=cause):
        read(saved(text))


@pytest.mark.parametrize(
    "text",
    ["submit_s,duration_s,gpus\n0,3.125,1", "submit_s;duration_s;gpus\n0;3.125;1\n0;0.5;1"],
)
def test_a_point_is_a_decimal_one_where_the_file_shows_it(saved, text):
    assert read_jobs(saved(text))[0].duration_s == 3.125


def test_a_column_is_read_under_a_heading_with_a_unit_and_a_near_miss_is_named(saved):
    notes = []
    text = "Name,GPUs,GPU model,VRAM (MiB),Memory (GB),rack\na,1,RTX\xa04090,24000,64,b"
    [card] = read_machines(saved(text), notes.append)["a"].gpus
    assert (card.model, card.vram_total_bytes) == ("RTX 4090", 24000 * MIB)
    [note] = notes
    assert re.search(r"Memory \(GB\) .* is not read. Did you mean memory_mib", note)


@pytest.mark.parametrize("password", ["012345", "1_000", "12:30", "1.50", "0x1F"])
def test_clearmls_values_are_kept_as_they_are_written(password):
    [pool] = read_pools(
        f"hyper_params:\n  git_pass:\xa0{password}\nconfigurations:\n  queues: {{q: [[r, 3]]}}\n"
        "  resource_configurations: {r: {instance_type: g5.xlarge, cpu_only: 'False'}}"
    )["pools"]
    assert (pool["git"]["password"], pool["gpus"], pool["max_machines"]) == (password, 1, 3)


@pytest.mark.parametrize(
    ("piped", "value", "warning"),
    [
        ("\r\nhush\r\n  \r\n", "hush", None),
        ("a\nb\n", "a\nb\n", None),
        (KEY.replace("\n", " \r\n") + "\r\n", KEY, None),
        (KEY.strip(), KEY, None),
        ("hush \n", "hush ", "a space at one end"),
        ("hu\u200bsh", "hu\u200bsh", "an invisible character"),
        ("a\r\nb", "a\r\nb", "a carriage return, as in a Windows line ending"),
    ],
)
def test_a_piped_secret_is_cleaned_or_warned_of(monkeypatch, piped, value, warning):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
    read = access._read_hidden("")
    assert (read, access._find_stray_character(read)) == (value, warning)
