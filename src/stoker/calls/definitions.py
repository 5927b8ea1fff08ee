"""Puts the functions and classes of the caller's script or notebook into the job's `__main__`.

They travel by value, but multiprocessing sends them on by name. So they must be found there under
their names, with that module's variables as their globals, in the job and in each process that it
spawns. The script itself is never run again: it may be absent, edited, or a notebook.
"""

from __future__ import annotations

import functools
import gc
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FunctionType
from typing import Any

MARK = "__stoker_main__"  # in the pickled globals of a function of the caller's `__main__`
_is_frozen = False  # `gc.get_freeze_count` would tell, but it visits every object.


def freeze() -> None:
    """Hides all that is loaded from the collector, which would write to its pages and copy them."""
    global _is_frozen
    gc.freeze()
    _is_frozen = True


def load(data: bytes) -> Any:
    loader = _Loader(io.BytesIO(data))
    value, names = loader.load(), vars(sys.modules["__main__"])
    for function in loader.functions:
        if function.__module__ == "__main__" and function.__qualname__.isidentifier():
            # One that is both a global and an argument comes twice, and the last is the argument.
            known = names.setdefault(function.__qualname__, function)
            if getattr(known, "__code__", None) == function.__code__:
                names[function.__qualname__] = function
    for cached in loader.cached:  # Its name must give the cache, and not the function inside.
        name = getattr(cached, "__qualname__", "")
        if name in names and _code_of(names[name]) == _code_of(cached):
            names[name] = cached
    for kind in _all_classes():
        if vars(kind).get("__module__") == "__main__":
            names.setdefault(kind.__name__, kind)
    return value


def with_cache(function: Any, parameters: dict[str, Any]) -> Any:
    """What a function under `functools.lru_cache` is unpickled by. Its cache starts empty."""
    return functools.lru_cache(**parameters)(function)


def _code_of(function: object) -> object:
    inner = getattr(function, "__wrapped__", function)
    return getattr(inner, "__code__", inner)


def take_over_main() -> None:
    """Empties it, and names the module that multiprocessing is to run in its place."""
    main = sys.modules["__main__"]
    for name in [name for name in vars(main) if not name.startswith("__")]:
        delattr(main, name)
    main.__spec__ = ModuleSpec("stoker.calls.spawned", None)


def finder(parts: list[Callable[[], object]]) -> Callable[[str], object]:
    """A module's `__getattr__`, which loads no more of the parts than it takes to find the name."""

    def find(name: str) -> object:
        names = vars(sys.modules["__main__"])
        while parts and name not in names and not name.startswith("__"):
            earlier = {key: value for key, value in names.items() if not key.startswith("__")}
            parts.pop(0)()
            names.update(earlier)  # An initializer may have set them since.
        if name not in names:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return names[name]

    return find


class _Loader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.functions: list[FunctionType] = []
        self.cached: list[Any] = []

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is with_cache:
            return self._with_cache
        if (module, name) != ("cloudpickle.cloudpickle", "_make_function"):
            return found

        def make(code: object, variables: dict[str, Any], *rest: object) -> FunctionType:
            if MARK in variables:
                names = vars(sys.modules["__main__"])
                names.update({key: variables[key] for key in variables.keys() & {"__file__"}})
                variables = names
            self.functions.append(found(code, variables, *rest))
            return self.functions[-1]

        return make

    def _with_cache(self, function: object, parameters: dict[str, Any]) -> Any:
        """One that calls itself is made twice, and pickle keeps the first."""
        cached = with_cache(function, parameters)
        if all(one.__wrapped__ is not function for one in self.cached):
            self.cached.append(cached)
        return cached


def _all_classes() -> Iterator[type]:
    """That includes those that came with another job's result."""
    if _is_frozen:  # Those of a warm process's libraries are many, and none is wanted.
        yield from (one for one in gc.get_objects() if issubclass(type(one), type))
        return
    pending: list[type] = [object]
    seen = set()
    while pending:
        kind = pending.pop()
        if id(kind) not in seen:
            seen.add(id(kind))
            pending += type.__subclasses__(kind)
            yield kind
