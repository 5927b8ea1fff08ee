import json
from dataclasses import replace

from stoker.model.codec import decode, encode
from stoker.model.specs import Request, Spec, Workspace

SPEC = Spec(name="train", command=("a",), request=Request(), workspace=Workspace(path="/data"))


def test_only_empty_defaults_are_left_out():
    written = json.loads(encode(SPEC))
    numbers = "grace_s warning_s detached_limit_s"
    assert " ".join(written) == f"name command request workspace runtime on_lost on_idle {numbers}"
    assert decode(Spec, encode(SPEC)) == SPEC


def test_an_empty_value_is_kept_where_the_default_is_not_empty():
    hasty = replace(SPEC, grace_s=0, workspace=Workspace(path="", umask=0))
    assert decode(Spec, encode(hasty)) == hasty


def test_specs_share_what_repeats():
    one, other = (decode(Spec, encode(replace(SPEC, retries=n))) for n in (1, 2))
    assert one.workspace is other.workspace
    assert one.runtime is other.runtime
    assert one.name is other.name
