"""The normalised inputs as independent variables, each a rising function of a standard normal score."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.distributions import Distribution, General, Scipy
from distridge.numerics.space import InputSpace

SCORES = np.linspace(-7, 7, 2049)
SPACING = SCORES[1] - SCORES[0]
# Inputs after this many each add so little to the active variables that their sum is taken as Gaussian.
MAX_LEADING = 200
MAX_TABLES = 1000


class Observed(Protocol):
    """Of some runs: each input's physical range, and in normalised inputs their moments and a weighted sample."""

    @property
    def low(self) -> Array: ...
    @property
    def high(self) -> Array: ...
    @property
    def mean(self) -> Array: ...
    @property
    def deviation(self) -> Array: ...
    @property
    def sample(self) -> Array: ...
    @property
    def sample_weight(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class Marginals:
    """Input i at the score s is offset[i] + scale[i] · (tables[kind[i]] interpolated at s)."""

    tables: Array
    kind: Array
    offset: Array
    scale: Array

    @classmethod
    def of(cls, inputs: InputSpace, runs: Observed | None = None, observed: Array | None = None) -> Self:
        """An undeclared input gets the beta distribution that has the range, mean and deviation of its runs.

        Inputs that `observed` marks get their runs' very values instead, if there is a sample of those.
        """
        count = len(inputs)
        offset, scale, shapes = np.zeros(count), np.ones(count), np.ones((count, 2))
        observed = np.zeros(count, bool) if observed is None else observed
        if (fitted := observed | ~inputs.declared).any():
            if runs is None:
                name = inputs.names[np.argmax(fitted)]
                raise DistridgeError(f"Input {name!r} has no distribution. Declare one with inputs=.")
            observed = observed & (len(runs.sample) > 0) & (np.count_nonzero(observed) <= MAX_TABLES)
            fitted &= ~observed
            ends = inputs.normalize(np.array([runs.low, runs.high]))[:, fitted]
            offset[fitted], scale[fitted] = ends[0], ends[1] - ends[0]
            shapes[fitted] = _beta_shapes(*(ends - runs.mean[fitted]) / np.maximum(runs.deviation[fitted], 1e-300))
        kinds: dict[Any, int] = {}
        tables: list[Array] = []
        kind = np.empty(count, dtype=np.intp)
        for column, (distribution, shape) in enumerate(zip(inputs.distributions, shapes.tolist(), strict=True)):
            given = None if fitted[column] else distribution
            key = column if observed[column] else _family(given) if given else tuple(shape)
            if key not in kinds:
                kinds[key] = len(tables)
                if runs and observed[column]:
                    tables.append(_observed_table(runs.sample[:, column], runs.sample_weight))
                else:
                    tables.append(_table(given) if given else _beta_table(*shape))
            kind[column] = kinds[key]
        return cls(np.array(tables), kind, offset, scale)

    def __getitem__(self, columns: Array) -> "Marginals":
        return Marginals(self.tables, self.kind[columns], self.offset[columns], self.scale[columns])

    def at(self, scores: Array) -> tuple[Array, Array]:
        """The inputs at scores (..., m), and their slopes."""
        position = (scores - SCORES[0]) / SPACING
        cell = np.clip(position, 0, len(SCORES) - 2).astype(np.intp)
        position -= cell
        cell += self.kind * len(SCORES)
        left = self.tables.take(cell)
        rise = (self.tables.take(cell + 1) - left) * self.scale
        return self.offset + self.scale * left + rise * position, rise / SPACING

    def probability(self, z: Array) -> Array:
        """The cumulative distribution of each input at z (N, m)."""
        values, found = (z - self.offset) / np.where(self.scale > 0, self.scale, 1), np.empty(z.shape)
        for kind in np.unique(self.kind):
            found[:, self.kind == kind] = np.interp(
                values[:, self.kind == kind], self.tables[kind], special.ndtr(SCORES)
            )
        return found

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each input's mean and deviation."""
        weights = special.softmax(-(SCORES**2) / 2)
        mean = self.tables @ weights
        deviation = np.sqrt((self.tables - mean[:, None]) ** 2 @ weights)
        return self.offset + self.scale * mean[self.kind], self.scale * deviation[self.kind]


def _family(distribution: Distribution) -> Any:
    """Equal for distributions that are the same once normalised."""
    if isinstance(distribution, Scipy):
        return distribution.family, distribution.shapes
    return distribution if isinstance(distribution, General) else distribution.kind


def _table(distribution: Distribution) -> Array:
    alone = InputSpace.of([distribution])
    z = alone.normalize(np.append(distribution.quantile(special.ndtr(SCORES)), distribution.support)[:, None])[:, 0]
    return _reaching(z[:-2], *z[-2:])


def _observed_table(values: Array, weight: Array) -> Array:
    return np.quantile(values, special.ndtr(SCORES), weights=weight, method="inverted_cdf")


def _beta_table(first: float, second: float) -> Array:
    return _reaching(special.betaincinv(first, second, special.ndtr(SCORES)), 0.0, 1.0)


def _reaching(table: Array, low: float, high: float) -> Array:
    """The table, made to reach the finite ends of its support, and to be all but flat beyond them."""
    if np.isfinite(low):
        table[:2] = low - 1e-14, low
    if np.isfinite(high):
        table[-2:] = high, high + 1e-14
    return table


def _beta_shapes(low: Array, high: Array) -> Array:
    """For mean 0 and variance 1 on each range. Many inputs share a few rounded shapes, and so a few tables."""
    share = np.divide(-low, high - low, out=np.full(len(low), 0.5), where=high > low).clip(1e-6, 1 - 1e-6)
    size = np.maximum(-low * high - 1, 0.02)
    shapes = np.stack([share * size, (1 - share) * size], axis=1)
    return np.exp(np.log(shapes).round(4 if len(low) <= MAX_LEADING else 1))
