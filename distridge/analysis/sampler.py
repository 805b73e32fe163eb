"""Draws of the coordinates in which a predictor works, each a function of independent normal scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array
from distridge.numerics.marginals import MAX_LEADING, Marginals

MAX_SAMPLES = 2**24
BLOCK_ROWS = 2**12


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
    def of(cls, marginals: Marginals, directions: Array, gaussian: Array | None = None) -> Self:
        """The inputs that `gaussian` marks are among the others too, where that saves scores, as it is exact."""
        mean, deviation = marginals.moments
        reach, dim = deviation[:, None] * directions, directions.shape[1]
        # Rounded, so that a change of units cannot reorder equal inputs.
        sizes = np.linalg.norm(reach, axis=1).round(9)
        if gaussian is not None and np.count_nonzero(gaussian) > dim:
            sizes[gaussian] = 0
        order = np.argsort(-sizes, kind="stable")
        leading, rest = np.split(order, [min(max(MAX_LEADING, dim), np.count_nonzero(sizes))])
        values, vectors = np.linalg.eigh(reach[rest].T @ reach[rest])
        root = (vectors * np.sqrt(values.clip(0)) @ vectors.T)[: dim if values.max() > 1e-18 else 0]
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

    def draw(self, scores: Array) -> tuple[Array, Array]:
        active, z = self.declared.draw(scores[:, 1:])
        run = np.searchsorted(self.cumulative_weight[:-1], special.ndtr(scores[:, 0]) * self.cumulative_weight[-1])
        return active + self.offsets[run], z


def normal_scores(samples: int, width: int, seed: int) -> Iterator[Array]:
    """Blocks of scrambled Sobol points as normal scores. `samples` is rounded up to a power of two."""
    from scipy.stats import qmc

    if check_count("samples", samples, 2) > MAX_SAMPLES:
        raise DistridgeError(f"samples must be at most {MAX_SAMPLES:,}, got {samples:,}.")
    total = 1 << int(samples - 1).bit_length()
    sequence = qmc.Sobol(width, rng=check_count("seed", seed, 0))
    for _ in range(0, total, BLOCK_ROWS):
        # The points are multiples of 2⁻³⁰, and 0 has no finite score.
        yield special.ndtri(sequence.random(min(total, BLOCK_ROWS)) + 2.0**-31)
