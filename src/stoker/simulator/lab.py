"""The lab of `stoker demo --ui`: its machines, what its users submit, and its past."""

import random
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from stoker.engine import attempts, queues, submitting, workers
from stoker.engine.state import State
from stoker.home import Home
from stoker.logs.writer import LogWriter
from stoker.metrics.history import Batch, History, add_sample
from stoker.model.machines import OutsideProcess, OutsideUse
from stoker.model.specs import Workspace
from stoker.model.units import GIB, MIB
from stoker.protocol.requests import SubmitBody, WorkspaceBody
from stoker.server.monitoring.figures import samples
from stoker.server.submit.validation import to_draft
from stoker.simulator.fake_worker import Act, FakeWorker, pretend_machine
from stoker.store.reading import Reader
from stoker.store.store import Store

USERS = ("vision", "speech", "language", "robotics")

_PAST_S, _STEP_S = 12 * 3600, 60
# How often; a name; its queue; GPUs; VRAM used and booked in GiB; utilisation; typical minutes.
_HABITS = (
    (1, "pretrain", "long", 4, 66, None, 93, 90),
    (3, "finetune", "default", 2, 31, None, 84, 50),
    (4, "train", "default", 1, 19, None, 76, 40),
    (6, "sweep", "default", 1, 8, 10, 27, 25),
    (2, "evaluate", "default", 1, 5, None, 18, 15),
)


def machines() -> list[FakeWorker]:
    lab = [
        FakeWorker(name, pretend_machine(name, model, gpus, gib, its_queues))
        for name, model, gpus, gib, its_queues in (
            ("sim-h100", "NVIDIA H100 80GB", 8, 80, ("long", "default")),
            ("sim-a100", "NVIDIA A100 40GB", 8, 40, ("default",)),
            ("sim-l40s", "NVIDIA L40S", 4, 48, ("default",)),
            ("sim-desk", "NVIDIA RTX 6000", 4, 48, ("default",)),
        )
    ]
    fault = "it fell off the bus (Xid 79)"
    _alter(lab[1], 5, problem=fault, fault=fault)
    notebook = OutsideProcess(
        pid=8811, user="speech", command="jupyter", vram_bytes=18 * GIB, idle_s=10800
    )
    _alter(lab[3], 0, outside=OutsideUse(processes=(notebook,)), vram_taken_bytes=18 * GIB)
    return lab


def invent_job(chance: random.Random, seconds: int | None = None) -> tuple[str, SubmitBody]:
    """A user, and what they submit."""
    habit = chance.choices(_HABITS, [habit[0] for habit in _HABITS])[0]
    _, name, queue, gpus, vram, booked, util, minutes = habit
    seconds = seconds or round(60 * minutes * chance.uniform(0.5, 1.5))
    flags = f"--seconds {seconds} --util {util} --vram {vram} --exit {int(chance.random() < 0.08)}"
    user = chance.choice(USERS)
    return user, SubmitBody(
        command=["python", f"{name}.py", *flags.split()],
        workspace=WorkspaceBody(path=f"/simulated/{user}"),
        name=f"{name}-{chance.choice(['small', 'base', 'large'])}",
        queue=queue,
        gpus=gpus,
        vram_bytes=booked and booked * GIB,
        min_vram_bytes=(vram + 2) * GIB,
    )


def play_the_past(home: Home, lab: list[FakeWorker], chance: random.Random, now: float) -> None:
    """Runs the real engine on a fast clock, so that the charts and the usage have a history."""
    with closing(Store(home.database)) as store:
        state, batch = State(store.read(Reader.stored_state), now - _PAST_S), Batch()
        queues.create_queue(state, "long")
        for fake in lab:
            workers.connect(state, fake.name, fake.machine, ())
        idler = invent_job(chance)[1].model_copy(update=_FORGOTTEN)
        for minute in range(_PAST_S // _STEP_S):
            state.now += _STEP_S
            is_rush = minute // 120 in (1, 4)
            if chance.random() < (0.45 if is_rush else 0.17):
                _submit(state, *invent_job(chance))
            if minute == 560:
                _submit(state, USERS[3], idler)
            _take_turn(state, lab, Path(home.logs))
            for series, value in samples(state):
                add_sample(batch, series, state.now, value)
            if minute % 60 == 59:
                store.commit(state.end_turn())
        History(home.history).add(batch)


_FORGOTTEN = {
    "command": ["python", "debug.py", "--seconds", "999999", "--util", "0", "--vram", "12"],
    "name": "debug",
    "queue": "default",
    "gpus": 1,
    "vram_bytes": None,
    "min_vram_bytes": None,
}


def _alter(fake: FakeWorker, index: int, **changes: object) -> None:
    gpus = list(fake.machine.gpus)
    gpus[index] = replace(gpus[index], **changes)  # type: ignore[arg-type]
    fake.machine = replace(fake.machine, gpus=tuple(gpus))


def _submit(state: State, user: str, body: SubmitBody) -> None:
    submitting.submit(state, to_draft(body, user, Workspace(path=body.workspace.path)))


def _take_turn(state: State, lab: list[FakeWorker], logs: Path) -> None:
    for fake in lab:
        report = fake.report(state.now)
        workers.report(state, fake.name, report.machine, report.attempts)
        for ended in (one for one in report.attempts if one.outcome):
            with closing(LogWriter(str(logs / str(ended.job_id) / "1"), MIB)) as log:
                log.write(fake.acts.pop(ended.id).log(state.now), stderr=False)
    attempts.schedule(state)
    for start in state.plan.starts:
        attempt, fake = (
            start.job.live_attempt,
            next(p for p in lab if p.name == start.spots[0].worker.name),
        )
        fake.acts[attempt.id] = Act(attempt.id, start.job.spec, attempt.first.gpu_uuids, state.now)
