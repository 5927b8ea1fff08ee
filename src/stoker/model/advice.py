"""A short report on what an attempt did with its GPUs, and advice where the figures earn it."""

from stoker.model.attempts import Attempt
from stoker.model.sizes import booking_for, jobs_per_card
from stoker.model.specs import Spec
from stoker.model.stragglers import on_nodes
from stoker.model.units import GIB
from stoker.model.usage import Usage
from stoker.model.words import count, numbered

_LIGHT_LOAD_PERCENT = 50  # Above this, jobs on one card would only slow each other down.
_FEW_SMS_PERCENT = 30
_LONG_ENOUGH_S = 60  # to be sure that a job had no use for its GPUs, and was not just brief
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def report(attempt: Attempt) -> str | None:
    """Such as `held 4 GPUs at 11%; peak 6.2 of 40 GiB`. None where nothing was measured."""
    util, peak = attempt.usage.gpu_util_mean, attempt.usage.vram_peak_bytes
    if util is None and peak is None:
        return None
    text = f"{'shared' if attempt.first.vram_bytes else 'held'} {count(attempt.gpus, 'GPU')}"
    if util is not None:
        text += f" at {util:.0f}%"
    if peak is not None and (most := attempt.first.vram_bytes or attempt.first.card_bytes):
        booked = " booked" if attempt.first.vram_bytes else ""
        text += f"; peak {peak / GIB:.1f} of {round(most / GIB, 1):g} GiB{booked}"
    return text


def advise(spec: Spec, attempt: Attempt, now: float) -> list[str]:
    """A failed run gets no advice to ask for less: it may never have reached its stride."""
    advice = []
    if strays := attempt.usage.stray_gpus:
        advice.append(
            f"it used {numbered('GPU', strays)}, which it was not given: "
            "leave CUDA_VISIBLE_DEVICES as Stoker sets it"
        )
    advice += on_nodes(attempt)
    if attempt.started_at is not None and not (attempt.outcome and attempt.outcome.reason):
        age = attempt.ran_s(now)
        settled = age >= _LONG_ENOUGH_S
        if settled or attempt.outcome:
            advice += _on_unused_gpus(attempt, settled) + _on_vram(spec, attempt)
        if settled:
            advice += _on_activity(attempt.usage)
    return advice


def _on_unused_gpus(attempt: Attempt, settled: bool) -> list[str]:
    held, used = len(attempt.first.gpu_uuids), attempt.usage.gpus_used
    if attempt.gang and used is not None:  # -G is for each node.
        used = max(node.usage.gpus_used or 0 for node in attempt.gang.nodes)
    if used is None or used == held or not (used or settled):
        return []
    each = " on each node" if attempt.gang else ""
    return [f"it used {used or 'none'} of its {count(held, 'GPU')}{each}: `-G {used}` would do"]


def _on_activity(usage: Usage) -> list[str]:
    """A card counts as busy while any kernel runs, however little of the chip that uses."""
    util, sms, tensor = usage.gpu_util_mean, usage.sm_activity_mean, usage.tensor_activity_mean
    if usage.shared_cards or sms is None or (util or 0) < _LIGHT_LOAD_PERCENT:
        return []
    if sms < _FEW_SMS_PERCENT:
        return [
            f"a kernel ran {util:.0f}% of the time, but only {sms:.0f}% of the chip was at work: "
            "a larger batch may use more of it"
        ]
    if tensor is not None and tensor < 1:
        return ["its tensor cores were idle: if it computes in float32, try bfloat16 or TF32"]
    return []


def _on_vram(spec: Spec, attempt: Attempt) -> list[str]:
    peak, util = attempt.usage.vram_peak_bytes, attempt.usage.gpu_util_mean
    if not peak or not attempt.first.card_bytes or spec.vram_auto:
        return []
    booking = booking_for(peak)
    fits = jobs_per_card(booking, attempt.first.card_bytes)
    if attempt.first.vram_bytes:
        earned = (
            booking <= attempt.first.vram_bytes / 2 and attempt.first.vram_bytes - booking >= GIB
        )
    else:
        earned = not spec.request.vram_bytes and util is not None and util < _LIGHT_LOAD_PERCENT
    if fits < 2 or not earned:
        return []
    number = _NUMBERS[fits] if fits < len(_NUMBERS) else fits
    return [f"`--vram {booking // GIB}G` would fit {number} on a card"]
