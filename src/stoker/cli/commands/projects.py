"""stoker project."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from stoker.cli.streams import note, say_done, say_json
from stoker.cli.tables import Column, print_table
from stoker.client.discovery import connect
from stoker.client.http import quote
from stoker.client.queue_settings import read_setting

if TYPE_CHECKING:
    from stoker.protocol.labs import ProjectView

_COLUMNS = (
    Column("NAME", least=10),
    *(Column(title, right=True) for title in ("RUNNING", "QUEUED", "GPUS", "GUARANTEED", "MAX")),
    Column("WEIGHT", right=True, optional=True),
    Column("HOURS THIS MONTH", right=True),
    Column("USERS", least=10),
)


def list_projects(args: Namespace) -> int:
    projects: list[ProjectView] = connect(note).get("/projects")
    if args.json:
        say_json(projects)
    elif projects:
        print_table(_COLUMNS, list(map(_row, projects)))
    else:
        note("No projects. Make one with: stoker project create NAME")
    return 0


def create(args: Namespace) -> int:
    project = connect(note).request("POST", "/projects", {"name": args.name, **_changes(args)})
    return say_done(args.json, project, f"Created the project {args.name}.")


def configure(args: Namespace) -> int:
    project = connect(note).request("PATCH", f"/projects/{quote(args.name)}", _changes(args))
    return say_done(args.json, project, f"Changed the project {args.name}.")


def delete(args: Namespace) -> int:
    project = connect(note).request("DELETE", f"/projects/{quote(args.name)}")
    return say_done(args.json, project, f"Deleted the project {args.name}.")


def _changes(args: Namespace) -> dict[str, object]:
    return dict(read_setting(text, "project") for text in args.settings)


def _row(project: ProjectView) -> tuple[object, ...]:
    allowance = f" of {project['gpu_hours']:,g}" if project["gpu_hours"] else ""
    return (
        project["name"],
        project["running"],
        project["queued"],
        f"{project['gpus_held']:g}",
        project["guaranteed_gpus"],
        project["max_gpus"],
        f"{project['weight']:g}",
        f"{project['gpu_hours_used']:,.1f}{allowance}",
        ", ".join(project["users"]) or "anyone",
    )
