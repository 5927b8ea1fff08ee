"""Whether this machine can pause a GPU job."""

from contextlib import suppress

from stoker.cli.findings import Finding
from stoker.devices import naming
from stoker.devices.bookings import BookingFailed, Bookings
from stoker.devices.readings import Survey
from stoker.errors import StokerError
from stoker.home import Home
from stoker.model.machines import Gpu
from stoker.settings import Settings
from stoker.worker.pausing.trial import Trial, has_room_for_trial


def check_pausing(home: Home, survey: Survey, gpus: list[Gpu], settings: Settings) -> Finding:
    """Tries it on one of these GPUs that no one is using, unless it has passed since the boot."""
    trial = Trial(home.root, survey.driver_version)
    if trial.has_passed:
        return Finding("ok", "pausing", "This machine can pause a GPU job: it has passed a trial.")
    try:
        board = Bookings(settings.bookings_dir).read()
    except BookingFailed:
        return Finding("warn", "pausing", "Not known, since no GPU can be booked for a trial.")
    unbooked = {gpu.uuid: gpu for gpu in gpus if not board.on(gpu.uuid)}
    for card in filter(has_room_for_trial, survey.readings):
        if card.uuid in unbooked and all(one.graphics_only for one in card.processes or ()):
            with suppress(StokerError):  # It keeps the result, and has its own check.
                home.create()
            names = naming.runtime_names([unbooked[card.uuid]], survey)
            problem = trial.run(card, naming.selecting_variables(survey.kind, names), settings)
            if problem:
                return Finding(
                    "warn", "pausing", f"This machine cannot pause a GPU job: {problem}."
                )
            message = f"This machine can pause a GPU job: a trial on GPU {card.index} passed."
            return Finding("ok", "pausing", message)
    return Finding("warn", "pausing", "Not known, since no whole GPU is free for a trial.")
