"""Creating, changing and deleting projects, and who may use which."""

from stoker.engine.queues import check_name
from stoker.engine.state import State
from stoker.errors import Forbidden, Refused
from stoker.model.projects import Project
from stoker.model.queues import Queue
from stoker.model.specs import Spec
from stoker.model.words import count, listing
from stoker.scheduling.quotas import SPARE


def create_project(state: State, project: Project) -> Project:
    check_name(project.name, "project")
    if project.name in state.projects or project.name == "none":
        raise Refused(f"The name {project.name!r} is taken. Give the project another.")
    return save_project(state, project)


def save_project(state: State, project: Project) -> Project:
    guarantee = project.guaranteed_gpus or 0
    if project.max_gpus and guarantee > project.max_gpus:
        raise Refused(
            f"Its guarantee of {count(guarantee, 'GPU')} would be over its quota of "
            f"{project.max_gpus}. Change them together."
        )
    before, total = state.projects.get(project.name), all_gpus(state)
    is_raised = guarantee > ((before and before.guaranteed_gpus) or 0)
    if is_raised and total and guarantee > (left := total - guaranteed_gpus(state, project.name)):
        raise Refused(
            f"Of the {count(total, 'GPU')} that there are, only {max(0, left)} can still be "
            "guaranteed. Lower another project's guarantee first."
        )
    state.projects[project.name] = state.changes.projects[project.name] = project
    state.renew_terms()
    state.planner.reconsider(has_new_victim=True)
    return project


def delete_project(state: State, name: str) -> Project:
    project, tally = state.project(name), state.project_tallies[name]
    if jobs := tally.queued + tally.held + tally.active:
        raise Refused(
            f"The project {name!r} still has {count(jobs, 'unfinished job')}. "
            "Cancel them, or let them end."
        )
    for queue in (queue for queue in state.open_queues() if name in queue.projects):
        raise Refused(f"The queue {queue.name} is for the project {name!r}. Change that first.")
    for one in (one for one in state.reservations.values() if one.project == name):
        raise Refused(f"The reservation {one.name} is for the project {name!r}. Delete that first.")
    del state.projects[name]
    state.changes.projects[name] = None
    return project


def all_gpus(state: State) -> int:
    """Those that there are, in service or not, and those that pools may launch."""
    own = (len(worker.machine.gpus) for worker in state.workers.values() if not worker.lease)
    return sum(own) + state.gpus_to_rent


def overdrawn(state: State) -> float:
    """The guaranteed GPUs that are held by others' jobs which cannot be displaced."""
    return max(0, state.quotas.used(SPARE) - state.quotas.terms.spare) / 1000


def default_project(state: State, user: str, queue: Queue) -> str | None:
    """A member's jobs always count for a project, or its quota would be easy to pass."""
    own = [name for name, project in state.projects.items() if user in project.users]
    choices = [name for name in own if name in queue.projects] or own
    if len(choices) > 1:
        raise Refused(f"You are in the projects {listing(choices)}. Name one with --project.")
    return next(iter(choices), None)


def check_access(state: State, user: str, spec: Spec, queue: Queue) -> None:
    if spec.project and (members := state.project(spec.project).users) and user not in members:
        raise Forbidden(
            f"{user} is not in the project {spec.project}. An administrator can change that, with: "
            f"stoker project set {spec.project} users=..."
        )
    is_closed = queue.users or queue.projects
    if is_closed and user not in queue.users and spec.project not in queue.projects:
        allowed = [*queue.users, *(f"the project {name}" for name in queue.projects)]
        raise Forbidden(f"The queue {queue.name} is only for {listing(allowed)}. Use another.")


def check_within_project(state: State, spec: Spec, is_firm: bool) -> None:
    """Refuses a job that would wait for as long as the projects stay as they are."""
    gpus, project = spec.request.total_gpus, state.projects.get(spec.project or "")
    if project and project.max_gpus and gpus > project.max_gpus:
        raise Refused(
            f"The job asks for {count(gpus, 'GPU')}, and the project {project.name} has a quota "
            f"of {project.max_gpus}. Submit it with fewer."
        )
    if not (is_firm and gpus and (others := guaranteed_gpus(state, spec.project))):
        return
    total, own = all_gpus(state), (project and project.guaranteed_gpus) or 0
    if total and gpus > (left := max(own, total - others)):
        raise Refused(
            f"The job asks for {count(gpus, 'GPU')}, and all but {left} are guaranteed to other "
            "projects. It may borrow theirs if it can give them back: add --preempt any."
        )


def guaranteed_gpus(state: State, but_for: str | None = None) -> int:
    return sum(one.guaranteed_gpus or 0 for one in state.projects.values() if one.name != but_for)
