"""From the body of a submit to what the engine accepts."""

import os
import re
from dataclasses import replace

from stoker.engine.submitting import Draft
from stoker.errors import Refused
from stoker.model import limits, sweeps
from stoker.model.machines import VISIBLE_DEVICES
from stoker.model.specs import Call, Environment, Request, Runtime, Spec, Workspace
from stoker.model.words import printable
from stoker.protocol.requests import CallBody, SubmitBody, SweepBody

_LAUNCHERS = re.compile(
    r"python[0-9.]*|(ba|z)?sh|torchrun|accelerate|launch|deepspeed|uv|poetry|run|env|julia|Rscript"
)
_LONGEST_MADE_NAME = 40


def to_draft(body: SubmitBody, user: str, workspace: Workspace) -> Draft:
    """Asks for one GPU where the body does not say; see `without_gpus`."""
    if VISIBLE_DEVICES in body.env:
        raise Refused(
            f"Stoker sets {VISIBLE_DEVICES} to the GPUs that it books. To choose among them, set "
            f"it for the command itself, as in: {VISIBLE_DEVICES}=2,3 stoker run ..."
        )
    environment = Environment(inherited=body.inherited_env, chosen=body.env)
    _check(body, environment)
    spec = Spec(
        name=printable(body.name or name_for(body.command)),
        command=tuple(body.command),
        request=_request(body),
        workspace=workspace,
        runtime=Runtime(image=body.runtime.image),
        secrets=tuple(dict.fromkeys(body.secrets)),
        setup=body.setup,
        keep=tuple(dict.fromkeys(map(_path_to_keep, body.keep))),
        on_lost=body.on_lost,
        time_limit_s=body.time_limit_s,
        idle_limit_s=body.idle_limit_s,
        vram_auto=body.vram_auto,
        grace_s=body.grace_s,
        retries=body.retries,
        after=tuple(dict.fromkeys(body.parents)),
        after_any=tuple(dict.fromkeys(body.after_any)),
        array_limit=body.array_limit,
        limit_group=body.limit_group,
        split_streams=body.split_streams,
        sweep=("values" if body.sweep.names else "lines") if body.sweep else None,
        call=_call(body.call) if body.call else None,
        notify=body.notify,
    )
    return Draft(
        key=f"{user}/{body.key or os.urandom(16).hex()}",
        user=user,
        spec=spec,
        environment=environment,
        queue=body.queue,
        priority=body.priority,
        held=body.hold,
        array=range(len(body.sweep.rows)) if body.sweep else body.array,
        parameters=_parameters(body, body.sweep) if body.sweep else None,
    )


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
    folder = body.workspace.path
    if not folder.startswith("/") or limits.byte_length(folder) > 4096:
        raise Refused("The job's folder must be an absolute path of at most 4,096 bytes.")
    limits.byte_length(body.setup or "")
    if body.runtime.kind == "container" and not body.runtime.image:
        raise Refused("A container needs an image.")


def _call(call: CallBody) -> Call:
    inputs = tuple(dict.fromkeys(call.inputs))
    return Call(digest=call.digest, pythons=tuple(call.pythons), inputs=inputs)


def _parameters(body: SubmitBody, sweep: SweepBody) -> list[dict[str, str]]:
    names = sweep.names or [sweeps.LINE]
    if body.array or body.call:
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
    visible = body.visible_devices
    return Request(
        gpus=gpus,
        gpu_model=body.gpu_model,
        min_vram_bytes=body.min_vram_bytes,
        vram_bytes=None if body.vram_auto else body.vram_bytes,
        cpus=body.cpus,
        memory_bytes=body.memory_bytes,
        worker=body.worker,
        labels=tuple(sorted(body.labels.items())),
        visible_devices=tuple(visible) if gpus and visible is not None else None,
    )
