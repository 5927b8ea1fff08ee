"""Calls that are forked from a warm process, and those that must not be."""

import json
import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.box import kill_all, until
from tests.support.components import torch_program

LIBRARY = "import os, threading, time\nLOADED_BY, SAW = os.getpid(), os.getenv('KNOB')\n"
CALLER = """
import json, os, random, sys, stoker
def call(n):
    {before}
    import heavy, own
    print("call", n)
    {after}
    return dict(
        is_warm=heavy.LOADED_BY != os.getpid(), job=os.environ["STOKER_JOB_ID"], saw=heavy.SAW,
        own=(own.VALUE, os.path.dirname(own.__file__) == os.getcwd()), chance=random.random(),
    )
handles = stoker.task(call, gpus=1, env=dict(PYTHONPATH={packages!r}), {options}).map(range(5))
print(json.dumps([repr(one.exception()) if one.exception() else one.result() for one in handles]))
"""


@pytest.fixture
def box(make_box):
    return make_box(gpus=1)


def run_calls(box, library="", before="", after="", options=""):
    (packages := box.work.parent / "site-packages").mkdir(exist_ok=True)
    (packages / "heavy.py").write_text(LIBRARY + library)
    (box.work / "own.py").write_text("VALUE = 1")
    parts = {"before": before, "after": after, "options": options, "packages": str(packages)}
    out, err = box.start(box.script(CALLER.format(**parts))).communicate()
    assert out, err
    return json.loads(out)


def warmth(results):
    return "".join("wf"[not one["is_warm"]] if isinstance(one, dict) else "!" for one in results)


def warm_processes(box):
    return [one for one in box.processes() if one.name() == "stoker-warm"]


def test_each_has_its_own_job_log_chance_and_files(box):
    unclosed = "global f; f = open(f'out{n}', 'w'); f.write('whole')"
    results = run_calls(box, after=unclosed, options="memory='1G', cpus=1")
    assert warmth(results) == "ffwww"
    assert [one["job"] for one in results] == list("12345")
    assert len({one["chance"] for one in results}) == 5
    assert [box.logs(n + 1) + box.lines(f"out{n}")[0] for n in range(5)] == [
        f"call {n}\nwhole" for n in range(5)
    ]
    assert warmth(run_calls(box)) == "ffwww"  # Another map shares nothing with it.
    box.stoker("daemon", "stop")
    until(lambda: not box.processes())


def test_remote_calls_with_a_set_up_each_have_their_own_folder(team):
    team.worker("a", gpus=1)
    results = run_calls(team.user("ada"), options="setup='true'")
    assert (warmth(results), {tuple(one["own"]) for one in results}) == ("ffwww", {(1, True)})


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"options": "fresh=True"}, "fffff"),
        (
            {"library": "threading.Thread(target=time.sleep, args=[99], daemon=True).start()"},
            "fffff",
        ),
        ({"library": "LINK = os.pipe()"}, "fffff"),
        ({"library": "import own"}, "fffff"),
        ({"after": "n == 2 and open(heavy.__file__, 'a').write('#')"}, "ffwfw"),
        ({"after": "assert n != 2"}, "ff!ww"),
        ({"after": "n == 2 and os.abort()"}, "ff!ww"),
        ({"after": "n == 2 and os.system('sleep 99')", "options": "time='3s'"}, "ff!fw"),
        (
            {
                "after": "n == 2 and (b'x' * 2**29, os.system('sleep 99'))",
                "options": "memory='200M'",
            },
            "ff!fw",
        ),
    ],
    ids=["asked", "thread", "pipe", "own-code", "upgraded", "raises", "crashes", "time", "memory"],
)
def test_a_call_starts_fresh_where_a_fork_would_be_wrong(box, case, expected):
    assert warmth(run_calls(box, **case)) == expected


def test_a_call_has_one_parent_from_its_first_line(box):
    """A library's memory makes the process that forked it slow to end."""
    results = run_calls(
        box,
        library="BALLAST = b'x' * 2**29",
        before="parent = os.getppid()",
        after="heavy.time.sleep(0.1); assert os.getppid() == parent",
    )
    assert warmth(results) == "ffwww"


def test_a_variable_that_is_set_for_a_library_reaches_it(box):
    results = run_calls(box, before="os.environ['KNOB'] = str(n)")
    assert [one["saw"] for one in results] == list("01234")


@pytest.mark.parametrize(
    ("act", "said"),
    [
        ("os.environ.update(KNOB='1')", "set KNOB"),
        (
            "(os.mkdir('lib'), open('lib/heavy.py', 'w'), sys.path.insert(0, 'lib'))",
            "another heavy",
        ),
    ],
    ids=["variable", "path"],
)
def test_a_call_that_comes_too_late_for_its_libraries_says_so_and_the_rest_are_fresh(
    box, act, said
):
    assert warmth(run_calls(box, before=f"n == 2 and {act}")) == "ffwff"
    assert said in box.logs(3)


def test_an_edit_of_the_users_module_reaches_the_next_call(box):
    results = run_calls(box, after="n == 2 and open('own.py', 'w').write('VALUE = 22')")
    assert (warmth(results), [one["own"][0] for one in results]) == ("ffwww", [1, 1, 1, 22, 22])


def test_none_is_kept_beyond_the_limit(make_box):
    assert warmth(run_calls(make_box(gpus=1, warm_limit="1M"))) == "fffff"


def test_a_fork_is_ended_when_its_supervisor_is_killed_and_runs_again(box):
    hang = "n == 2 and os.environ['STOKER_ATTEMPT'] == '1' and os.system('touch hung; sleep 999')"
    with ThreadPoolExecutor() as threads:
        results = threads.submit(run_calls, box, after=hang)
        until((box.work / "hung").exists)
        kill_all([warm_processes(box)[0].ppid()])
        assert [one["job"] for one in results.result()] == list("12345")
    assert not [one for one in box.processes() if one.name() == "sleep"]


@pytest.mark.thorough
def test_unseeded_calls_differ_in_numpy_and_pytorch_and_loaders_work(box):
    box.stoker("daemon", "start")
    _, script = box.script(f"""
import site; site.addsitedir({sysconfig.get_path("purelib")!r})
import os, stoker, numpy, torch
def draw(seed):
    seed and torch.manual_seed(seed)
    drawn = torch.rand(1).item(), numpy.random.rand()
    batches = torch.utils.data.DataLoader(range(8), num_workers=2)
    assert sum(batches) == 28 and (torch.ones(300, 300) @ torch.ones(300, 300))[0, 0] == 300
    print(f"/dev/shm/__KMP_REGISTERED_LIB_{{os.getpid()}}_{{os.getuid()}}", file=open("kmp", "a"))
    return *drawn, os.environ["STOKER_SPOOL"] in open("/proc/self/environ").read()  # or warm
with stoker.Executor(gpus=1) as pool:
    print(*(len(set(column)) for column in zip(*pool.map(draw, [0] * 5 + [7, 7]))))
""")
    out, err = box.start([torch_program("python"), script]).communicate()
    assert out.split() == ["6", "7", "2"], err
    assert [path for path in box.lines("kmp") if os.path.exists(path)] == []
