"""These tests also run without tests/conftest.py, whose packages a bare machine lacks."""

import os

import pytest

from stoker.home import Home
from stoker.pidlock import holder
from stoker.settings import load_settings
from tests.gpu.card import GIB, all_cards
from tests.support.box import Box, until

_SMALLEST_CARD = 14 * GIB


@pytest.fixture(scope="session")
def card():
    if not all_cards():
        pytest.skip("no real GPU")
    for candidate in all_cards():
        if candidate.total_bytes >= _SMALLEST_CARD and candidate.is_unused():
            return candidate
    pytest.skip("no GPU of 16 GB or more is free")


@pytest.fixture
def box(card, tmp_path):
    """Has only that card, and books it where this host's other Stokers look.

    Anything that is taken for outside use stalls a test, by the long quiet period.
    """
    until(card.is_at_rest, "the card to be at rest")
    bookings = load_settings(Home.find()).bookings_dir
    box = Box(tmp_path, bookings, sample_interval="1s", quiet_period="1h")
    box.env |= {name: os.environ[name] for name in ("CUDA_HOME", "CUDA_ROOT") if name in os.environ}
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        box.env.pop(name, None)
    try:
        box.stoker("daemon", "start", "--devices", card.uuid)
        yield box
        _print_what_happened(box)
    finally:
        box.close()


def _print_what_happened(box):
    """For the report, as a failure may not be seen again for a long time."""
    if not holder(box.home.server_lock):
        return
    print(box.stoker("gpus").stdout)
    for job in box.json("ps", "--all"):
        print(box.stoker("show", job["id"]).stdout)
        print(box.stoker("logs", job["id"], code=None).stdout[-1500:])
