"""Warm calls on a real card, where CUDA cannot be used in a fork of a process that has used it."""

import json
import os
import sysconfig

import pytest

from tests.gpu.card import work
from tests.support.box import until

pytestmark = pytest.mark.gpu

REHEARSAL = os.environ.get("TEST_GPU_REHEARSAL_PYTHON")
LIBRARY = "import os, torch\nLOADED_BY = os.getpid()\n"
CALLER = """
import site; site.addsitedir({stoker!r})
import json, os, stoker
def call(gib):
    import library, torch
    torch.ones(int(gib * 2**30) + 1, dtype=torch.uint8, device={device!r})
    return library.LOADED_BY != os.getpid(), torch.rand(1, device={device!r}).item()
task = stoker.task(call, vram={vram!r}, env=dict(PYTHONPATH={packages!r}))
print(json.dumps([None if one.exception() else one.result() for one in task.map({gibs})]))
"""


def run_calls(box, gibs, on_import="", vram=None):
    """Of each, whether it was warm and a number that it drew. None if it failed."""
    (packages := box.work.parent / "site-packages").mkdir()
    (packages / "library.py").write_text(LIBRARY + on_import)
    python, device = (REHEARSAL, "cpu") if REHEARSAL else (work("hold")[1], "cuda")
    paths = {"stoker": sysconfig.get_path("purelib"), "packages": str(packages)}
    _, script = box.script(CALLER.format(gibs=gibs, device=device, vram=vram, **paths))
    out, err = box.start([python, script]).communicate()
    assert out, err
    return json.loads(out)


def test_warm_calls_use_the_card_draw_apart_and_leave_nothing_on_it(box, card):
    warmth, draws = zip(*run_calls(box, [0] * 6), strict=True)
    assert (warmth, len(set(draws))) == ((False, False, True, True, True, True), 6)
    assert [one for one in box.processes() if one.name() == "stoker-warm"]
    until(card.is_unused, "the card to be empty beside the warm process")


def test_cuda_holds_a_warm_call_to_its_vram(box, card):
    results = run_calls(box, [1, 1, 1, card.gib * 0.7], vram=f"{int(card.gib * 0.6)}G")
    assert [one and one[0] for one in results] == [False, False, True, None]
    assert "OutOfMemoryError" in box.logs(4)


@pytest.mark.parametrize("use", ["torch.cuda.is_available()", "torch.ones(1).cuda()"])
def test_a_library_that_starts_cuda_makes_every_call_fresh(box, use):
    assert [one and one[0] for one in run_calls(box, [0] * 3, use)] == [False] * 3
    assert "each call will start afresh" in box.logs(2)
