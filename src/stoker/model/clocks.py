"""Telling when the date has been set, by comparing it with a clock that cannot be."""

_LEAST_STEP_S = 2.0


class StepWatch:
    def __init__(self) -> None:
        self._offset: float | None = None

    def step(self, date: float, steady: float) -> float:
        """By how much the date was set forward since the last call. 0 for mere drift."""
        before, self._offset = self._offset, date - steady
        step = 0.0 if before is None else self._offset - before
        return step if abs(step) >= _LEAST_STEP_S else 0.0
