"""A driver error, a hang, an outsider, a cancel and a `kill -9`, at each step of a pause.

`Trainer.finish` checks that the job succeeds in the end, and was never restored without room.
"""

import psutil
import pytest

from tests.support.box import kill_all, reason_code, until
from tests.support.pausing import Trainer, await_hang, hang_at, pausable

OUT, BACK = ("state", "lock", "checkpoint"), ("state", "restore", "unlock")
STEPS = [*(("pause", step) for step in OUT), *(("resume", step) for step in BACK)]
BREAKING = {("resume", "restore"), ("resume", "unlock")}


@pytest.fixture
def trainer(make_box, request):
    """On a machine that has passed its trial. For a resume, it is paused."""
    box = pausable(make_box(gpus=1, pause_timeout=getattr(request, "param", "80s")))
    trainer = Trainer(box, "--preempt=pause", "--grace=2s").hold()
    if request.node.callspec.params.get("verb") == "resume":
        box.stoker("pause")
    return trainer


def begin(trainer, verb, step):
    hang_at(trainer.rig, step)
    command = trainer.box.spawn(verb)
    await_hang(trainer.rig)
    return command


def go_on(trainer):
    trainer.rig.set("driver", hang="")


def controller(trainer):
    """The process that makes the driver's calls."""
    children = psutil.Process(trainer.job["pid"]).parent().children()
    return next(child for child in children if "stoker.staging.checkpoints" in child.cmdline())


def check_outcome(trainer, verb, step, said):
    """After a call that failed and did nothing, when the driver works again."""
    if (verb, step) in BREAKING:
        assert "was broken by a pause" in said
        trainer.hold(attempts=2)
        assert "has gone wrong before" in trainer.box.stoker("pause", code=2).stderr
        assert trainer.finish() == ["resume_failed", None]
        assert "no retry spent" in " ".join(trainer.events)
        return
    assert ("was not paused" if verb == "pause" else "The last one failed") in said
    trainer.box.reach(trainer.id, "running")
    assert (trainer.is_on_its_gpu, trainer.is_frozen) == (True, False)
    again = trainer.box.stoker("pause", code=2 if step == "checkpoint" else 0)
    assert ("has gone wrong before" in again.stderr) == (step == "checkpoint")
    trainer.box.stoker("resume")
    assert trainer.finish() == [None]


@pytest.mark.thorough
@pytest.mark.parametrize(("verb", "step"), STEPS)
def test_a_driver_error(trainer, verb, step):
    trainer.rig.set("driver", **{f"{step}_error": 801})
    said = trainer.box.stoker(verb, code=None).stderr
    trainer.rig.set("driver", **{f"{step}_error": 0})
    assert "(801)" in said
    check_outcome(trainer, verb, step, said)


@pytest.mark.thorough
@pytest.mark.parametrize("trainer", ["5s"], indirect=True)
@pytest.mark.parametrize(("verb", "step"), STEPS)
def test_a_hang(trainer, verb, step):
    said = begin(trainer, verb, step).communicate()[1]
    go_on(trainer)
    assert f"did not answer in 5s, at `{step}`" in said
    check_outcome(trainer, verb, step, said)


@pytest.mark.thorough
@pytest.mark.parametrize(("verb", "step"), STEPS)
def test_a_kill_of_the_process_that_makes_the_calls(trainer, verb, step):
    command, caller = begin(trainer, verb, step), controller(trainer)
    kill_all([caller.pid, *(child.pid for child in caller.children())])
    go_on(trainer)
    check_outcome(trainer, verb, step, command.communicate()[1])


@pytest.mark.thorough
@pytest.mark.parametrize(("verb", "step"), STEPS)
def test_a_kill_of_the_daemon(trainer, verb, step):
    box, command = trainer.box, begin(trainer, verb, step)
    caller = controller(trainer)
    kill_all([command.pid])
    box.kill("server", "worker")
    if step in ("lock", "restore"):  # The others end while there is no daemon.
        box.stoker("daemon", "start")
    go_on(trainer)
    psutil.wait_procs([caller])
    box.stoker("daemon", "start")
    box.reach(trainer.id, "paused" if verb == "pause" else "running")
    assert trainer.is_on_its_gpu == (verb == "resume")
    if verb == "pause":
        box.stoker("run", *trainer.rig.use_gpu(mib=3500))
    box.stoker("resume", trainer.id)
    assert (trainer.finish(), trainer.rig.overlaps()) == ([None], [])


@pytest.mark.thorough
@pytest.mark.parametrize(("verb", "step"), [*STEPS, ("resume", None)])
def test_a_kill_of_its_supervisor(trainer, verb, step):
    if step:
        begin(trainer, verb, step)
    kill_all([psutil.Process(trainer.job["pid"]).ppid()])
    trainer.hold(attempts=2)
    go_on(trainer)
    assert trainer.finish() == ["worker_lost", None]


@pytest.mark.thorough
@pytest.mark.parametrize(("verb", "step"), [*STEPS, ("resume", None)])
def test_a_kill_of_the_job(trainer, verb, step):
    """Only where its GPU's state was in the host's memory may the pause be to blame."""
    if step:
        begin(trainer, verb, step)
    kill_all([trainer.job["pid"]])
    go_on(trainer)
    if (verb, step) in (("pause", "state"), ("pause", "lock"), ("resume", "unlock")):
        assert reason_code(trainer.box.finished(trainer.id)) == "signal"
    else:
        assert trainer.hold(attempts=2).finish() == ["resume_failed", None]


@pytest.mark.parametrize(("verb", "step"), [*STEPS, ("resume", None)])
def test_a_cancel(trainer, verb, step):
    """It gets its GPU back first, so that it could save."""
    if step:
        begin(trainer, verb, step)
    trainer.box.stoker("cancel")
    go_on(trainer)
    ended = trainer.box.finished(trainer.id)
    assert (ended["state"], ended["signal"], ended["pause"]) == ("cancelled", 15, None)
    assert len(trainer.rig.ledger("restore")) == len(trainer.rig.ledger("checkpoint"))
    assert trainer.box.stoker("run", "true").returncode == 0


@pytest.mark.parametrize("verb", ["resume"])
def test_a_cancel_while_another_job_has_its_card(trainer, verb):
    other = Trainer(trainer.box, mib=3500).hold()
    trainer.box.stoker("cancel", trainer.id)
    assert trainer.box.finished(trainer.id)["signal"] == 15
    assert "no GPU to save from" in trainer.box.logs(trainer.id)
    assert (trainer.rig.ledger("restore"), other.finish()) == ([], [None])


@pytest.mark.thorough
@pytest.mark.parametrize(("verb", "step"), [("resume", "state"), ("pause", "checkpoint")])
def test_an_outsider_who_comes_after_the_workers_reading(trainer, verb, step):
    command = begin(trainer, verb, step)
    outsider = trainer.box.outsider(0, mib=3500 if verb == "resume" else 3300)
    go_on(trainer)
    command.wait()
    trainer.box.stoker("resume")
    until(lambda: "outside Stoker" in trainer.box.stoker("why").stdout)
    assert (trainer.is_on_its_gpu, trainer.is_frozen) == (False, True)
    outsider.kill()
    assert trainer.finish() == [None]


@pytest.mark.parametrize(("verb", "step"), [("resume", "restore")])
def test_an_outsider_who_comes_during_the_restore_costs_an_attempt_and_no_more(trainer, verb, step):
    command = begin(trainer, verb, step)
    outsider = trainer.box.outsider(0, mib=3500)
    go_on(trainer)
    assert command.wait() == 1
    outsider.kill()
    next(trainer.rig.root.glob("stranded*")).unlink()
    assert trainer.hold(attempts=2).finish() == ["resume_failed", None]


@pytest.mark.parametrize(("verb", "step"), [("pause", "lock"), ("resume", "restore")])
def test_a_change_of_mind_on_the_way(trainer, verb, step):
    begin(trainer, verb, step)
    other = "resume" if verb == "pause" else "pause"
    trainer.box.api.request("POST", f"/jobs/{other}", {"ids": [trainer.id]})
    go_on(trainer)
    until(lambda: trainer.events[-1] == f"{other}d")
    assert trainer.job["state"] == ("paused" if other == "pause" else "running")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("last_words", "codes"),
    [
        ("CUDA error: unspecified launch failure", ["resume_failed", None]),
        ("bad loss", ["exit_code"]),
    ],
)
def test_a_crash_just_after_a_resume_is_the_pauses_only_if_it_is_the_gpus(
    make_box, last_words, codes
):
    box = pausable(make_box(gpus=1))
    then = f"[ $STOKER_ATTEMPT = 2 ] || {{ echo {last_words}; exit 1; }}"
    trainer = Trainer(box, wrap=lambda command: [f"{' '.join(command)}; {then}"]).hold()
    box.stoker("pause")
    box.stoker("resume")
    trainer.gate.open()
    box.finished(trainer.id)
    assert [one["reason"] and one["reason"]["code"] for one in trainer.job["history"]] == codes
