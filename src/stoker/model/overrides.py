"""A job's own spec: what was submitted, then the job's overrides, then its queue's defaults."""

import json
from dataclasses import replace

from stoker.model.codec import decode, encode
from stoker.model.jobs import NO_DEFAULTS, Defaults, Overrides
from stoker.model.placements import Ability
from stoker.model.specs import REQUEST_OPTIONS, SPEC_OPTIONS, Runtime, Spec

_OF_REQUEST = {"gpus", "labels", *(option.name for option in REQUEST_OPTIONS)}
_PLACES = {
    **{name: ("request", name) for name in _OF_REQUEST},
    "image": ("runtime", "image"),
    "folder": ("workspace", "path"),
}
_SHARED_BY_AN_ARRAY = {"array_limit", "limit_group"}
OVERRIDABLE = {
    *_PLACES, *("name", "after", "after_any", "rebuild", "env"), *(o.name for o in SPEC_OPTIONS)
} - _SHARED_BY_AN_ARRAY  # fmt: skip


def combined(earlier: Overrides | None, later: Overrides) -> Overrides | None:
    """Variables add up. Any other value replaces the one before."""
    both = {**(earlier or {}), **later}
    if earlier and "env" in earlier and "env" in later:
        both["env"] = earlier["env"] | later["env"]
    return both or None


def with_overrides(spec: Spec, overrides: Overrides | None) -> Spec:
    """`env` is no part of a spec: see `Job.environment`."""
    if not overrides:
        return spec
    fields = json.loads(encode(spec))
    for name, value in overrides.items():
        part, key = _PLACES.get(name, (None, name))
        (fields[part] if part else fields)[key] = value
    return made_consistent(decode(Spec, json.dumps(fields)))


def with_defaults(spec: Spec, defaults: Defaults) -> Spec:
    if defaults == NO_DEFAULTS:
        return spec
    filled = replace(
        spec,
        time_limit_s=spec.time_limit_s or defaults.time_limit_s,
        idle_limit_s=spec.idle_limit_s or defaults.idle_limit_s,
        preempt=spec.preempt or defaults.preempt,
        runtime=Runtime(image=spec.runtime.image or defaults.image),
    )
    return made_consistent(filled)


def made_consistent(spec: Spec) -> Spec:
    """Sets the fields that follow from others. The request repeats those that affect placing."""
    image = spec.runtime.image
    needs = {
        Ability.STREAMS: spec.pty,
        Ability.LIMITS: spec.warning_signal,
        Ability.OUTPUT_FILE: spec.output,
        Ability.PAUSE: spec.on_idle == "pause",
        Ability.NODES: spec.request.nodes,
        Ability.BATCH: spec.is_batch or spec.error,
        Ability.INPUTS: spec.inputs,
    }
    return replace(
        spec,
        runtime=Runtime(kind="container" if image else "process", image=image),
        request=replace(
            spec.request,
            time_limit_s=spec.time_limit_s,
            container=bool(image),
            abilities=tuple(ability.value for ability, is_needed in needs.items() if is_needed),
        ),
    )
