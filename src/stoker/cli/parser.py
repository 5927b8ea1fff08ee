"""Every command and its arguments."""

import argparse
from importlib import import_module

from stoker import __version__
from stoker.cli.arguments import (
    add_changes,
    add_id,
    add_ids,
    add_resource_flags,
    add_selectors,
    read_count,
    read_job_id,
    read_port,
    read_ports,
    read_positive,
)
from stoker.cli.exec_parser import add_exec, settle_words
from stoker.cli.parsing import Commands, Parser, checked
from stoker.cli.team_parser import add_team
from stoker.client import job_options
from stoker.client.job_options import read_duration, read_name, read_size
from stoker.systems import require_linux

_START_HERE = """start here:
  stoker run -G 2 python train.py    wait for two free GPUs, then run
  stoker ps                          see what runs and what waits, and why
  stoker demo                        take a short tour"""

_JOB_HELP = """On one machine the job gets this folder, environment and umask. On another, it
gets a snapshot of the folder. It outlives this terminal.
Several arguments reach the program as they are. A single one such as 'a && b'
runs in a shell."""

_RUN_HELP = f"{_JOB_HELP} Ctrl-C cancels it."
_DETACHING = """Ctrl-] detaches, and leaves the job running. After a break in the connection, it
joins again by itself."""
_SHELL_HELP = f"It is `stoker run --pty` of your own shell.\n{_DETACHING}"
_NOTEBOOK_HELP = """JupyterLab comes from the job's environment, and gets any FLAG.
Ctrl-C ends it."""
_RETRYING = """The jobs that failed with them come back too. With no ids, --name and --queue choose
among your failed jobs. With ids, they are changes."""
_UPDATING = """A job that waits can change in any of these ways. One that runs can change its
--time, --idle-limit, --name, --priority, --retries, --continue, --on-lost and
--notify. `--time +2h` adds to its limit. With no ids, --name and --queue choose jobs."""
_COMMAND = "[--] COMMAND..."

_JOB_EXAMPLES = """examples:
  stoker run -G 2 python train.py --lr 3e-4
  stoker submit -G 0 --cpus 4 --memory 16G --time 2h ./prepare.sh
  stoker submit --sweep lr=1e-3,1e-4 --sweep seed=1,2 python train.py {lr} {seed}
  stoker submit --array 0-99%8 --after 12 'python eval.py $STOKER_ARRAY_INDEX'"""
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
        _settle_entered_words(args)
    if args.command in _ONLY_ON_LINUX:
        require_linux(f"`stoker {args.command}`")
    module, function = args.handler.split(".")
    code: int = getattr(import_module(f"stoker.cli.commands.{module}"), function)(args)
    return code


def build_parser() -> Parser:
    parser = Parser(prog="stoker", description="Stoker keeps GPUs fed.", epilog=_START_HERE)
    parser.add_argument("-V", "--version", action="version", version=f"stoker {__version__}")
    commands = Commands(parser, "command")
    _add_submitting(commands)
    _add_reaching_in(commands)
    _add_inspecting(commands)
    _add_controlling(commands)
    _add_queue(commands)
    _add_machines(commands)
    _add_measures(commands)
    _add_simulate(commands)
    add_exec(commands)
    _add_daemon(commands)
    add_team(commands)
    _add_setup(commands)
    return parser


def _add_submitting(commands: Commands) -> None:
    """For help and completion only: `job_options` parses these."""
    for name, summary, more, words in (
        ("run", "queue a command, stream its output and exit with its code", _RUN_HELP, _COMMAND),
        ("submit", "queue a command and print its id", _JOB_HELP, _COMMAND),
        ("shell", "get a shell on GPUs of your own", _SHELL_HELP, ""),
        (
            "notebook",
            "start JupyterLab on GPUs, and print its link",
            _NOTEBOOK_HELP,
            "[-- FLAG...]",
        ),
    ):
        parser = commands.add(
            name,
            None,
            summary,
            more,
            usage=f"%(prog)s [options] {words}".strip(),
            epilog=_JOB_EXAMPLES if words == _COMMAND else None,
            add_help=False,
        )
        for title, options in job_options.GROUPS.items():
            group = parser.add_argument_group(title)
            for option in options:
                text = option.description.replace("%", "%%")
                if option.value:
                    group.add_argument(*option.flags, metavar=option.value, help=text)
                else:
                    action = "help" if "--help" in option.flags else "store_true"
                    group.add_argument(*option.flags, action=action, help=text)
        parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _add_reaching_in(commands: Commands) -> None:
    add_id(commands.add("attach", "inside.attach", "return to a job's terminal", _DETACHING))
    enter = commands.add(
        "enter",
        "inside.enter",
        "run a shell or a command inside a running job",
        "It has the job's account, folder, variables, GPUs and limits, and ends with it.",
        usage="%(prog)s ID [--rank N] [-- COMMAND...]",
    )
    enter.add_argument("id", metavar="ID", type=checked(read_job_id))
    enter.add_argument("--rank", metavar="N", type=checked(read_count), default=0, help="its node")
    enter.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    forward = commands.add_with_json(
        "forward",
        "inside.forward",
        "reach a port of a job, such as TensorBoard's",
        "It prints an address on 127.0.0.1, and runs until Ctrl-C or the job's end.",
    )
    forward.add_argument("id", metavar="ID", type=checked(read_job_id))
    forward.add_argument("ports", metavar="[LOCAL:]PORT", type=checked(read_ports))


def _settle_entered_words(args: argparse.Namespace) -> None:
    """argparse takes all that follows the id for the command, and may drop the `--` before it."""
    if args.words[:1] in (["-h"], ["--help"]):
        args.parser.parse_args(args.words[:1])
    if args.words and args.words[0].partition("=")[0] == "--rank":
        length = 1 if "=" in args.words[0] else 2
        args.rank = args.parser.parse_args([*args.words[:length], str(args.id)]).rank
        del args.words[:length]
    args.words = args.words[1:] if args.words[:1] == ["--"] else args.words


def _add_inspecting(commands: Commands) -> None:
    ps = commands.add_with_json("ps", "jobs.ps", "list jobs, with why each waits")
    ps.add_argument("-a", "--all", action="store_true", help="finished jobs too")
    ps.add_argument("-e", "--expand", action="store_true", help="a line for each job of a sweep")
    ps.add_argument("--limit", metavar="N", type=checked(read_positive), help="at most this many")
    add_selectors(ps, "--all")
    add_ids(
        commands.add_with_json("show", "showing.show", "show jobs in full, with their processes")
    )
    add_id(
        commands.add_with_json("why", "showing.why", "say what a job waits for, or why it ended")
    )
    logs = commands.add("logs", "logs.logs", "print jobs' output, from all of their attempts")
    form = logs.add_mutually_exclusive_group()
    form.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    form.add_argument("--json", action="store_true", help="print each attempt's output as JSON")
    logs.add_argument(
        "--attempt", metavar="N", type=checked(read_positive), help="only this attempt"
    )
    logs.add_argument(
        "-n", "--tail", metavar="N", type=checked(read_count), help="the last N lines"
    )
    add_ids(logs)
    fetch = commands.add_with_json("fetch", "fetch.fetch", "download what jobs wrote or kept")
    fetch.add_argument("--to", metavar="DIR", help="default: job-ID; several go to DIR/job-ID")
    add_ids(fetch)
    wait = commands.add_with_json(
        "wait", "jobs.wait", "wait for jobs to end", "Exits with 0 if all succeeded, else with 1."
    )
    wait.add_argument(
        "--timeout", metavar="DURATION", type=checked(read_duration), help="then exit with 124"
    )
    add_ids(wait)
    add_selectors(wait)


def _add_controlling(commands: Commands) -> None:
    for name, summary, more in (
        ("cancel", "cancel jobs", "A running job gets SIGTERM, and SIGKILL after its --grace."),
        ("requeue", "stop running jobs and queue them again", "It costs them no retry."),
        ("hold", "keep waiting jobs from starting", "They keep their places in the queue."),
        ("release", "let held jobs start", ""),
    ):
        add_ids(command := commands.add_with_json(name, "control.change", summary, more))
        add_selectors(command)
        if name == "requeue":
            command.add_argument(
                "--within",
                metavar="DURATION",
                type=checked(read_duration),
                help="cut a longer grace",
            )
    usage = "%(prog)s [ID...] [options]"
    retry = commands.add(
        "retry", "control.retry", "run finished jobs again", _RETRYING, usage=usage
    )
    retry.add_argument("--failed", action="store_true", help="only those that failed")
    update = commands.add("update", "control.update", "change jobs", _UPDATING, usage=usage)
    for command in (retry, update):
        command.add_argument("--json", action="store_true", help="print JSON")
        add_ids(command)
        add_selectors(command, "--name", "--queue")
        add_changes(command)
    move = commands.add_with_json(
        "move",
        "control.move",
        "move a waiting job",
        "Within a queue, it takes on the priority of the place that it moves to.",
    )
    add_id(move)
    where = move.add_mutually_exclusive_group(required=True)
    where.add_argument("--top", action="store_true", help="to the front of its queue")
    where.add_argument("--bottom", action="store_true", help="to the back of its queue")
    where.add_argument(
        "--before", metavar="ID", type=checked(read_job_id), help="just before this job"
    )
    where.add_argument(
        "--after", metavar="ID", type=checked(read_job_id), help="just after this job"
    )
    where.add_argument("-q", "--queue", metavar="Q", type=checked(read_name), help="to this queue")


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
        "max_gpus_per_user=4, or =none",
    )


def _add_machines(commands: Commands) -> None:
    commands.add_with_json("gpus", "machines.gpus", "list every GPU, with who holds it")
    commands.add_with_json("workers", "machines.workers", "list the workers")
    for name, summary in (
        ("drain", "let a worker or a GPU finish what it runs, and start nothing"),
        ("undrain", "open a drained worker or GPU to jobs again"),
    ):
        commands.add_with_json(name, "machines.drain", summary).add_argument(
            "target", metavar="WORKER[:GPU]", help="a name from `stoker workers`, and an index"
        )
    commands.add_with_json(
        "forget", "machines.forget", "give up a worker that is gone, and queue its jobs again"
    ).add_argument("name", metavar="WORKER")


def _add_measures(commands: Commands) -> None:
    commands.add_with_json(
        "top", "top.top", "watch the GPUs, their jobs and the queue"
    ).add_argument("--once", action="store_true", help="print one view and leave, as when piped")
    usage = commands.add("usage", "measures.usage", "add up GPU-hours, held, busy and idle")
    usage.add_argument(
        "--by", choices=("user", "queue", "pool", "job"), default="user", help="default: user"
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
    ui = commands.add_with_json("ui", "ui.ui", "print and open a signed-in link to the dashboard")
    ui.add_argument("--port", type=checked(read_port), default=0, help="for the personal daemon")
    ui.add_argument("--no-open", action="store_true", help="only print it")
    commands.add_with_json("metrics", "measures.metrics", "print the figures for Prometheus")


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
    parser.add_argument("--out", metavar="FILE", help="write when and where each job started")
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
