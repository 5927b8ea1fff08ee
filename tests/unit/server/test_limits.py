"""The parts that bound what a request costs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import stoker.server.app  # noqa: F401 (It defines every body.)
from stoker.errors import TooLarge
from stoker.model.codec import decode
from stoker.protocol.requests import Body
from stoker.protocol.worker import Report
from stoker.server.limits.json_parts import JsonCounter
from stoker.server.limits.rates import BURST_S, RateLimit

_TEXT = st.text('\\":[{,é', max_size=6)
_JSON = st.recursive(
    _TEXT | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(_TEXT, inner),
    max_leaves=12,
)


def parts_of(value):
    """Its keys, and its lists and objects."""
    if not isinstance(value, list | dict):
        return 0, 0
    inner = [parts_of(item) for item in (value.values() if isinstance(value, dict) else value)]
    own_keys = len(value) if isinstance(value, dict) else 0
    return own_keys + sum(keys for keys, _ in inner), 1 + sum(lists for _, lists in inner)


@given(_JSON, st.integers(1, 9), st.booleans())
def test_the_parts_of_json_are_counted_exactly_however_it_is_cut(value, step, is_ascii):
    data, counter = json.dumps(value, ensure_ascii=is_ascii).encode(), JsonCounter(1000)
    for start in range(0, len(data), step):
        counter.feed(data[start : start + step])
    assert (counter.keys, counter.containers) == parts_of(value)


def test_a_letter_that_holds_the_byte_of_a_quote_hides_nothing():
    text = json.dumps(["\u0122", dict.fromkeys("abc")], ensure_ascii=False)
    with pytest.raises(TooLarge):
        JsonCounter(2).feed(text.encode("utf-16"))


def subclasses(kind):
    return [one for child in kind.__subclasses__() for one in (child, *subclasses(child))]


@pytest.mark.parametrize("body", subclasses(Body))
def test_no_list_in_any_body_gives_an_error_for_each_item(body):
    with pytest.raises(ValidationError) as caught:
        body.model_validate({name: [[None] * 50] * 50 for name in body.model_fields})
    assert caught.value.error_count() <= 3 * len(body.model_fields)


def test_no_list_in_a_report_gives_an_error_for_each_item():
    def faults(size):
        text = json.dumps({"attempts": [1] * size, "machine": {"gpus": [1] * size}})
        with pytest.raises(ValidationError) as caught:
            decode(Report, text)
        return caught.value.error_count()

    assert faults(1000) == faults(1)


@given(st.integers(1, 20), st.lists(st.floats(0, 0.3), min_size=50, max_size=300))
def test_a_rate_is_kept_to_and_waiting_as_told_is_enough(rate, pauses):
    now = [1000.0]
    limit = RateLimit(rate, lambda: now[0])
    for allowed, pause in enumerate(pauses):
        now[0] += pause
        if wait_s := limit.take("ada"):
            assert allowed >= rate * BURST_S - 1
            now[0] += wait_s + 1e-6
            assert limit.take("ada") == 0
        assert allowed + 1 <= rate * (BURST_S + now[0] - 1000) + 1e-6
    assert limit.take("bo") == 0
