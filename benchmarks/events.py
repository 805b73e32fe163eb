"""Events whose probabilities are known. Each function takes a row or the columns of x, and its event is f < 0."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, special, stats

import distridge as dr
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


def along(x: Array, count: int, seed: int) -> Array:
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(len(x), count)))[0].T @ x


def beyond(level: Callable[[float], float], distribution: Any) -> float:
    """The probability that a standard normal variable is above a level that depends on another variable."""
    return integrate.quad(lambda v: special.ndtr(-level(v)) * distribution.pdf(v), *distribution.interval(1 - 1e-14))[0]


def four_branches(x: Array) -> Array:
    across, down = x[0] - x[1], (x[0] + x[1]) / 2**0.5
    bent = 3 + 0.1 * across**2
    return np.min([bent - down, bent + down, 6 / 2**0.5 + across, 6 / 2**0.5 - across], axis=0)


def curved_edge(x: Array) -> Array:
    y = along(x, 2, 4)
    return 4 - y[0] - 0.2 * np.sin(2 * y[0]) + np.log(np.cosh(1.5 * y[1]))


def series(x: Array) -> Array:
    """Three members. The last is so stiff that it is seldom the weakest among usual inputs."""
    y = along(x, 3, 1)
    return np.min([3.5 - y[0], 3.6 - y[1], 2 * (3.4 - y[2])], axis=0)


def parallel(x: Array) -> Array:
    return np.max(2.2 - along(x, 2, 2), axis=0)


def two_sides(x: Array) -> Array:
    return 16 - along(x, 1, 3)[0] ** 2


def bowl(x: Array) -> Array:
    """Curved in every direction."""
    y = along(x, 1, 5)[0]
    return 5.5 - y - 0.03 * (np.sum(x**2, axis=0) - y**2)


def saddle(x: Array) -> Array:
    """Curved in eight directions that are not inputs."""
    y = along(x, 9, 6)
    return 3 - y[0] + 0.08 * np.sum(y[1:] ** 2, axis=0)


WEIGHTS = np.random.default_rng(0).permutation(1 / np.arange(1, 301))


def product(x: Array) -> Array:
    """Of 300 lognormal factors, of which few matter. It is very skewed."""
    return np.exp(3.5 * 0.5 * np.linalg.norm(WEIGHTS)) - np.exp(WEIGHTS @ np.log(x))


def total_load(x: Array) -> Array:
    """Of 20 exponential loads."""
    return 40 - np.sum(x, axis=0)


def oscillator(x: Array) -> Array:
    """An undamped oscillator under a rectangular pulse (Bucher and Bourgund, 1990)."""
    mass, first, second, limit, force, duration = x
    stiffness = first + second
    return 3 * limit - np.abs(2 * force / stiffness * np.sin(np.sqrt(stiffness / mass) * duration / 2))


def mixed(x: Array) -> Array:
    """Two correlated loads, a count and a material."""
    return 6.5 + np.array([0.0, -1.0, 0.7])[x[3].astype(int)] - 0.3 * x[2] - x[0] - x[1]


def corner(x: Array) -> Array:
    return 4.4 - np.sum(x, axis=0)


def waves(x: Array) -> Array:
    return 3.3 + 0.7 * np.sin(2.5 * x[0]) - x[1]


OSCILLATOR = named(*map(dr.Normal, (1, 1, 0.1, 0.5, 0.6, 1), (0.05, 0.1, 0.01, 0.05, 0.1, 0.2)))
MIXED = dr.Inputs(
    normal(2) | {"count": dr.Integer(0, 4), "material": dr.Categorical(["steel", "wood", "stone"])},
    correlation={("x1", "x2"): 0.4},
)
MIXED_LEVELS = 6.5 + np.array([[0.0], [-1.0], [0.7]]) - 0.3 * np.arange(5)
SERIES = 1 - special.ndtr([3.5, 3.6, 3.4]).prod()
BOWL = beyond(lambda v: 5.5 - 0.03 * v, stats.chi2(49))
SADDLE = beyond(lambda v: 3 + 0.08 * v, stats.chi2(8))

# The first three are by quadrature, and the oscillator's is from 2·10⁸ draws.
EVENTS = {
    "four_branches": Event(four_branches, normal(2), 0.004457, 100),
    "curved_edge": Event(curved_edge, normal(100), 2.256e-5, 700),
    "curved_edge with gradients": Event(curved_edge, normal(100), 2.256e-5, 150, gradient=True),
    "series": Event(series, normal(30), SERIES, 300),
    "series with gradients": Event(series, normal(30), SERIES, 100, gradient=True),
    "parallel": Event(parallel, normal(8), special.ndtr(-2.2) ** 2, 120),
    "two_sides": Event(two_sides, normal(40), 2 * special.ndtr(-4), 200),
    "bowl": Event(bowl, normal(50), BOWL, 250),
    "bowl with gradients": Event(bowl, normal(50), BOWL, 100, gradient=True),
    "saddle": Event(saddle, normal(25), SADDLE, 250),
    "product": Event(product, named(*[dr.LogNormal(0, 0.5)] * 300), special.ndtr(-3.5), 250),
    "total_load": Event(total_load, named(*[stats.expon()] * 20), stats.gamma(20).sf(40), 120),
    "oscillator": Event(oscillator, OSCILLATOR, 9.1e-6, 100),
    "mixed": Event(mixed, MIXED, special.ndtr(-MIXED_LEVELS / 2.8**0.5).mean(), 60),
    "corner": Event(corner, named(*[dr.Uniform(0, 1)] * 5), 0.6**5 / 120, 50),
    "waves": Event(waves, normal(2), beyond(lambda v: 3.3 + 0.7 * np.sin(2.5 * v), stats.norm()), 60),
}
