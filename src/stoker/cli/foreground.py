"""Makes a queued job behave like a command in the foreground."""

from __future__ import annotations

import signal
from contextlib import suppress

from stoker.cli.streams import about_usage, note
from stoker.model.words import about_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from stoker.cli.relay import Relay
    from stoker.client.connection import Connection
    from stoker.protocol.views import JobView, SubmittedView

_INTERRUPTED = 130


class Foreground:
    """Ctrl-C cancels the job. Anything else that ends us, a closed terminal too, leaves it be."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._job_id: int | None = None
        self.is_interrupted = False

    def start(self, submit: Callable[[], SubmittedView]) -> SubmittedView:
        signal.signal(signal.SIGINT, self._on_interrupt)
        submitted = submit()
        self._job_id = submitted["ids"][0]
        if self.is_interrupted:
            self._cancel()
        return submitted

    def run(self, submit: Callable[[], SubmittedView]) -> int:
        submitted = self.start(submit)
        job_id = submitted["ids"][0]
        from stoker.cli.relay import Relay  # after the submit, which should not wait for it

        relay = Relay(keep_streams_apart=True, announce_starts=True)
        try:
            if submitted["request"].get("pty"):  # An older server does not say.
                from stoker.cli.terminals import follow_terminal

                job = follow_terminal(self._connection, relay, job_id)
            else:
                job = relay.copy(self._connection.log_events(job_id, follow=True))
        except BrokenPipeError:
            with suppress(BrokenPipeError):
                note(f"Job {job_id} carries on. Follow it with: stoker logs -f {job_id}")
            raise
        code = conclude(job, relay) if job else 0
        return _INTERRUPTED if code and self.is_interrupted else code

    def _on_interrupt(self, *_: object) -> None:
        """During the submit it is only noted, since we cannot yet tell which job to cancel."""
        if self.is_interrupted or not self._connection.has_connected:
            raise KeyboardInterrupt
        self.is_interrupted = True
        if self._job_id is not None:
            self._cancel()

    def _cancel(self) -> None:
        self._connection.has_connected = False  # This is worth starting a stopped daemon for.
        self._connection.request("POST", "/jobs/cancel", {"ids": [self._job_id]}, repeatable=True)
        with suppress(RuntimeError):  # The signal may have come in the middle of another note.
            note(f"\nCancelling job {self._job_id}. Press Ctrl-C again to stop waiting for it.")


def conclude(job: JobView, relay: Relay) -> int:
    """Says how a job has ended, and returns the code to exit with."""
    if (job["usage"]["vram_peak_bytes"] or job["advice"]) and (usage := about_usage(job)):
        relay.note(usage)
    if job["reason"] is None:
        return 0
    relay.note(about_job(job["id"], job["reason"]["message"]))
    return job["exit_code"] or 1  # A job that was stopped has failed, even if it made a clean exit.
