"""Copies a job's output to ours, with notes on stderr in between."""

from __future__ import annotations

import binascii
import os
import select

from stoker.cli.describe import describe_place
from stoker.cli.streams import note
from stoker.model.units import format_size
from stoker.model.words import about_job, listing, numbered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from stoker.protocol.views import JobView, LogEvent, LogPlace, OutputEvent


class Relay:
    def __init__(self, keep_streams_apart: bool, announce_starts: bool) -> None:
        self._stderr = 2 if keep_streams_apart else 1
        self._announce_starts = announce_starts
        self._attempt: int | None = None
        self._offset = 0
        self._mid_line = False
        self._paused_attempt: int | None = None
        self._last_said: object = None

    def skip_to(self, place: LogPlace, is_mid_line: bool = False) -> None:
        """What comes before is not wanted, or has been shown in another way."""
        self._attempt, self._offset, self._mid_line = place["attempt"], place["offset"], is_mid_line

    def copy(
        self, events: Iterable[LogEvent], until: Callable[[JobView], bool] = lambda _: False
    ) -> JobView:
        """Returns the job as it was last seen."""
        for event in events:
            self.take(event)
            if event["type"] == "job" and until(job := event["job"]):
                break
        return job

    def take(self, event: LogEvent) -> None:
        if event["type"] == "output":
            self._write(event)
        elif event["type"] == "job":
            self._narrate(event["job"])
        elif event["type"] == "retry" and (reason := event["attempt"]["reason"]):
            cause = reason["message"].partition("\n")[0]
            self.note(f"Attempt {event['attempt']['number']} {cause[0].lower()}{cause[1:]}")

    def note(self, text: str) -> None:
        """Starts on a line of its own, even after half a progress bar."""
        note(f"\n{text}" if self._mid_line else text)
        self._mid_line = False

    def _write(self, event: OutputEvent) -> None:
        if event["attempt"] != self._attempt:
            if self._attempt is not None and not self._announce_starts:
                self.note(f"[attempt {event['attempt']}]")
            self._attempt, self._offset = event["attempt"], 0
        if dropped := event["offset"] - self._offset:
            self.note(f"[{format_size(dropped)} not kept here: over log_limit, or a full disk]")
        data = binascii.a2b_base64(event["base64"])
        descriptor = self._stderr if event["stderr"] else 1
        write_all(descriptor, data)
        self._offset = event["offset"] + len(data)
        if data and (descriptor == 2 or os.isatty(descriptor)):
            self._mid_line = not data.endswith(b"\n")

    def _narrate(self, job: JobView) -> None:
        reason = job["reason"]
        if reason and job["state"] in ("queued", "held", "paused"):
            # The details change by the second, so only a new gist is worth repeating.
            gist = reason["code"], reason["message"].partition("\n")[0]
            self._say_once(gist, about_job(job["id"], reason["message"]))
            self._paused_attempt = job["attempts"] if job["state"] == "paused" else None
        elif job["state"] == "running" and self._paused_attempt == job["attempts"]:
            self._say_once(job["attempts"], f"Job {job['id']} has resumed.")
        elif job["state"] == "running" and self._announce_starts:
            where = f" on {numbered('GPU', job['gpus'])}" if job["gpus"] else ""
            if job["workspace"]["kind"] != "path":  # It may be on another machine.
                where = f" on {describe_place(job)}"
            if len(placements := job.get("placements", [])) > 1:  # An older server does not say.
                where = f" on {listing([one['worker'] for one in placements])}"
            if job["attempts"] > 1 and job["vram_booked_bytes"]:
                where += f" with {format_size(job['vram_booked_bytes'])} of VRAM"
            again = f" again, as attempt {job['attempts']}," if job["attempts"] > 1 else ""
            self._say_once(
                job["attempts"], f"Job {job['id']} is running{again}{where}".rstrip(",") + "."
            )

    def _say_once(self, gist: object, text: str) -> None:
        if gist != self._last_said:
            self._last_said = gist
            self.note(text)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # Another program has left this pipe or terminal non-blocking.
            select.select([], [descriptor], [])
