"""The Python API, used from this process."""

import asyncio
import concurrent.futures as futures
import dataclasses
import os
import pwd
import sys
import threading
import time
from contextlib import chdir
from datetime import timedelta
from unittest import mock

import cloudpickle
import pytest

import stoker
from tests.support.box import until
from tests.support.components import need, public_folder

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as for a script


class Diverged(Exception):
    pass


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


def wait_for(path, value=None):
    while not os.path.exists(path):
        time.sleep(0.02)
    return value


def fail(kind, *arguments):
    raise kind(*arguments)


@pytest.fixture
def box(shared_box):
    with mock.patch.dict(os.environ, shared_box.env, clear=True), chdir(shared_box.work):
        yield shared_box


def test_importing_it_loads_nothing_else(box):
    code = "import sys; before = set(sys.modules); import stoker; print(set(sys.modules) - before)"
    assert box.start(box.script(code)).stdout.read() == "{'stoker'}\n"
    assert all(getattr(stoker, name) for name in stoker.__all__)


def test_a_command_is_submitted_explained_followed_and_cancelled(box):
    gate = box.gate()
    first = stoker.submit(
        f"echo $A; {gate.shell}; echo é", gpus=2, env={"A": 1}, time=timedelta(hours=1)
    )
    second = stoker.submit(["printf", "%s|", "a b", 2], after=first, name="next")
    assert (
        second.why()["code"],
        second.info()["name"],
        first.info()["request"]["time_limit_s"],
    ) == ("dependency", "next", 3600)
    with pytest.raises(TimeoutError, match=f"still unfinished: job {first.id}"):
        first.wait(timeout=0)
    gate.open()
    assert ("".join(first.follow()), second.wait()["state"], second.logs()) == (
        "1\né\n",
        "succeeded",
        "a b|2|",
    )
    held = stoker.submit("true", hold=True)
    assert (held.cancel(), held.cancel(), held.state) == (True, False, "cancelled")


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"memory": 8}, stoker.Refused, "memory: '8' has no unit"),
        ({"time": 30}, stoker.Refused, "time: 30 has no unit"),
        ({"gpu": 1}, stoker.Refused, "Did you mean gpus"),
        ({"gpus": 9}, stoker.Refused, "could never start"),
        ({"gpus": "T4:1"}, stoker.Refused, "None has that model"),
        ({"queue": "absent"}, stoker.NotFound, "no queue named 'absent'"),
        ({"after": "x"}, stoker.Refused, "after: Give a job"),
    ],
)
def test_bad_options_have_the_command_lines_messages(box, options, kind, cause):
    with pytest.raises(kind, match=cause):
        stoker.submit("true", **options)


def test_an_administrator_can_do_from_python_what_the_commands_do(team):
    admin = stoker.Client(team.url, team.token("boss", "admin"))
    team.worker("a")
    admin.create_queue("big")
    admin.change_queue("big", max_gpus=3)
    admin.drain("a", 1)
    admin.set_secret("KEY", "value")
    admin.create_pool({"name": "p", "provider": "local"})
    admin.update_pool({"name": "p", "provider": "local", "budget": 5})
    admin.pause_pool("p")
    assert [(pool["status"], pool["budget"]) for pool in admin.pools()] == [("paused", 5)]
    assert [gpu["state"] for gpu in admin.gpus()] == ["free", "drained"]
    assert {queue["name"]: queue["max_gpus"] for queue in admin.queues()}["big"] == 3
    assert (
        admin.secrets()[0]["name"],
        admin.pool_logs("p")[0]["text"],
        admin.usage(since="1d"),
    ) == ("KEY", "Created.", [])
    admin.undrain("a", 1)
    admin.resume_pool("p")
    assert [gpu["state"] for gpu in admin.gpus()] == ["free", "free"]
    assert admin.pools()[0]["status"] != "paused"
    admin.delete_pool("p")
    until(lambda: not admin.pools())
    reader = stoker.Client(team.url, admin.create_token("cy", "read-only"))
    with pytest.raises(stoker.Forbidden):
        reader.delete_queue("big")
    admin.revoke_token("cy")
    assert admin.audit()[-1]["action"] == "token revoke"


def test_a_result_is_passed_on_at_any_depth_and_its_taker_holds_no_gpu_meanwhile(box):
    gate = box.gate()
    data = stoker.task(wait_for, gpus=0).submit(gate.path, [1, 2])
    total = stoker.task(lambda given, more: sum(given["data"]) + more)
    totals = [total.submit({"data": data}, more=more) for more in (10, 20)]
    assert ([one.job.why()["code"] for one in totals], total({"data": [1]}, 1)) == (
        ["dependency"] * 2,
        2,
    )
    assert futures.wait(totals, timeout=0).not_done == set(totals)
    gate.open()

    async def gather():
        return await asyncio.gather(*totals)

    assert (
        sorted(one.result() for one in futures.as_completed(totals))
        == asyncio.run(gather())
        == [13, 23]
    )
    later = box.start(box.script(f"import stoker; print(stoker.job({totals[0].id}).result())"))
    assert later.stdout.read() == "13\n"
    assert [one.result() for one in stoker.task(str, gpus=0).map([totals[0], 5, totals[1], 6])] == [
        "13",
        "5",
        "23",
        "6",
    ]
    until(lambda: os.listdir(f"{box.home.root}/calls") == ["library.zip"])


def test_an_exception_comes_back_as_itself_and_any_other_end_says_what_it_was(box):
    failing = stoker.task(fail, gpus=0)
    own, awkward = failing.submit(Diverged, "loss is nan"), failing.submit(Awkward, "a", "b")
    doomed = stoker.task(str).submit(own)
    slow = stoker.task(time.sleep, time="1s").submit(600)
    greedy = stoker.task(lambda: [b"x" * 2**28, time.sleep(600)], memory="100M").submit()
    with pytest.raises(Diverged, match="loss is nan") as caught:
        own.result()
    assert "in fail\n    raise kind" in str(caught.value.__cause__)
    assert (type(awkward.exception()), str(awkward.exception())) == (Awkward, "ab")
    assert [one.exception().code for one in (doomed, slow, greedy)] == [
        "dependency_failed",
        "time_limit",
        "memory_limit",
    ]
    assert isinstance(doomed.exception().__cause__, Diverged)
    assert "result cannot be pickled" in str(
        stoker.task(lambda: threading.Lock()).submit().exception()
    )
    with pytest.raises(stoker.StokerError, match="process ends before it returns"):
        stoker.task(os._exit).submit(0).result()


def test_what_cannot_be_called_or_pickled_is_named_and_nothing_is_queued(box):
    before = len(stoker.jobs(finished=True))
    with pytest.raises(stoker.Refused, match="Argument 2 of wait_for, a lock, cannot be pickled"):
        stoker.task(wait_for).map("ab", [1, threading.Lock()])
    with pytest.raises(stoker.Refused, match="missing a required argument: 'path'"):
        stoker.task(wait_for).submit()
    assert (stoker.task(str).map([]), len(stoker.jobs(finished=True))) == ([], before)


def test_the_executor_maps_in_order_and_times_out_from_the_call(box):
    gate = box.gate()
    with stoker.Executor(gpus=0) as executor:
        assert list(executor.map(pow, [2, 3, 4], [1, 2, 3, 4], chunksize=2)) == [2, 9, 64]
        results = executor.map(lambda n: 1 / n, [1, 0])
        assert next(results) == 1
        with pytest.raises(ZeroDivisionError):
            next(results)
        with pytest.raises(TimeoutError):
            next(executor.map(wait_for, [gate.path], timeout=0))
        with pytest.raises(TimeoutError):
            executor.submit(wait_for, path=gate.path).result(timeout=0.01)
        gate.open()
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(str)
    assert stoker.jobs() == []


def test_the_executor_keeps_to_its_size_and_cancels_only_what_has_not_started(box):
    gate, told = box.gate(), []
    executor = stoker.Executor(1, gpus=0, initializer=print, initargs=("ready",))
    first, second, third = (executor.submit(wait_for, gate.path, n) for n in range(3))
    second.add_done_callback(told.append)
    until(first.running)
    assert (second.job.why()["code"], first.cancel(), second.cancel(), told) == (
        "quota",
        False,
        True,
        [second],
    )
    executor.shutdown(wait=False, cancel_futures=True)
    assert (first.done(), futures.wait([second, third]).done, third.job.state) == (
        False,
        {second, third},
        "cancelled",
    )
    with pytest.raises(futures.CancelledError):
        third.result()
    gate.open()
    assert (first.result(), first.job.logs()) == (0, "ready\n")


def test_a_report_sets_the_progress_and_does_nothing_outside_a_job(box, capfd):
    def train():
        for step in range(1, 1001):
            stoker.report(step=step, total=2000, loss=1 / step, odd=float("nan"))
        print("epoch 7")

    train()
    assert capfd.readouterr() == ("epoch 7\n", "")
    job = stoker.task(train).submit().job
    assert job.wait()["progress"] == {
        "iteration": 1000,
        "total": 2000,
        "metrics": {"loss": 0.001, "odd": None},
    }
    assert "1,000/2,000 (50%) loss=0.001" in box.stoker("show", job.id).stdout


SCRIPT = """
import stoker, helper
@stoker.task(gpus=1)
def double(n):
    return helper.Point(2 * helper.square(n))
print([one.result().x for one in double.map([helper.square.submit(2), 3])])
"""
HELPER = """
import dataclasses, stoker
@dataclasses.dataclass
class Point:
    x: int
@stoker.task(gpus=0)
def square(n):
    return n * n
"""


def run_project(box, **env):
    (box.work / "src").mkdir(exist_ok=True)
    (box.work / "src/main.py").write_text(SCRIPT)
    (box.work / "src/helper.py").write_text(HELPER)
    out, err = box.start([sys.executable, "src/main.py"], env=env).communicate()
    assert out == "[32, 18]\n", err


@pytest.mark.thorough
def test_the_same_code_works_on_the_daemon_a_team_server_and_a_pool(shared_box, lab, team):
    run_project(shared_box)
    run_project(lab.ada)
    stoker.Client(team.url, team.token("boss", "admin")).create_pool(
        {"name": "p", "provider": "local"}
    )
    run_project(team.user("ada"))


def test_a_result_is_only_for_its_owner_unless_an_administrator_asks_and_has_limits(lab, tmp_path):
    ada, bo = (stoker.Client(lab.url, box.token) for box in (lab.ada, lab.bo))
    boss = stoker.Client(lab.url, lab.token("boss", "admin"))
    with chdir(tmp_path):
        zeros = stoker.task(bytes).options(client=ada)
        own = zeros.submit(2)
        assert own.result() == boss.job(own.id).result(any_user=True) == b"\0\0"
        with pytest.raises(stoker.Forbidden, match="can run any code"):
            boss.job(own.id).result()
        with pytest.raises(stoker.Forbidden):
            bo.job(own.id).result(any_user=True)
        with pytest.raises(stoker.Refused, match="not a function of yours"):
            zeros.options(client=bo).submit(own)
        with pytest.raises(stoker.Refused, match="the limit is 2 MiB"):
            zeros.submit(bytes(3 << 20))
        assert "the limit is 1,048,576" in str(zeros.submit(2 << 20).exception())


def test_a_handle_rides_out_a_crash_of_the_daemon(box):
    gate = box.gate()
    handle = stoker.task(wait_for).submit(gate.path, "done")
    box.reach(handle.id, "running")
    box.kill("server", "worker")
    gate.open()
    assert handle.result() == "done"


def test_a_function_runs_as_its_submitter_in_a_python_that_has_no_stoker(team):
    need(os.geteuid() == 0 and sys.version_info[:2] == (3, 11), "root, and Debian's Python version")
    with public_folder() as folder:
        team.worker("a", "--run-as-submitter", home=folder / "home", env={"PATH": "/usr/bin"})
        client = stoker.Client(team.url, team.token("nobody"))
        with chdir(team.admin.work):
            probe = stoker.task(
                lambda *given: (*given, stoker.report(step=1), os.getuid(), sys.base_prefix)
            )
            probe = probe.options(client=client, setup="true", gpus=0)
            first = (None, pwd.getpwnam("nobody").pw_uid, "/usr")
            assert probe.submit(probe.submit()).result() == (first, *first)
        team.processes[-1].kill()


def test_unusual_functions_arguments_and_exceptions_all_settle(box):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    class Empty(Exception):
        def __len__(self):
            return 0

    class Model:
        size = 3

        @stoker.task(gpus=0)
        async def times(self, n):
            return self.size * n

    odd = [stoker.task(fail, gpus=0).submit(kind) for kind in (Frozen, Empty)]
    assert [type(handle.exception()) for handle in odd] == [stoker.JobFailed] * 2
    assert Model().times.submit(stoker.job(Model().times.submit(2).id)).result() == 18
