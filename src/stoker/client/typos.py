"""What a paste from a web page or a word processor leaves in a command, unseen by its writer."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from stoker.model.words import count

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # Emoji and some scripts need them.
_QUOTED_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|(?<!\S)#.*""")
_LOOKALIKE = re.compile(r"(?<![^\s=])(?:-?[\u2010-\u2015\u2212]|[\u2018\u201c\u201e])")
_OF_A_SCRIPT = re.compile(
    r"""
      (?:cd|pushd|export|unset|set|source|\.|module\ load|(?:conda|mamba)\ activate)\s[^;&|]*;?$
    | \w+=[^\s;&|]*;?$
    | (?:do|done|then|else|elif|fi|esac|\})(?![^\s;])
    | .*(?:;\s*(?:do|then)|\)\s*\{)$
    """,
    re.VERBOSE,
)


def find_invisible(text: str) -> str | None:
    for found in () if text.isprintable() else re.finditer(r"[^\t\n -~]", text):
        char, before = found[0], text[found.start() - 1 : found.start()]
        if not char.isprintable() and (char not in _JOINERS or before.isascii()):
            return f"{_describe(char)}, which is passed on as it is. Retype it if it is not meant"
    return None


def find_shell_typo(command: str) -> str | None:
    bare = _QUOTED_OR_COMMENT.sub("x", command)
    if found := _LOOKALIKE.search(bare):
        return f"{_describe(found[0][-1])}, which is no plain dash or quote. Retype it"
    if "'" in bare or '"' in bare:
        return "a quote that is not closed. Each line is a job, unless it ends with a backslash"
    return None


def needs_other_lines(command: str) -> bool:
    """Whether it does nothing in a shell of its own, or is a piece of a loop or the like."""
    bare = _QUOTED_OR_COMMENT.sub(lambda found: "" if found[0][0] == "#" else "x", command)
    return bool(_OF_A_SCRIPT.match(bare.strip()))


def warn_of_first(findings: Iterable[tuple[str, str | None]], note: Callable[[str], None]) -> None:
    """One warning for a whole file, from each line's place and what was found there."""
    if found := [(place, what) for place, what in findings if what]:
        others = f" Check {count(len(found) - 1, 'later line')} too." if found[1:] else ""
        note(f"Warning: {found[0][0]} has {found[0][1]}.{others}")


def _describe(char: str) -> str:
    name = unicodedata.name(char, "control character").lower()
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(char):04X})"
