"""The normalised inputs as independent variables, each a rising function of a standard normal score."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array
from distridge.numerics.distributions import Distribution, General, Scipy
from distridge.numerics.space import InputSpace
from distridge.numerics.surrogate import Coverage

SCORES = np.linspace(-7, 7, 2049)
SPACING = SCORES[1] - SCORES[0]
# Inputs after this many each add so little to the active variables that their sum is taken as Gaussian.
MOST_LEADING = 200
MOST_SAMPLES = 2**24
BLOCK_ROWS = 2**12


@dataclass(frozen=True, eq=False)
class Marginals:
    """Input i at the score s is offset[i] + scale[i] · (tables[kind[i]] interpolated at s)."""

    tables: Array
    kind: Array
    offset: Array
    scale: Array

    @classmethod
    def of(cls, inputs: InputSpace, coverage: Coverage | None = None) -> Self:
        """An undeclared input gets the beta distribution that has the range, mean and deviation of its runs."""
        count = len(inputs)
        offset, scale, shapes = np.zeros(count), np.ones(count), np.ones((count, 2))
        if (undeclared := ~inputs.declared).any():
            if coverage is None:
                name = inputs.names[np.argmax(undeclared)]
                raise DistridgeError(f"Input {name!r} has no distribution. Declare one with inputs=.")
            low, high = inputs.normalize(coverage.low)[undeclared], inputs.normalize(coverage.high)[undeclared]
            offset[undeclared], scale[undeclared], shapes[undeclared] = low, high - low, _beta_shapes(low, high)
        kinds: dict[Any, int] = {}
        tables: list[Array] = []
        kind = np.empty(count, dtype=np.intp)
        for column, (distribution, shape) in enumerate(zip(inputs.distributions, shapes.tolist(), strict=True)):
            key = tuple(shape) if distribution is None else _family(distribution)
            if key not in kinds:
                kinds[key] = len(tables)
                tables.append(_table(distribution) if distribution else _beta_table(*shape))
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

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each input's mean and deviation."""
        weights = special.softmax(-(SCORES**2) / 2)
        mean = self.tables @ weights
        deviation = np.sqrt((self.tables - mean[:, None]) ** 2 @ weights)
        return self.offset + self.scale * mean[self.kind], self.scale * deviation[self.kind]


@dataclass(frozen=True, eq=False)
class ActiveSampler:
    """Draws active variables at a cost that does not grow with the number of inputs.

    The `leading` inputs are drawn one by one. The others add a Gaussian with their sum's mean and covariance.
    """

    leading: Array
    marginals: Marginals
    loadings: Array
    rest_mean: Array
    rest_root: Array

    @classmethod
    def of(cls, marginals: Marginals, directions: Array) -> Self:
        mean, deviation = marginals.moments
        reach = deviation[:, None] * directions
        # Rounded, so that a change of units cannot reorder equal inputs.
        order = np.argsort(-np.linalg.norm(reach, axis=1).round(9), kind="stable")
        leading, rest = order[:MOST_LEADING], order[MOST_LEADING:]
        values, vectors = np.linalg.eigh(reach[rest].T @ reach[rest])
        root = (vectors * np.sqrt(values.clip(0)) @ vectors.T)[: len(values) if len(rest) else 0]
        return cls(leading, marginals[leading], directions[leading], mean[rest] @ directions[rest], root)

    @property
    def width(self) -> int:
        """How many scores one draw takes."""
        return len(self.rest_root) + len(self.leading)

    def draw(self, scores: Array) -> tuple[Array, Array]:
        """The active variables and the leading inputs."""
        rest, leading = np.split(scores, [len(self.rest_root)], axis=1)
        z = self.marginals.at(leading)[0]
        return z @ self.loadings + self.rest_mean + rest @ self.rest_root, z


def normal_scores(samples: int, width: int, seed: int) -> Iterator[Array]:
    """Blocks of scrambled Sobol points as normal scores. `samples` is rounded up to a power of two."""
    from scipy.stats import qmc

    if check_count("samples", samples, 2) > MOST_SAMPLES:
        raise DistridgeError(f"samples must be at most {MOST_SAMPLES:,}, got {samples:,}.")
    total = 1 << int(samples - 1).bit_length()
    sequence = qmc.Sobol(width, rng=check_count("seed", seed, 0))
    for _ in range(0, total, BLOCK_ROWS):
        # The points are multiples of 2⁻³⁰, and 0 has no finite score.
        yield special.ndtri(sequence.random(min(total, BLOCK_ROWS)) + 2.0**-31)


def _family(distribution: Distribution) -> Any:
    """Equal for distributions that are the same once normalised."""
    if isinstance(distribution, Scipy):
        return distribution.family, distribution.shapes
    return distribution if isinstance(distribution, General) else distribution.kind


def _table(distribution: Distribution) -> Array:
    alone = InputSpace.of([distribution])
    z = alone.normalize(np.append(distribution.quantile(special.ndtr(SCORES)), distribution.support)[:, None])[:, 0]
    return _reaching(z[:-2], *z[-2:])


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
    return np.exp(np.log(shapes).round(4 if len(low) <= MOST_LEADING else 1))
