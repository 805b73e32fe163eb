"""Events whose probabilities are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, special, stats

import distridge as dr
from benchmarks import limit_states as states
from distridge.numerics.arrays import Array


@dataclass(frozen=True)
class Event:
    """`function` takes complex numbers if the event is run with a `gradient`."""

    function: Callable[[Array], Any]
    inputs: Any
    probability: float
    budget: int
    gradient: bool = False

    def __call__(self, x: Array) -> Any:
        value = float(self.function(x))
        return (value, self.function(x[:, None] + 1e-30j * np.eye(len(x))).imag / 1e-30) if self.gradient else value


def named(*distributions: Any) -> dict[str, Any]:
    return {f"x{number}": each for number, each in enumerate(distributions, 1)}


def normal(count: int) -> dict[str, Any]:
    return named(*[dr.Normal(0, 1)] * count)


def beyond(level: Callable[[float], float], distribution: Any) -> float:
    """The probability that a standard normal variable is above a level that depends on another variable."""
    return integrate.quad(lambda v: special.ndtr(-level(v)) * distribution.pdf(v), *distribution.interval(1 - 1e-14))[0]


OSCILLATOR = named(*map(dr.Normal, (1, 1, 0.1, 0.5, 0.6, 1), (0.05, 0.1, 0.01, 0.05, 0.1, 0.2)))
MIXED = dr.Inputs(
    normal(2) | {"count": dr.Integer(0, 4), "material": dr.Categorical(["steel", "wood", "stone"])},
    correlation={("x1", "x2"): 0.4},
)
MIXED_LEVELS = 6.5 + np.array([[0.0], [-1.0], [0.7]]) - 0.3 * np.arange(5)
SERIES = 1 - special.ndtr([3.5, 3.6, 3.4]).prod()
BOWL = beyond(lambda v: 5.5 - 0.03 * v, stats.chi2(49))
SADDLE = beyond(lambda v: 3 + 0.08 * v, stats.chi2(8))

# The first three are by quadrature, and the oscillator's is by importance sampling, to 0.1%.
EVENTS = {
    "four_branches": Event(states.four_branches, normal(2), 0.004457, 100),
    "curved_edge": Event(states.curved_edge, normal(100), 2.256e-5, 700),
    "curved_edge with gradients": Event(states.curved_edge, normal(100), 2.256e-5, 150, gradient=True),
    "series": Event(states.series, normal(30), SERIES, 300),
    "series with gradients": Event(states.series, normal(30), SERIES, 100, gradient=True),
    "parallel": Event(states.parallel, normal(8), special.ndtr(-2.2) ** 2, 120),
    "two_sides": Event(states.two_sides, normal(40), 2 * special.ndtr(-4), 200),
    "bowl": Event(states.bowl, normal(50), BOWL, 250),
    "bowl with gradients": Event(states.bowl, normal(50), BOWL, 100, gradient=True),
    "saddle": Event(states.saddle, normal(25), SADDLE, 250),
    "product": Event(states.product, named(*[dr.LogNormal(0, 0.5)] * 300), special.ndtr(-3.5), 250),
    "total_load": Event(states.total_load, named(*[stats.expon()] * 20), stats.gamma(20).sf(40), 120),
    "oscillator": Event(states.oscillator, OSCILLATOR, 9.124e-6, 100),
    "mixed": Event(states.mixed, MIXED, special.ndtr(-MIXED_LEVELS / 2.8**0.5).mean(), 60),
    "corner": Event(states.corner, named(*[dr.Uniform(0, 1)] * 5), 0.6**5 / 120, 50),
    "waves": Event(states.waves, normal(2), beyond(lambda v: 3.3 + 0.7 * np.sin(2.5 * v), stats.norm()), 60),
}
