"""A job's progress among its other bars, which are drawn here as tqdm draws them."""

import pytest

from stoker.logs.signs import parse_progress, read_progress
from stoker.logs.writer import LogWriter

UP, WIPE = "\x1b[A", "\r" + " " * 40 + "\r"


def frame(done, total, name="", rate="8.1it/s"):
    return f"\r{name}{100 * done // total:3}%|███▍      | {done}/{total} [00:01<00:02, {rate}]"


def bar(total, name="", rate="8.1it/s"):
    return [*(frame(done, total, name, rate) for done in (*range(total + 1), total)), "\n"]


def nested(total, name="", leave=False):
    writes = [w for done in range(total + 1) for w in ("\n", frame(done, total, name), UP)]
    return [*writes, *([frame(total, total, name), "\n"] if leave else ["\n", WIPE, UP])]


def trainer(first, total, batches):
    """Each write of transformers' Trainer, with the step that it has reached."""
    start = [*bar(3, "Loading weights: "), *bar(96, "Tokenizing: ", "9 examples/s")]
    yield from ((write, None) for write in start)
    yield frame(0, total), 0
    for step in range(first + 1, total + 1):
        writes = [frame(step, total)]
        if step % 6 == 0:
            writes += [WIPE, f"{{'loss': '0.69', 'epoch': '{step // 6}'}}\n", frame(step, total)]
        if step % 10 == 0:
            writes += [*nested(batches), *nested(1, "Writing model shards: ", leave=True)]
        yield from ((write, step) for write in writes)
    end = [WIPE, "{'train_runtime': '7.8', 'epoch': '5'}\n", frame(total, total), "\n"]
    after = [*bar(1, "Writing model shards: "), *bar(batches), *bar(9, "Map: "), *bar(25)]
    yield from ((write, total) for write in (*end, *after))


def shown(progress):
    return progress and (progress.iteration, progress.total)


@pytest.mark.parametrize(("first", "batches", "every"), [(0, 12, 1), (20, 12, 1), (0, 3000, 151)])
def test_a_trainer_shows_its_step_after_every_write(tmp_path, first, batches, every):
    log = LogWriter(str(tmp_path), 4 << 20)
    for number, (write, step) in enumerate(trainer(first, 30, batches)):
        log.write(write.encode(), True)
        if number % every == 0:
            assert shown(read_progress(tmp_path)) == (None if step is None else (step, 30)), write
    log.write(b"a line of a long report\n" * 400, False)
    assert shown(read_progress(tmp_path)) == (30, 30)


def test_a_long_keras_epoch_is_still_known(tmp_path):
    log = LogWriter(str(tmp_path), 4 << 20)
    for epoch in (1, 2, 3):
        log.write(f"\nEpoch {epoch}/9\n".encode(), False)
        for step in range(1, 1001):
            log.write(("\b" * 60 + f"\r{step:4}/1000 ━━━━━━━━ 9s 4ms/step").encode(), False)
            if step % 37 == 0:
                assert shown(read_progress(tmp_path)) == (epoch, 9)


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([frame(46, 500), "\n", frame(0, 12), UP, "\n", frame(7, 12), UP], (46, 500)),
        ([frame(46, 500), "\n", frame(0, 12), "\n", frame(7, 12)], (46, 500)),
        ([frame(50, 500), "\n{'loss': '0.6', 'epoch': '1'}\n"], (50, 500)),
        ([frame(50, 500), "\nEpoch 1 is done\n"], (50, 500)),
        ([frame(2, 3), *nested(3, leave=True), frame(3, 3)], (3, 3)),
        ([frame(1, 3), *nested(3, leave=True)], (1, 3)),
        ([*bar(6, "Epoch 1: "), *bar(4, "Testing DataLoader 0: ")], (6, 6)),
        ([frame(0, 9), frame(2, 9, "val 0.3: ")], (2, 9)),
        # A new stage replaces the old, even one that was cut short.
        ([*bar(9), frame(2, 500)], (2, 500)),
        ([*bar(9), frame(2, 7, "Evaluating: ")], (2, 7)),
        ([*bar(9), "epoch 1\n"], (1, None)),
        ([frame(46, 500), "\n", frame(0, 12), frame(7, 12)], (7, 12)),
        ([frame(46, 500), "\nepoch 1\nepoch 2\n"], (2, None)),
        ([*bar(9), "{'train_runtime': 1}\n", frame(5, 70), "{'loss': 1}", frame(6, 70)], (6, 70)),
        # With nothing else, a side bar will do.
        ([frame(7, 12, "Evaluating: ")], (7, 12)),
        (["\n", frame(7, 12), UP], (7, 12)),
        ([frame(7, 12, "data.bin: ", "3MB/s")], (7, 12)),
        (bar(12, "model.safetensors: ", "3MB/s"), None),
    ],
)
def test_the_main_bar_is_told_from_the_others(writes, expected):
    assert shown(parse_progress("".join(writes))) == expected
