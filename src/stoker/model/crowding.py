"""How many runs of one name should share a card, by what was measured of their compute."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

_WORTH_IT = 1.05  # times the combined progress, for more runs on a card
_RUNS_TO_JUDGE, _RUNS_REMEMBERED = 3, 9
_STEP = 1.5
_HEADROOM = 1.1


@dataclass(frozen=True, slots=True, kw_only=True)
class Crowding:
    card_bytes: int = 0  # that can be booked of the card that the latest had
    util: float | None = None  # percent, of the latest that had a card to itself
    sweep: str = ""  # that the rates are of
    counts_steps: bool = False  # or else whole runs
    rates: dict[int, tuple[float, ...]] = field(default_factory=dict)  # a card's, by its runs

    @property
    def share(self) -> float:
        """The part of a card's time that one run needs, in twentieths. 0 if that is not known."""
        return min(1.0, math.ceil((self.util or 0) * _HEADROOM / 5) / 20)

    def with_rate(self, sweep: str, counts_steps: bool, runs: int, rate: float) -> "Crowding":
        """Another sweep may be of other code, so it starts anew."""
        rates = self.rates if (sweep, counts_steps) == (self.sweep, self.counts_steps) else {}
        rates = rates | {runs: (*rates.get(runs, ()), rate)[-_RUNS_REMEMBERED:]}
        return replace(self, sweep=sweep, counts_steps=counts_steps, rates=rates)

    def runs_per_card(self, sweep: str, most: int) -> int:
        """The next number to try, or the last one that raised their combined progress.

        A card that is busy all of the time may still have idle cores, so only a trial can tell.
        """
        rates, best = self.rates if sweep == self.sweep else {}, 1
        for runs in self._ladder(most):
            if len(rates.get(runs, ())) < (_RUNS_TO_JUDGE if runs > 1 else 1):
                return runs
            if runs > best and best in rates:
                gain = statistics.median(rates[runs]) / statistics.median(rates[best])
                if gain < _WORTH_IT:
                    break
            best = runs
        return best

    def _ladder(self, most: int) -> Iterator[int]:
        runs = max(1, min(most, int(1 / self.share))) if self.share else most
        while runs < most:
            yield runs
            runs = math.ceil(runs * _STEP)
        yield max(1, most)
