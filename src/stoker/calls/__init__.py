"""A function call as files, and running one inside its job.

    call      a line of JSON, a table of offsets, the pickled function, and each call's arguments
    inputs/N  the result of job N, where that is an argument
    result    a byte that tells a value from an error, and then a pickle

It runs on any Python that a job has, far enough to say that the version is wrong.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import pickle
import struct
import sys
import traceback
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from stoker.calls import definitions
from stoker.calls.files import flush_files, once_there_is_room
from stoker.errors import StokerError

FOLDER_VARIABLE, LIMIT_VARIABLE = "STOKER_CALL", "STOKER_RESULT_LIMIT"
VALUE, ERROR = b"v", b"e"
LIBRARY = "library.zip"  # Stoker and cloudpickle, for a job that has neither
BOOT = (
    f"import os, sys; sys.path.append(os.environ['{FOLDER_VARIABLE}'] + '/{LIBRARY}'); "
    "from stoker.calls import main; sys.exit(main())"
)
PYTHON = "{}.{}".format(*sys.version_info)


def pack(function: bytes, arguments: Sequence[bytes], paths: Sequence[str]) -> bytes:
    """`paths` are where the caller found its modules."""
    parts = [function, *arguments]
    head = json.dumps({"python": PYTHON, "paths": paths}).encode() + b"\n"
    first = len(head) + 8 * (len(parts) + 1)
    offsets = itertools.accumulate(map(len, parts), initial=first)
    return b"".join([head, struct.pack(f"<{len(parts) + 1}Q", *offsets), *parts])


@functools.lru_cache(maxsize=None)  # noqa: UP033 - older Pythons lack `cache`
def result_of(job_id: int) -> Any:
    """What a handle becomes when it is unpickled."""
    with open(f"{os.environ[FOLDER_VARIABLE]}/inputs/{job_id}", "rb") as file:
        file.read(1)
        return pickle.load(file)


def code_from(file: str, make: Any, parts: Sequence[Any]) -> Any:
    return make(*parts).replace(co_filename=file)


def run_chunk(function: Any, chunk: Sequence[Sequence[Any]]) -> list[Any]:
    return [function(*arguments) for arguments in chunk]


def run_prepared(prepare: Any, function: Any, /, *positional: Any, **named: Any) -> Any:
    prepare()
    return function(*positional, **named)


def main() -> int:
    if "STOKER_WARM" not in os.environ or _head(_folder())["python"] != PYTHON:
        return _run()
    import socket

    from stoker.calls import imports, warm

    first, first_work, paths = _folder(), os.getcwd(), sys.path[:]
    with socket.socket(fileno=int(os.environ.pop(warm.CHANNEL_VARIABLE))) as channel:
        learner = None if os.path.exists(f"{first}/{warm.PRELOAD}") else imports.Learner()
        _add_paths(_head(first))
        usual = None if learner else warm.preload(first)
        is_fork = usual is not None and warm.leave_behind(channel)
    if is_fork:
        sys.path[:], inherited = paths, set(sys.modules)
        warm.move_paths(first, _folder())
        warm.move_paths(first_work, os.getcwd())
    code = _run() if usual is None else _run_preloaded(usual)
    if is_fork:
        warm.exit_quickly(code, inherited)
    if learner:
        warm.save_imports(first, [learner.libraries(), sorted(learner.variables)])
    return code


def _run_preloaded(usual_variables: list[str]) -> int:
    from stoker.calls import imports, warm

    folder = _folder()
    _add_paths(_head(folder))
    surprises = imports.Surprises(usual_variables)
    code = _run()
    if surprise := surprises.first():
        warm.give_up(
            folder,
            f"this one {surprise} when its libraries were loaded already. "
            "If they had to see that, run it again with fresh=True",
        )
    return code


def _folder() -> str:
    return os.environ[FOLDER_VARIABLE]


def _head(folder: str) -> Any:
    with open(f"{folder}/call", "rb") as file:
        return json.loads(file.readline())


def _add_paths(head: Any) -> None:
    paths = [os.path.abspath(path) for path in head["paths"] if path not in sys.path]
    sys.path[:0] = [path for path in paths if path not in sys.path]


def _run() -> int:
    folder = _folder()
    try:
        definitions.take_over_main()
        function, (positional, named) = (load() for load in _parts(f"{folder}/call"))
        value = _pickle_value(_awaited(function(*positional, **named)))
        once_there_is_room(lambda: _save(f"{folder}/result", VALUE, value))
    except BaseException as error:  # noqa: BLE001 - whatever it is, the caller gets it
        below = error.__traceback__ and error.__traceback__.tb_next
        story = "".join(traceback.format_exception(type(error), error, below))
        sys.stderr.write(story)
        _save(f"{folder}/result", ERROR, pickle.dumps((story, _pickle_error(error))))
        return 1
    finally:
        flush_files()
    return 0


def find_definitions() -> Callable[[str], object]:
    """For a spawned process, which is seldom in need of the call's arguments."""
    return definitions.finder(_parts(f"{os.environ[FOLDER_VARIABLE]}/call"))


def _parts(path: str) -> list[Callable[[], Any]]:
    """One loads the function, and one this job's arguments."""
    with open(path, "rb") as file:
        head = json.loads(file.readline())
        table, index = file.tell(), int(os.environ.get("STOKER_ARRAY_INDEX", 0))
    if head["python"] != PYTHON:
        raise StokerError(
            f"The function was pickled by Python {head['python']}, and the job has {PYTHON} "
            f"({sys.executable}). Give it the same version, with setup= or image=."
        )
    _add_paths(head)
    return [functools.partial(_load_part, path, table + 8 * number) for number in (0, index + 1)]


def _awaited(value: Any) -> Any:
    if not isinstance(value, Coroutine):
        return value
    import asyncio

    return asyncio.run(value)


def _load_part(path: str, entry: int) -> Any:
    with open(path, "rb") as file:
        file.seek(entry)
        start, end = struct.unpack("<2Q", file.read(16))
        file.seek(start)
        return definitions.load(file.read(end - start))


def _pickle_value(value: object) -> bytes:
    import cloudpickle

    try:
        data: bytes = cloudpickle.dumps(value)
    except Exception as error:  # noqa: BLE001 - a __reduce__ can raise anything
        raise StokerError(f"The function's result cannot be pickled: {error}.") from None
    if len(data) > (limit := int(os.environ[LIMIT_VARIABLE])):
        raise StokerError(
            f"The function's result has {len(data):,} bytes, and the limit is {limit:,}. "
            "Write it to a file, and return the path."
        )
    return data


def _pickle_error(error: BaseException) -> bytes | None:
    try:
        from stoker.calls import exceptions

        data = exceptions.dumps(error)
    except Exception:  # noqa: BLE001 - a __reduce__ can raise anything
        return None
    return data if len(data) <= int(os.environ[LIMIT_VARIABLE]) else None


def _save(path: str, kind: bytes, data: bytes) -> None:
    with open(f"{path}.draft", "wb") as file:
        file.writelines((kind, data))
    os.replace(f"{path}.draft", path)
