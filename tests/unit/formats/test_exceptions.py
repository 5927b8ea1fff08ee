"""A function's exception, on its way back from its job."""

import errno
import json
import pickle
import subprocess
import threading
import urllib.error

import pytest

from stoker.calls.exceptions import dumps


class Pair(Exception):
    def __init__(self, step, loss):
        super().__init__(f"loss {loss} at step {step}")
        self.step = step


class Wrapping(ValueError):
    __slots__ = ("step",)

    def __init__(self, step):
        super().__init__(f"diverged at {step}")
        self.step = step


class Missing(FileNotFoundError):
    def __init__(self, *, shard):
        super().__init__(errno.ENOENT, "no shard", shard)
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("error", "attribute"),
    [
        (Pair(3, 0.5), "step"),
        (Wrapping(3), "step"),
        (Missing(shard="a.tar"), "filename"),
        (subprocess.CalledProcessError(returncode=2, cmd="make"), "cmd"),
        (urllib.error.HTTPError("http://host/", 404, "Not Found", {}, None), "code"),
        (json.JSONDecodeError("bad", "text", 2), "pos"),
        (UnicodeDecodeError("utf-8", b"x", 0, 1, "bad"), "reason"),
        (SystemExit(3), "code"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_keeps_its_type_message_and_attributes_whatever_its_constructor(error, attribute):
    def facts(one):
        return type(one), str(one), getattr(one, attribute)

    assert facts(pickle.loads(dumps(error))) == facts(error)
    group = pickle.loads(dumps(BaseExceptionGroup("several", [error, Pair(1, 2)])))
    assert facts(group.exceptions[0]) == facts(error)
