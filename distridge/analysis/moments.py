"""The distribution of a model's output."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge.analysis.sampler import ActiveSampler, MixedSampler, normal_scores
from distridge.analysis.surrogate import Surrogate
from distridge.analysis.tails import Weighted, upper_tail
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.law import Law
from distridge.numerics.predictor import predicted
from distridge.numerics.space import InputSpace
from distridge.training.survey import named

SAMPLES = 2**16
# With fewer of the plain sample's points than this in a tail, that tail is sampled on its own.
RESOLVED = 1500
# The least and the most by which a value may miss a threshold and count as equal, in deviations of the output.
TIES = (1e-8, 1e-3)


class BeyondTheRunsError(DistridgeError):
    """The runs stand in for the inputs' distribution, and none reaches the tail that was asked about."""


@dataclass(frozen=True, eq=False)
class OutputDistribution:
    """Of a model's output with inputs from `sampler`, or for None at the runs.

    `is_strict` refuses a tail that the runs stand in for and do not reach.
    """

    model: Surrogate
    sampler: ActiveSampler | MixedSampler | None
    samples: int
    seed: int
    is_strict: bool

    @cached_property
    def active(self) -> tuple[Array, Array]:
        """Points (N, k) in the predictor's coordinates, and their probabilities."""
        if self.sampler is None:
            return self.model.extent.active, self.model.extent.weight / self.model.extent.weight.sum()
        blocks = normal_scores(self.samples, self.sampler.width, self.seed)
        active = np.concatenate([self.sampler.active(scores) for scores in blocks])
        return active, np.full(len(active), 1 / len(active))

    @cached_property
    def bulk(self) -> Weighted:
        return Weighted(predicted(self.model.profile, self.active[0]), self.active[1])

    def at_scores(self, scores: Array) -> Array:
        """The profile where the sampler takes these independent normal scores."""
        assert self.sampler
        return predicted(self.model.profile, self.sampler.active(scores))

    def mean(self) -> float:
        return float(self.bulk.weight @ self.bulk.values)

    def std(self) -> float:
        return float(np.sqrt(self.bulk.weight @ (self.bulk.values - self.mean()) ** 2))

    def quantile(self, probability: Any) -> Any:
        return each(lambda level: self.at_probability(level)[0], probabilities(probability))

    def exceedance(self, threshold: Any) -> Any:
        return each(lambda value: self.above(value)[0], thresholds(threshold))

    def at_probability(self, level: float) -> tuple[float, Weighted]:
        """A quantile, and the sample that gave it."""
        if (tail := min(level, 1 - level)) > 0 and self._is_unresolved(tail, 0.1):
            side = 1 if level > 0.5 else -1
            sample = self._tail(side, probability=tail)
            return side * sample.exceeded_with(tail), sample
        return self.bulk.quantile(level), self.bulk

    def above(self, threshold: float) -> tuple[float, Weighted]:
        """The probability of exceeding it, and the sample that gave that."""
        threshold += self._tie
        found = min(self.bulk.above(threshold), 1)
        # A probability near 1 is wanted for its complement.
        if not (np.isfinite(threshold) and self._is_unresolved(min(found, 1 - found) if self.sampler else found, 1)):
            return found, self.bulk
        side = 1 if found < 0.5 else -1
        sample = self._tail(side, threshold=side * threshold)
        beyond = sample.above(side * threshold)
        return beyond if side > 0 else 1 - beyond, sample

    @cached_property
    def _tie(self) -> float:
        inputs, held_out = self.model.inputs, self.model.held_out
        return float(tie(self.std(), held_out.rmse if held_out else 0)) if has_steps(inputs) else 0.0

    def _is_unresolved(self, tail: float, care: float) -> bool:
        if self.sampler is None:
            return self.is_strict and (tail < 0.5 * self.bulk.weight.min())
        return tail * len(self.bulk.values) < min(care * RESOLVED, 0.05 * len(self.bulk.values))

    def _tail(self, side: int, **target: float) -> Weighted:
        model, sampler = self.model, self.sampler
        if sampler is None:
            raise BeyondTheRunsError(
                f"The runs cannot give so far a tail of {model.output}: {named(model.inputs, ~model.inputs.declared)} "
                f"have no declared distribution, and the {len(self.bulk.values):,} runs that stand in for it do not "
                "reach there. Declare the inputs, add runs, or take the runs' own extreme with over='runs'."
            )
        return upper_tail(lambda scores: side * self.at_scores(scores), sampler.width, self.seed, **target)


def has_steps(inputs: InputSpace) -> bool:
    return not (inputs.continuous | inputs.fixed).all()


def tie(deviation: Any, rmse: Any) -> Array:
    """Discrete inputs can give a threshold exactly, which an all but exact model must not exceed by its error."""
    least, most = (share * deviation for share in TIES)
    margin = np.maximum(10 * rmse, least)
    return np.where(margin < most, margin, least)


def probabilities(probability: Any) -> Array:
    levels = real_array("probability", probability).astype(float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise DistridgeError(f"probability must lie between 0 and 1, such as 0.95, got {probability!r}.")
    return levels


def thresholds(threshold: Any) -> Array:
    values = real_array("threshold", threshold).astype(float)
    if np.isnan(values).any():
        raise DistridgeError(f"threshold must be a number in the output's units, got {threshold!r}.")
    return values


def each(answer: Callable[[float], Any], questions: Array, *shape: int) -> Any:
    """The answers, each of this shape, in the shape of the questions."""
    return np.reshape([answer(question) for question in questions.flat], (*questions.shape, *shape))[()]


def output_distribution(
    model: Surrogate, samples: int = SAMPLES, seed: int = 0, over: str = "inputs", extrapolate: bool = False
) -> OutputDistribution:
    inputs, extent = model.inputs, model.extent
    undeclared = undeclared_inputs(model)
    if model.is_over_runs(over):
        return OutputDistribution(model, None, samples, seed, False)
    if not inputs.declared.any() or (undeclared.any() and not len(extent.sample)):
        return OutputDistribution(model, None, samples, seed, not extrapolate)
    if not extrapolate:
        # Undeclared inputs keep whatever they do together in the runs.
        gaps = (gap for gap in model.gaps if inputs.declared[list(gap.columns)].any())
        model.require_cover("the distribution", gaps, "over='runs'")
    gaussian = np.array([bool(d and d.kind in ("normal", "lognormal")) for d in inputs.distributions])
    sampler = ActiveSampler.of(Law.of(inputs, extent), model.span * inputs.declared[:, None], gaussian=gaussian)
    if not undeclared.any():
        return OutputDistribution(model, sampler, samples, seed, False)
    offsets = extent.sample[:, undeclared] @ model.span[undeclared]
    # In the order of their effect, so that a small step in the score makes a small one in the output.
    effect = predicted(model.profile, sampler.active(np.zeros((1, sampler.width))) + offsets)
    order = np.argsort(effect.reshape(len(offsets), -1)[:, :1].sum(axis=1), kind="stable")
    mixed = MixedSampler(sampler, offsets[order], np.cumsum(extent.sample_weight[order]))
    return OutputDistribution(model, mixed, samples, seed, False)


def undeclared_inputs(model: Surrogate) -> Array:
    """Marks the inputs that vary, and whose distribution is known only from the runs."""
    return ~model.inputs.declared & (model.inputs.spread > 0)
