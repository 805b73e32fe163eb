"""What the surrogate said of each chosen run before it was made, which is the only fair test of it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.adaptive.history import History
from distridge.numerics.arrays import Array

FAR, SURPRISE, BOUNDARY, IMPORTANCE = "far", "surprise", "boundary", "importance"
# The surrogate's deviations are checked against this share of the latest chosen runs, and at least this many.
RECENT_SHARE, MIN_RECENT = 0.25, 12
# In deviations: one wild miss, as at a kink, must not speak for the whole edge.
LARGEST_MISS = 5.0
MAX_INFLATION = 100.0


class Forecast(NamedTuple):
    """The output's median between its values one deviation down and up. An importance-sampled run also has its `weight`
    and its `chance` of meeting the event, and of the surrogate of its time, the `probability` of the event, the
    standard `error` of computing that, and the `variance` that it expected of such a run's estimate.
    """

    low: float
    median: float
    high: float
    weight: float = 0.0
    chance: float = 0.0
    probability: float = 0.0
    error: float = 0.0
    variance: float = 0.0


class Sampled(NamedTuple):
    """An estimate from importance-sampled runs, its standard error, and their number, or less if few carry it."""

    probability: float
    error: float
    runs: float


@dataclass(frozen=True, eq=False)
class Record:
    """The `forecasts` (N, 8) of finished runs in their order, their outputs, and whether they met the event."""

    forecasts: Array
    values: Array
    met: Array

    @classmethod
    def of(cls, history: History, event: Condition) -> Self:
        values, forecasts = history.values(event.output), history.notes.get("forecasts", {})
        chosen = np.flatnonzero(np.isin(history.reasons, (BOUNDARY, IMPORTANCE)) & ~np.isnan(values))
        rows = [row for row in chosen if str(row) in forecasts]
        table = np.array([forecasts[str(row)] for row in rows]).reshape(-1, len(Forecast._fields))
        return cls(table, values[rows], event.holds(values[rows]))

    @property
    def recent(self) -> int:
        return min(len(self.values), max(MIN_RECENT, int(RECENT_SHARE * len(self.values))))

    @property
    def inflation(self) -> float:
        """How many times larger the latest errors were than the surrogate expected, if they were."""
        low, median, high = self.forecasts[:, :3].T
        errors = np.abs(self.values - median)
        misses = errors / (
            np.where(self.values > median, high - median, median - low) + errors / MAX_INFLATION + 1e-300
        )
        latest = misses[len(misses) - self.recent :]
        # Where most of them miss by far, the misses are no longer wild.
        latest = np.minimum(latest, LARGEST_MISS * max(1, np.median(latest))) if len(latest) else latest
        return float(max(1, np.sqrt((np.sum(latest**2) + 1) / (len(latest) + 1))))

    def sampled(self) -> Sampled | None:
        """The surrogate's probability is a control variate: each run adds its weight times what its chance missed.

        That is unbiased whatever the surrogate. Runs count by the precision expected of them beforehand.
        """
        if not (drawn := self.forecasts[:, 3] > 0).any():
            return None
        weight, chance, probability, error, variance = self.forecasts[drawn, 3:].T
        corrections = weight * (self.met[drawn] - chance)
        # Relative precisions, or a surrogate that had missed a region would outvote those that found it.
        shares = probability**2 / variance
        shares /= shares.sum()
        estimate = shares @ (probability + corrections)
        seen = shares**2 @ (probability + corrections - estimate) ** 2
        total = max(seen, shares**2 @ variance) + (shares @ error) ** 2
        return Sampled(float(estimate), float(np.sqrt(total)), float(min(len(shares), 2 / (shares @ shares))))
