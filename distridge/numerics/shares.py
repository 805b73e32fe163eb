"""Inputs that sum to 1: independent draws from their own distributions, given that their sum is 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.distributions import TAIL, Distribution


def _grid(cells: int) -> Array:
    """From 0 to 1, with cells that narrow towards the ends, and at last geometrically, for the tails."""
    bulk, tail = (1 - np.cos(np.linspace(0, np.pi, cells + 1))) / 2, np.geomspace(1e-10, 0.01, 84)
    return np.concatenate([[0], tail, bulk[np.abs(bulk - 0.5) < 0.489], 1 - tail[::-1], [1]])


# A share's table has a row for each of these totals, and its range there is cut into cells at these edges.
TOTALS, EDGES = _grid(512), _grid(256)
SCORES = np.linspace(-7, 7, 561)
FINE_SCORES = np.linspace(-7, 7, 2801)


@dataclass(frozen=True, eq=False)
class Share:
    """One share's distribution given the total of it and the later ones, which lie in the range `rest`.

    `table` (totals, `SCORES`) has its place between the least and the most that it can then be, as a normal score.
    """

    own: tuple[float, float]
    rest: tuple[float, float]
    totals: Array
    table: Array

    def limits(self, total: Array) -> tuple[Array, Array]:
        return np.maximum(self.own[0], total - self.rest[1]), np.minimum(self.own[1], total - self.rest[0])

    def quantile(self, probability: Array, total: Array) -> Array:
        from scipy import ndimage, special

        row = np.interp(total, self.totals, np.arange(len(self.totals)))
        column = np.interp(special.ndtri(probability), SCORES, np.arange(len(SCORES)))
        place = special.ndtr(ndimage.map_coordinates(self.table, [row, column], order=1, mode="nearest"))
        least, most = self.limits(total)
        return (least + (most - least) * place).clip(*self.own)


@dataclass(frozen=True, eq=False)
class Simplex:
    """Each share is drawn given those before it, and the last is what is left."""

    shares: tuple[Share, ...]
    last: tuple[float, float]

    @classmethod
    @lru_cache(maxsize=16)
    def of(cls, distributions: tuple[Distribution, ...]) -> Self:
        from scipy import special

        probabilities = special.ndtr(FINE_SCORES)
        curves = [distribution.quantile(probabilities) for distribution in distributions]
        low, high = np.array([curve[[0, -1]] for curve in curves]).clip(0, 1).T
        if not (low.sum() < 1 - 1e-9 and high.sum() > 1 + 1e-9 and (low < high).all()):
            raise DistridgeError(
                f"their distributions must leave each room between 0 and 1, and let their sum lie on both sides of 1, "
                f"but it runs from {round(low.sum(), 9):g} to {round(high.sum(), 9):g}"
            )
        shares: list[Share] = []
        rest = curves[-1], probabilities
        for i in reversed(range(len(curves) - 1)):
            first, last = max(low[i:].sum(), 1 - high[:i].sum()), min(high[i:].sum(), 1 - low[:i].sum())
            totals = first + (last - first) * TOTALS if i else np.ones(1)
            table = np.empty((len(totals), len(SCORES)))
            share = Share((low[i], high[i]), (low[i + 1 :].sum(), high[i + 1 :].sum()), totals, table)
            # Just inside, as at an extreme total the share has no room, and so no distribution.
            inside = totals.clip(first + 1e-7 * (last - first), last - 1e-7 * (last - first))[:, None]
            least, most = share.limits(inside)
            edges = least + (most - least) * EDGES
            mass = np.diff(np.interp(edges, curves[i], probabilities)) * -np.diff(np.interp(inside - edges, *rest))
            sums = _running_sum(np.maximum(mass / np.diff(edges).clip(1e-300), 1e-300))
            scores, places = special.ndtri((sums / sums[:, -1:]).clip(TAIL, 1 - TAIL)), special.ndtri(EDGES).clip(-8, 8)
            table[:] = [np.interp(SCORES, row, places) for row in scores]
            density = sums[:, -1] / sums[:, -1].max()
            rest = totals, _running_sum(np.diff(totals) * (density[1:] + density[:-1]) / 2)
            shares.insert(0, share)
        return cls(tuple(shares), (low[-1], high[-1]))

    def quantile(self, probabilities: Array) -> Array:
        """Shares (N, k) from independent uniforms (N, k), of which the last is not needed."""
        x, left = np.empty(probabilities.shape), np.ones(len(probabilities))
        for column, share in enumerate(self.shares):
            x[:, column] = share.quantile(probabilities[:, column], left)
            left -= x[:, column]
        x[:, -1] = left.clip(*self.last)
        return x


def share_bounds(distributions: Sequence[Distribution]) -> tuple[Array, Array]:
    """The least and the most that each share can be."""
    low, high = np.array([distribution.support for distribution in distributions]).clip(0, 1).T
    return np.maximum(low, 1 - (high.sum() - high)), np.minimum(high, 1 - (low.sum() - low))


def _running_sum(terms: Array) -> Array:
    return np.concatenate([np.zeros((*terms.shape[:-1], 1)), np.cumsum(terms, axis=-1)], axis=-1)
