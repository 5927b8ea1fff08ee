"""Reading points, finding them in logs, and keeping them."""

import math
import random
from array import array
from itertools import pairwise

import pytest

from stoker.curves import store
from stoker.curves.lines import Point, read_points
from stoker.curves.printed import Printed
from stoker.curves.store import Curves, as_points
from stoker.model.results import as_value


def add(folder, end, text, source="1/reported", rank=0):
    Curves(folder).add(source, end, read_points(text.encode()), rank)


def curve(folder, name):
    return as_points(Curves(folder).read(name))


def test_bad_lines_and_values_cost_only_themselves(tmp_path):
    lines = [
        '\ufeff{"step": 1, "loss": 2, "note": "text", "on": true, "deep": {"a": 1}}\r',
        '{"step": 2, "loss": NaN}',
        '{"step": 3, "lo{"step": 4, "loss": null}',
        "[1]",
        "[" * 100_000,
        f'{{"step": Infinity, "loss": {"9" * 5000}}}',
        '{"step": 6.5, "loss": 1e-9, "\\u001b[2J": 1}',
    ]
    add(tmp_path, 1, "\n".join(lines))
    assert curve(tmp_path, "loss") == [(1, 2), (2, None), (4, None), (4, None), (6.5, 1e-9)]
    assert [name.isprintable() for name in Curves(tmp_path).last_values()] == [True, True]


def test_points_with_no_step_are_counted_until_there_is_one(tmp_path):
    add(tmp_path, 1, '{"a": 5}\n{"a": 6}\n{"step": 9}\n{"a": 7}')
    assert curve(tmp_path, "a") == [(0, 5), (1, 6), (9, 7)]


def test_a_repeat_is_ignored_and_a_report_replaces_guesses(tmp_path):
    add(tmp_path, 9, '{"loss": 1, "acc": 1}', "1/printed")
    for end in (5, 5, 3):
        add(tmp_path, end, '{"loss": 2}')
    add(tmp_path, 20, '{"loss": 3}', "1/printed")
    add(tmp_path, 1, '{"loss": 4}', "1.2/reported", rank=2)
    assert (curve(tmp_path, "loss"), Curves(tmp_path).last_values()) == (
        [(0, 2)],
        {"loss": 2, "loss@2": 4},
    )
    add(tmp_path, 1, '{"loss": 5}', "2/printed")  # after an edit and a retry
    assert curve(tmp_path, "loss") == [(0, 2), (1, 5)]


def test_what_a_crash_left_past_the_index_is_written_over(tmp_path):
    add(tmp_path, 1, '{"a": 1}')
    with (tmp_path / "0.1").open("ab") as file:
        file.write(b"torn" * 9)
    assert curve(tmp_path, "a") == [(0, 1)]
    add(tmp_path, 2, '{"a": 2}')
    assert curve(tmp_path, "a") == [(0, 1), (1, 2)]


@pytest.mark.parametrize("seed", range(5))
def test_past_the_limits_curves_are_thinned_evenly_and_keep_their_ends(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(store, "MAX_POINTS", 100)
    monkeypatch.setattr(store, "MAX_METRICS", 2)
    chance, step = random.Random(seed), 0
    while step < 1000:
        steps = range(step, step := step + chance.randint(1, 150))
        rare = [Point(None, {"rare": 1, "extra": 1})]
        Curves(tmp_path).add("1/reported", step, [*(Point(n, {"a": -n}) for n in steps), *rare])
    points = curve(tmp_path, "a")
    assert (points[0], points[-1]) == ((0, 0), (step - 1, 1 - step))
    assert len({b[0] - a[0] for a, b in pairwise(points[:-1])}) == 1
    assert 40 < len(points) <= 101
    assert all(value == -at for at, value in points)
    assert sorted(Curves(tmp_path).last_values()) == ["a", "rare"]
    assert len(list(tmp_path.iterdir())) == 3


def test_a_chart_gets_means_and_the_last_point():
    numbers = array("d", (x for n in range(7) for x in (n, math.nan if n == 4 else n)))
    assert as_points(numbers, 3) == [(1, 1), (4, None), (6, 6)]


def found_in(*pieces):
    parser = Printed()
    points = [point for piece in pieces for point in parser.read(piece.encode())]
    return [tuple(point) for point in points + parser.read(b"", is_last=True)]


def bar(done, total, name="", postfix=""):
    return f"\r{name} 50%|█████     | {done}/{total} [00:01<00:01, 9.1it/s{postfix}]"


def test_a_trainers_step_is_that_of_its_own_bar_just_after():
    assert found_in(
        bar(3, 20) + "\r  \r{'loss': '0.5', 'epoch': '0.25'}\n",
        bar(5, 20) + "\r{'eval_loss': 0.25}\n" + bar(2, 2) + bar(6, 20) + "\r",
    ) == [(5, {"loss": 0.5, "epoch": 0.25}), (6, {"eval_loss": 0.25})]


def test_a_bars_values_count_once_and_over_its_epochs():
    frames = [(0, 1, 0.5), (0, 2, 0.5), (1, 1, 0.25)]
    text = "".join(bar(n, 4, f"Epoch {e}:", f", v_num=0, train_loss={x}") for e, n, x in frames)
    assert found_in(text) == [(1, {"train_loss": 0.5}), (5, {"train_loss": 0.25})]


def test_keras_evaluate_is_not_taken_for_training():
    text = "Epoch 2/2\n\r\x1b[1m1/4\x1b[0m ━━━━ 0s 5ms/step - loss: 0.9\b\b\r"
    text += "4/4 ━━━━ 0s 2ms/step - loss: 0.7 - val_loss: 1.0e-03\n1/1 ━━━━ 0s - loss: 5\n"
    assert found_in(text) == [(5, {"loss": 0.9}), (8, {"loss": 0.7, "val_loss": 0.001})]


@pytest.mark.parametrize(
    ("line", "points"),
    [
        ("iter 10: loss 4.25, time 9ms", [(10, {"loss": 4.25})]),
        ("step 0: train loss 4, val loss 5.", [(0, {"train_loss": 4, "val_loss": 5})]),
        ("Epoch [3/9] Loss: 0.5 Acc: 91.5%", [(3, {"loss": 0.5, "acc": 91.5})]),
        ("test accuracy=0.93", [(None, {"test_accuracy": 0.93})]),
        ("step 1,000 loss 1,234.5", [(1000, {"loss": 1234.5})]),
        ("Test set: Average loss: 0.05", [(None, {"test_loss": 0.05})]),
        ("step 6 best val loss 0.1", [(6, {"best_val_loss": 0.1})]),
        ("Epoch: [0][ 10/5005] Loss 6.9", [(10, {"loss": 6.9})]),
        (
            "Epoch [1/9], Step [60/60], Loss: 2\nEpoch [2/9], Step [10/60], Loss: 1",
            [(60, {"loss": 2}), (70, {"loss": 1})],
        ),
        ("    loss = 0.0", []),
        ("loss scale 65536, Accuracy: 9912/10000, glossary 2.1.0", []),
        ("stoker: step=3 loss=1", []),
    ],
)
def test_plain_lines(line, points):
    assert found_in(f"{line}\n") == points


def test_a_parameter_is_a_number_where_it_looks_like_one():
    texts = ["1e-3", "32", "-1", "0.5", "0", "007", "1_0", "nan", "adam", "", None]
    assert list(map(as_value, texts)) == [0.001, 32, -1, 0.5, 0, *texts[5:]]


def test_numbers_in_quotes_and_objects_with_no_line_between_them_count(tmp_path):
    add(tmp_path, 1, '{"a": "1e-3"}{"a": 2},\r[{"a": 3}, {"a": "4"}]\n' + "{" * 100_000)
    assert curve(tmp_path, "a") == [(0, 0.001), (1, 2), (2, 3), (3, 4)]
