"""argparse, taught to give one-line errors and to load a command only when it is called."""

import argparse
import difflib
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from stoker.errors import Refused

T = TypeVar("T")

_FOR_SLURMS = {"squeue": ["ps"], "sacct": ["ps"], "sinfo": ["gpus"], "salloc": ["shell"]}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a later option shares its start.
        super().__init__(allow_abbrev=False, formatter_class=_Formatter, **settings)

    def error(self, message: str) -> NoReturn:
        if unknown := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            close = difflib.get_close_matches(unknown[1], re.findall(r"[\w-]+", unknown[2]), n=1)
            close = _FOR_SLURMS.get(unknown[1], close)
            message = f"there is no {unknown[1]!r} here" + (
                f". Did you mean {close[0]}?" if close else ""
            )
        message = message.removeprefix("argument ")
        sentence = message if message.endswith((".", "?")) else f"{message}."
        raise Refused(f"{sentence} See `{self.prog} --help`.")


class Commands:
    """The subcommands of a parser."""

    def __init__(self, parser: Parser, dest: str) -> None:
        self._choices = parser.add_subparsers(
            dest=dest, metavar="COMMAND", title="commands", prog=parser.prog
        )

    def add(
        self, name: str, handler: str | None, summary: str, more: str = "", **settings: Any
    ) -> Parser:
        """`handler` is `module.function` within `stoker.cli.commands`."""
        description = f"{summary[0].upper()}{summary[1:]}.\n\n{more}".strip()
        parser = self._choices.add_parser(name, help=summary, description=description, **settings)
        parser.set_defaults(handler=handler, parser=parser)
        return parser

    def add_with_json(
        self, name: str, handler: str, summary: str, more: str = "", **settings: Any
    ) -> Parser:
        parser = self.add(name, handler, summary, more, **settings)
        parser.add_argument("--json", action="store_true", help="print JSON")
        return parser


def checked(read: Callable[[str], T]) -> Callable[[str], T]:
    """A reader as an argparse type, so that its refusal is put down to the right argument."""

    def convert(text: str) -> T:
        try:
            return read(text)
        except Refused as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str, **settings: Any) -> None:
        super().__init__(prog, max_help_position=30, **settings)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        """`-G, --gpus N`, and not the value twice."""
        if action.option_strings and action.nargs != 0:
            value = self._format_args(action, action.dest.upper())
            return f"{', '.join(action.option_strings)} {value}"
        return super()._format_action_invocation(action)
