"""Intervals on what is computed from a model, which hold the simulator's own figure.

The simulator is the model plus an error, of which held-out runs give the size but not the shape. A figure feels it in
two ways. Its *overlap* with the pattern that the figure measures is an average that the runs have pinned down, and so
shrinks with the root of their number. Its own *variance* adds to the output's, and may belong to any input.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from distridge.analysis.indices import Shares
from distridge.analysis.surrogate import Surrogate, check_level
from distridge.numerics.arrays import Array

# Overlaps, as multiples of what independent noise of the same size would give. `benchmarks.intervals` measures them.
MEAN_OVERLAP, PATTERN_OVERLAP = 1.0, 1.15
# Fits flatten what they do not resolve, so the output's deviation is more often too low than too high.
FLATTENING = 1.8
# The share of its deviation by which the tables of the inputs' distributions may move an output.
TABLE_ERROR = 1e-5


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """For a model that was fitted to this many unrelated `runs`, and misses by `rmse`: a number, or one a column.

    The runs may also stand in for the distribution of inputs that cause the share `from_runs` of the variance, which
    adds their own sampling error.
    Each method takes the figure's standard error from quasi-random `sampling`, and gives (low, high) on a last axis.
    """

    rmse: Array | float
    runs: float
    level: float
    from_runs: float = 0.0

    @classmethod
    def of(cls, model: Surrogate, level: float, from_runs: float) -> Self:
        return cls(model.validation().rmse, model.extent.independent_runs, check_level(level), from_runs)

    def reach(self, *errors: Array | float) -> Array:
        """Half the width, for independent standard errors. The model's rests on its few worst held-out runs."""
        factor = special.stdtrit(max(self.runs / 4, 2), (1 + self.level) / 2)
        return factor * np.sqrt(sum(np.square(error) for error in errors))

    @property
    def _most_missed(self) -> Array:
        """The error's variance is itself measured on the runs."""
        return np.square(self.rmse) * (1 + self.reach(np.sqrt(2 / self.runs)))

    def mean(self, mean: Any, std: Any, sampling: Any = 0.0) -> Array:
        own = np.hypot(MEAN_OVERLAP * self.rmse, self.from_runs**0.5 * std) / self.runs**0.5
        reach = self.reach(own, sampling, TABLE_ERROR * std)
        return np.stack([mean - reach, mean + reach], axis=-1)

    def std(self, std: Any, kurtosis: Any = 3.0, sampling: Any = 0.0) -> Array:
        of_runs = std * np.sqrt(self.from_runs * np.maximum(kurtosis - 1, 0)) / 2
        below, above = (
            self.reach(np.hypot(overlap * self.rmse, of_runs) / self.runs**0.5, sampling, TABLE_ERROR * std)
            for overlap in (PATTERN_OVERLAP, FLATTENING)
        )
        widened = np.sqrt(std**2 + self._most_missed) - std
        return np.stack([np.maximum(std - below, 0), std + np.hypot(above, widened)], axis=-1)

    def quantile(self, value: Any, probability: Any, mean: Any, std: Any, error: Any = None) -> Array:
        """Around the `value` that has this `probability` below it. `error` is the model's there, if not `rmse`.

        The fewer runs lie beyond the value, the more is the error there one common shift.
        """
        error = self.rmse if error is None else error
        beyond = 4 * probability * (1 - probability) * self.runs
        reach = self.reach(PATTERN_OVERLAP * error / np.sqrt(1 + beyond / 2), TABLE_ERROR * std)
        # The error's variance widens the distribution, by at most about the error itself.
        outward = np.clip((value - mean) * (np.hypot(std, error) / np.maximum(std, 1e-300) - 1), -2 * error, 2 * error)
        below, above = np.hypot(reach, np.minimum(outward, 0)), np.hypot(reach, np.maximum(outward, 0))
        return np.stack([value - below, value + above], axis=-1)

    def probability(self, probability: Any, sampling: Any = 0.0) -> Array:
        """For the errors of sampling alone."""
        of_runs = self.from_runs * self.reach(1.0) ** 2 / self.runs
        # Wilson's interval, which stays open where no run lies beyond.
        centre = (probability + of_runs / 2) / (1 + of_runs)
        half = np.sqrt(of_runs * probability * (1 - probability) + of_runs**2 / 4) / (1 + of_runs)
        reach = np.hypot(half, self.reach(sampling))
        return np.stack([centre - reach, centre + reach], axis=-1).clip(0, 1)

    def shares(self, shares: Shares) -> Array:
        """(P, C, 2). The same form holds for every measure, as each is a mean of projections of the output."""
        value, squares = shares.value, (np.square(self.rmse), self._most_missed)
        usual, missed = (square / np.maximum(shares.variance + square, 1e-300) for square in squares)
        spread = PATTERN_OVERLAP * np.sqrt(usual / self.runs)
        # The root of a share is the length of a projection, whose error does not vanish with it.
        angle, turn = np.arcsin(np.sqrt(value)), self.reach(spread)
        low, high = (np.sin(np.clip(angle + side * turn, 0, np.pi / 2)) ** 2 for side in (-1, 1))
        # The runs miss an input's variance by a factor, but can show a correlation where there is none.
        of_runs = (
            2 * (np.sqrt(value) if shares.is_dependent else value) * (1 - value) * np.sqrt(self.from_runs / self.runs)
        )
        sampling = self.reach(shares.error, of_runs, TABLE_ERROR)
        below = np.sqrt((value - low) ** 2 + (value * usual) ** 2 + sampling**2)
        above = np.sqrt((high - value) ** 2 + ((1 - value) * missed) ** 2 + sampling**2)
        return np.stack([value - below, value + above], axis=-1).clip(0, 1)
