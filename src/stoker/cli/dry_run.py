"""What `--dry-run` prints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stoker.cli.describe import describe_code, describe_command, describe_request
from stoker.model.sweeps import fill_command
from stoker.model.units import format_size
from stoker.model.words import count, printable

if TYPE_CHECKING:
    from stoker.client.snapshots import Preview
    from stoker.protocol.views import SubmittedView

_MOST_LINES = 100


def describe_dry_run(
    submitted: SubmittedView, body: dict[str, Any], snapshot: Preview | None
) -> str:
    workspace, request, command = submitted["workspace"], submitted["request"], body["command"]
    lines = [
        f"Would add {count(submitted['jobs'], 'job')} named {submitted['name']} "
        f"to the queue {submitted['queue']}.",
        f"  Command: {describe_command(command)}",
        f"  Asks for: {describe_request(request)}",
        *(
            f"  {label}: {printable(text)}"
            for label, text in describe_code(workspace, request)
            if text
        ),
        *(_list_files(snapshot["files"]) if snapshot else ()),
        *map(describe_command, _commands_of(command, body.get("sweep"))),
    ]
    return "\n".join(lines)


def _list_files(sizes: dict[str, int]) -> Iterator[str]:
    """If they are many, each folder at the top gets one line."""
    groups = defaultdict(list)
    for path, size in sizes.items():
        groups[path if len(sizes) <= _MOST_LINES else "".join(path.partition("/")[:2])].append(size)
    yield f"  Sends: {count(len(sizes), 'file')}, {format_size(sum(sizes.values()))}"
    for name, inside in list(groups.items())[:_MOST_LINES]:
        files = f" ({count(len(inside), 'file')})" if name.endswith("/") else ""
        yield f"    {format_size(sum(inside)):>9}  {printable(name)}{files}"
    if len(sizes) > _MOST_LINES:
        yield "  --json lists every file."


def _commands_of(command: list[str], sweep: dict[str, Any] | None) -> Iterator[list[str]]:
    for row in sweep["rows"] if sweep else ():
        names = sweep["names"] if sweep else ()
        yield list(fill_command(command, dict(zip(names, row, strict=True)))) if names else row
