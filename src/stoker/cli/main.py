"""The entry point. `submit` and `run` never load the full parser, which would double their time."""

from __future__ import annotations

import os
import sys

from stoker.cli.streams import complain, complain_in_json
from stoker.errors import StokerError
from stoker.interpreter import put_python_path_last

_INTERRUPTED = 130
_BROKEN_PIPE = 141
_SUBMITTING = ("submit", "run", "shell", "notebook")


def main() -> int:
    put_python_path_last()
    try:
        code = _dispatch(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
    except StokerError as error:
        return _fail(error)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_unwritten_output()
        return _BROKEN_PIPE
    except OSError as error:
        _drop_unwritten_output()
        place = f": {error.filename}" if error.filename else ""
        return _fail(StokerError(f"{error.strerror or error}{place}."))
    return code


def _dispatch(arguments: list[str]) -> int:
    if arguments and arguments[0] in _SUBMITTING:
        from stoker.cli import submit
        from stoker.client import job_options

        options, command = job_options.parse(arguments[1:])
        if "help" in options:
            arguments = [arguments[0], "--help"]
        elif arguments[0] == "notebook":
            from stoker.cli.notebook import notebook

            return notebook(options, command)
        else:
            verbs = {"submit": submit.submit, "run": submit.run, "shell": submit.shell}
            return verbs[arguments[0]](options, command)
    if arguments[:1] == ["sbatch"]:
        from stoker.cli.commands.sbatch import sbatch

        return sbatch(arguments[1:])

    from stoker.cli.parser import dispatch

    return dispatch(arguments)


def _fail(error: StokerError) -> int:
    if _asks_for_json(sys.argv[1:]):
        complain_in_json(error.kind, str(error))
    else:
        complain(str(error))
    return error.exit_code


def _asks_for_json(arguments: list[str]) -> bool:
    """Also of a command line that cannot be parsed. A job's own `--json` does not count."""
    if "--json" in arguments and arguments[0] in _SUBMITTING:
        from stoker.client.job_options import own_words

        arguments = own_words(arguments[1:])
    return "--json" in arguments[: [*arguments, "--"].index("--")]


def _drop_unwritten_output() -> None:
    """Python would try again at exit, and print a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
