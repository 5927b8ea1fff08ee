"""The script that runs a set-up: it makes a virtual environment, and stops at the first failure."""

import re
from collections.abc import Iterable

from stoker.staging import shell

NO_VENV = 97  # the script's exit code if it could not make one

# These would send packages past the environment.
_UNSET = "unset PIP_USER PIP_TARGET PIP_PREFIX PIP_ROOT PIP_PYTHON UV_SYSTEM_PYTHON"
# -I keeps the folder's own modules, and PYTHONPATH's, from standing in for Python's. With no
# ensurepip, the machine's pip is pointed at the environment. With no Python, or one that has no
# venv module and so no pip, there is nothing to protect, and the set-up may well need neither.
# The system's packages are shown only if this Python sees them. Otherwise pip would take one for
# installed, and the environment would be dropped as unused.
_MAKE_VENV = f"""
stoker_make_venv() {{
    set -- "$(command -v python3 || command -v python)" "$(command -v pip3 || command -v pip)" "$@"
    [ -n "$1" ] || return 0
    [ -z "$4" ] || "$1" -I -c 'import site, sys; sys.exit(sys.base_prefix not in site.PREFIXES)' ||
        set -- "$1" "$2" "$3"
    "$1" -I -m venv $4 "$3" >/dev/null 2>&1 && return
    "$1" -I -c 'import importlib.util as u, sys; sys.exit(bool(u.find_spec("venv")))' && return
    "$1" -I -m venv $4 --clear --without-pip "$3" || exit {NO_VENV}
    [ -n "$2" ] || return 0
    printf '#!/bin/sh\\nexec "%s" --python "%s/bin/python" "$@"\\n' "$2" "$3" >"$3/bin/pip"
    chmod +x "$3/bin/pip" && ln -sf pip "$3/bin/pip3" || exit {NO_VENV}
}}"""
# Unlike `set -e`, the trap can spare what is sourced, as few activation scripts are written for it.
_STOP_AT_FAILURE = """
stoker_check() { [ "$1" = 0 ] || return "$1"; [ "${2:-0}" = 141 ] || return "${2:-0}"; }
if [ -n "${BASH_VERSION-}" ]; then
    set -E; trap 'stoker_code=$?; [ -n "${BASH_SOURCE+inside}" ] || exit $stoker_code' ERR
else
    set -e
fi"""
_MINDS_FAILURES = re.compile(r"\$\?|\bset \+(e|o errexit)")
_TESTS = ("[", "[[", "test", "command", "which", "type", "hash", "grep")
_PIPE_ENDS = ("tee", "tail", "sh", "bash", "tar")  # these succeed though what feeds them fails
_OPENERS = ("case", "for", "select", "function", "")
_CONDA = re.compile(r"conda|mamba|micromamba|\$\{?(CONDA|MAMBA)_EXE\b.*")
_CONDA_ACTIVATION = re.compile(r".*(conda|mamba|miniforge).*(/activate|(conda|mamba)\.sh)")


def uses_conda(command: str, scripts: Iterable[str]) -> bool:
    """A script that the command runs counts only if it knows where the environment goes."""
    texts = [command, *(text for text in scripts if "STOKER_ENV" in text + command)]
    return any(_is_conda(one) for text in texts for one in shell.all_commands(text))


def script_for(command: str, venv: str, with_system_packages: bool) -> str:
    """`venv` is a word of the shell."""
    option = "--system-site-packages" if with_system_packages else ""
    lines = [_UNSET, _MAKE_VENV, f"stoker_make_venv {venv} {option}", "hash -r"]
    if _MINDS_FAILURES.search(command):
        return "\n".join([*lines, command])
    return "\n".join([*lines, _STOP_AT_FAILURE, _with_checks(command)])


def _is_conda(command: shell.Command) -> bool:
    if command.program in ("source", "."):
        return any(map(_CONDA_ACTIVATION.fullmatch, command.arguments[1:2]))
    return bool(_CONDA.fullmatch(command.program))


def _with_checks(script: str) -> str:
    """A shell goes on after `a && b` or `a | tee` when `a` fails, so a check follows each."""
    commands = [one for one in shell.split(script) if one.words or one.operator != "\n"]
    pieces, done, chain = [], 0, list[shell.Command]()
    for command, following in zip(commands, [*commands[1:], shell.Command()], strict=True):
        chain.append(command)
        if command.operator in ("&&", "||", "|", "|&"):
            continue
        if following.words[:1] not in (["then"], ["do"]) and (check := _check_for(chain)):
            pieces += [script[done : command.end], check]
            done = command.end
        chain = []
    return "".join([*pieces, script[done:]])


def _check_for(chain: list[shell.Command]) -> str | None:
    *before, last = chain
    if not before or last.operator not in (";", "\n", "") or last.program in _OPENERS:
        return None
    is_test = chain[0].program in _TESTS or "!" in chain[0].words
    if before[-1].operator in ("|", "|&") and last.program in _PIPE_ENDS and not is_test:
        return "; stoker_check $? ${PIPESTATUS-}"
    return None if is_test else "; stoker_check $?"
