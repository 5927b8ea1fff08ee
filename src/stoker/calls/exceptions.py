"""Pickling an exception whose constructor does not take the arguments that it stores."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from typing import Any, cast

import cloudpickle


def dumps(error: BaseException) -> bytes:
    """Pickle's own way calls the constructor with `args`. That is kept wherever it works."""
    with suppress(Exception):
        data: bytes = cloudpickle.dumps(error)
        if repr(pickle.loads(data).args) == repr(error.args):
            return data
    file = io.BytesIO()
    _Pickler(file).dump(error)
    return file.getvalue()


def rebuild(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    """With only the constructor of the built-in exception that it derives from."""
    base = next(one for one in kind.__mro__ if one.__module__ == "builtins")
    error: BaseException = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)  # type: ignore[misc]
    return error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, BaseException) or not _has_plain_pickling(type(value)):
            return super().reducer_override(value)
        kind, arguments, *rest = cast(tuple[Any, ...], value.__reduce__())
        state: Any = object.__getstate__(value)
        slots = state[1] if isinstance(state, tuple) else {}
        attributes = dict(*rest) | slots
        return rebuild, (kind, arguments), {k: v for k, v in attributes.items() if _can_travel(v)}


def _has_plain_pickling(kind: type[BaseException]) -> bool:
    owners = (one for one in kind.__mro__ if {"__reduce__", "__reduce_ex__"} & vars(one).keys())
    return next(owners).__module__ == "builtins"


def _can_travel(value: object) -> bool:
    """An open connection, say, is no reason to lose the exception that holds it."""
    with suppress(Exception):
        return bool(cloudpickle.dumps(value))
    return False
