"""The commands on jobs, and their arguments."""

import argparse

from stoker.cli.arguments import (
    add_changes,
    add_id,
    add_ids,
    add_selectors,
    read_count,
    read_job_id,
    read_ports,
    read_positive,
    read_rank,
)
from stoker.cli.parsing import Commands, checked
from stoker.client import job_options
from stoker.client.job_options import read_duration, read_name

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
--time, --idle-limit, --on-idle, --name, --priority, --preempt, --retries,
--continue, --on-lost and --notify. `--time +2h` adds to its limit. With no ids,
--name and --queue choose jobs."""
_SBATCH_HELP = """It takes Slurm's --gres, --gpus and their kin, --cpus-per-task, --mem, --time,
--job-name, --partition, --array, --dependency, --output, --error, --nodes, --ntasks,
--signal, --begin, --export, --chdir, --hold, --nice, --wrap, --wait, --parsable and
--test-only, and Stoker's --vram, --continue, --retries, --preempt and --keep. It
names the flags that it leaves out, and refuses those that the job depends on."""
_COMMAND = "[--] COMMAND..."

_JOB_EXAMPLES = """examples:
  stoker run -G 2 python train.py --lr 3e-4
  stoker submit -G 0 --cpus 4 --memory 16G --time 2h ./prepare.sh
  stoker submit --sweep lr=1e-3,1e-4 --sweep seed=1,2 python train.py {lr} {seed}
  stoker submit --array 0-99%8 --after 12 'python eval.py $STOKER_ARRAY_INDEX'"""


def add_job_commands(commands: Commands) -> None:
    _add_submitting(commands)
    commands.add(
        "sbatch", "sbatch.sbatch", "queue a Slurm script as it is", _SBATCH_HELP
    ).add_argument(
        "script", metavar="[FLAG...] SCRIPT [ARG...]", help="flags beat its #SBATCH lines"
    )
    _add_reaching_in(commands)
    _add_inspecting(commands)
    _add_controlling(commands)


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
    enter.add_argument("--rank", metavar="N", type=checked(read_rank), default=0, help="its node")
    enter.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    forward = commands.add_with_json(
        "forward",
        "inside.forward",
        "reach a port of a job, such as TensorBoard's",
        "It prints an address on 127.0.0.1, and runs until Ctrl-C or the job's end.",
    )
    forward.add_argument("id", metavar="ID", type=checked(read_job_id))
    forward.add_argument("ports", metavar="[LOCAL:]PORT", type=checked(read_ports))


def settle_entered_words(args: argparse.Namespace) -> None:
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
    logs.add_argument("--rank", metavar="N", type=checked(read_rank), help="only this node's")
    add_ids(logs)
    fetch = commands.add_with_json("fetch", "fetch.fetch", "download what jobs wrote or kept")
    fetch.add_argument("--to", metavar="DIR", help="default: job-ID; several go to DIR/job-ID")
    fetch.add_argument("--rank", metavar="N", type=checked(read_rank), help="only this node's")
    add_ids(fetch)
    wait = commands.add_with_json(
        "wait", "jobs.wait", "wait for jobs to end", "Exits with 0 if all succeeded, else with 1."
    )
    wait.add_argument(
        "--timeout", metavar="DURATION", type=checked(read_duration), help="then exit with 124"
    )
    add_ids(wait)
    add_selectors(wait)


def _add_pausing(commands: Commands) -> None:
    pause = commands.add_with_json(
        "pause",
        "pausing.pause",
        "take running jobs off their GPUs and CPUs, with nothing lost",
        "A job's VRAM goes into the machine's memory, and its time limit stands still. For a GPU "
        "job this needs NVIDIA's driver 570 or later. What is not known to be safe, such as JAX "
        "or several GPUs, is refused.",
    )
    pause.add_argument("--force", action="store_true", help="even if it is not known to be safe")
    resume = commands.add_with_json(
        "resume", "pausing.resume", "let paused jobs go on", "Each waits for its own GPUs."
    )
    for command in (pause, resume):
        add_ids(command)
        add_selectors(command)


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
    _add_pausing(commands)
    usage = "%(prog)s [ID...] [options]"
    retry = commands.add_with_json(
        "retry", "control.retry", "run finished jobs again", _RETRYING, usage=usage
    )
    retry.add_argument("--failed", action="store_true", help="only those that failed")
    update = commands.add_with_json(
        "update", "control.update", "change jobs", _UPDATING, usage=usage
    )
    for command in (retry, update):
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
