"""Why a job waits, and why it ended."""

from dataclasses import dataclass
from enum import StrEnum


class Code(StrEnum):
    # Waiting
    GPUS_BUSY = "gpus_busy"
    OUTSIDE_PROCESS = "outside_process"
    VRAM = "vram"
    CPUS = "cpus"
    MEMORY = "memory"
    BEHIND_OTHERS = "behind_others"
    RESERVED = "reserved"
    RESERVATION = "reservation"
    DEPENDENCY = "dependency"
    QUOTA = "quota"
    QUEUE_PAUSED = "queue_paused"
    NO_WORKER = "no_worker"
    UNHEALTHY = "unhealthy"
    HELD = "held"
    BEGIN = "begin"
    MACHINE_STARTING = "machine_starting"
    POOL_LIMIT = "pool_limit"
    POOL_ERROR = "pool_error"
    PAUSED = "paused"
    # These two also end an attempt, which is then always queued again.
    BUDGET = "budget"
    PREEMPTED = "preempted"

    # Ended
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    START_FAILED = "start_failed"
    TIME_LIMIT = "time_limit"
    MEMORY_LIMIT = "memory_limit"
    VRAM_LIMIT = "vram_limit"
    CUDA_OOM = "cuda_oom"
    IDLE_GPU = "idle_gpu"
    IDLE_TERMINAL = "idle_terminal"
    GPU_FAULT = "gpu_fault"
    WORKER_LOST = "worker_lost"
    DEPENDENCY_FAILED = "dependency_failed"
    CANCELLED = "cancelled"
    # These end an attempt, and never a job.
    REQUEUED = "requeued"
    RESUME_FAILED = "resume_failed"


@dataclass(frozen=True, slots=True)
class Reason:
    """The message's first line stands alone and follows "Job N", as in "Waits for 2 GPUs"."""

    code: Code
    message: str
    quote: str | None = None  # from the job's log, and so only for those who may read that
