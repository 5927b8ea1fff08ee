"""The flags, the Python keywords, the HTTP API, storage and `show` agree with the model."""

import pytest

from stoker.api.options import Options, flag_for, to_fields
from stoker.cli import arguments
from stoker.cli.describe import describe_code, describe_request
from stoker.client.job_options import GROUPS, parse
from stoker.errors import Refused
from stoker.model import codec
from stoker.model.jobs import JobState
from stoker.model.specs import OPTIONS, REQUEST_OPTIONS, Spec, Workspace
from stoker.protocol.requests import SubmitBody
from stoker.server.submit.validation import to_draft
from stoker.server.views.jobs import request_view, workspace_view
from tests import stubs

FLAGS = {max(flag.flags, key=len): flag for group in GROUPS.values() for flag in group}
# Each flag is tried with those of these that it takes, so a new one needs no entry of its own.
TEXTS = [
    "2",
    "2G",
    "7m",
    "A100:2",
    "auto",
    "requeue",
    "pause",
    "snapshot",
    "k=v",
    "1-3%2",
    "USR2@9",
    "22:00",
    "2:out",
    "/data",
    "start,fail",
]
NUMBERS = ["-1", "0", "0.001", "0.01", "1", "1000", "1001", "100000", "1000000", "1000001"]
EDGES = [*NUMBERS, "0s", "3650d", "3651d", "1M", "8192T", "8193T", "x" * 200, "x" * 201]

CLIENTS_OWN = {"git", "workspace", "sweep", "sweep_file", "from_file", "chdir", "json", "help"}
# Commands set these.
WITHOUT_FLAG = {"limit_group", "split_streams", "terminal_size", "is_batch", "appends_output"}
WITHOUT_KEYWORD = {
    *("--array", "--sweep", "--sweep-file", "--from-file"),
    *("--unset-env", "--dry-run", "--json", "--help"),
}


def readings(flag, texts):
    """The fields that the flag gives for each text that it accepts."""
    for text in texts if FLAGS[flag].value else [None]:
        try:
            yield text, parse([flag if text is None else f"{flag}={text}"])[0]
        except Refused:
            continue


def body_of(fields):
    sent = {name: value for name, value in fields.items() if name not in CLIENTS_OWN}
    return SubmitBody(command=["true"], workspace={"path": "/"}, **sent)


def stored_spec(fields):
    spec = to_draft(body_of(fields), "ann", Workspace(path="/")).spec
    return codec.decode(Spec, codec.encode(spec))


def in_words(spec):
    view = request_view(spec, spec.request)
    return describe_request(view), describe_code(workspace_view(spec.workspace), view)


@pytest.mark.parametrize("flag", FLAGS)
def test_the_server_accepts_whatever_a_flag_does(flag):
    found = [fields for _, fields in readings(flag, TEXTS + EDGES)]
    assert found
    for fields in found:
        assert body_of(fields).model_fields_set >= fields.keys() - CLIENTS_OWN


@pytest.mark.parametrize(
    "option", [one for one in OPTIONS if one.name not in WITHOUT_FLAG], ids=lambda one: one.name
)
def test_an_option_goes_from_its_flag_to_storage_json_and_show(option):
    given = (fields for flag in FLAGS for _, fields in readings(flag, TEXTS))
    fields = next((fields for fields in given if fields.get(option.name)), None)
    assert fields, "No flag in client/job_options.py sets it."
    fields["pty"] = fields.get("pty") or option.name == "detached_limit_s"  # It counts only then.
    value, spec = fields[option.name], stored_spec(fields)

    kept = getattr(spec.request if option in REQUEST_OPTIONS else spec, option.name)
    assert kept == (tuple(value) if isinstance(value, list) else value) != option.default
    assert request_view(spec, spec.request).get(option.name) == (value if option.shown else None)
    if option.shown:
        without = stored_spec({name: v for name, v in fields.items() if name != option.name})
        assert in_words(spec) != in_words(without), "Give it a label, so that `show` has it."


@pytest.mark.parametrize("flag", sorted(FLAGS.keys() - WITHOUT_KEYWORD))
def test_a_flag_has_a_keyword_that_does_the_same(flag):
    (keyword,) = (name for name in Options.__annotations__ if flag_for(name) == flag)
    text, fields = next(readings(flag, TEXTS))
    values = {"after": 2, "after_any": 2}
    assert to_fields({keyword: values.get(keyword, text or True)}) == fields


def test_every_keyword_has_a_flag():
    assert {flag_for(name) for name in Options.__annotations__} <= FLAGS.keys()


def test_what_other_users_may_not_read_is_not_shown():
    spec = stored_spec({"notify": "https://hooks.example/key"})
    assert "hooks.example" not in str(request_view(spec, spec.request))


def test_the_types_for_mypy_are_up_to_date():
    assert stubs.PATH.read_text() == stubs.stub(), "Run `make web`."


def test_the_selectors_know_every_state():
    assert tuple(JobState) == arguments.STATES
