"""Changing the options of jobs that exist, for an update, a retry or a move to another queue."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stoker.engine.admitting import Admission, admit, admit_to_go_on
from stoker.engine.dependencies import Dependants
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model import limits
from stoker.model.ids import Ids
from stoker.model.jobs import ACTIVE, Job, Overrides
from stoker.model.overrides import OVERRIDABLE, combined
from stoker.model.queues import Queue
from stoker.model.specs import OPTIONS, Request, Spec
from stoker.model.units import format_duration, format_size
from stoker.model.words import listing, printable

NO_GPU_DETAILS = {"gpu_model": None, "min_vram_bytes": None, "vram_bytes": None, "vram_auto": False}
_HIDDEN = {option.name for option in OPTIONS if not option.shown}
_LONGEST_SHOWN = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    overrides: Overrides = field(default_factory=dict)
    more_time_s: float = 0.0  # on each job's own time limit
    priority: int | None = None
    queue: str | None = None

    @property
    def all_parents(self) -> Ids:
        return self.parents("after") | self.parents("after_any")

    def parents(self, kind: str) -> Ids:
        return Ids.from_json(self.overrides.get(kind, ()))


NO_EDIT = Edit()


def readmit(
    state: State, jobs: Iterable[Job], edit: Edit, queue_of: Callable[[Job], Queue], verb: str
) -> list[Admission]:
    """Admits jobs that exist, with the edit. Changes nothing: see `apply`."""
    if fixed := sorted(edit.overrides.keys() - OVERRIDABLE):
        raise Refused(f"A job's {listing(fixed)} cannot be changed. Submit it again.")
    if edit.overrides.get("project", True) is None:
        raise Refused("A job cannot be taken out of its project. Name another.")
    known: dict[object, Admission] = {}  # A sweep's jobs are mostly alike, and share these.
    admissions = []
    for job in jobs:
        key = (
            job.submission.id,
            job.queue_id,
            job.defaults,
            id(job.overrides),
            job.state in ACTIVE,
        )
        if key not in known:
            queue = queue_of(job) if edit.queue is None else state.queue(edit.queue)
            try:
                known[key] = _admit(state, job, queue, edit)
            except Refused as error:
                raise Refused(f"Job {job.id} cannot be {verb}. {error}") from None
        admissions.append(known[key])
    return admissions


def apply(state: State, job: Job, admission: Admission, edit: Edit) -> str:
    """Returns what has changed, in words that anyone may read."""
    changes = ", ".join(_describe(state, job, admission, edit))
    priority = job.priority if edit.priority is None else edit.priority
    with state.editing(job):
        if (job.priority, job.queue_id) != (priority, admission.queue_id):
            job.priority, job.rank = priority, state.next_rank(job.size)
        if Dependants.of(job) != Dependants.of(job, admission.spec):
            state.dependencies.discard(job)
        if job.request != (request := _request_after(job, admission, edit)):
            state.planner.guards.pop(job.id, None)
        if (job.queue_id, job.spec) != (admission.queue_id, admission.spec):
            job.revision += 1
        job.queue_id, job.spec, job.request = admission.queue_id, admission.spec, request
        job.defaults, job.overrides = admission.defaults, admission.overrides
    return changes


def note_parents(state: State, jobs: Sequence[Job], edit: Edit) -> None:
    after, after_any = edit.parents("after"), edit.parents("after_any")
    for submission_id in dict.fromkeys(job.submission.id for job in jobs if after or after_any):
        state.note_parents(submission_id, after, after_any)


def _admit(state: State, job: Job, queue: Queue, edit: Edit) -> Admission:
    overrides = (
        combined(job.overrides, _overrides_for(job, edit)) if edit != NO_EDIT else job.overrides
    )
    if job.state in ACTIVE:
        return admit_to_go_on(job.submission.spec, queue, overrides)
    admission = admit(state, job.user, job.submission.spec, queue, overrides)
    if edit.overrides:
        _check_together(job, admission)
    return admission


def _overrides_for(job: Job, edit: Edit) -> Overrides:
    overrides = (NO_GPU_DETAILS if edit.overrides.get("gpus") == 0 else {}) | edit.overrides
    if not edit.more_time_s:
        return overrides
    if not job.spec.time_limit_s:
        raise Refused("It has no time limit to add to. Give it one, as in: --time 2h")
    if not 0 < (limit_s := job.spec.time_limit_s + edit.more_time_s) <= limits.MAX_SECONDS:
        raise Refused("That would leave it no time, or over ten years. Give another --time.")
    return overrides | {"time_limit_s": limit_s}


def _check_together(job: Job, admission: Admission) -> None:
    """What a submit checks of its body, since each option may be fine by itself."""
    spec, overrides = admission.spec, admission.overrides or {}
    if not spec.request.gpus and any(_value_of(spec, name) for name in NO_GPU_DETAILS):
        raise Refused("It has no GPU, and so cannot ask for a GPU's model or VRAM. Add -G 1.")
    if "rebuild" in overrides and not spec.setup:
        raise Refused("--rebuild runs a set-up afresh, and it has none. Add --setup.")
    if "folder" in overrides and spec.workspace.kind != "path":
        raise Refused("It runs in a copy of its code, so --chdir needs a new submit.")
    if "env" in overrides:
        limits.check_environment(replace(job, overrides=overrides).environment.apply({}))


def _request_after(job: Job, admission: Admission, edit: Edit) -> Request:
    """Keeps what Stoker has learned of the job, such as its VRAM, unless that is what is edited."""
    old, new = job.spec.request, admission.spec.request
    if job.request == old:
        return new
    changed = {name for name in old.__slots__ if getattr(old, name) != getattr(new, name)}
    if edit.overrides.keys() & {"vram_bytes", "vram_auto"} or not new.gpus:
        changed |= {"vram_bytes", "min_vram_bytes"}
    return replace(job.request, **{name: getattr(new, name) for name in changed})


def _describe(state: State, job: Job, admission: Admission, edit: Edit) -> Iterator[str]:
    if admission.queue_id != job.queue_id:
        yield f"queue {state.queues[job.queue_id].name} to {state.queues[admission.queue_id].name}"
    if edit.priority not in (None, job.priority):
        yield f"priority {job.priority} to {edit.priority}"
    for name in [*edit.overrides, *(["time_limit_s"] if edit.more_time_s else [])]:
        label = name.removesuffix("_s").removesuffix("_bytes").replace("_", " ")
        if name == "env":
            yield f"the value of {printable(listing(edit.overrides[name]))}"
        elif (old := _value_of(job.spec, name)) == (new := _value_of(admission.spec, name)):
            continue
        elif name == "begin_at":
            yield f"begin to {format_duration(new - state.now)} later" if new else "begin to now"
        elif name in _HIDDEN or name == "rebuild":
            yield label
        else:
            yield f"{label} {_in_words(name, old)} to {_in_words(name, new)}"


def _value_of(spec: Spec, name: str) -> Any:
    parts = {"image": spec.runtime.image, "folder": spec.workspace.path}
    parts["preempt"] = spec.preempt or "never"
    if name in parts:
        return parts[name]
    return getattr(spec if hasattr(spec, name) else spec.request, name)


def _in_words(name: str, value: Any) -> str:
    """A field's name ends with its unit."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if value is None or (isinstance(value, tuple | Ids) and not value):
        return "none"
    if name.endswith(("_s", "_bytes")):
        return format_duration(value) if name.endswith("_s") else format_size(value)
    if name == "labels":
        value = tuple(map("=".join, value))
    text = listing(value) if isinstance(value, tuple | Ids) else str(value).removesuffix(".0")
    return printable(text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…")
