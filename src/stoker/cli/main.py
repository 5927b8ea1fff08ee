"""The entry point. `submit` and `run` never load the full parser, which would double their time."""

from __future__ import annotations

import os
import sys

from stoker.cli.streams import complain
from stoker.errors import StokerError
from stoker.interpreter import put_python_path_last

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main() -> int:
    put_python_path_last()
    try:
        code = _dispatch(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
    except StokerError as error:
        complain(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_unwritten_output()
        return _BROKEN_PIPE
    except OSError as error:
        _drop_unwritten_output()
        complain(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        return 1
    return code


def _dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0] in ("submit", "run"):
        from stoker.cli import submit
        from stoker.client import job_options

        options, command = job_options.parse(arguments[1:])
        if "help" not in options:
            return (submit.submit if arguments[0] == "submit" else submit.run)(options, command)
        arguments = [arguments[0], "--help"]

    from stoker.cli.parser import dispatch

    return dispatch(arguments)


def _drop_unwritten_output() -> None:
    """Python would try again at exit, and print a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
