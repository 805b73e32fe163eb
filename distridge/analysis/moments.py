"""The distribution of a model's output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.marginals import ActiveSampler, Marginals, normal_scores
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.surrogate import TILE_VALUES, Surrogate

SAMPLES = 2**16


@dataclass(frozen=True, eq=False)
class OutputDistribution:
    """A weighted sample of a model's output: at the runs if `from_runs`, else under the declared distributions."""

    values: Array
    weight: Array
    from_runs: bool

    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weight))

    def std(self) -> float:
        return float(np.sqrt(np.average((self.values - self.mean()) ** 2, weights=self.weight)))

    def quantile(self, probability: Any) -> Any:
        levels = real_array("probability", probability)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise DistridgeError(f"probability must lie between 0 and 1, such as 0.95, got {probability!r}.")
        return np.quantile(self.values, levels.astype(float), weights=self.weight, method="inverted_cdf")[()]

    def exceedance(self, threshold: Any) -> Any:
        thresholds = real_array("threshold", threshold)
        if np.isnan(thresholds).any():
            raise DistridgeError(f"threshold must be a number in the output's units, got {threshold!r}.")
        order = np.argsort(self.values)
        above = np.append(np.cumsum(self.weight[order][::-1])[::-1], 0)
        return above[np.searchsorted(self.values[order], thresholds, side="right")] / above[0]


def output_distribution(model: Surrogate, samples: int = SAMPLES, seed: int = 0) -> OutputDistribution:
    active, weight = active_sample(model, samples, seed)
    return OutputDistribution(in_tiles(model.profile.value, active, model.profile.width), weight, relies_on_runs(model))


def relies_on_runs(model: Surrogate) -> bool:
    """Whether an input varies whose distribution is known only from the runs."""
    return bool((~model.inputs.declared & (model.inputs.spread > 0)).any())


def active_sample(model: Surrogate, samples: int, seed: int) -> tuple[Array, Array]:
    """Active variables (N, dim) and their weights, distributed as the inputs make them."""
    if relies_on_runs(model):
        return model.coverage.active, model.coverage.weight
    sampler = ActiveSampler.of(Marginals.of(model.inputs, model.coverage), model.directions)
    active = np.concatenate([sampler.draw(scores)[0] for scores in normal_scores(samples, sampler.width, seed)])
    return active, np.ones(len(active))


def in_tiles(function: Callable[[Array], Array], active: Array, width: int) -> Array:
    """A method of a profile of this width at many points, in bounded memory."""
    height = max(64, TILE_VALUES // width)
    return np.concatenate([function(active[top : top + height]) for top in range(0, len(active), height)])
