"""Sweeps on the command line."""

import pytest

NASTY = ["a b", "$(touch hacked)", "it's", '"; touch hacked; "', "*", "{x}", "`touch hacked`\\"]


def submit(box, *arguments):
    return list(map(int, box.stoker("submit", "-G0", *arguments).stdout.split()))


@pytest.mark.parametrize(
    "command",
    [
        ["printf", "[%s]", "-{x}-"],
        ["""printf '[%s]' "-{x}-" """],
        ["bash", "-ec", "printf [%s] -{x}-"],
        ["bash", "-c", "-o", "errexit", "--", "printf [%s] -{x}-"],
        ['echo -n "$(printf [%s] "-$STOKER_SWEEP_X-")"'],
        ["printf '[%s]' '-{x}-'"],
    ],
)
def test_a_value_stays_one_argument_and_never_becomes_shell_syntax(shared_box, command):
    quoted = (value.replace('"', '""') for value in NASTY)
    (shared_box.work / "values.csv").write_text("x\n" + "".join(f'"{value}"\n' for value in quoted))
    jobs = submit(shared_box, "--sweep-file=values.csv", *command)
    shared_box.stoker("wait", *jobs)
    assert list(map(shared_box.logs, jobs)) == [f"[-{value}-]" for value in NASTY]
    assert not (shared_box.work / "hacked").exists()


def test_a_sweep_is_one_line_survives_a_restart_and_only_its_failures_are_retried(box):
    options = ("--sweep=a=1,2,3", "--sweep", "b=x,y", "-J", "fit-{a}", "--env=B={b}")
    command = "test {a} != 2 -o $STOKER_ATTEMPT = 2 && echo $B"
    dry = box.stoker("submit", "--dry-run", *options, command).stdout
    assert ("Would add 6 jobs" in dry, dry.count("\ntest 3 != 2"), box.json("ps")) == (True, 2, [])
    submit(box, "--hold", *options, command)
    box.kill("server")
    assert box.stoker("ps").stdout.splitlines()[1].split() == [
        "1-6",
        "fit-{a}",
        "held",
        "6",
        "held",
    ]
    assert box.stoker("ps", "--expand").stdout.count("fit-2[") == 2
    assert box.json("ps")[3]["parameters"] == {"a": "2", "b": "y"}

    box.stoker("release", "--sweep")
    box.stoker("wait", "--sweep", 2, code=1)
    assert box.stoker("ps", "-a").stdout.splitlines()[1].endswith("failed  4 succeeded, 2 failed")
    assert box.json("retry", "--failed", "1-6")["ids"] == [3, 4]
    box.stoker("wait", "1-6")
    assert box.logs(4) == "y\n"
    submit(box, "--hold", *options, command)
    assert box.json("cancel", "--sweep")["ids"] == list(range(7, 13))


def test_each_line_of_a_file_is_a_job(shared_box):
    (shared_box.work / "todo").write_bytes(
        b"\xef\xbb\xbf# notes\r\necho {a} &&\\\r\n echo b\r\n\r\necho c"
    )
    jobs = submit(shared_box, "--from-file=todo", "--at-once=1")
    shared_box.stoker("wait", *jobs)
    assert list(map(shared_box.logs, jobs)) == ["{a}\nb\n", "c\n"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sweep=lr=1,2", "echo", "{lrr}"], "has no {lr}"),
        (["--sweep=lr=1", "echo", "{lr}", "{seed}"], "Nothing fills {seed}"),
        (["--sweep=v=a;b", "bash -c 'echo {v}'"], "cannot safely fill {v}"),
        (["--sweep=v=a b", 'echo "$(echo {v})"'], "cannot safely fill {v}"),
        (["--sweep=v=a,..", "--keep={v}/x", "true"], "outside the job's folder"),
        (["--sweep=lr", "echo", "{lr}"], "NAME=A,B"),
        (["--sweep=a=1", "--sweep=A=2", "echo", "{a}{A}"], "differ only in case"),
        (["--sweep=a=1", "--array=1-2", "echo", "{a}"], "Leave out --array"),
        (
            [
                *(f"--sweep={n}=0,1,2,3,4,5,6,7,8,9" for n in "abcdefghij"),
                "{a}{b}{c}{d}{e}{f}{g}{h}{i}{j}",
            ],
            "10,000,000,000 jobs",
        ),
        ([f"--sweep=a=1,{'x' * 100_000}", "echo", "{a}{a}"], "under 128 KiB"),
        (["--from-file=/dev/null"], "gives 0 jobs"),
        (["--from-file=x", "echo"], "no other command"),
    ],
)
def test_a_bad_sweep_adds_no_job(shared_box, arguments, cause):
    before = shared_box.api.get("/jobs/search")["total"]
    assert cause in shared_box.stoker("submit", *arguments, code=2).stderr
    assert shared_box.api.get("/jobs/search")["total"] == before


def test_a_members_name_is_filled_wherever_it_is_shown(make_box):
    box = make_box(gpus=1)
    ids = box.stoker("submit", "-J", "run-{x}", "--sweep", "x=a,b", "sleep 600").stdout
    first, second = map(int, ids.split())
    after = box.submit("--after", first, "true")
    box.reach(first, "running")

    shown = [box.stoker(*words).stdout for words in (["why", second], ["why", after], ["gpus"])]
    shown += [box.stoker("usage", "--by", "job").stdout, str(box.api.get("/overview"))]
    shown.append(box.stoker("metrics").stdout)
    box.stoker("cancel", first)
    shown.append(box.finished(after)["reason"]["message"])
    assert [text for text in shown if "run-a" not in text or "{x}" in text] == []


def test_the_warning_of_work_in_the_background_says_what_is_so_and_of_which_line(shared_box):
    def said(*words):
        return shared_box.stoker("submit", "--dry-run", *words).stderr

    assert "the command ends with `&`" in said("sleep 50 &")
    assert "the command starts work with `&` and does not wait" in said("a & b & echo hi")
    (shared_box.work / "lines").write_text("true\nsleep 50 &\nsleep 51 &\n")
    assert "the command 'sleep 50 &' ends with `&`" in said("--from-file", "lines")
