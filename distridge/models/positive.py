"""A floor for an output that is positive."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Projected, Wrapper, predicted
from distridge.numerics.space import InputSpace
from distridge.numerics.state import stored

PROBED_RUNS = 16
# A value this share of the output's deviation below 0 may be a warp's shift that is slightly off.
SLACK = 0.05
# The floor begins at this share of the least value, so that it leaves the lower tail of a logarithm alone.
KNEE = 0.02
STRETCHES = (1.0, 1.3, 1.7, 2.2, 3.0)


@stored("positive", 1, "inner knee")
@dataclass(frozen=True, eq=False)
class Positive(Wrapper):
    """`inner` down to `knee`, below which it bends smoothly toward 0."""

    knee: float

    def floored(self, value: Array) -> Array:
        return np.where(value < self.knee, self.knee**2 / (2 * self.knee - np.minimum(value, self.knee)), value)[()]

    def features(self, x: Array) -> Array:
        return x

    def pullback(self, x: Array, gradient: Array) -> Array:
        return gradient * np.minimum(self.predict(x) / self.knee, 1)[..., None] ** 2

    def predict(self, x: Array) -> Array:
        return self.floored(self.inner.predict(x))


def kept_positive(
    predictor: Projected,
    inputs: InputSpace,
    runs: Array,
    least: float,
    deviation: float,
    reach: Callable[[Array, Array, float], Array],
) -> Projected:
    """For an output whose `least` value in the normalised `runs` is above 0.

    That does not prove it positive: a safety margin is above 0 in every run, and the study is about where it is not.
    So there is no floor if, further out than the lowest runs, the model is sure of a value below 0.
    """
    lowest, centre = runs[np.argsort(predicted(predictor, runs))[:PROBED_RUNS]], runs.mean(axis=0)
    probes = np.concatenate([centre + stretch * (lowest - centre) for stretch in STRETCHES])
    probes = probes.clip(
        *np.where(inputs.declared, inputs.normalize(np.array([inputs.low, inputs.high])), [[-np.inf], [np.inf]])
    )
    highest = predicted(predictor, probes) + reach(probes, predictor.uncertainty(probes), 0.99)
    if highest.min() < -SLACK * deviation:
        return predictor
    return Projected(Positive(predictor.inner, KNEE * least), predictor.directions)
