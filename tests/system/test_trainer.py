"""A real transformers Trainer, from its wait behind an outside process to its resumed end."""

import json

import pytest

from tests.support.box import kill_all, until
from tests.support.components import torch_program

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(600)]

STEPS = 60
TRAIN = f"""
import os, time, torch, transformers as t

class PauseHalfWay(t.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        time.sleep(0.1 if os.path.exists("go") or state.global_step < 25 else 2)

rows = [dict.fromkeys(["input_ids", "labels"], torch.arange(8) + n % 9) for n in range(400)]
config = t.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
arguments = t.TrainingArguments(
    "out", max_steps={STEPS}, dataloader_num_workers=2, enable_jit_checkpoint=True, use_cpu=True,
    eval_strategy="steps", eval_steps=10, logging_steps=5, save_strategy="no", report_to=[],
)
trainer = t.Trainer(
    t.GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows[:96],
    callbacks=[PauseHalfWay],
)
trainer.train(resume_from_checkpoint=os.environ["STOKER_ATTEMPT"] != "1")
"""


def test_a_trainer_waits_shows_its_progress_saves_on_cancel_and_resumes(make_box):
    torch_program("accelerate")
    box = make_box(gpus=1)
    (box.work / "train.py").write_text(TRAIN)
    outsider = box.outsider(0)
    command = f"{torch_program('python')} train.py 2>&1 | tee log"
    job = box.submit("--cpus", 1, "--grace", "2m", "--env", "HF_HUB_OFFLINE=1", command)
    box.waits_for(job, "outside_process")
    kill_all([outsider.pid])

    seen = []

    def is_half_way():
        view = box.job(job)
        assert not view["ended_at"], box.logs(job)
        seen.extend([view["progress"]] if view["progress"] else [])
        return seen and seen[-1]["iteration"] >= 25

    until(is_half_way)
    assert {progress["total"] for progress in seen} == {STEPS}
    box.stoker("cancel", job)
    assert box.finished(job)["state"] == "cancelled"
    [checkpoint] = (box.work / "out").glob("checkpoint-*")
    assert 25 <= json.loads((checkpoint / "trainer_state.json").read_text())["global_step"] < STEPS

    (box.work / "go").touch()
    box.stoker("retry", job)
    ended = box.finished(job)
    assert (ended["state"], ended["progress"]["iteration"]) == ("succeeded", STEPS)
    assert f" 10/{STEPS} " not in box.stoker("logs", "--attempt", 2, job).stdout
