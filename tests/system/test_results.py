"""Metrics as curves, and `results`."""

import csv
import json
import sys

import pytest
from playwright.sync_api import expect

import stoker
from tests.support.box import until
from tests.support.components import torch_program

TRAIN = """
import sys, stoker
rate = float(sys.argv[1])
for step in range(1, 501):
    stoker.report(step=step, loss=abs(rate - 0.01) + 1 / step if rate < 1 else float("nan"))
stoker.report(accuracy=1 - rate)
"""
SAY = """echo "{\\"step\\": $STOKER_ATTEMPT, \\"score\\": 0.$STOKER_ATTEMPT}" >>$STOKER_METRICS"""


def sweep(box):
    (box.work / "train.py").write_text(TRAIN)
    box.stoker("submit", "-G0", "--sweep=lr=0.1,5,1e-2,1e-3", sys.executable, "train.py", "{lr}")
    box.finished(1, 2, 3, 4)


def points(box, job, metric):
    return box.json("history", "--job", job, "--metric", metric)[0]["points"]


def test_a_sweep_is_sorted_exported_and_drawn(box, monkeypatch):
    sweep(box)
    rows = box.json("results", "--sort=loss")
    assert [(row["id"], row["parameters"]["lr"]) for row in rows[:2]] == [(3, "1e-2"), (4, "1e-3")]
    assert (rows[0]["metrics"], rows[-1]["metrics"]["loss"]) == (
        {"loss": 0.002, "accuracy": 0.99},
        None,
    )
    assert [row["id"] for row in box.json("results", "--sort=lr", "--desc")] == [2, 1, 3, 4]
    assert "Sort by one of: loss" in box.stoker("results", "--sort=los", code=2).stderr
    heads, best = box.stoker("results", "--sort=loss", "--limit=1").stdout.splitlines()
    assert dict(zip(heads.split(), best.split(), strict=True))["loss"] == "0.002"
    table = list(csv.DictReader(box.stoker("results", "1-4", "--csv").stdout.splitlines()))
    assert (table[3]["lr"], float(table[2]["loss"]), table[1]["loss"]) == ("0.001", 0.002, "")

    assert points(box, 3, "loss") == [[step, 1 / step] for step in range(1, 501)]
    assert points(box, 3, "accuracy") == [[500, 0.99]]
    drawn = box.stoker("history", "--metric=loss").stdout
    assert ("⣀" in drawn, "lr=1e-2: 0.002 at step 500" in drawn) == (True, True)
    assert "There are: loss and accuracy" in box.stoker("history", "--metric=x", code=2).stderr
    assert "no job 9" in box.stoker("results", 9, code=2).stderr

    monkeypatch.setenv("STOKER_HOME", box.home.root)
    best = stoker.results(range(1, 5), sort="loss")[0]
    assert (best["id"], best["lr"], best["loss"]) == (3, 0.01, 0.002)
    assert stoker.job(3).curve("loss")[1] == (2, 0.5)


def test_a_name_stays_text_in_a_spreadsheet(box):
    box.stoker("run", "-G0", """printf '{"=1+1,x": 1, "id": 7}' >$STOKER_METRICS""")
    heads, row = csv.reader(box.stoker("results", "--csv").stdout.splitlines())
    assert (heads[3:5], row[0], row[4]) == (["'=1+1,x", "metric_id"], "1", "7.0")


def test_points_are_kept_once_over_attempts_machines_and_restarts(team):
    ada, a = team.user("ada"), team.worker("a")
    gate = ada.gate()
    job = ada.submit("--retries=1", f"{SAY}; {gate.shell}; {SAY}; [ $WORKER = b ]")
    until(lambda: ada.json("results", job)[0]["metrics"])
    team.admin.stoker("drain", "a")
    a.kill()
    gate.open()
    team.restart()
    a.start()
    team.worker("b")
    ada.finished(job)
    assert points(team.user("bo"), job, "score") == [[1, 0.1]] * 2 + [[2, 0.2]] * 2


def test_a_job_that_rewrites_floods_or_replaces_its_file_succeeds(box):
    first, second = box.gate(), box.gate()
    job = box.submit(
        "-G0",
        f"""echo '{{"a": 1}}' >$STOKER_METRICS; {first.shell}
        echo '{{"a": 2}}' >$STOKER_METRICS; {second.shell}
        head -c 1000000 /dev/zero >>$STOKER_METRICS; printf '\\n{{"a": 3}}' >>$STOKER_METRICS""",
    )
    for value, gate in ((1, first), (2, second)):
        until(lambda value=value: box.json("results", job)[0]["metrics"].get("a") == value)
        gate.open()
    pipe = box.submit("-G0", "mkfifo $STOKER_METRICS")
    assert [one["state"] for one in box.finished(job, pipe)] == ["succeeded"] * 2
    assert points(box, job, "a") == [[0, 1], [1, 2], [2, 3]]


def test_progress_alone_leaves_the_printed_loss_to_count(box):
    box.stoker("run", *box.script("import stoker; stoker.report(3, 9); print('step 3 loss 2')"))
    assert points(box, 1, "loss") == [[3, 2]]


def test_a_metric_with_a_parameters_name_is_told_apart(box):
    box.stoker("submit", "--sweep=lr=2,1", """echo '{"lr":' -{lr} '}' >$STOKER_METRICS""")
    box.finished(1, 2)
    orders = [box.json("results", f"--sort={name}") for name in ("lr", "metric_lr")]
    assert [[row["id"] for row in rows] for rows in orders] == [[2, 1], [1, 2]]
    assert box.stoker("results").stdout.split()[2:4] == ["lr", "metric_lr"]


def test_printed_losses_count_on_a_team_too(lab):
    job = lab.ada.submit("-G0", "echo step 1 loss 0.5; printf 'step 2 loss 0.25'")
    lab.ada.finished(job)
    assert points(lab.ada, job, "loss") == [[1, 0.5], [2, 0.25]]


@pytest.mark.thorough
def test_the_dashboard_sorts_draws_and_embeds(team, visit, browser):
    ada, _ = team.user("ada"), team.worker("a")
    sweep(ada)
    page = visit(ada, "/sweeps/1")
    table = page.locator("section", has=page.get_by_role("heading", name="Results"))
    table.get_by_role("link", name="loss").click()
    expect(table.locator("tbody tr").first).to_contain_text("1e-2")
    expect(page.locator(".legend")).to_contain_text("lr=1e-2 0.002")
    page.get_by_label("Metric").select_option("accuracy")
    page.get_by_role("button", name="Embed accuracy").click()
    link = page.get_by_label("Embed code").input_value().split('src="')[1].split('"')[0]
    with browser.new_context() as stranger:
        framed = stranger.new_page()
        framed.goto(link)
        expect(framed.locator(".legend")).to_contain_text("lr=5 -4")

    gate = ada.gate()
    job = ada.submit(f"{gate.shell}; {SAY}; sleep 600")
    page = visit(ada, f"/jobs/{job}")
    gate.open()
    chart = page.locator("section", has=page.get_by_role("heading", name="score"))
    expect(chart.locator(".legend")).to_contain_text("0.1")


TRAINER = """
import json, torch, transformers
class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}
data = [{"x": torch.ones(1) * n / 9, "labels": torch.ones(1)} for n in range(32)]
settings = transformers.TrainingArguments(
    "out", max_steps=12, logging_steps=3, eval_strategy="steps", eval_steps=6, report_to=[]
)
trainer = transformers.Trainer(Model(1, 1), settings, train_dataset=data, eval_dataset=data)
trainer.train()
log = trainer.state.log_history
truth = {k: [[one["step"], one[k]] for one in log if k in one] for k in ("loss", "eval_loss")}
json.dump(truth, open("truth.json", "w"))
"""
LIGHTNING = """
import json, lightning, torch
truth = {"train_loss": []}
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        loss = self.line(batch).sum() + 9
        self.log("train_loss", loss, prog_bar=True)
        truth["train_loss"].append([self.global_step + 1, loss.item()])
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
bar = lightning.pytorch.callbacks.TQDMProgressBar()
run = lightning.Trainer(max_epochs=2, callbacks=[bar], enable_checkpointing=False)
run.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))
json.dump(truth, open("truth.json", "w"))
"""
KERAS = """
import json, os
os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy
model, data = keras.Sequential([keras.layers.Dense(1)]), (numpy.ones((8, 1)), numpy.full(8, 9.0))
model.compile("sgd", "mse")
run = model.fit(*data, batch_size=2, epochs=3, validation_data=data)
model.evaluate(*data)
truth = {"val_loss": [[4 * n, loss] for n, loss in enumerate(run.history["val_loss"], 1)]}
json.dump(truth, open("truth.json", "w"))
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    "source", [TRAINER, LIGHTNING, KERAS], ids=["trainer", "lightning", "keras"]
)
def test_real_frameworks_need_report_nothing(box, source):
    (box.work / "train.py").write_text(source)
    box.finished(box.submit("-G0", torch_program("python"), "train.py"))
    for name, truth in json.loads((box.work / "truth.json").read_text()).items():
        assert points(box, 1, name) == [[n, pytest.approx(x, rel=0.01)] for n, x in truth]
