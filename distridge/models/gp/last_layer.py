"""A process on more rows than can be conditioned on: a sum over kernel centres, whose weights all the rows decide.

This is the subset-of-regressors approximation. With every row a centre, it is the process itself.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distridge.models.gp.kernels import Kernel, Sites
from distridge.models.gp.likelihood import CONSTANT
from distridge.models.gp.posterior import GaussianProcess, cross_covariance, factored_covariance
from distridge.models.warps import Warp, warped_rows, with_warps
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, in_tiles
from distridge.numerics.symmetric import solve_lower
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData
from distridge.training.groups import condensed
from distridge.training.sampling import subsample

MAX_CENTRES, MIN_CENTRES = 3200, 1200
# Multiplications for the pass, rows · centres², past which there are fewer centres.
WORK = 1e12
TILE_ROWS = 2048
JITTER = 1e-11
# The noise variance was learnt on a few rows, and has to absorb what the centres cannot fit. These multiples are tried.
NOISE_FACTORS = 10.0 ** np.arange(-3, 7)


@dataclass(frozen=True, eq=False)
class CentreSums:
    """Σ w·[φ, f]·[φ, f]ᵀ, where φ holds a row's covariance with each centre in a basis that the
    `factor` of the centres' own covariance makes white. That keeps the normal equations well conditioned.
    """

    kernels: tuple[Kernel, ...]
    centres: Array
    factor: Array
    inputs: Warp | None
    output: Warp | None
    needs_gradients = False

    def features(self, rows: Rows) -> tuple[Array, Array]:
        """φ (centres, N), and the warped values."""
        rows, sites = warped_rows(replace(rows, grad=None), self.inputs, self.output), Sites.of_values(self.centres)
        cross = in_tiles(partial(cross_covariance, self.kernels, CONSTANT, sites), rows.x, len(self.centres))
        return solve_lower(self.factor, cross.T), rows.f

    def summarise(self, rows: Rows) -> Array:
        total = np.zeros((len(self.centres) + 1,) * 2)
        for top in range(0, len(rows), TILE_ROWS):
            tile = rows[top : top + TILE_ROWS]
            both = np.vstack(self.features(tile)) * np.sqrt(tile.weights)
            total += both @ both.T
        return total

    def merge(self, first: Array, second: Array) -> Array:
        return first + second


def on_all_rows(data: TrainingData, kernels: tuple[Kernel, ...], values: dict[str, Any]) -> tuple[Predictor, Array]:
    """The predictor, and what it would predict at each row of `data.sample` without that row. One pass."""
    inputs, output, rows = (
        values.get("inputs"),
        values.get("output"),
        condensed(subsample(data.pilot, 4 * MAX_CENTRES, data.seed + 1)),
    )
    # Rare rows are centres first. Those of the sample are last, so that they test the fit as new runs would.
    rows = rows[np.argsort(np.isin(rows.numbers, data.sample.numbers), kind="stable")]
    if data.rare:
        rows = Rows.join(
            [Rows(each.x, each.f) for each in (data.rare, rows[~np.isin(rows.numbers, data.rare.numbers)])]
        )
    count = int(np.clip(np.sqrt(WORK / data.count), MIN_CENTRES, MAX_CENTRES))
    centres = warped_rows(rows[:count], inputs, None).x
    sites, prior = Sites.of_values(centres), CONSTANT + sum(np.mean(kernel.variance(centres)) for kernel in kernels)
    factor = factored_covariance(kernels, CONSTANT, sites, np.full(len(centres), JITTER * prior))
    sums = CentreSums(kernels, centres, factor, inputs, output)
    unit = data.weight / data.count
    total = data.reduce(sums) / unit
    strengths, basis = np.linalg.eigh(total[:-1, :-1])
    projection, strengths = total[-1, :-1] @ basis, np.maximum(strengths, 0)

    # Leaving out a row of the sample takes its leverage, which in this basis is cheap for any noise.
    sample = data.sample
    features, f = sums.features(sample)
    features = features.T @ basis
    gains = 1 / (strengths[:, None] + np.maximum(values["noise"][0] * NOISE_FACTORS, 1e-15 * strengths[-1]))
    leverage = np.minimum((features**2 @ gains) * (sample.weights / sample.weights.mean())[:, None], 1 - 1e-6)
    residuals = (f[:, None] - features @ (projection[:, None] * gains)) / (1 - leverage)
    best = int(np.argmin(sample.weights @ residuals**2))
    weights = solve_lower(sums.factor, basis @ (projection * gains[:, best]), transposed=True)
    noise = np.full(len(centres), max(values["noise"][0], JITTER * prior))
    process = GaussianProcess(kernels, CONSTANT, *sites, noise, weights, 1.0)
    left_out = f - residuals[:, best]
    if output is not None:
        left_out = output.inverse(left_out[:, None])[0][:, 0]
    return with_warps(process, inputs, output), left_out
