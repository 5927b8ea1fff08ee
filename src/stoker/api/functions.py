"""Queueing calls of a function."""

import functools
import hashlib
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from stoker import calls
from stoker.api.client import Client
from stoker.api.handles import Handle
from stoker.api.jobs import Job
from stoker.calls import definitions
from stoker.client import transfers
from stoker.errors import Refused, TooLarge
from stoker.model.limits import MAX_JOBS_AT_ONCE
from stoker.model.ranges import compact
from stoker.model.units import MIB, format_size

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_CACHED: Any = type(functools.cache(len))


class _Pickled(NamedTuple):
    data: bytes
    inputs: frozenset[int]  # the jobs whose handles were in it


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A handle, at any depth, becomes its job's result."""

    def __init__(self) -> None:
        self._file, self._inputs = io.BytesIO(), set[int]()
        super().__init__(self._file)

    def pickle(self, value: object) -> _Pickled:
        self.dump(value)
        return _Pickled(self._file.getvalue(), frozenset(self._inputs))

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Handle | Job):
            self._inputs.add(value.id)
            return calls.result_of, (value.id,)
        if isinstance(value, CodeType):  # cloudpickle drops the file that a traceback needs.
            return calls.code_from, (value.co_filename, *self.dispatch_table[CodeType](value))
        if isinstance(value, _CACHED) and not _is_importable(value):  # It would go by its name.
            attributes = {k: v for k, v in vars(value).items() if k != "cache_parameters"}
            return definitions.with_cache, (value.__wrapped__, value.cache_parameters()), attributes
        if type(value) is functools.cached_property:  # In Python 3.11 it holds a lock.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        reduced = super().reducer_override(value)
        is_mains = isinstance(value, FunctionType) and value.__globals__ is vars(
            sys.modules["__main__"]
        )
        if is_mains and reduced is not NotImplemented:
            _, (_, its_globals, *_), *_ = reduced
            its_globals[definitions.MARK] = True
        return reduced


def _is_importable(function: object) -> bool:
    module, found = function.__module__, sys.modules.get(function.__module__)
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return module != "__main__" and found is function


def name_of(function: object) -> str:
    inner = getattr(function, "func", function)  # of a partial
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")[:200]


def submit_calls(
    client: Client,
    function: Callable[..., Any],
    arguments: Sequence[Arguments],
    fields: Mapping[str, Any],
    parameters: Sequence[Mapping[str, str]] = (),
) -> list[Handle[Any]]:
    """In one request, unless they wait for different jobs. All are pickled before any is queued."""
    if len(arguments) > MAX_JOBS_AT_ONCE:
        raise Refused(f"That is {len(arguments):,} calls, and a map takes {MAX_JOBS_AT_ONCE:,}.")
    name = fields.get("name") or name_of(function)
    code = _pickle(function, lambda: f"The function {name}, or something that it uses,")
    groups: dict[frozenset[int], dict[int, bytes]] = {}
    for place, one in enumerate(arguments):
        pickled = _pickle(one, lambda: _blame(one, name))  # noqa: B023 - called at once
        groups.setdefault(pickled.inputs | code.inputs, {})[place] = pickled.data
    fields = {"name": name, "limit_group": os.urandom(8).hex(), **fields}
    ids: dict[int, int] = {}
    for inputs, group in groups.items():
        digest = _upload(client, calls.pack(code.data, list(group.values()), _module_paths()))
        call = {"digest": digest, "pythons": _pythons(fields), "inputs": sorted(inputs)}
        many = _as_many([parameters[place] if parameters else {} for place in group])
        sent = client.send([f"{name}(…)"], {**fields, "call": call, **many})
        ids.update(zip(group, sent, strict=True))
    return client.watcher.watch(ids[place] for place in range(len(arguments)))


def _as_many(parameters: Sequence[Mapping[str, str]]) -> dict[str, object]:
    """A sweep if they have parameters, for `results` to show."""
    if names := list(dict.fromkeys(name for values in parameters for name in values)):
        rows = [[values.get(name, "") for name in names] for values in parameters]
        return {"sweep": {"names": names, "rows": rows}}
    return {"array": compact(range(len(parameters))) if len(parameters) > 1 else None}


def _pickle(value: object, describe: Callable[[], str]) -> _Pickled:
    try:
        return _Pickler().pickle(value)
    except Exception as error:
        raise Refused(
            f"{describe()} cannot be pickled: {error}. Make it inside the function."
        ) from error


def _blame(arguments: Arguments, name: str) -> str:
    labelled = [*enumerate(arguments[0], 1), *arguments[1].items()]
    for label, value in labelled:
        try:
            _Pickler().pickle(value)
        except Exception:  # noqa: BLE001 - a __reduce__ can raise anything
            return f"Argument {label} of {name}, a {type(value).__name__},"
    return f"An argument of {name}"


def _upload(client: Client, data: bytes) -> str:
    if len(data) > MIB and len(data) > (
        limit := client.connection.get("/me")["snapshot_limit_bytes"]
    ):
        raise TooLarge(
            f"The function and its arguments are {format_size(len(data))}, and the limit is "
            f"{format_size(limit)}. Pass the path of a file instead."
        )
    digest = hashlib.sha256(data).hexdigest()
    transfers.upload(client.connection, f"/snapshots/{digest}", [data])
    return digest


def _pythons(fields: Mapping[str, Any]) -> list[str]:
    """This very one where it exists, unless the job has an environment of its own."""
    if fields.get("setup") or fields.get("runtime"):
        return ["python3", "python"]
    return [sys.executable, f"python{calls.PYTHON}", "python3"]


def _module_paths() -> list[str]:
    """Those within the job's folder are relative, since that may be elsewhere on the worker."""
    here, installed = os.getcwd(), (sys.prefix, sys.base_prefix)
    paths = (os.path.abspath(path) for path in sys.path if "site-packages" not in path)
    return [
        os.path.relpath(path) if f"{path}/".startswith(f"{here}/") else path
        for path in paths
        if not path.startswith(tuple(f"{top}/lib" for top in installed))
    ]
