"""What the end of a log says: how far the job has come, and what it died for want of."""

import math
import re
from contextlib import suppress
from pathlib import Path

from stoker.logs.progress import guess_progress, parse_progress
from stoker.logs.reader import read_tail
from stoker.model.usage import Progress

_REPORT_TAIL_BYTES = 64 << 10
_CRASH_TAIL_BYTES = 64 << 10  # torchrun follows a crash with a long report on every rank

_REPORT = re.compile(r"stoker:((?: [^\s=]{1,100}=[^\s=]{1,25}){1,52})\n")

_OUT_OF_MEMORY = re.compile(
    r"(?:CUDA|HIP)]?:? (?:(?:driver )?error: )?out of memory"  # PyTorch and Triton
    r"|CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY"
    r"|cudaErrorMemoryAllocation|hipErrorOutOfMemory"
    r"|C(?:uda|UDA) failure(?: 2)?:? '?out of memory"  # NCCL and ONNX Runtime
    r"|cupy[\w.]{0,20}\.OutOfMemoryError|Out of memory error on GPU"  # CuPy and Paddle
    # XLA, under JAX or Keras
    r"|Out of memory while trying to allocate|RESOURCE_EXHAUSTED: Out of memory"
    r"|Failed to allocate request for \S{1,20}B\b"
    # TensorFlow, which says the same of the host
    r"|OOM when allocating tensor with shape.{0,300}device:GPU"
    r"|(?<!CPU:0}} )failed to allocate memory\s{1,9}\[(?:Op:|\[)"
    # vLLM, which checks before it allocates
    r"|No available memory for the cache blocks|larger than the available KV cache memory"
    r"|on startup is less than desired GPU memory utilization"
)
_NO_TERMINAL = re.compile(
    r"^(?:\[rank\d+]: )?(?:bdb\.BdbQuit|EOFError: EOF when reading a line)$"
    r"|\(Pdb\+*\) ?\n?\Z|ipdb> ?\n?\Z"
    r"|not (?:a|to a|from a) (?:terminal|tty)|Inappropriate ioctl for device"
    r"|/dev/tty(?:'$|: No such device)|error opening terminal|failed tty get"
    r"|terminal is required|_curses\.error|GetPassWarning|api_key not configured \(no-tty\)",
    re.MULTILINE | re.IGNORECASE,
)
_GPU_ERROR = re.compile(r"CUDA (?:driver )?error|CUDA_ERROR_|cudaError|CU(?:BLAS|DNN)_STATUS_")
_LAST_WORDS_BYTES = 2000
_TRACEBACK = "Traceback (most recent call last)"
_PASSED_ON = re.compile(
    r"During handling|direct cause|ChildFailedError|CalledProcessError|Process(?:Raised|Exited)"
    r"|Exception ignored in"
    r"|See (?:root cause above|stack trace)|Engine(?:Dead|Generate)Error"  # vLLM
)
_FATAL = re.compile(rf"{re.escape(_TRACEBACK)}|terminate called")
_STEPS_THAT_SHOW_LIFE = 3  # A bar is drawn once more as it closes, and other ranks lag a step.


def read_progress(folder: Path) -> Progress | None:
    """What the job has said with `stoker.report` beats any guess."""
    return parse_report(_text(folder, _REPORT_TAIL_BYTES)) or guess_progress(folder)


def parse_report(text: str) -> Progress | None:
    """The last whole one."""
    for line in reversed(_REPORT.findall(text)):
        said = dict(word.split("=") for word in line.split())
        with suppress(KeyError, ValueError):
            step, total = int(said.pop("step")), int(said.pop("total", 0))
            numbers = ((name, float(value)) for name, value in said.items())
            metrics = tuple((name, n if math.isfinite(n) else None) for name, n in numbers)
            return Progress(iteration=step, total=total or None, metrics=metrics or None)
    return None


def wanted_a_terminal(folder: Path) -> bool:
    return bool(_NO_TERMINAL.search(_text(folder, _LAST_WORDS_BYTES)))


def blames_the_gpu(folder: Path) -> bool:
    """Running out of its memory is the job's own doing."""
    text = _text(folder, _LAST_WORDS_BYTES)
    return bool(_GPU_ERROR.search(text)) and not find_out_of_memory(text)


def read_out_of_memory(folder: Path) -> str | None:
    return find_out_of_memory(_text(folder, _CRASH_TAIL_BYTES))


def find_out_of_memory(text: str) -> str | None:
    """The line that says so, unless the job survived that and later died of something else."""
    matches = list(_OUT_OF_MEMORY.finditer(text))
    if not matches:
        return None
    start = text.rfind("\n", 0, matches[-1].start()) + 1
    line = text[start:].partition("\n")[0]
    after = text[matches[-1].end() :].partition("\n")[2]
    if not _FATAL.search(text, 0, start):  # The job caught it, and only mentioned it.
        return None if after.strip() else line.strip()
    steps = {parse_progress(later) for later in after.splitlines()} - {None}
    died_otherwise = _TRACEBACK in after and not _PASSED_ON.search(after)
    return None if died_otherwise or len(steps) >= _STEPS_THAT_SHOW_LIFE else line.strip()


def _text(folder: Path, size: int) -> str:
    return read_tail(folder, size).decode(errors="replace")
