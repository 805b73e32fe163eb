"""Draws of the coordinates in which a predictor works, each a function of independent normal scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array
from distridge.numerics.law import Law
from distridge.numerics.marginals import MAX_LEADING

MAX_SAMPLES = 2**24
BLOCK_ROWS, BLOCK_VALUES = 2**12, 2**22
# The spread of a figure over this many blocks of the points tells its sampling error.
MIN_BLOCKS = 8


@dataclass(frozen=True, eq=False)
class Draw:
    """Rows of scores, the sampler's variables that they give, and the coordinates of those."""

    scores: Array
    variables: Array
    active: Array

    def __getitem__(self, rows: slice) -> "Draw":
        return Draw(self.scores[rows], self.variables[rows], self.active[rows])


@dataclass(frozen=True, eq=False)
class ActiveSampler:
    """Draws active variables at a cost that does not grow with the number of inputs.

    The `leading` inputs are drawn one by one, by their `law`. The others add a Gaussian with their sum's mean and
    covariance. Its standard normal `variables` come first and those inputs follow, each with a row of `loadings`.
    """

    leading: Array
    law: Law
    loadings: Array
    rest_mean: Array

    @classmethod
    def of(cls, law: Law, directions: Array, needed: Array | None = None, gaussian: Array | None = None) -> Self:
        """The `needed` columns lead, as do dependent inputs and those with a direction of their own.

        The inputs that `gaussian` marks are among the others, where that saves scores, as it is exact.
        """
        mean, deviation = law.marginals.moments
        reach, dim = deviation[:, None] * directions, directions.shape[1]
        # Rounded, so that a change of units cannot reorder equal inputs.
        sizes = np.linalg.norm(reach, axis=1).round(9)
        is_needed = (law.block_of >= 0) | (law.marginals.is_discrete & (np.abs(directions) > 0.99).any(axis=1))
        is_needed[[] if needed is None else needed] = True
        if gaussian is not None and np.count_nonzero(gaussian & ~is_needed) > dim:
            sizes[gaussian & ~is_needed] = 0
        order = np.argsort(-sizes, kind="stable")
        leads = is_needed[order] | (np.arange(len(order)) < min(max(MAX_LEADING, dim), np.count_nonzero(sizes)))
        leading, rest = order[leads], order[~leads]
        values, vectors = np.linalg.eigh(reach[rest].T @ reach[rest])
        root = (vectors * np.sqrt(values.clip(0)) @ vectors.T)[: dim if values.max() > 1e-18 else 0]
        return cls(leading, law[leading], np.vstack([root, directions[leading]]), mean[rest] @ directions[rest])

    @property
    def width(self) -> int:
        """How many scores one draw takes."""
        return len(self.loadings)

    @property
    def _first(self) -> int:
        return self.width - len(self.leading)

    def places(self, columns: Array) -> Array:
        """Of these leading inputs among the variables."""
        return self._first + np.flatnonzero(np.isin(self.leading, columns))

    def joins(self, groups: Sequence[Array]) -> bool:
        """Whether the variables at some of these places depend on others."""
        return self.law.joins([places - self._first for places in groups])

    def draw(self, scores: Array) -> Draw:
        variables = self.law.at(scores[:, self._first :])
        if self._first:
            variables = np.hstack([scores[:, : self._first], variables])
        return Draw(scores, variables, variables @ self.loadings + self.rest_mean)

    def active(self, scores: Array) -> Array:
        return self.draw(scores).active

    def redrawn(self, draw: Draw, other: Draw, places: Array) -> Array:
        """The coordinates of `draw`, with the variables at `places` drawn anew given the rest, by `other`'s chance."""
        new, positions = other.variables[:, places], np.full(self.width, -1)
        positions[places] = np.arange(len(places))
        for block in self.law.blocks:
            own = self._first + block.columns
            if (kept := positions[own] < 0).any() and not kept.all():
                given = block.given(draw.scores[:, own], draw.variables[:, own], kept, other.scores[:, own])
                new[:, positions[own][~kept]] = given[:, ~kept]
        return draw.active + np.dot(new - draw.variables[:, places], self.loadings[places])


@dataclass(frozen=True, eq=False)
class MixedSampler:
    """Declared inputs from their distributions. The first score picks a run, whose undeclared inputs add one of the
    `offsets`, so that those keep their levels and their correlations.
    """

    declared: ActiveSampler
    offsets: Array
    cumulative_weight: Array

    @property
    def width(self) -> int:
        return 1 + self.declared.width

    def active(self, scores: Array) -> Array:
        run = np.searchsorted(self.cumulative_weight[:-1], special.ndtr(scores[:, 0]) * self.cumulative_weight[-1])
        return self.declared.active(scores[:, 1:]) + self.offsets[run]


def normal_scores(samples: int, width: int, seed: int) -> Iterator[Array]:
    """Equal blocks of scrambled Sobol points as normal scores. `samples` is rounded up to a power of two."""
    from scipy.stats import qmc

    if check_count("samples", samples, 2) > MAX_SAMPLES:
        raise DistridgeError(f"samples must be at most {MAX_SAMPLES:,}, got {samples:,}.")
    if width > qmc.Sobol.MAXDIM:
        raise DistridgeError(f"At most {qmc.Sobol.MAXDIM // 2:,} inputs can be drawn one by one. Put fewer in groups=.")
    total = max(1 << int(samples - 1).bit_length(), 2 * MIN_BLOCKS)
    height = min(total // MIN_BLOCKS, BLOCK_ROWS, 1 << (BLOCK_VALUES // max(width, 1)).bit_length())
    sequence = qmc.Sobol(width, rng=check_count("seed", seed, 0))
    for _ in range(0, total, height):
        # The points are multiples of 2⁻³⁰, and 0 has no finite score.
        yield special.ndtri(sequence.random(height) + 2.0**-31)
