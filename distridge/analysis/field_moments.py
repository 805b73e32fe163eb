"""The distribution of a curve or a field, point by point."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge.analysis.error_bars import ErrorBars
from distridge.analysis.field_tails import FieldTails, by_tile
from distridge.analysis.moments import each, probabilities, tie
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array

SAMPLES = 2**14
# A quantile needs this many quasi-random draws beyond it, and half a run.
RESOLVING_DRAWS, RESOLVING_RUNS = 10, 0.5
# With fewer of the draws than this beyond a threshold, that tail is sampled on its own.
FEW_DRAWS = 32


@dataclass(frozen=True, eq=False)
class FieldDistribution:
    """Of centre + coefficients @ basis, for draws of the `coefficients` (N, K) with these probabilities.

    `centre` has the output's shape, and so has each result. A quantile of a tail that holds less than `resolution` is
    refused. `has_steps` says that some input is discrete. `tails` is None where the draws are the runs.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> spread = model.distribution()
        >>> np.shape([spread.mean(), spread.std(), spread.quantile(0.9), spread.exceedance(1)])
        (4, 20)
        >>> np.shape([spread.mean_interval(), spread.std_interval()])
        (2, 2, 20)
        >>> np.shape([spread.quantile_interval(0.9), spread.exceedance_interval(1)])
        (2, 2, 20)
    """

    centre: Array
    basis: Array
    coefficients: Array
    weight: Array
    bars: ErrorBars
    resolution: float = 0.0
    has_steps: bool = False
    tails: FieldTails | None = None

    @cached_property
    def _mean(self) -> Array:
        return self.weight @ self.coefficients

    def mean(self) -> Any:
        """The mean at each point."""
        return self.centre + (self._mean @ self.basis).reshape(self.centre.shape)

    def std(self) -> Any:
        """The standard deviation at each point."""
        offsets = self.coefficients - self._mean
        variance = np.sum(offsets.T * self.weight @ offsets @ self.basis * self.basis, axis=0)
        return 0 * self.centre + np.sqrt(variance.clip(0)).reshape(self.centre.shape)

    def quantile(self, probability: Any) -> Any:
        """At each point, the value that it stays below with this `probability`. For several, (count, *shape)."""
        levels = probabilities(probability)
        tails = np.minimum(levels, 1 - levels)
        if ((tails > 0) & (tails < self.resolution)).any():
            raise DistridgeError(
                f"probability must be at least {self.resolution:.2g} from 0 and 1, which is as far as "
                f"{len(self.weight):,} draws or runs reach, got {probability!r}. Raise samples, or declare the inputs."
            )
        weights = self.weight if np.ptp(self.weight) else None

        def of_tile(offsets: Array, _: slice) -> Array:
            return np.quantile(offsets, levels.ravel(), axis=1, weights=weights, method="inverted_cdf")

        return self.centre + self._by_tile(of_tile).reshape(levels.shape + self.centre.shape)

    def exceedance(self, threshold: Any) -> Any:
        """At each point, the probability of a value above `threshold`: one number, or one for each point."""
        return self._above(threshold)[0]

    def _above(self, threshold: Any) -> Array:
        """(3, ...): the probabilities, and the ends of intervals for the errors of sampling."""
        given = real_array("threshold", threshold).astype(float)
        if given.ndim and not self.centre.ndim:
            return np.moveaxis(each(self._above, given, 3), -1, 0)
        # A point that no run has needs no threshold.
        if given.shape not in ((), self.centre.shape) or (np.isnan(given) & ~np.isnan(self.centre)).any():
            raise DistridgeError(
                f"threshold must be a number, or an array of the output's shape {self.centre.shape}, "
                f"got {threshold!r:.60}."
            )
        std, count = self.std(), len(self.weight)
        margins = np.ravel(given - self.centre + (tie(std, self.bars.rmse) if self.has_steps else 0))
        chance = self._by_tile(lambda offsets, points: (offsets > margins[points, None]) @ self.weight).clip(0, 1)
        is_uncertain = np.ravel(std > 0) & np.isfinite(margins)
        error = np.sqrt((chance * (1 - chance) + 1 / count) / count) * is_uncertain
        found = np.array([chance, *_ends(self.bars.probability(chance, error))])
        is_far = is_uncertain & (np.minimum(chance, 1 - chance) < min(FEW_DRAWS / count, 0.05))
        if self.tails and is_far.any():
            # A probability near 1 is wanted for its complement.
            side = np.where(chance[is_far] < 0.5, 1, -1)
            beyond, one_more, log_error = self.tails.above(side * self.basis[:, is_far], side * margins[is_far])
            factor = np.exp(self.bars.reach(log_error))
            low, high = _ends(self.bars.probability(beyond))
            tail = np.array([beyond, np.minimum(low, beyond / factor), np.maximum(high, one_more * factor)]).clip(0, 1)
            found[:, is_far] = np.where(side > 0, tail, 1 - tail[[0, 2, 1]])
        return 0 * self.centre + found.reshape(3, *self.centre.shape)

    def mean_interval(self) -> tuple[Any, Any]:
        """Bounds (low, high) at each point on the simulator's mean."""
        return _ends(self.bars.mean(self.mean(), self.std()))

    def std_interval(self) -> tuple[Any, Any]:
        """Bounds (low, high) at each point on the simulator's standard deviation."""
        return _ends(self.bars.std(self.std()))

    def quantile_interval(self, probability: Any) -> tuple[Any, Any]:
        """Bounds (low, high) at each point on the simulator's quantile at `probability`."""
        value = self.quantile(probability)
        levels = np.reshape(probability, np.shape(probability) + (1,) * self.centre.ndim)
        return _ends(self.bars.quantile(value, levels, self.mean(), self.std()))

    def exceedance_interval(self, threshold: Any) -> tuple[Any, Any]:
        """Bounds (low, high) at each point on the simulator's chance of exceeding `threshold`.

        The model's error is as if the threshold were off by as much as that quantile may be.
        """
        chance = self.exceedance(threshold)
        given = np.broadcast_to(threshold, np.shape(chance))
        below, above = _ends(
            np.nan_to_num(self.bars.quantile(given, 1 - chance, self.mean(), self.std())) - given[..., None]
        )
        least, most = self._above(given - below)[1], self._above(given - above)[2]
        # Each far tail has a sample of its own.
        return np.minimum(least, chance), np.maximum(most, chance)

    def _by_tile(self, function: Callable[[Array, slice], Array]) -> Array:
        """`function` takes the offsets (points, N) from the centre, and gives (..., points)."""
        return np.concatenate([*by_tile(function, self.coefficients, self.basis)], axis=-1)


def _ends(bounds: Array) -> tuple[Any, Any]:
    return bounds[..., 0][()], bounds[..., 1][()]
