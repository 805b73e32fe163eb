"""The distribution of a curve or a field, point by point."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge.analysis.error_bars import ErrorBars
from distridge.analysis.moments import each, probabilities, tie
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array

SAMPLES = 2**14
TILE_VALUES = 2**22
# A quantile needs this many quasi-random draws beyond it, and half a run.
RESOLVING_DRAWS, RESOLVING_RUNS = 10, 0.5


@dataclass(frozen=True, eq=False)
class FieldDistribution:
    """Of centre + coefficients @ basis, for draws of the `coefficients` (N, K) with these probabilities.

    `centre` has the output's shape, and so has each result. A tail that holds less than `resolution` is refused.
    `has_steps` says that some input is discrete.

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
        """At each point, the share of the draws above `threshold`: one number, or one for each point."""
        given = real_array("threshold", threshold).astype(float)
        if given.ndim and not self.centre.ndim:
            return each(self.exceedance, given)
        # A point that no run has needs no threshold.
        if given.shape not in ((), self.centre.shape) or (np.isnan(given) & ~np.isnan(self.centre)).any():
            raise DistridgeError(
                f"threshold must be a number, or an array of the output's shape {self.centre.shape}, "
                f"got {threshold!r:.60}."
            )
        margins = np.ravel(given - self.centre + (tie(self.std(), self.bars.rmse) if self.has_steps else 0))
        above = self._by_tile(lambda offsets, points: (offsets > margins[points, None]) @ self.weight)
        return 0 * self.centre + np.minimum(above, 1).reshape(self.centre.shape)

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
        least, most = self.exceedance(given - below), self.exceedance(given - above)
        sampling = np.sqrt((chance * (1 - chance) + 1 / len(self.weight)) / len(self.weight)) * (self.std() > 0)
        return _ends(self.bars.probability(least, sampling))[0], _ends(self.bars.probability(most, sampling))[1]

    def _by_tile(self, function: Callable[[Array, slice], Array]) -> Array:
        """`function` takes the offsets (points, N) from the centre, and gives (..., points)."""
        width = max(1, TILE_VALUES // len(self.weight))
        tiles = (slice(first, first + width) for first in range(0, self.centre.size, width))
        return np.concatenate([function(self.basis[:, tile].T @ self.coefficients.T, tile) for tile in tiles], axis=-1)


def _ends(bounds: Array) -> tuple[Any, Any]:
    return bounds[..., 0][()], bounds[..., 1][()]
