"""Failures that are shown to users. Each message gives the cause and the next step."""


class StokerError(Exception):
    """Something failed."""

    exit_code = 1

    @property
    def kind(self) -> str:
        """Its `code` in JSON, such as `not_found`."""
        name = "Failed" if type(self) is StokerError else type(self).__name__
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_")


class Refused(StokerError):
    """The request was wrong, and nothing was changed."""

    exit_code = 2


class NotFound(Refused):
    """The request names a job, queue, worker or GPU that does not exist."""


class Unreachable(StokerError):
    """The server is not listening, or the connection to it broke."""


class ServerFrozen(Unreachable):
    """The server takes connections, but has long answered none."""


class TimedOut(StokerError):
    """The caller's own time-out ran out."""

    exit_code = 124


class StillWaiting(TimedOut, TimeoutError):
    """It ran out while jobs were unfinished. A future raises the same built-in kind."""


class Unauthorised(Refused):
    """The request has no token, or one that is not valid."""


class Forbidden(Refused):
    """The caller may not do that."""


class Conflict(Refused):
    """What the request would change has been changed by another since it was read."""


class TooLarge(Refused):
    """The request is over a stated limit."""


class TooMany(Refused):
    """The caller has used up an allowance. Trying again after `retry_after_s` may work."""

    def __init__(self, message: str, retry_after_s: int = 60) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class NotRunning(Refused):
    """The job has not started, or has ended."""


class NotListening(Refused):
    """No process of the job listens on that port."""


class NeedsSnapshot(Refused):
    """The job may run on another machine, so its folder must be sent first."""


class JobFailed(StokerError):
    """A job ended without a result. `code` is its reason's, such as `memory_limit`."""

    def __init__(self, message: str, job_id: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.job_id, self.code = job_id, code
