"""The event's probability and its interval, from the surrogate's posterior and the importance-sampled runs."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from distridge.adaptive.reliability.forecasts import Sampled
from distridge.adaptive.reliability.limit_state import LimitState
from distridge.adaptive.reliability.pool import Pool
from distridge.numerics.symmetric import eigenpairs

LEVEL, DEVIATIONS = 0.95, 1.96
EDGE_POINTS, DRAWS = 600, 400
# Estimates that differ by more standard errors than the first begin to count against the surrogate. At the second
# they contradict it.
SUSPECT, CONTRADICTED = 1.5, 3.0
# Fewer importance-sampled runs confirm nothing.
MIN_SAMPLED = 7
# In deviations: the bias that a process of the wrong form may have, however many runs it has seen.
COMMON = 0.3
TINY = 1e-300


class Estimate(NamedTuple):
    """A probability, and the ends of its 95% interval."""

    probability: float
    low: float
    high: float

    @classmethod
    def around(cls, probability: float, below: float, above: float) -> Self:
        """With these standard errors of the log odds."""
        ends = special.expit(_odds(probability) + DEVIATIONS * np.array([-below, above]))
        return cls(probability, min(float(ends[0]), probability), max(float(ends[1]), probability))

    @property
    def errors(self) -> tuple[float, float]:
        """As `around` takes them."""
        middle = _odds(self.probability)
        return (middle - _odds(self.low)) / DEVIATIONS, (_odds(self.high) - middle) / DEVIATIONS


def _odds(probability: float) -> float:
    return float(special.logit(np.clip(probability, TINY, 1 - 1e-16)))


def of_surrogate(state: LimitState, pool: Pool, tested: int, generator: np.random.Generator) -> Estimate:
    """Over functions drawn from the posterior. `tested` runs have shown how far off the surrogate is on the edge."""
    doubt = pool.doubt()
    rows = pool.drawn(doubt, EDGE_POINTS, generator)
    values, vectors = eigenpairs(state.covariance(pool.z[rows], pool.z[rows]))
    changes = generator.standard_normal((DRAWS // 2, len(rows))) @ (vectors * np.sqrt(values)).T
    blur = np.sqrt(np.maximum(pool.spread[rows] ** 2 - pool.deviation[rows] ** 2, TINY))
    chances = special.ndtr((pool.margin[rows] + np.vstack([changes, -changes])) / blur)
    drawn = (chances - chances.mean(axis=0)) @ (1 / doubt[rows]) / len(rows) + pool.probability
    # No draw can take away what is surely inside the event.
    surely = pool.mass @ special.ndtr((pool.margin - 3 * pool.deviation) / pool.spread)
    middle, low, high = np.quantile(drawn.clip(surely, 1), [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    # The posterior lets errors along the edge cancel. That they have no common part is known only as well as a mean is.
    shifted = pool.mass @ special.ndtr(pool.margin / pool.spread + np.sqrt(1 / (tested + 1) + COMMON**2))
    common = np.hypot(_odds(shifted) - _odds(pool.probability), pool.error)
    return Estimate.around(middle, *np.hypot(Estimate(middle, low, high).errors, common))


def of_sampled(sampled: Sampled) -> Estimate:
    ends = sampled.probability + DEVIATIONS * sampled.error * np.array([0, -1, 1])
    return Estimate(*ends.clip(0, 1).tolist())


def disagreement(surrogate: Estimate, sampled: Sampled) -> float:
    """In standard errors of their difference."""
    end = surrogate.high if sampled.probability > surrogate.probability else surrogate.low
    error = np.hypot((end - surrogate.probability) / DEVIATIONS, sampled.error) + TINY
    return float(abs(sampled.probability - surrogate.probability) / error)


def combined(surrogate: Estimate, sampled: Sampled | None) -> Estimate:
    """Each counts by its precision. The interval is as wide as that of the sampled runs, which alone are unbiased."""
    if sampled is None or sampled.runs < MIN_SAMPLED:
        return surrogate
    probability = surrogate.probability
    gap, unit = sampled.probability - probability, probability * (1 - probability) + TINY
    bias = np.sqrt(max(gap**2 - (SUSPECT * sampled.error) ** 2, 0))
    own = np.hypot(np.mean(surrogate.errors) * unit, bias)
    probability = float(np.clip(probability + gap * own**2 / (own**2 + sampled.error**2), probability / 10, 1))
    error = sampled.error / (probability * (1 - probability) + TINY)
    return Estimate.around(probability, error, error)
