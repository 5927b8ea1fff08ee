"""The parser of every command, with the arguments of those that are not on jobs or teams."""

from importlib import import_module

from stoker import __version__
from stoker.cli.arguments import (
    add_ids,
    add_resource_flags,
    add_selectors,
    read_port,
    read_positive,
)
from stoker.cli.exec_parser import add_exec, settle_words
from stoker.cli.job_parser import add_job_commands, settle_entered_words
from stoker.cli.lab_parser import add_lab_commands
from stoker.cli.parsing import Commands, Parser, checked
from stoker.cli.team_parser import add_team
from stoker.client.job_options import read_duration, read_name, read_size
from stoker.systems import require_linux

_START_HERE = """start here:
  stoker run -G 2 python train.py    wait for two free GPUs, then run
  stoker ps                          see what runs and what waits, and why
  stoker demo                        take a short tour"""

_ONLY_ON_LINUX = ("server", "worker", "exec", "demo", "backup", "restore")


def dispatch(arguments: list[str]) -> int:
    parser = build_parser()
    parser.set_defaults(handler=None, parser=parser)
    args, unknown = parser.parse_known_args(arguments)
    if unknown:
        args.parser.error(f"unrecognised: {' '.join(unknown)}")
    if args.handler is None:
        args.parser.print_help()
        return 0
    if args.command == "exec":
        settle_words(args)
    if args.command == "enter":
        settle_entered_words(args)
    if args.command in _ONLY_ON_LINUX:
        require_linux(f"`stoker {args.command}`")
    module, function = args.handler.split(".")
    code: int = getattr(import_module(f"stoker.cli.commands.{module}"), function)(args)
    return code


def build_parser() -> Parser:
    parser = Parser(prog="stoker", description="Stoker keeps GPUs fed.", epilog=_START_HERE)
    parser.add_argument("-V", "--version", action="version", version=f"stoker {__version__}")
    commands = Commands(parser, "command")
    add_job_commands(commands)
    _add_queue(commands)
    add_lab_commands(commands)
    _add_machines(commands)
    _add_measures(commands)
    _add_simulate(commands)
    add_exec(commands)
    _add_mcp(commands)
    _add_daemon(commands)
    add_team(commands)
    _add_setup(commands)
    return parser


def _add_queue(commands: Commands) -> None:
    parser = commands.add_with_json("queue", "queues.list_queues", "list and change queues")
    verbs = Commands(parser, "verb")
    verbs.add_with_json("list", "queues.list_queues", "list the queues")

    def add(verb: str, function: str, summary: str, more: str = "") -> Parser:
        command = verbs.add_with_json(verb, f"queues.{function}", summary, more)
        command.add_argument("name", metavar="Q", type=checked(read_name), help="the queue")
        return command

    add("create", "create", "make a queue")
    rename = add("rename", "rename", "rename a queue, jobs and all")
    rename.add_argument("new", metavar="NEW", type=checked(read_name), help="its new name")
    add("delete", "delete", "delete a queue that has no unfinished job")
    add("pause", "pause", "start nothing more from a queue")
    add("resume", "resume", "start jobs from a paused queue again")
    add("set", "configure", "set a queue's defaults, limits and quotas").add_argument(
        "settings",
        metavar="KEY=VALUE",
        nargs="+",
        help="time=2h, max_time=1d, idle_limit=30m, image=IMAGE, max_gpus=16, "
        "max_gpus_per_user=4, preempt=pause, short_time=15m, users=ada,bo, projects=P, or =none",
    )


def _add_machines(commands: Commands) -> None:
    commands.add_with_json("gpus", "machines.gpus", "list every GPU, with who holds it")
    commands.add_with_json("workers", "machines.workers", "list the workers")
    for name, summary in (
        ("drain", "let a worker or a GPU finish what it runs, and start nothing"),
        ("undrain", "open a drained worker or GPU to jobs again"),
    ):
        parser = commands.add_with_json(name, "machines.drain", summary)
        parser.add_argument(
            "target", metavar="WORKER[:GPU]", help="a name from `stoker workers`, and an index"
        )
        if name == "drain":
            reason = "shown to those who wait for it"
            parser.add_argument("--reason", metavar="TEXT", type=checked(read_name), help=reason)
    commands.add_with_json(
        "forget", "machines.forget", "give up a worker that is gone, and queue its jobs again"
    ).add_argument("name", metavar="WORKER")


def _add_measures(commands: Commands) -> None:
    commands.add_with_json(
        "top", "top.top", "watch the GPUs, their jobs and the queue"
    ).add_argument("--once", action="store_true", help="print one view and leave, as when piped")
    usage = commands.add("usage", "measures.usage", "add up GPU-hours, held, busy and idle")
    usage.add_argument(
        "--by",
        choices=("user", "queue", "project", "pool", "job"),
        default="user",
        help="default: user",
    )
    usage.add_argument(
        "--since", metavar="DURATION", type=checked(read_duration), help="only the last 7d, say"
    )
    usage.add_argument(
        "--most-wasteful",
        metavar="N",
        type=checked(read_positive),
        help="only the N that left their GPUs idle for longest",
    )
    form = usage.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")
    history = commands.add_with_json(
        "history",
        "measures.history",
        "chart what was measured",
        "With no subject, it shows all workers and queues together.",
    )
    periods = ("3h", "6h", "12h", "1d", "1w", "1mo")
    history.add_argument("--period", choices=periods, default="3h", help="default: 3h")
    subject = history.add_mutually_exclusive_group()
    for flag, value in (
        ("queue", "Q"),
        ("worker", "NAME"),
        ("gpu", "WORKER:GPU"),
        ("job", "ID"),
        ("pool", "P"),
    ):
        subject.add_argument(f"--{flag}", metavar=value, help=f"of this {flag}")
    history.add_argument(
        "--metric",
        metavar="NAME",
        type=checked(read_name),
        help="draw this metric instead, of --job IDS or of your latest sweep",
    )
    _add_results(commands)
    ui = commands.add_with_json("ui", "ui.ui", "print and open a signed-in link to the dashboard")
    ui.add_argument("--port", type=checked(read_port), default=0, help="for the personal daemon")
    ui.add_argument("--no-open", action="store_true", help="only print it")
    commands.add_with_json("metrics", "measures.metrics", "print the figures for Prometheus")


def _add_results(commands: Commands) -> None:
    parser = commands.add(
        "results",
        "results.results",
        "compare runs by their parameters and metrics",
        "With no id, it shows your latest job with the rest of its sweep.",
    )
    add_ids(parser)
    add_selectors(parser)
    parser.add_argument(
        "--sort",
        metavar="METRIC",
        type=checked(read_name),
        help="lowest first; or a parameter, time, vram or cost",
    )
    parser.add_argument("--desc", action="store_true", help="highest first")
    parser.add_argument("--limit", metavar="N", type=checked(read_positive), help="the first N")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")


def _add_mcp(commands: Commands) -> None:
    commands.add(
        "mcp",
        "mcp.mcp",
        "let a coding agent use the queue",
        "A Model Context Protocol server on stdio, with your own rights.",
    ).add_argument("--read-only", action="store_true", help="no tool submits or cancels")


def _add_simulate(commands: Commands) -> None:
    parser = commands.add_with_json(
        "simulate",
        "simulate.simulate",
        "replay jobs on other machines, or on a pool",
        "Repeat --machines or --pool to compare. For your own jobs: stoker usage --by job --csv",
    )
    parser.add_argument("jobs", metavar="JOBS.csv", help="with submit_s, duration_s and gpus")
    for flag, text in (("--machines", "a CSV with name and gpus"), ("--pool", "a pool's file")):
        parser.add_argument(flag, metavar="FILE", action="append", default=[], help=text)
    parser.add_argument(
        "--boot",
        metavar="DURATION",
        type=checked(read_duration),
        help="of a pool's machine (default 2m)",
    )
    parser.add_argument(
        "--vram", metavar="SIZE", type=checked(read_size), help="of each card of a pool's machine"
    )
    parser.add_argument(
        "--no-queue", action="store_true", help="drop a job that does not fit at once"
    )
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="a setting of the queue, as in preempt=pause or short_time=15m; repeat it for more",
    )
    parser.add_argument("--out", metavar="FILE", help="write when and where each job ran")
    parser.add_argument(
        "--chart", action="store_true", help="also draw GPUs and waiting jobs over time"
    )


def _add_daemon(commands: Commands) -> None:
    parser = commands.add_with_json("daemon", "daemon.status", "start, stop or check the daemon")
    verbs = Commands(parser, "verb")
    start = verbs.add_with_json(
        "start",
        "daemon.start",
        "start the daemon, which any other command would do too",
        "The options are remembered. Changing one restarts the daemon; running jobs carry on.",
    )
    add_resource_flags(start)
    start.add_argument("--reset", action="store_true", help="forget the options given before")
    verbs.add_with_json("stop", "daemon.stop", "stop the daemon, and leave running jobs running")
    verbs.add_with_json("restart", "daemon.restart", "start it afresh, as after an upgrade")
    verbs.add_with_json("status", "daemon.status", "say whether the daemon runs; starts nothing")
    verbs.add_with_json(
        "install",
        "daemon.install",
        "start the daemon at every boot",
        "It needs no root: it uses a systemd user unit, or else cron.",
    )
    verbs.add_with_json("uninstall", "daemon.uninstall", "no longer start it at boot")


def _add_setup(commands: Commands) -> None:
    commands.add_with_json(
        "doctor", "doctor.doctor", "check this machine's driver and settings"
    ).add_argument(
        "--gpu",
        dest="handler",
        action="store_const",
        const="doctor_gpu.doctor_gpu",
        help="try real jobs on a free NVIDIA card instead, for under a minute",
    )
    commands.add(
        "demo", "demo.demo", "run a sample workload, on simulated GPUs if need be"
    ).add_argument(
        "--ui", action="store_true", help="show the dashboard of a simulated lab instead"
    )
    commands.add(
        "completion",
        "completion.completion",
        "print a shell completion script",
        'For bash, add this to ~/.bashrc:  eval "$(stoker completion bash)"',
    ).add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))
