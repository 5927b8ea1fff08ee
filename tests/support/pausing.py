"""What the tests of pausing share."""

import psutil

from tests.support.box import until
from tests.support.cuda import add_cuda

MIB = 200  # A paused job's VRAM must fit in this machine's memory.


def pausable(box, card_mib=4096):
    add_cuda(box.rig)
    for index in range(int(box.rig.get("driver")["count"])):
        box.rig.set(f"gpu{index}", total_mib=card_mib)
    return box


class Trainer:
    """A job that holds VRAM until it is let go."""

    def __init__(self, box, *flags, rig=None, wrap=None, **options):
        self.box, self.gate = box, box.gate()
        self.rig = rig or box.rig
        command = self.rig.use_gpu(**{"mib": MIB, "until": self.gate.path} | options)
        self.id = box.submit(*flags, *(wrap(command) if wrap else command))

    def hold(self, attempts=1):
        """Returns once Stoker has seen it take its memory."""
        until(lambda: self.box.logs(self.id).count("holding") == attempts)
        until(lambda: self.job["load"]["vram_bytes"])
        return self

    @property
    def job(self):
        return self.box.job(self.id)

    @property
    def events(self):
        return [event["text"] for event in self.job["events"]]

    @property
    def is_on_its_gpu(self):
        return self.job["pid"] in [row[0] for row in self.rig.holders()]

    @property
    def is_frozen(self):
        return psutil.Process(self.job["pid"]).status() == psutil.STATUS_STOPPED

    def finish(self):
        """The reason codes of its attempts."""
        self.gate.open()
        assert self.box.finished(self.id)["state"] == "succeeded"
        assert not list(self.rig.root.glob("stranded*"))
        return [one["reason"] and one["reason"]["code"] for one in self.job["history"]]


def hang_at(rig, verb):
    (rig.root / "hanging").unlink(missing_ok=True)
    rig.set("driver", hang=verb)


def await_hang(rig):
    until((rig.root / "hanging").exists)
