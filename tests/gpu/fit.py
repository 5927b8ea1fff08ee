"""A small Lightning run, which reports nothing. `fit.py DEVICE` leaves its losses and weights."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line, self.losses = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        loss = self.line(batch).sum() + 9
        self.log("train_loss", loss, prog_bar=True)
        self.losses.append([self.global_step + 1, loss.item()])
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    model, bar = Model(), lightning.pytorch.callbacks.TQDMProgressBar()
    trainer = lightning.Trainer(accelerator=sys.argv[1], max_epochs=2, callbacks=[bar])
    trainer.fit(model, torch.utils.data.DataLoader(torch.ones(4, 1)))
    print("slurm", SLURMEnvironment.detect())
    Path("losses.json").write_text(json.dumps(model.losses))
    torch.save(model.line.bias, "bias.pt")
