"""The far tails of all the points of a curve or a field, from one subset simulation.

Each point has a level, which rises toward its threshold, and the population keeps to where some point is above its
own. The levels leave every point equally many draws, so that no tail crowds out another, and a point drops out once it
is measured. So the sets stay nested, and the model is evaluated no more often for more points.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from distridge.analysis.tails import Function, walk
from distridge.numerics.arrays import Array

POPULATION, SURVIVORS, MOVES = 2**11, 0.25, 4
# However many separate tails there are, each keeps so many draws. That slows the descent, which then has to end.
MIN_KEPT, MAX_ROUNDS = 8, 30
SMALLEST = 1e-9
# So many copies that have moved a little are worth one independent draw.
COPIES = 1.5
TILE_VALUES = 2**22


def by_tile(function: Callable[[Array, slice], Array], coefficients: Array, basis: Array) -> Iterator[Array]:
    """`function` of the values (points, N) of coefficients (N, K) @ basis (K, P), for a few points at a time."""
    width = max(1, TILE_VALUES // len(coefficients))
    for first in range(0, basis.shape[1], width):
        tile = slice(first, first + width)
        yield function(basis[:, tile].T @ coefficients.T, tile)


@dataclass(frozen=True, eq=False)
class FieldTails:
    """`coefficients` takes independent normal scores (N, width) to (N, K)."""

    coefficients: Function
    width: int
    seed: int

    def above(self, basis: Array, thresholds: Array) -> Array:
        """(3, P): the chance that each column of coefficients @ basis is above its threshold, the chance that one
        more draw there would have made it, and the standard error of their logarithms.
        """
        generator = np.random.default_rng(self.seed)
        scores = generator.standard_normal((POPULATION, self.width))
        found, points = np.zeros((3, len(thresholds))), np.arange(len(thresholds))
        union, mass, variance, step = _Union(basis, np.full(len(points), -np.inf)), 1.0, 0.0, 0.6
        kept = int(SURVIVORS * POPULATION)
        for _ in range(MAX_ROUNDS):
            drawn, kept = self.coefficients(scores), min(2 * kept, int(SURVIVORS * POPULATION))
            hits = _Union(union.basis, thresholds[points]).counts(drawn)
            found[:2, points] = mass * np.array([hits, hits + 1]) / POPULATION
            found[2, points] = np.sqrt(COPIES * (variance + 1 / (hits + 1)))
            while kept > MIN_KEPT and np.mean(union.keeping(kept, drawn).excess(drawn) > 0) > 1.2 * SURVIVORS:
                kept //= 2
            union = union.keeping(kept, drawn)
            # A point with no draw above its level has come to the greatest of a few values.
            is_open = (union.levels < thresholds[points]) & (union.counts(drawn) > 0)
            if not is_open.any() or mass * kept / POPULATION < SMALLEST:
                break
            union, points = _Union(union.basis[:, is_open], union.levels[is_open]), points[is_open]
            alive = np.flatnonzero((excess := union.excess(drawn)) > 0)
            mass, variance = mass * len(alive) / POPULATION, variance + 1 / kept
            copies = np.resize(generator.permutation(alive), POPULATION)
            scores = scores[copies]
            step = walk(partial(self._excess, union), scores, excess[copies], 0, step, MOVES, generator)
        return found

    def _excess(self, union: "_Union", scores: Array) -> Array:
        return union.excess(self.coefficients(scores))


@dataclass(frozen=True, eq=False)
class _Union:
    """The coefficients for which some column of coefficients @ basis is above its level."""

    basis: Array
    levels: Array

    def keeping(self, count: int, coefficients: Array) -> "_Union":
        """With each level raised until at most so many of the draws are above it."""
        ranked = by_tile(lambda values, _: np.partition(values, -count - 1)[:, -count - 1], coefficients, self.basis)
        return _Union(self.basis, np.maximum(self.levels, np.concatenate([each.copy() for each in ranked])))

    def counts(self, coefficients: Array) -> Array:
        """For each point, how many of the draws are above its level."""
        tiles = by_tile(lambda values, tile: np.sum(values > self.levels[tile, None], axis=1), coefficients, self.basis)
        return np.concatenate([*tiles])

    def excess(self, coefficients: Array) -> Array:
        """For each draw, the most by which a point is above its level."""
        tiles = by_tile(lambda values, tile: np.max(values - self.levels[tile, None], axis=0), coefficients, self.basis)
        return np.max([*tiles], axis=0)
