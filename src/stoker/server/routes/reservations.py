"""Routes for reservations."""

from operator import attrgetter

from fastapi import APIRouter, Response

from stoker.engine import reserving
from stoker.engine.state import State
from stoker.model.reservations import Reservation
from stoker.model.words import count, listing
from stoker.protocol.labs import ReservationBody, ReservationView
from stoker.server.listings import known_users
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond
from stoker.server.views.jobs import timestamp

router = APIRouter(prefix="/reservations", tags=["reservations"])

_MOST_WARNINGS = 8


@router.get("", response_model=list[ReservationView])
async def list_reservations(_: Viewer, services: Services) -> Response:
    """Those that are not over, the soonest first."""
    async with services.writer.committed_state() as state:
        ordered = sorted(state.reservations.values(), key=attrgetter("starts_at", "name"))
        return respond([_view(state, one) for one in ordered])


@router.post("", response_model=ReservationView, status_code=201)
async def reserve(caller: Admin, body: ReservationBody, services: Services) -> Response:
    def make(state: State) -> ReservationView:
        wanted = reserving.Wanted(body.gpus, body.gpu_model, body.worker)
        made = reserving.reserve(state, _draft(state, caller.name, body), wanted)
        view = _view(state, made)
        view["warnings"] += reserving.side_effects(state, made)
        if body.user and body.user not in known_users(state):
            view["warnings"].append(f"No token or job is of {body.user} yet. Check the spelling.")
        return view

    detail = body.model_dump_json(exclude_defaults=True)
    return respond(await services.act(caller, "reserve", detail, make), 201)


@router.delete("/{name:path}", response_model=ReservationView)
async def delete_reservation(caller: Admin, name: str, services: Services) -> Response:
    """The jobs that name it then go where any other would."""

    def delete(state: State) -> ReservationView:
        return _view(state, reserving.delete_reservation(state, name))

    return respond(await services.act(caller, "reserve delete", name, delete))


def _draft(state: State, maker: str, body: ReservationBody) -> Reservation:
    starts_at = state.now + (body.begin_in_s or 0) if body.begin_at is None else body.begin_at
    return Reservation(
        name=body.name,
        maker=maker,
        user=None if body.project or body.maintenance else body.user or maker,
        project=body.project,
        starts_at=max(starts_at, state.now),
        ends_at=starts_at + body.duration_s,
        lapse_s=None if body.maintenance else body.lapse_s,
    )


def _view(state: State, one: Reservation) -> ReservationView:
    places: dict[str, list[str]] = {name: [] for name in one.gpus}
    missing = len(one.uuids)
    for worker, gpu in reserving.gpus_of(state, one):
        places[worker.name].append(gpu.label)
        missing -= worker.accepts_jobs and not (gpu.problem or gpu.uuid in worker.drained_gpus)
    is_for_work, has_lapsed = bool(one.user or one.project), one.lapsed_at is not None
    warnings = [f"It has {count(missing, 'GPU')} out of service now."] * (
        is_for_work and missing > 0
    )
    if gone := [name for name in one.gpus if name not in state.workers]:
        warnings = [f"It has lost its GPUs on {listing(gone)}. Delete it, and reserve others."]
    warnings += reserving.overruns(state, one)
    return ReservationView(
        name=one.name,
        state="lapsed" if has_lapsed else "active" if one.is_active(state.now) else "scheduled",
        maker=one.maker,
        user=one.user,
        project=one.project,
        maintenance=not is_for_work,
        starts_at=timestamp(one.starts_at),
        ends_at=timestamp(one.lapsed_at or one.ends_at),
        lapse_s=one.lapse_s,
        gpus=len(one.uuids),
        places=places,
        warnings=[] if has_lapsed else warnings[:_MOST_WARNINGS],
    )
