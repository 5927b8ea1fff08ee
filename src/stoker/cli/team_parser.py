"""The commands that set up a team's server, and say who may use it."""

from argparse import SUPPRESS
from functools import partial

from stoker.cli.arguments import add_resource_flags, read_port, read_positive
from stoker.cli.parsing import Commands, Parser, checked
from stoker.client.addresses import DEFAULT_PORT
from stoker.client.job_options import read_label, read_name

_URL_HELP = "such as https://HOST:7433; name a standby after a comma"
_CA_HELP = "the certificate to trust, if the server made its own"


def add_team(commands: Commands) -> None:
    _add_server(commands)
    _add_worker(commands)
    _add_login(commands)
    _add_token(commands)
    _add_secret(commands)
    _add_pool(commands)
    audit = commands.add_with_json("audit", "access.audit", "list who changed what")
    audit.add_argument("--user", metavar="U", type=checked(read_name), help="only this user")
    audit.add_argument("--limit", metavar="N", type=checked(read_positive), help="default: 100")
    backup = commands.add(
        "backup", "team.backup", "save this home's server to a file, while it runs"
    )
    backup.add_argument(
        "file", metavar="FILE", nargs="?", default=".", help="default: a dated name"
    )
    restore = commands.add("restore", "team.restore", "fill a new home from a backup")
    restore.add_argument("file", metavar="FILE")


def _add_server(commands: Commands) -> None:
    add = commands.add(
        "server",
        "team.server",
        "run a team's server in the foreground",
        "Commands with the same STOKER_HOME reach it as its administrator.",
    ).add_argument
    add("--host", default="127.0.0.1", help="default: 127.0.0.1; 0.0.0.0 for the whole network")
    add("--port", type=checked(read_port), default=DEFAULT_PORT, help=f"default: {DEFAULT_PORT}")
    add("--tls", action="store_true", help="serve HTTPS, with a certificate of its own making")
    add("--tls-cert", metavar="FILE", help="serve HTTPS with this certificate")
    add("--tls-key", metavar="FILE", help="its key, if that is in another file")
    add("--system", action="store_true", help="let this machine's accounts in with no token")


def _add_worker(commands: Commands) -> None:
    parser = commands.add(
        "worker",
        "team.worker",
        "run a worker for a team's server, or add one over SSH",
        "With no command it runs in the foreground. Stopping it leaves its jobs running,\n"
        "and it takes them up again when it is back.",
    )
    add = parser.add_argument
    add("--server", metavar="URL", help=_URL_HELP)
    add("--token", metavar="T", help="others can see this in `ps`; STOKER_TOKEN is safer")
    add("--token-file", metavar="FILE", help="read the token from this file")
    add("--ca-file", metavar="FILE", help=_CA_HELP)
    _add_worker_flags(parser)
    _add_hosts(Commands(parser, "verb"))


def _add_hosts(verbs: Commands) -> None:
    parser = verbs.add_with_json(
        "add",
        "hosts.add",
        "install and keep a worker on a host, over SSH",
        "The server logs in, with its own account's ssh config, keys and known hosts.\n"
        "Run it again to change the worker's flags.",
    )
    add = parser.add_argument
    add("target", metavar="[USER@]HOST")
    add("--ssh-config", metavar="FILE", help="in place of ~/.ssh/config")
    add("--python", metavar="PATH", help="the host's Python (default: any from 3.11)")
    add("--home", metavar="DIR", help="where on the host it keeps its folder")
    _add_worker_flags(parser)
    parser = verbs.add_with_json(
        "remove",
        "hosts.remove",
        "drain a worker that was added, and delete it from its host",
        "Jobs' folders there go too. Fetch first what you need of them and did not --keep.",
    )
    parser.add_argument("name", metavar="NAME", type=checked(read_name))
    parser.add_argument("--yes", action="store_true", help="do not ask at a terminal")


def _add_worker_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--name", metavar="N", help="default: the host's name")
    repeated = partial(add, action="append", default=[])
    repeated(
        "-q",
        "--queue",
        metavar="Q",
        type=checked(read_name),
        help="take from these, in this order; '*' for all (default: default)",
    )
    repeated("--label", metavar="K=V", type=checked(read_label), help="for jobs to choose it by")
    add(
        "--address",
        metavar="A",
        type=checked(_address),
        help="for a job's other nodes to reach it at: an address, or an interface",
    )
    add("--run-as-submitter", action="store_true", help="run each job as its user's account")
    add("--ephemeral", action="store_true", help="upload what each job wrote, as this disk will go")
    add_resource_flags(parser)


def _add_login(commands: Commands) -> None:
    login = commands.add(
        "login",
        "access.login",
        "use a team's server from now on",
        "It asks for the token, or reads it from stdin.",
    )
    login.add_argument("url", metavar="URL", help=_URL_HELP)
    login.add_argument("--token", metavar="T", help="in place of being asked")
    login.add_argument("--ca-file", metavar="FILE", help=_CA_HELP)
    commands.add("logout", "access.logout", "forget the saved server and token")
    commands.add_with_json("whoami", "access.whoami", "say which server this is, and who you are")


def _add_token(commands: Commands) -> None:
    parser = commands.add_with_json("token", "access.list_tokens", "make, list and revoke tokens")
    verbs = Commands(parser, "verb")
    create = verbs.add_with_json("create", "access.create_token", "make a token and print it")
    create.add_argument(
        "name", metavar="NAME", type=checked(read_name), help="the user that it stands for"
    )
    roles = create.add_mutually_exclusive_group()
    for role, text in (
        ("admin", "may do everything"),
        ("worker", "may only run a worker"),
        ("read-only", "may only look"),
    ):
        roles.add_argument(f"--{role}", dest="role", action="store_const", const=role, help=text)
    create.set_defaults(role="user")
    verbs.add_with_json("list", "access.list_tokens", "list the tokens")
    revoke = verbs.add_with_json("revoke", "access.revoke_token", "revoke tokens, at once")
    revoke.add_argument(
        "name", metavar="NAME|ID", type=checked(read_name), help="all of a user's, or one"
    )


def _add_secret(commands: Commands) -> None:
    parser = commands.add_with_json("secret", "access.list_secrets", "store secrets for your jobs")
    verbs = Commands(parser, "verb")
    verbs.add_with_json("list", "access.list_secrets", "list their names")
    for verb, summary in (
        ("set", "store a secret, read from stdin"),
        ("delete", "delete a secret"),
    ):
        command = verbs.add_with_json(verb, f"access.{verb}_secret", summary)
        command.add_argument("name", metavar="NAME", type=checked(read_name), help="its variable")
        command.add_argument("--shared", action="store_true", help="for every user's jobs")


def _add_pool(commands: Commands) -> None:
    parser = commands.add_with_json(
        "pool", "pools.list_pools", "start and stop machines with demand"
    )
    verbs = Commands(parser, "verb")
    for verb, summary in (
        ("create", "make a pool from a file, or from flags"),
        ("update", "change a pool to match a file, or by --name and flags"),
    ):
        command = verbs.add_with_json(verb, "pools.save", summary)
        add = command.add_argument
        add("file", metavar="FILE", nargs="?", help="TOML, or the YAML of ClearML's autoscaler")
        add("--dry-run", action="store_true", help="only check it, and show its cost")
        _add_pool_flags(command)
    verbs.add_with_json("list", "pools.list_pools", "list the pools")
    made = {}
    for verb, function, summary in (
        ("show", "show", "show a pool, its cost and its machines"),
        ("export", "export", "print a pool's file, without its secrets"),
        ("pause", "pause", "launch no more machines"),
        ("drain", "drain", "pause it, and end each machine when its running jobs have ended"),
        ("resume", "pause", "launch machines again"),
        ("delete", "delete", "end a pool's machines, and delete it"),
        ("logs", "logs", "print every launch and termination, with its reason"),
    ):
        command = made[verb] = verbs.add_with_json(verb, f"pools.{function}", summary)
        command.add_argument("name", metavar="P", type=checked(read_name), help="the pool")
    made["delete"].add_argument(
        "--force", action="store_true", help="do it now, though its provider cannot be asked"
    )
    command = made["logs"]
    command.add_argument("-f", "--follow", action="store_true", help="go on printing")
    command.add_argument("--level", choices=("debug", "info"), help="record this much from now on")
    command.add_argument(
        "--limit", metavar="N", type=checked(read_positive), default=1000, help="lines"
    )


def _add_pool_flags(parser: Parser) -> None:
    add = partial(parser.add_argument_group("in place of a file").add_argument, default=SUPPRESS)
    add("--provider", metavar="P", help="such as ec2, whose machines the server then logs in to")
    add("--gpu", metavar="MODEL", help="such as A10G")
    add("--gpus", metavar="N", help="on each machine (default: 1)")
    add("--budget", metavar="DOLLARS", help="the most that it may spend in a month")
    add("--max-machines", metavar="N", help="default: 1")
    add("--spot", action="store_true", help="use spot machines")
    add("--region", metavar="R", help="for ec2 (default: your AWS profile's, or us-east-1)")
    add("--name", metavar="N", help="default: from the provider and the GPU")
    add("-q", "--queue", metavar="Q", help="default: default")


def _address(text: str) -> str:
    from stoker.settings import check_address  # Its import would slow every command.

    return check_address(text)
