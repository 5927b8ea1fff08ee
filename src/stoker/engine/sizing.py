"""Changing the VRAM that a job books: more after it ran out, and for `auto` by measurement."""

from dataclasses import replace

from stoker.engine.state import State
from stoker.model.crowding import Crowding
from stoker.model.jobs import Job, RunGroup, Submission
from stoker.model.reasons import Code, Reason
from stoker.model.sizes import booking_for, jobs_per_card
from stoker.model.specs import Request, Spec
from stoker.model.units import MIB, format_size
from stoker.scheduling.rules import could_ever_fit

_PEAKS_REMEMBERED = 5
_UNSTEADY = 0.15  # A run whose company varied by more says nothing of any one number.


def first_request(state: State, submission: Submission, spec: Spec) -> Request:
    """Sizes a `--vram auto` job by its earlier runs. With none that fits, it takes whole cards."""
    request, group = spec.request, (submission.user, spec.name)
    if not (spec.vram_auto and (peaks := state.vram_peaks.get(group))):
        return request
    size = booking_for(max(peaks))
    if crowding := state.crowdings.get(group):
        share = _share_for(crowding, _sweep_of(submission), crowding.card_bytes // size)
        if share == 1:
            return request
        size = max(size, int(share * crowding.card_bytes) // MIB * MIB)
    sized = replace(request, vram_bytes=size)
    return sized if any(could_ever_fit(w, sized) for w in state.workers.values()) else request


def _share_for(crowding: Crowding, sweep: str | None, most: int) -> float:
    """The part of a card to book for its compute. Booking it as VRAM keeps others off it."""
    if sweep is None:
        return crowding.share
    runs = crowding.runs_per_card(sweep, most)
    return 1 / runs if runs < most else 0


def _sweep_of(submission: Submission) -> str | None:
    return submission.spec.limit_group or (str(submission.id) if submission.size > 1 else None)


def refresh_guess(state: State, job: Job) -> None:
    if job.spec.vram_auto and not job.outgrew_guess:
        request = replace(first_request(state, job.submission, job.spec), not_on=job.request.not_on)
        if request != job.request:
            with state.editing(job):
                job.request = request


def note_company(state: State, job: Job) -> None:
    """Call it at each report of a running `--vram auto` job."""
    attempt = job.live_attempt
    for uuid in attempt.first.gpu_uuids[:1]:
        seconds = attempt.age_s(state.now) - attempt.watched_s
        attempt.company_s += seconds * len(state.workers[attempt.first.worker].jobs_on(uuid))
        attempt.watched_s += seconds


def learn(state: State, job: Job) -> None:
    """Remembers a successful job's VRAM peak, unless it ended unwatched and the peak may be low."""
    peak, group = job.live_attempt.usage.vram_peak_bytes, job.run_group
    if not peak or job.live_attempt.usage.ended_unwatched:
        return
    before = _guesses(state, group)
    peaks = (*state.vram_peaks.get(group, ()), peak)[-_PEAKS_REMEMBERED:]
    state.vram_peaks[group] = state.changes.vram_peaks[group] = peaks
    _learn_compute(state, job)
    if before != _guesses(state, group):
        for one in list(state.awaiting_guess.get(group, {}).values()):
            refresh_guess(state, one)


def _guesses(state: State, group: RunGroup) -> tuple[object, ...]:
    """All that the group's requests follow from."""
    size = booking_for(max(state.vram_peaks.get(group, (0,))))
    if (crowding := state.crowdings.get(group)) is None:
        return group in state.vram_peaks, size
    runs = crowding.runs_per_card(crowding.sweep, crowding.card_bytes // size)
    return size, crowding.card_bytes, crowding.share, crowding.sweep, runs


def _learn_compute(state: State, job: Job) -> None:
    attempt, usage = job.live_attempt, job.live_attempt.usage
    gpus = state.workers[attempt.first.worker].machine.gpus
    sizes = [gpu.vram_bookable_bytes or 0 for gpu in gpus if gpu.uuid in attempt.first.gpu_uuids]
    known = state.crowdings.get(job.run_group, Crowding())
    known = replace(known, card_bytes=min(sizes, default=0))
    if not usage.shared_cards and usage.gpu_util_mean is not None:
        known = replace(known, util=usage.gpu_util_mean)
    company = attempt.company_s / attempt.watched_s if attempt.watched_s else 0
    is_steady = company and abs(company - round(company)) <= _UNSTEADY * company
    if is_steady and (sweep := _sweep_of(job.submission)) and (ran_s := attempt.ran_s(state.now)):
        steps = usage.progress.iteration if usage.progress else 0
        known = known.with_rate(sweep, bool(steps), round(company), company * (steps or 1) / ran_s)
    if known.util is not None and known.card_bytes:
        state.crowdings[job.run_group] = state.changes.crowdings[job.run_group] = known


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
