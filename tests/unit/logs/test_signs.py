"""Reading progress and out-of-memory failures from a log."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.logs.reader import read_between, read_tail
from stoker.logs.signs import find_out_of_memory, parse_progress
from stoker.logs.writer import LogWriter

TRACEBACK = "Traceback (most recent call last):\n  ...\n"
TORCH = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\r 1%|  | 5/500 [00:00<00:09]\r 24%|██▍  | 120/500 [00:03<00:09, 39it/s]", (120, 500)),
        ("Epoch 2:  50%|█████     | 40/80 [00:01<00:01, loss=0.3]", (40, 80)),
        ("1234it [00:05, 240.1it/s]", (1234, None)),
        ("step 120/500 loss 0.1\nsaving...\n", (120, 500)),
        ("\x1b[1mStep\x1b[0m: 1,200 of 5,000", (1200, 5000)),
        ("epoch 3", (3, None)),
        ("Epoch [3/10], Step [100/600], Loss: 0.2", (100, 600)),
        ("{'loss': 0.5, 'global_step': 70}", (70, None)),
        ("iter 50: loss 2.1", (50, None)),
        ("Finished epoch 12.", (12, None)),
        (" iteration       10/  500000 | consumed samples: 80", (10, 500000)),
        (" 24%|██▍  | 1.20k/5.00k [00:03<00:09]", (1200, 5000)),
        ("steps: 120/500", (120, 500)),
        ("12/26 10:50:01 - mmengine - INFO - Epoch(train)  [3][ 150/2000]  lr: 1e-01", (150, 2000)),
        ("Iter(train) [ 30/120]  eta: 0:00:01\nIter(val) [30/40]  eta: 0:00:00", (30, 120)),
        ("Epoch(train) [3][2000/2000]\nEpoch(val) [3][30/40]", (2000, 2000)),
        ("Epoch: [3][ 150/2000]\tTime 0.1", (150, 2000)),
        ("Epoch [3/10] [150/2000]", (150, 2000)),
        ("Train Epoch: 3 [640/60000 (1%)]", (640, 60000)),
        ("Epoch 1/1  ━━━━━━ 6/6 0:00:00 • 0:00:00 15.50it/s", (6, 6)),
        ("3batch [00:00, 95.97batch/s]", (3, None)),
        ("Epoch 0: |    | 5/? [00:01<00:00,  4.1it/s]", (5, None)),
        ("Epoch 2/9\n\r\x1b[1m3/6\x1b[0m ━━ 0s 4ms/step\nEpoch 2: saving model", (2, 9)),
        ("\r\x1b[1m  3/600\x1b[0m \x1b[32m━━\x1b[0m 0s 4ms/step", (3, 600)),
        ("   ━━━━━━━━ 12/12 MB 3.1 MB/s", None),
        ("{'loss': '0.69', 'epoch': '1'}", None),
        ("time/step: 250 ms, per epoch 30, lr step 1e-4, steps: 500, step 12 ms", None),
        ("{'loss': 0.5, 'epoch': 12.25}", None),
        ("max_step=1000 timestep 5 on 12/25", None),
    ],
)
def test_progress(text, expected):
    progress = parse_progress(text)
    assert (progress and (progress.iteration, progress.total)) == expected


@given(
    st.lists(
        st.sampled_from(["step ", "epoch", "|", "/", " [", "it", ",", "9" * 9, "0", "\r", "²"])
    )
)
def test_any_text_gives_sane_progress_or_none(pieces):
    progress = parse_progress("".join(pieces))
    assert progress is None or (0 <= progress.iteration < 2**53 and progress.total != 0)


@pytest.mark.parametrize(
    "line",
    [
        TORCH,
        "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.",
        "RuntimeError: CUDA error: out of memory",
        "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8GiB.",
        "OOM when allocating tensor with shape[8,8] and type float on /job:localhost/device:GPU:0",
        "Out of memory while trying to allocate 4770354232 bytes.",
        "ResourceExhaustedError: failed to allocate memory [Op:AddV2]",
        "{{function_node __wrapped__Mul_device_/device:GPU:0}} failed to allocate memory [Op:Mul]",
        "RESOURCE_EXHAUSTED: Failed to allocate request for 48.00GiB (51539607552B) on device",
        "RESOURCE_EXHAUSTED: Out of memory allocating 8000000000 bytes.",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "Cuda failure 2 'out of memory'",
        "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000,000,000 bytes",
        "ValueError: No available memory for the cache blocks.",
    ],
)
def test_each_frameworks_out_of_memory_message_is_recognised(line):
    assert find_out_of_memory(f"step 1\n{TRACEBACK}{line}\n") == line


@pytest.mark.parametrize(
    "after",
    [
        f"{TRACEBACK}ChildFailedError: ...",
        f"Exception ignored in: <f>\n{TRACEBACK}OSError",
        f"{TRACEBACK}RuntimeError: Engine core initialization failed. See root cause above.",
        f"{TRACEBACK}EngineDeadError: EngineCore encountered an issue.",
        "step 9",
    ],
)
def test_out_of_memory_is_seen_through_what_a_dying_program_prints(after):
    assert find_out_of_memory(f"{TRACEBACK}{TORCH}\n{after}") == TORCH


@pytest.mark.parametrize(
    "text",
    [
        "OOM when allocating tensor with shape[8,8] and type float on /job:localhost/device:CPU:0",
        "{{function_node __wrapped__Mul_device_/device:CPU:0}} failed to allocate memory [Op:Mul]",
        "NoMemoryError: failed to allocate memory",
        "MemoryError: out of memory",
        f"caught: {TORCH}, halving the batch\nerror: no such file",
        f"{TRACEBACK}{TORCH}\nstep 1\nstep 2\nstep 3\nerror: the loss is NaN",
        f"caught: {TORCH}, halving the batch\n{TRACEBACK}KeyError: 'label'",
    ],
)
def test_other_failures_are_not_taken_for_it(text):
    assert find_out_of_memory(text) is None


def test_tensorflows_message_may_name_its_node_on_the_next_line():
    text = f"{TRACEBACK}failed to allocate memory\n\t [[{{{{node model/add}}}}]]\nHint: ..."
    assert find_out_of_memory(text) == "failed to allocate memory"


def test_the_tail_spans_segments_and_a_note_starts_its_own_line(tmp_path):
    log = LogWriter(str(tmp_path), 800)
    log.write(b"x" * 5000, False)
    log.write_note("hello")
    assert read_tail(tmp_path, 250) == b"x" * 235 + b"\nstoker: hello\n"
    assert read_between(tmp_path, 4760, 5003) == b"x" * 240 + b"\nst"
