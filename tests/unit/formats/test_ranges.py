"""Ids and indices as ranges, from a flag or a keyword to the body that the server reads."""

import random
from itertools import chain

import pytest
from pydantic import ValidationError

from stoker.api.options import indices_of, to_fields
from stoker.client.job_options import parse
from stoker.errors import Refused
from stoker.model.ids import Ids
from stoker.model.ranges import compact, parse_ranges
from stoker.protocol.requests import JobsBody, SubmitBody, WaitBody


def submit_body(**fields):
    return SubmitBody(command=["true"], workspace={"path": "/"}, **fields)


def test_typed_ranges_keep_their_order_and_lose_their_repeats():
    assert list(chain(*parse_ranges("7,0-10:5,5-8", 6, "ids"))) == [7, 0, 5, 10, 6, 8]
    with pytest.raises(Refused, match="more than 5 ids"):
        parse_ranges("7,0-10:5,5-8", 5, "ids")


def test_the_server_reads_the_numbers_that_were_typed():
    for seed in range(300):
        dice = random.Random(seed)
        starts = [dice.randrange(200) for _ in range(dice.randint(1, 5))]
        parts = [(at, at + dice.choice([0, 0, 3, 40]), dice.choice([1, 1, 3])) for at in starts]
        text = ",".join(f"{first}-{last}:{step}" for first, last, step in parts)
        numbers = [n for first, last, step in parts for n in range(first, last + 1, step)]
        body = submit_body(**parse(["--array", text, "--after", text])[0])
        assert list(chain(*body.array)) == list(dict.fromkeys(numbers)), seed
        assert list(body.after) == sorted(set(numbers)), seed
        for sent in (numbers, compact(numbers)):
            assert list(chain(*WaitBody(ids=sent).ids)) == numbers, seed


def test_long_ranges_are_sent_as_texts_and_short_ones_as_numbers():
    fields, _ = parse(["--array=0-199998:2", "--after=3-5,10-99", "--after-any", "1 2 3"])
    assert fields == {"array": ["0-199998:2"], "after": [3, 4, 5, "10-99"], "after_any": [1, 2, 3]}
    assert parse(["--after", "\n".join(map(str, range(1, 51)))])[0] == {"after": ["1-50"]}
    assert to_fields({"after": range(1, 10**12)}) == {"after": ["1-999999999999"]}
    assert indices_of(range(0, 10**12, 5)) == ["0-999999999995:5"]
    assert indices_of(range(3, 0, -1)) == [3, 2, 1]


def test_the_server_keeps_ranges_whole():
    assert JobsBody(ids=["1-99999", 100_000]).ids == Ids([range(1, 100_001)])
    assert submit_body(array=list(range(500))).array == [range(500)]


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (["1-9007199254740992"], "at most 100000 items"),
        (["1-100000", 7], "at most 100000 items"),
        (["0-9007199254740992"] * 2000, "at most 100000 items"),
        (["9999999999999990-9999999999999999"], "less than or equal"),
        (["9-3"], "smaller number first"),
        (["3-9:0"], "empty"),
        (["3-"], "valid integer"),
        ([-1], "greater than or equal to 0"),
    ],
)
def test_bad_lists_are_refused(ids, cause):
    with pytest.raises(ValidationError, match=cause):
        JobsBody(ids=ids)
