"""Sets of ids, against Python's own sets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.model.codec import decode, encode
from stoker.model.ids import Ids

numbers = st.integers(0, 60)
sets = st.lists(numbers | st.builds(range, numbers, numbers), max_size=6).map(Ids)


@given(sets, sets, numbers)
def test_ids_behave_as_a_set(one, other, number):
    plain, other_plain = set(one), set(other)
    assert (list(one), len(one), number in one) == (sorted(plain), len(plain), number in plain)
    assert one | other == Ids(plain | other_plain)
    assert one & other == Ids(plain & other_plain)
    assert one - other == Ids(plain - other_plain)
    assert decode(Ids, encode(one)) == decode(Ids, json.dumps(list(plain))) == one


def test_a_long_range_is_stored_as_its_ends():
    assert encode(Ids([2, 3, range(10, 1_000_001)])) == '[2,3,"10-1000000"]'


@pytest.mark.parametrize("text", ["9-2", "a", "1-2-3", ""])
def test_a_malformed_range_is_refused(text):
    with pytest.raises(ValueError, match="not a range"):
        Ids.from_json([text])
