"""NCCL between two workers that share the one card, and so over sockets on loopback."""

import itertools
import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from stoker.home import Home
from stoker.settings import load_settings
from tests.gpu.card import work
from tests.support.box import Box, until
from tests.support.team import Team

pytestmark = pytest.mark.gpu

DDP = Path(__file__).parents[1] / "support/ddp.py"
LOSS = "1.073990407"  # of one process, on a CPU


@pytest.fixture
def ada(card, tmp_path):
    until(card.is_at_rest, "the card to be at rest")
    bookings, numbers = load_settings(Home.find()).bookings_dir, itertools.count()
    with ExitStack() as stack:

        def make_box(gpus=None):
            box = Box(tmp_path / f"box{next(numbers)}", bookings, sample_interval="1s")
            stack.callback(box.close)
            return box

        stack.callback((team := Team(make_box)).close)
        for name in "ab":  # NCCL refuses two ranks on one card of what it takes for one host.
            flags = "--address=127.0.0.1", f"--devices={card.uuid}"
            team.worker(name, *flags, env={"NCCL_HOSTID": name, "NCCL_IB_DISABLE": "1"})
        user = team.user("ada")
        yield user
        user.stoker("cancel", "--all", code=None)
        user.stoker("wait", code=None)


def test_torchrun_names_a_killed_rank_and_its_retry_ends_with_the_right_loss(ada):
    rehearsal, gate = os.environ.get("TEST_GPU_REHEARSAL_PYTHON"), ada.gate()
    variables = f"--env=GATE={gate.path}", f"--env=DEVICE={'cpu' if rehearsal else 'cuda'}"
    command = rehearsal or work("hold")[1], "-m", "torch.distributed.run", DDP
    job = ada.submit("-N2", "--vram=4G", "--retries=1", "--keep=*.pt", *variables, "--", *command)
    until(lambda: ada.logs(job).count("at the gate") == 2, "both ranks to be halfway")
    os.kill(int(re.search(r"rank 1 of 2 .* pid (\d+)", ada.logs(job))[1]), signal.SIGKILL)

    done = ada.finished(job)
    print(ada.stoker("show", job).stdout, ada.logs(job))
    assert "Failed at rank 1, on b" in ada.job(job)["history"][0]["reason"]["message"]
    assert (done["state"], ada.logs(job).count("starts at step 10")) == ("succeeded", 2)
    assert re.findall(r"] loss (\S+)", ada.logs(job)) == [LOSS] * 2
