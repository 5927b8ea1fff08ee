"""Enough of the shell's grammar to tell which commands a script runs, and where each ends."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""
      (?:[ \t]|\\\n|\#[^\n]*)+
    | <<-?(?!<)[ \t]*\\?["']?(?P<delimiter>[^\s"';&|<>()]+)["']?
    | (?P<redirection>\d*(?:&>>?|>>|>[&|]?|<<<|<&?))
    | (?P<word>(?:\$?\(\([^\n]*?\)\)|\$'(?:\\.|[^'])*'|'[^']*'|"(?:\\.|[^"\\])*"|\$\{[^}]*\}|\\.
                 |[^\s;&|<>()`])+)
    | (?P<operator>&&|\|\||;;&?|;&|\|&|.)
    """,
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "{", "!", "time"}
_WRAPPERS = {"env", "exec", "command", "sudo", "nice", "nohup", "timeout", "stdbuf", "eval"}
_SHELLS = ("sh", "bash", "zsh", "dash")
_WRAPPERS_OWN = re.compile(r"\w+=.*|-.*|[\d.]+[smh]?", re.DOTALL)  # variables, options and values


@dataclass(slots=True)
class Command:
    words: list[str] = field(default_factory=list)  # without their quotes
    outputs: list[str] = field(default_factory=list)  # the files that it is redirected to
    inputs: list[str] = field(default_factory=list)
    end: int = 0  # where its last word ends
    operator: str = ""  # that follows it

    @property
    def arguments(self) -> list[str]:
        """From the program's name on: without keywords, variables and wrappers such as `env`."""
        for at, word in enumerate(self.words):
            is_query = self.words[at : at + 2] == ["command", "-v"]
            if is_query or not (word in _KEYWORDS | _WRAPPERS or _WRAPPERS_OWN.fullmatch(word)):
                return self.words[at:]
        return []

    @property
    def program(self) -> str:
        return os.path.basename("".join(self.arguments[:1]))


def split(script: str) -> Iterator[Command]:
    """Its simple commands, in order. One has no words where two operators meet."""
    command, at, redirection, delimiters = Command(), 0, "", list[str]()
    while token := _TOKEN.match(script, at):
        at = token.end()
        if token["operator"]:
            command.operator = token["operator"]
            yield command
            command, redirection = Command(), ""
            while token["operator"] == "\n" and delimiters:
                at = _end_of_document(script, at, delimiters.pop(0))
        elif token["redirection"]:
            redirection = token["redirection"]
        elif token["delimiter"]:
            delimiters.append(token["delimiter"])
            command.end = at
        elif token["word"]:
            files = command.outputs if ">" in redirection else command.inputs
            (files if redirection else command.words).append(_unquoted(token["word"]))
            command.end, redirection = at, ""
    yield command


def all_commands(script: str) -> Iterator[Command]:
    """Those within `bash -c '…'` and `"$(…)"` too."""
    for command in split(script):
        yield command
        for before, word in zip(["", *command.words], command.words, strict=False):
            if command.program in _SHELLS and re.fullmatch(r"-\w*c", before):
                yield from all_commands(word)
            elif inner := re.search(r"\$\(([^(].*)\)", word):
                yield from split(inner[1])


def _unquoted(word: str) -> str:
    return re.sub(r"""\\\n|\\(.)|'([^']*)'|"([^"]*)["]""", r"\1\2\3", word)


def _end_of_document(script: str, start: int, delimiter: str) -> int:
    last_line = re.compile(rf"^\t*{re.escape(delimiter)}$\n?", re.MULTILINE).search(script, start)
    return last_line.end() if last_line else len(script)
