"""Routes for projects."""

from dataclasses import replace

from fastapi import APIRouter, Response

from stoker.engine import projects
from stoker.engine.state import State
from stoker.model.projects import Project
from stoker.model.words import count, listing
from stoker.protocol.labs import NewProjectBody, ProjectChangesBody, ProjectView
from stoker.server.listings import known_users
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond

router = APIRouter(prefix="/projects", tags=["projects"])


@router.get("", response_model=list[ProjectView])
async def list_projects(_: Viewer, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond([_view(state, one) for _, one in sorted(state.projects.items())])


@router.post("", response_model=ProjectView, status_code=201)
async def create_project(caller: Admin, body: NewProjectBody, services: Services) -> Response:
    def create(state: State) -> ProjectView:
        return _changed(state, projects.create_project(state, _with(Project(name=body.name), body)))

    detail = body.model_dump_json(exclude_unset=True)
    return respond(await services.act(caller, "project create", detail, create), 201)


@router.patch("/{name:path}", response_model=ProjectView)
async def change_project(
    caller: Admin, name: str, body: ProjectChangesBody, services: Services
) -> Response:
    """Running jobs carry on, unless they can give way to a guarantee."""

    def change(state: State) -> ProjectView:
        return _changed(state, projects.save_project(state, _with(state.project(name), body)))

    detail = f"{name}: {body.model_dump_json(exclude_unset=True)}"
    return respond(await services.act(caller, "project set", detail, change))


@router.delete("/{name:path}", response_model=ProjectView)
async def delete_project(caller: Admin, name: str, services: Services) -> Response:
    """Only one with no unfinished job can be deleted. Its usage stays on record."""

    def delete(state: State) -> ProjectView:
        return _view(state, projects.delete_project(state, name))

    return respond(await services.act(caller, "project delete", name, delete))


def _with(project: Project, body: ProjectChangesBody) -> Project:
    changed = replace(project, **body.model_dump(exclude_unset=True))
    return replace(changed, users=tuple(dict.fromkeys(changed.users)))


def _changed(state: State, project: Project) -> ProjectView:
    notes, known = [], known_users(state)
    if strangers := [name for name in project.users if name not in known]:
        notes.append(f"No token or job is of {listing(strangers)} yet. Check the spelling.")
    if project.guaranteed_gpus and (kept := projects.overdrawn(state)):
        notes.append(
            f"Jobs that cannot give way hold {count(kept, 'GPU')} of the guarantees until they end."
        )
    return {**_view(state, project), "notes": notes}


def _view(state: State, project: Project) -> ProjectView:
    tally = state.project_tallies[project.name]
    return ProjectView(
        name=project.name,
        users=list(project.users),
        max_gpus=project.max_gpus,
        guaranteed_gpus=project.guaranteed_gpus,
        weight=project.weight,
        gpu_hours=project.gpu_hours,
        gpu_hours_used=round(project.used_hours(state.now), 6),
        gpus_held=project.milligpus / 1000,
        running=tally.running,
        queued=tally.queued,
    )
