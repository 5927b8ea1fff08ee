"""login, logout, whoami, token, secret and audit."""

from __future__ import annotations

import getpass
import json
import os
import re
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stoker.cli.describe import local_time
from stoker.cli.streams import note, say, say_done, say_json
from stoker.cli.tables import Column, print_table
from stoker.client.addresses import Address
from stoker.client.connection import Connection
from stoker.client.discovery import connect, find_team
from stoker.client.http import quote
from stoker.client.team import TeamConnection
from stoker.client.typos import find_invisible
from stoker.errors import Refused, Unreachable
from stoker.home import Home
from stoker.logs.masking import SHORTEST_MASKED
from stoker.model.limits import MAX_SECRET_BYTES
from stoker.model.units import format_size
from stoker.model.words import count
from stoker.pidlock import holder
from stoker.textfiles import write_atomically

if TYPE_CHECKING:
    from stoker.protocol.views import AuditView, CallerView, SecretView, TokenView

_SERVER_START_S = 3


def login(args: Namespace) -> int:
    ca_file = args.ca_file or os.environ.get("STOKER_CA_FILE")
    ca_file = ca_file and os.path.abspath(ca_file)
    addresses = Address.parse_all(args.url, ca_file)
    warn_if_exposed(addresses)
    token = args.token or os.environ.get("STOKER_TOKEN") or _read_hidden("Token: ")
    connection = TeamConnection(addresses, token)
    me: CallerView = connection.get("/me")
    home = Home.find()
    os.makedirs(home.root, 0o700, exist_ok=True)
    saved = {"server": args.url.rstrip("/"), "token": connection.token, "ca_file": ca_file}
    write_atomically(Path(home.login), json.dumps(saved, indent=2) + "\n", private=True)
    note(f"Logged in to {args.url} as {me['name']} ({me['role']}).")
    return 0


def logout(_: Namespace) -> int:
    saved = Path(Home.find().login)
    note(
        "Logged out. The token is valid until it is revoked."
        if saved.exists()
        else "Not logged in."
    )
    saved.unlink(missing_ok=True)
    return 0


def whoami(args: Namespace) -> int:
    connection = connect(note)
    me: CallerView = connection.get("/me")
    urls = [a.url for a in connection.addresses] if isinstance(connection, TeamConnection) else []
    if args.json:
        say_json({**me, "server": ",".join(urls) or None})
    else:
        say(f"{me['name']} ({me['role']}) on {' or '.join(urls) or 'the personal daemon'}")
    return 0


def create_token(args: Namespace) -> int:
    made = _team().request("POST", "/tokens", {"name": args.name, "role": args.role})
    if args.json:
        say_json(made)
    else:
        say(made["token"])
    return 0


def list_tokens(args: Namespace) -> int:
    tokens: list[TokenView] = _team().get("/tokens")
    columns = (
        Column("ID", right=True),
        Column("NAME", least=10),
        *map(Column, ("ROLE", "CREATED", "BY")),
    )
    rows = [
        (t["id"], t["name"], t["role"], local_time(t["created_at"]), t["created_by"])
        for t in tokens
    ]
    return _show(args, tokens, columns, rows, "No tokens. Make one with: stoker token create NAME")


def revoke_token(args: Namespace) -> int:
    revoked: list[TokenView] = _team().request("DELETE", f"/tokens/{quote(args.name)}")
    if args.json:
        say_json(revoked)
    else:
        note(f"Revoked {count(len(revoked), 'token')} of {revoked[0]['name']}. Its jobs carry on.")
    return 0


def set_secret(args: Namespace) -> int:
    value = _read_hidden(f"Value of {args.name}: ")
    if not value:
        raise Refused(
            f"The value is empty. Type it, or pipe it in: stoker secret set {args.name} < FILE"
        )
    route = f"/secrets/{quote(args.name)}?shared={args.shared}"
    secret = connect(note).request("PUT", route, {"value": value}, repeatable=True)
    if found := _find_stray_character(value):
        note(f"Warning: the value has {found}, which was kept.")
    if len(value) < SHORTEST_MASKED:
        note(f"A value of under {SHORTEST_MASKED} characters is not masked in logs.")
    use = f"A job gets it with: --secret {args.name}"
    if args.name == "NOTIFY" and not args.shared:
        use = "It is now the default of --notify."
    return say_done(args.json, secret, f"Stored {args.name}. {use}")


def list_secrets(args: Namespace) -> int:
    secrets: list[SecretView] = connect(note).get("/secrets")
    columns = (Column("NAME", least=10), Column("FOR"), Column("UPDATED"))
    rows = [
        (s["name"], "everyone" if s["shared"] else "you", local_time(s["updated_at"]))
        for s in secrets
    ]
    return _show(args, secrets, columns, rows, "No secrets. Store one with: stoker secret set NAME")


def delete_secret(args: Namespace) -> int:
    secret = connect(note).request("DELETE", f"/secrets/{quote(args.name)}?shared={args.shared}")
    return say_done(args.json, secret, f"Deleted {args.name}.")


def audit(args: Namespace) -> int:
    entries: list[AuditView] = connect(note).get("/audit", user=args.user, limit=args.limit)
    columns = (*map(Column, ("TIME", "USER", "ACTION")), Column("DETAIL", least=20))
    rows = [(local_time(e["at"]), e["user"], e["action"], e["detail"]) for e in entries]
    return _show(args, entries, columns, rows, "Nothing is on record.")


def warn_if_exposed(addresses: list[Address]) -> None:
    for address in addresses:
        if address.is_exposed:
            note(f"Warning: {address.url} is plain HTTP, so the network can read all that is sent.")


def _team() -> Connection:
    """Tokens are for a team server, which a script may have started only just now."""
    home, deadline = Home.find(), time.monotonic() + _SERVER_START_S
    while not (connection := find_team(home, note)):
        if time.monotonic() > deadline or holder(home.worker_lock):
            raise Unreachable(
                f"No team server runs in {home.root}. Start one with `stoker server`, set "
                "STOKER_HOME to its home, or log in as an administrator."
            )
        time.sleep(0.05)
    return connection


def _read_hidden(prompt: str) -> str:
    """Without the empty lines or byte-order mark that an editor or `echo` adds."""
    if os.isatty(0):
        try:
            return getpass.getpass(prompt)
        except EOFError:
            return ""
    data = sys.stdin.buffer.read(MAX_SECRET_BYTES + 8) if sys.stdin else b""
    if len(data) == MAX_SECRET_BYTES + 8:
        raise Refused(f"That is over {format_size(MAX_SECRET_BYTES)}, the limit.")
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = (
        data.decode("utf-16", "replace")
        if is_utf16
        else data.decode("utf-8-sig", "surrogateescape")
    )
    if text.lstrip().startswith("-----BEGIN "):  # OpenSSH takes a key in no other form.
        return "".join(f"{line.strip()}\n" for line in text.strip().splitlines())
    lines = [line for line in re.split("[\r\n]", text) if line.strip()]
    return lines[0] if len(lines) == 1 else text if lines else ""


def _find_stray_character(secret: str) -> str | None:
    """It may be part of a password, so it is not removed."""
    if "\r" in secret:
        return "a carriage return, as in a Windows line ending"
    if "\n" not in secret and secret != secret.strip():
        return "a space at one end"
    return "an invisible character" if find_invisible(secret) else None


def _show(
    args: Namespace,
    found: object,
    columns: tuple[Column, ...],
    rows: Sequence[Sequence[object]],
    if_none: str,
) -> int:
    if args.json:
        say_json(found)
    elif rows:
        print_table(columns, rows)
    else:
        note(if_none)
    return 0
