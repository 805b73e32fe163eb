"""Intervals on the moments, quantiles and probabilities of a model's output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distridge.analysis.error_bars import ErrorBars
from distridge.analysis.moments import OutputDistribution, each, probabilities, thresholds
from distridge.analysis.sampler import MIN_BLOCKS, MixedSampler
from distridge.analysis.tails import Weighted
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import in_tiles

# The model's uncertainty is dear, and is averaged over this many points.
PROBES = 256
NEAR_RUNS = 12
# The error is at least the usual one this many deviations from the mean, and grows in proportion.
FAR, MAX_DEVIATIONS = 1.5, 10


@dataclass(frozen=True, eq=False)
class DistributionIntervals:
    """Each method gives (low, high) for the method of `spread` that has its name."""

    spread: OutputDistribution
    bars: ErrorBars

    @classmethod
    def of(cls, spread: OutputDistribution, level: float) -> Self:
        from_runs = float(spread.sampler is None)
        if isinstance(spread.sampler, MixedSampler):
            # By what drawing the undeclared inputs anew does to the output.
            scores = np.random.default_rng(spread.seed).standard_normal((4 * PROBES, spread.sampler.width))
            redrawn = np.column_stack([scores[::-1, 0], scores[:, 1:]])
            one, other = map(spread.at_scores, (scores, redrawn))
            from_runs = min(float(np.mean((one - other) ** 2)) / (2 * spread.std() ** 2 or 1), 1)
        return cls(spread, ErrorBars.of(spread.model, level, from_runs))

    def mean(self) -> tuple[float, float]:
        spread = self.spread
        return _ends(self.bars.mean(spread.mean(), spread.std(), self._sampling(spread.bulk.values)))

    def std(self) -> tuple[float, float]:
        std, bulk = self.spread.std(), self.spread.bulk
        squares = ((bulk.values - self.spread.mean()) / (std or 1)) ** 2
        return _ends(self.bars.std(std, bulk.weight @ squares**2, self._sampling(squares) * std / 2))

    def quantile(self, probability: Any) -> tuple[Any, Any]:
        if np.isin(levels := probabilities(probability), (0, 1)).any():
            raise DistridgeError(
                f"probability must lie strictly between 0 and 1 for an interval, got {probability!r}. "
                "minimize and maximize give the extremes."
            )
        return _ends(each(self._quantile, levels, 2))

    def exceedance(self, threshold: Any) -> tuple[Any, Any]:
        return _ends(each(self._exceedance, thresholds(threshold), 2))

    def _quantile(self, level: float) -> Array:
        value, sample = self.spread.at_probability(level)
        levels = self.bars.probability(level, self._probability_error(value, level, sample))
        if self.spread.sampler is None:
            # The runs may well all lie on one side of the quantile, and then do not bound it on the other.
            is_open = np.array([1 - level, level]) ** self.bars.runs > (1 - self.bars.level) / 2
            sampled = np.where(is_open, np.inf, [sample.quantile(end) for end in levels])
        elif sample is self.spread.bulk or self.bars.from_runs:
            sampled = np.array([self.spread.at_probability(end)[0] for end in levels])
        else:
            side, tails = (1, 1 - levels) if level > 0.5 else (-1, levels)
            sampled = side * np.array([sample.exceeded_with(tail) for tail in tails])
        return _combined(value, sampled, self._around(value, level, sample))

    def _exceedance(self, threshold: float) -> Array:
        chance, sample = self.spread.above(threshold)
        if not np.isfinite(threshold):
            return np.full(2, chance)
        # The simulator reaches the threshold where the model gives one of these values.
        reached = 2 * threshold - self._around(threshold, 1 - chance, sample)
        modelled = [self.spread.above(v)[0] if self.spread.sampler else sample.above(v) for v in reached]
        sampled = self.bars.probability(chance, self._probability_error(threshold, chance, sample))
        return _combined(chance, sampled, np.array(modelled)).clip(0, 1)

    def _sampling(self, values: Array) -> float:
        """The standard error of the mean of a figure at each quasi-random point."""
        if self.spread.sampler is None:
            return 0.0
        return float(values.reshape(MIN_BLOCKS, -1).mean(axis=1).std(ddof=1) / MIN_BLOCKS**0.5)

    def _probability_error(self, value: float, probability: float, sample: Weighted) -> float:
        if sample is not self.spread.bulk:
            return sample.error * min(probability, 1 - probability)
        return max(self._sampling(sample.values > value), bool(self.spread.sampler) / len(sample.values))

    def _around(self, value: float, level: float, sample: Weighted) -> Array:
        return self.bars.quantile(value, level, self.spread.mean(), self.spread.std(), self._error_at(value, sample))

    def _error_at(self, value: float, sample: Weighted) -> float:
        """The model's error where it gives this value: by its own uncertainty, or by the held-out runs near there."""
        spread, held_out = self.spread, self.spread.model.validation()
        near = np.argsort(np.abs(held_out.predicted - value))[: max(NEAR_RUNS, len(held_out.actual) // 20)]
        seen = np.average((held_out.actual - held_out.predicted)[near] ** 2, weights=held_out.weight[near]) ** 0.5
        # Few runs lie far out, and a model that knows no uncertainty of its own errs there as a wrong slope would.
        deviations = min(abs(value - spread.mean()) / (spread.std() or np.inf), MAX_DEVIATIONS)
        seen = max(seen, held_out.rmse * deviations / FAR)
        if spread.sampler is None:
            return max(float(seen), held_out.rmse)
        if sample.typical is None:
            points = spread.active[0][np.argsort(np.abs(spread.bulk.values - value))[:PROBES]]
        else:
            points = spread.sampler.active(sample.typical[:PROBES])
        return max(float(seen), held_out.rmse * self._uncertainty(points) / self._usual_uncertainty)

    def _uncertainty(self, active: Array) -> float:
        profile = self.spread.model.profile
        return float(np.sqrt(np.mean(in_tiles(profile.uncertainty, active, profile.width) ** 2)))

    @cached_property
    def _usual_uncertainty(self) -> float:
        return self._uncertainty(self.spread.active[0][: 4 * PROBES])


def _combined(value: float, one: Array, other: Array) -> Array:
    """Two intervals about the value, for independent errors."""
    return value + np.hypot(one - value, other - value) * [-1, 1]


def _ends(interval: Array) -> tuple[Any, Any]:
    low, high = np.moveaxis(interval, -1, 0)
    return (low, high) if low.ndim else (float(low), float(high))
