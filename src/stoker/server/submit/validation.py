"""From the body of a submit or a change to what the engine accepts."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from stoker.engine.edits import NO_GPU_DETAILS, Edit
from stoker.engine.submitting import Draft
from stoker.errors import Refused
from stoker.model import limits, sweeps
from stoker.model.data import Mount
from stoker.model.jobs import Job, Overrides
from stoker.model.machines import VISIBLE_DEVICES
from stoker.model.options import Option
from stoker.model.overrides import with_overrides
from stoker.model.specs import (
    REQUEST_OPTIONS,
    SPEC_OPTIONS,
    Call,
    Environment,
    Request,
    Runtime,
    Spec,
    Workspace,
)
from stoker.model.words import printable
from stoker.protocol.requests import CallBody, ChangesBody, RuntimeBody, SubmitBody, SweepBody

T = TypeVar("T")

_LAUNCHERS = re.compile(
    r"python[0-9.]*|(ba|z)?sh|torchrun|accelerate|launch|deepspeed|uv|poetry|run|env|julia|Rscript"
)
_LONGEST_MADE_NAME = 40


def to_draft(body: SubmitBody, user: str, workspace: Workspace) -> Draft:
    """Asks for one GPU where the body does not say; see `without_gpus`."""
    _check_chosen(body.env)
    environment = Environment(inherited=body.inherited_env, chosen=body.env)
    _check(body, environment)
    key = f"{user}/{body.key or os.urandom(16).hex()}"
    request, options = _request(body), _given(body, SPEC_OPTIONS)
    options["keep"] = _distinct(map(_path_to_keep, body.keep))
    options["terminal_size"] = tuple(body.terminal_size)
    if body.begin_in_s is not None:
        options["begin_at"] = time.time() + body.begin_in_s
    spec = Spec(
        name=printable(body.name or name_for(body.command)),
        command=tuple(body.command),
        request=request,
        workspace=workspace,
        runtime=Runtime(image=body.runtime.image),
        rebuild=_rebuild_token(key, body) if body.rebuild else None,
        after=body.parents,
        after_any=body.after_any,
        sweep=("values" if body.sweep.names else "lines") if body.sweep else None,
        call=_call(body.call) if body.call else None,
        **options,
    )
    return Draft(
        key=key,
        user=user,
        spec=spec,
        environment=environment,
        queue=body.queue,
        priority=body.priority,
        held=body.hold,
        array=[range(len(body.sweep.rows))] if body.sweep else body.array,
        parameters=_parameters(body, body.sweep) if body.sweep else None,
    )


def to_edit(body: ChangesBody) -> Edit:
    given = {name: getattr(body, name) for name in body.model_fields_set}
    own = {name: given.pop(name) for name in given.keys() & {"more_time_s", "priority", "queue"}}
    if given.keys() & {"inputs", "is_batch"}:
        raise Refused("An input is only for a new job. Submit one with --like.")
    _check_mounts(body.mounts)
    _check_chosen(body.env)
    _check_folder(body.folder)
    limits.byte_length(body.setup or "")
    if own.get("more_time_s") and "time_limit_s" in given:
        raise Refused("Give a new time limit, or time to add to it, and not both.")
    readings: Overrides = {
        "name": printable(body.name),
        "after": body.after.to_json(),
        "after_any": body.after_any.to_json(),
        "labels": [list(pair) for pair in sorted(body.labels.items())],
        "keep": list(_distinct(map(_path_to_keep, body.keep))),
        "secrets": list(_distinct(body.secrets)),
    }
    overrides = {name: readings.get(name, given[name]) for name in sorted(given)}
    if overrides.pop("runtime", None):
        overrides["image"] = body.runtime.image
    if overrides.pop("rebuild", False):
        overrides["rebuild"] = os.urandom(16).hex()
    if (begin_in_s := overrides.pop("begin_in_s", None)) is not None:
        overrides["begin_at"] = time.time() + begin_in_s if begin_in_s else None
    if body.vram_auto:
        overrides["vram_bytes"] = None
    return Edit(overrides=overrides, **own)


def with_options_of(original: Job, queue: str, body: SubmitBody) -> SubmitBody:
    """For `like`. It waits for nothing that the original waited for."""
    spec = with_overrides(original.submission.spec, original.overrides)  # without defaults
    options = {one.name: getattr(spec.request, one.name) for one in REQUEST_OPTIONS}
    options |= {one.name: getattr(spec, one.name) for one in SPEC_OPTIONS}
    options |= {"gpus": spec.request.gpus, "labels": dict(spec.request.labels), "queue": queue}
    options |= {"keep": original.keep, "runtime": RuntimeBody(image=spec.runtime.image)}
    options |= {"begin_at": None, "array_limit": None, "limit_group": None}
    if body.gpus == 0:
        options |= NO_GPU_DETAILS
    if original.name != name_for(list(original.command)):
        options["name"] = original.name
    if original.array_index is not None and not (original.parameters or body.sweep):
        options["array"] = [range(original.array_index, original.array_index + 1)]
    kept = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if name not in body.model_fields_set
    }
    kept |= {"command": body.command or list(original.command), "copy_of": original.id}
    visible = spec.request.visible_devices
    return body.model_copy(update=kept | {"visible_devices": visible and list(visible)})


def without_gpus(draft: Draft) -> Draft:
    request = replace(draft.spec.request, gpus=0, visible_devices=None)
    return replace(draft, spec=replace(draft.spec, request=request))


def name_for(command: list[str]) -> str:
    """`train.py` for `python -u train.py --lr 3`: the first word that tells jobs apart."""
    words = [
        os.path.basename(word) for word in (command[0].split() if command[1:] == [] else command)
    ]
    name = words[0]
    if _LAUNCHERS.fullmatch(name) and "-c" not in words[:3]:
        telling = (w for w in words if re.fullmatch(r"[^\W\d][\w.-]*", w))
        name = next((word for word in telling if not _LAUNCHERS.fullmatch(word)), name)
    return name[:_LONGEST_MADE_NAME] or "job"


def _check(body: SubmitBody, environment: Environment) -> None:
    limits.check_command(body.command)
    limits.check_environment(environment.apply({}))
    _check_folder(body.workspace.path)
    _check_mounts(body.mounts)
    limits.byte_length(body.setup or "")
    if body.rebuild and not body.setup:
        raise Refused("--rebuild runs a set-up afresh, and this job has none. Add --setup.")
    if body.runtime.kind == "container" and not body.runtime.image:
        raise Refused("A container needs an image.")


def _check_mounts(texts: Iterable[str]) -> None:
    places = [Mount.read(text).place for text in set(texts)]
    if len(set(places)) < len(places):
        raise Refused("Two of its mounts have one name. Give one another, with --mount PATH:AS.")


def _check_chosen(variables: Mapping[str, str | None]) -> None:
    if VISIBLE_DEVICES in variables:
        raise Refused(
            f"Stoker sets {VISIBLE_DEVICES} to the GPUs that it books. To choose among them, set "
            f"it for the command itself, as in: {VISIBLE_DEVICES}=2,3 stoker run ..."
        )


def _check_folder(folder: str) -> None:
    if not folder.startswith("/") or limits.byte_length(folder) > 4096:
        raise Refused("The job's folder must be an absolute path of at most 4,096 bytes.")


def _rebuild_token(key: str, body: SubmitBody) -> str:
    """The submits of one `map` or executor are a group, and share a rebuild as an array does."""
    return body.limit_group if body.call and body.limit_group else key


def _call(call: CallBody) -> Call:
    return Call(digest=call.digest, pythons=tuple(call.pythons), inputs=_distinct(call.inputs))


def _parameters(body: SubmitBody, sweep: SweepBody) -> list[dict[str, str]]:
    names = sweep.names or [sweeps.LINE]
    if body.array or (body.call and not sweep.names):
        raise Refused("A sweep is an array of its own, of commands. Leave out --array.")
    if len(set(map(sweeps.variable_for, names))) < len(names):
        raise Refused("Two of the sweep's names differ only in case or punctuation. Rename one.")
    if any(len(row) != len(names) for row in sweep.rows):
        raise Refused("Each row of a sweep needs one value for each of its names.")
    parameters = [dict(zip(names, row, strict=True)) for row in sweep.rows]
    longest = max(parameters, key=lambda values: limits.byte_length("".join(values.values())))
    if sweep.names:
        sweeps.check_fillable(body.command, parameters)
        for values in parameters if sweeps.placeholders(body.keep) else ():
            for path in body.keep:
                _path_to_keep(sweeps.fill(path, values))
        limits.check_command(sweeps.fill_command(body.command, longest))
        limits.check_environment(body.inherited_env | sweeps.variables(longest))
    else:
        limits.check_command([longest[sweeps.LINE]])
    return parameters


def _path_to_keep(text: str) -> str:
    path = os.path.normpath(text)
    if path.startswith("/") or path.split("/")[0] == "..":
        raise Refused(f"--keep {text} is outside the job's folder. Give a path within it.")
    return path


def _request(body: SubmitBody) -> Request:
    gpus = 1 if body.gpus is None else body.gpus
    if not gpus and body.describes_gpus:
        raise Refused(
            "A job with no GPU cannot ask for a GPU's model or VRAM. Drop one of the two."
        )
    visible, options = body.visible_devices, _given(body, REQUEST_OPTIONS)
    if body.vram_auto:
        options["vram_bytes"] = None
    return Request(
        gpus=gpus,
        labels=tuple(sorted(body.labels.items())),
        visible_devices=tuple(visible) if gpus and visible is not None else None,
        **options,
    )


def _given(body: SubmitBody, options: Iterable[Option]) -> dict[str, Any]:
    """The body's values for these options. A list loses its repeats."""
    values = {option.name: getattr(body, option.name) for option in options}
    return {name: _distinct(v) if isinstance(v, list) else v for name, v in values.items()}


def _distinct(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))
