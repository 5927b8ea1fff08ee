"""`config.toml` and `.plan.json`, as people really save them."""

import pytest

from stoker.errors import Refused
from stoker.home import Home, is_on_network
from stoker.settings import Settings, load_settings
from stoker.standalone.plan import read_plan_file

SAVES = {
    "plain": str.encode,
    "with a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


def settings_from(tmp_path, data, **environ):
    (tmp_path / "config.toml").write_bytes(data)
    return load_settings(Home(str(tmp_path)), environ)


def plan_from(tmp_path, data):
    (tmp_path / "plan.json").write_bytes(data)
    return read_plan_file(tmp_path / "plan.json")


@pytest.mark.parametrize("save", SAVES)
def test_settings_load_however_they_were_saved_and_the_environment_wins(tmp_path, save):
    data = SAVES[save]('# café\nquiet_period = "5s"\nlost_after = "1m"\nreserve_after = "none"\n')
    loaded = settings_from(tmp_path, data, STOKER_LOST_AFTER="3m", STOKER_QUIET_PERIOD="")
    assert loaded == Settings(quiet_period=5, lost_after=180)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"quiet_period = 15", "quiet_period in .*Write 15s"),
        (b"quiet_period = 15s", "not valid TOML.*line 1"),
        (b"log_limit = " + b"9" * 5000, "not valid TOML"),
        (b"log_limit = 0x" + b"f" * 5000, "not valid TOML"),
        (b"shared_paths = " + b"[" * 5000, "not valid TOML"),
        (b'[stoker]\nquiet_period = "1s"', "unknown setting, 'stoker'"),
        (b'sample_interval = "0s"', "too short"),
        (b'outside_tolerance = ["1G"]', "not a size"),
        (b'bookings_dir = "here"', "absolute"),
        (b"#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_settings_are_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(Refused, match=cause):
        settings_from(tmp_path, data)


def test_settings_copied_from_a_web_page_load(tmp_path):
    assert settings_from(tmp_path, 'quiet_period\xa0=\xa0"5s"'.encode()).quiet_period == 5


def test_a_bad_variable_is_named(tmp_path):
    with pytest.raises(Refused, match="STOKER_QUIET_PERIOD: 'soon'"):
        settings_from(tmp_path, b"", STOKER_QUIET_PERIOD="soon")


@pytest.mark.parametrize("title", ["", "Default config:\n"])
@pytest.mark.parametrize("save", SAVES)
def test_a_plan_loads_however_it_was_saved(tmp_path, save, title):
    data = SAVES[save](title + '{\n "core_count": 2,\n "set_envs": ["A={é}"]\n}\n')
    assert plan_from(tmp_path, data) == {"core_count": 2, "set_envs": ["A={é}"]}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'Default config:\n{\n"core_count": 2\n"check_times": 1}', "not valid JSON.*line 4"),
        (b'[{"core_count": 2}]', "one JSON object"),
        (b'{"core-count": 2}', "Did you mean core_count"),
        (b'{"core_count": true}', "whole number.*not true"),
        (b'{"core_count": 1, "core_count": 2}', "given twice"),
        (b'{"memory_per_core": NaN}', "must be a number"),
        (b'{"set_envs": "A=1"}', "must be a list"),
        (b'{"gpu_env": ""}', "name of a variable"),
        (b'{"set_envs": ["A=caf\xe9"]}', "not UTF-8"),
    ],
)
def test_a_bad_plan_is_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(Refused, match=cause):
        plan_from(tmp_path, data)


def test_a_folder_is_on_the_network_if_its_deepest_mount_is(tmp_path):
    mounts = tmp_path / "mounts"
    mounts.write_text("a / ext4 rw\nb /lab\\040homes nfs4 rw\nc /lab\\040homes/local xfs rw\n")
    paths = ["/lab homes/ada", "/lab homes/local/x", "/lab homestead"]
    assert [is_on_network(path, mounts) for path in paths] == [True, False, False]
