"""server, worker, backup and restore."""

import os
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from stoker.cli.commands.access import warn_if_exposed
from stoker.cli.commands.hosts import joining_flags, resource_flags
from stoker.cli.streams import note
from stoker.client.addresses import Address
from stoker.client.team import clean_token
from stoker.daemon.options import worker_name
from stoker.errors import Refused
from stoker.home import Home
from stoker.model.access import check_name
from stoker.model.units import format_size
from stoker.settings import load_settings
from stoker.textfiles import read_user_text
from stoker.worker.options import Membership, WorkerOptions


def server(args: Namespace) -> int:
    from stoker.daemon.team_server import ServerOptions, run_server

    if args.tls_key and not args.tls_cert:
        raise Refused("--tls-key needs --tls-cert as well.")
    options = ServerOptions(
        host=args.host,
        port=args.port,
        own_certificate=args.tls and not args.tls_cert,
        certificate=args.tls_cert,
        key=args.tls_key,
        system=args.system,
    )
    run_server(Home.find(), options)


def worker(args: Namespace) -> int:
    from stoker.daemon.team_worker import run_worker

    home = Home.find()
    settings, membership = load_settings(home), _membership(args, home)
    settings = replace(settings, address=args.address or settings.address)
    run_worker(home, membership, WorkerOptions(**resource_flags(args)), settings)


def backup(args: Namespace) -> int:
    from stoker.daemon.backups import back_up

    home, path = Home.find(), Path(args.file)
    if path.is_dir():
        path /= f"stoker-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz"
    back_up(home, load_settings(home), path)
    size = format_size(path.stat().st_size)
    note(f"Wrote {path} ({size}). It holds the key to every secret, so keep it private.")
    return 0


def restore(args: Namespace) -> int:
    from stoker.daemon import backups

    home = Home.find()
    os.umask(0o077)
    backups.restore(home, load_settings(home), Path(args.file))
    note(f"Restored into {home.root}. Start the server there, and its workers will find it.")
    note("Tokens that were revoked after the backup are valid again. See: stoker token list")
    return 0


def _membership(args: Namespace, home: Home) -> Membership:
    environ = os.environ
    if not (url := args.server or environ.get("STOKER_SERVER")):
        raise Refused("Name the server, as in: stoker worker --server https://HOST:7433")
    ca_file = args.ca_file or environ.get("STOKER_CA_FILE")
    addresses = Address.parse_all(url, ca_file and os.path.abspath(ca_file))
    warn_if_exposed(addresses)
    in_file = args.token_file and read_user_text(Path(args.token_file))
    token = clean_token(args.token or in_file or environ.get("STOKER_TOKEN"))
    if not token and not all(address.socket_path for address in addresses):
        raise Refused(
            "A worker needs a token, in --token-file or STOKER_TOKEN. An administrator makes one "
            "with: stoker token create NAME --worker"
        )
    home.create()
    return Membership(
        name=check_name(args.name or worker_name(home), "a worker"),
        addresses=tuple(addresses),
        token=token,
        **joining_flags(args),
    )
