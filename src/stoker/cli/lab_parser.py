"""The commands for projects and reservations."""

from stoker.cli.parsing import Commands, checked
from stoker.client.job_options import BY_FLAG, read_duration, read_name

_KEYS = "users=ada,bo, max_gpus=16, guaranteed_gpus=4, weight=2, gpu_hours=1000, or =none"
_RESERVING = """Until it starts, jobs that will end in time or can give way still use the GPUs.
Then only its holder's do. It is yours unless you say otherwise.

examples:
  stoker reserve paper -G 8 --from 2027-01-20T09:00 --for 2d --project vision
  stoker reserve list
  stoker reserve delete paper"""


def add_lab_commands(commands: Commands) -> None:
    _add_project(commands)
    _add_reserve(commands)


def _add_project(commands: Commands) -> None:
    parser = commands.add_with_json("project", "projects.list_projects", "list and change projects")
    verbs = Commands(parser, "verb")
    verbs.add_with_json("list", "projects.list_projects", "list the projects")
    for verb, function, summary, settings in (
        ("create", "create", "make a project", "*"),
        ("set", "configure", "set a project's members, quota, guarantee, weight or allowance", "+"),
        ("delete", "delete", "delete a project that has no unfinished job", None),
    ):
        command = verbs.add_with_json(verb, f"projects.{function}", summary)
        command.add_argument("name", metavar="P", type=checked(read_name), help="the project")
        if settings:
            command.add_argument("settings", metavar="KEY=VALUE", nargs=settings, help=_KEYS)


def _add_reserve(commands: Commands) -> None:
    parser = commands.add_with_json(
        "reserve", "reservations.reserve", "set GPUs aside for a time", _RESERVING
    )
    add, name = parser.add_argument, checked(read_name)
    add("words", metavar="NAME", nargs="*", type=name, help="or `list`, or `delete NAME`")
    add("-G", "--gpus", metavar="[MODEL:]N", type=checked(BY_FLAG["-G"].read), help="how many")
    add(
        "--from",
        dest="start",
        metavar="TIME",
        type=checked(BY_FLAG["--begin"].read),
        help="as in 22:00, +2h or 2027-01-05T09:00, in your zone (default: now)",
    )
    add("--for", dest="duration", metavar="D", type=checked(read_duration), help="as in 8h or 2d")
    add("--worker", metavar="W", type=name, help="on this worker")
    add("--lapse", metavar="D|never", help="end it once it is unused for this long (default 1h)")
    holder = parser.add_mutually_exclusive_group()
    holder.add_argument("--user", metavar="U", type=name, help="for this user's jobs")
    holder.add_argument("--project", metavar="P", type=name, help="for this project's jobs")
    holder.add_argument("--maintenance", action="store_true", help="for no one")
