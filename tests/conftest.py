import itertools
import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.box import Box
from tests.support.components import Postgres, public_folder
from tests.support.rig import Rig, compile_library
from tests.support.team import Team

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Under `nohup` or `&`, children would ignore these too. A handler is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("nvml"))


def _box_maker(root, library):
    numbers = itertools.count()
    with ExitStack() as stack:

        def make(gpus=2, rig=None, **options):
            """Boxes of one test are on one host. With `gpus=None` there is no stand-in driver."""
            folder = root / f"box{next(numbers)}"
            if rig is None and gpus is not None:
                rig = Rig(folder / "rig").create(library, gpus)
            box = Box(folder, root / "bookings", rig, **options)
            stack.callback(box.close)
            return box

        yield make


@pytest.fixture
def make_box(tmp_path, nvml_library):
    yield from _box_maker(tmp_path, nvml_library)


@pytest.fixture
def box(make_box):
    """Two GPUs, and no daemon yet."""
    return make_box()


@pytest.fixture(scope="module")
def shared_box(tmp_path_factory, nvml_library):
    """A running daemon with two GPUs, for tests that leave it as they found it."""
    for make in _box_maker(tmp_path_factory.mktemp("shared"), nvml_library):
        box = make()
        box.stoker("daemon", "start", "--cpus", 8, "--memory", "32G")
        yield box


def _team_maker(make_box):
    with ExitStack() as stack:

        def make(*flags, **settings):
            team = Team(make_box, *flags, **settings)
            stack.callback(team.close)
            return team

        yield make


@pytest.fixture
def make_team(make_box):
    yield from _team_maker(make_box)


@pytest.fixture
def team(make_team):
    """A server with no worker yet."""
    return make_team()


@pytest.fixture(scope="module")
def lab(tmp_path_factory, nvml_library):
    """A server, the worker `a` and the users `ada` and `bo`, for tests that leave them be."""
    for make_box in _box_maker(tmp_path_factory.mktemp("lab"), nvml_library):
        for make in _team_maker(make_box):
            lab = make(snapshot_limit="2M", result_limit="1M", bad_token_rate="1000")
            lab.a, lab.ada, lab.bo = lab.worker("a"), lab.user("ada"), lab.user("bo")
            yield lab


@pytest.fixture(scope="session")
def postgres():
    with public_folder() as folder:
        server = Postgres(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "stoker.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI only the want of a real GPU excuses a test."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr[-1]}"
    return report
