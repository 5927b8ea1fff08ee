"""Changing the VRAM that a job books: more after it ran out, and by measurement for `auto`."""

from dataclasses import replace

from stoker.engine.state import State
from stoker.model.jobs import Job
from stoker.model.reasons import Code, Reason
from stoker.model.sizes import booking_for, jobs_per_card
from stoker.model.specs import Request, Spec
from stoker.model.units import format_size
from stoker.scheduling.rules import could_ever_fit

_PEAKS_REMEMBERED = 5


def first_request(state: State, user: str, spec: Spec) -> Request:
    """Sizes a `--vram auto` job by its earlier runs. With none that fits, it takes whole cards."""
    request = spec.request
    peaks = state.vram_peaks.get((user, spec.name))
    if not (spec.vram_auto and peaks):
        return request
    sized = replace(request, vram_bytes=booking_for(max(peaks)))
    return sized if any(could_ever_fit(w, sized) for w in state.workers.values()) else request


def refresh_guess(state: State, job: Job) -> None:
    if job.spec.vram_auto and not job.outgrew_guess:
        request = replace(first_request(state, job.user, job.spec), not_on=job.request.not_on)
        if request != job.request:
            with state.editing(job):
                job.request = request


def learn(state: State, job: Job) -> None:
    """Remembers a successful job's VRAM peak, unless it ended unwatched and the peak may be low."""
    peak = job.live_attempt.usage.vram_peak_bytes
    if not peak or job.live_attempt.usage.ended_unwatched:
        return
    before = state.vram_peaks.get(job.run_group, ())
    peaks = (*before, peak)[-_PEAKS_REMEMBERED:]
    state.vram_peaks[job.run_group] = state.changes.vram_peaks[job.run_group] = peaks
    if not before or booking_for(max(before)) != booking_for(max(peaks)):
        for waiting in list(state.awaiting_guess.get(job.run_group, {}).values()):
            refresh_guess(state, waiting)


def outgrew_booking(job: Job, reason: Reason) -> bool:
    return reason.code in (Code.CUDA_OOM, Code.VRAM_LIMIT) and bool(
        job.live_attempt.first.vram_bytes
    )


def grow(job: Job, reason: Reason) -> str:
    """Books more VRAM for a job that ran out, and says how much. Call it inside `editing`."""
    if not outgrew_booking(job, reason):
        return ""
    attempt = job.live_attempt
    # Doubling reaches a whole card in a few attempts, even where no peak was seen.
    more = max(2 * (attempt.first.vram_bytes or 0), booking_for(attempt.usage.vram_peak_bytes or 0))
    if not job.spec.vram_auto and jobs_per_card(more, attempt.first.card_bytes or 0) > 0:
        job.request = replace(job.request, vram_bytes=more)
        return f", with {format_size(more)} of VRAM"
    job.request = replace(job.request, vram_bytes=None, min_vram_bytes=attempt.first.card_bytes)
    job.outgrew_guess = job.spec.vram_auto
    return ", on a whole card"
