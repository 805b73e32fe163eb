"""The global minimum of a ridge function over the cube [−1, 1]ᵐ, under constraints on other ridge functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from distridge.analysis.newton import newton
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import in_tiles

# Sequential quadratic programming costs m³ a step. With more inputs, an augmented Lagrangian costs m.
MAX_DENSE_INPUTS = 100
# Constraints are tightened by this share of their output's deviation, so that rounding does not break them.
MARGIN = 1e-6
POOL = 4096
# Where a profile is a sum of this many terms, every start takes a few steps, and only the best of them go on.
COSTLY_WIDTH, FEW_STEPS, FINALISTS = 1500, 12, 3


class Profile(Protocol):
    """What a search needs of a predictor."""

    @property
    def width(self) -> int: ...
    def predict(self, y: Array, /) -> Array: ...
    def gradient(self, y: Array, /) -> Array: ...


class Ellipsoid:
    """The squared Mahalanobis distance from the centre of some points, in the place of a profile."""

    def __init__(self, points: Array) -> None:
        self.centre, self.width = points.mean(axis=0), points.shape[1]
        self.precision = np.linalg.pinv(np.atleast_2d(np.cov(points.T)))

    def predict(self, y: Array) -> Array:
        return ((y - self.centre) * self.gradient(y)).sum(axis=-1) / 2

    def gradient(self, y: Array) -> Array:
        return 2 * (y - self.centre) @ self.precision


class Coordinate:
    """The one coordinate of a point, in the place of a profile."""

    width = 1

    def predict(self, y: Array) -> Array:
        return y[..., 0]

    def gradient(self, y: Array) -> Array:
        return np.ones_like(y)


@dataclass(frozen=True, eq=False)
class Term:
    """(profile(origin + t @ loadings) − level) / unit, at points t of the cube."""

    profile: Profile
    origin: Array
    loadings: Array
    level: float
    unit: float

    def values(self, t: Array) -> Array:
        return (
            in_tiles(self.profile.predict, self.origin + t @ self.loadings, self.profile.width) - self.level
        ) / self.unit

    def value(self, t: Array) -> float:
        return float(self.profile.predict(self.origin + t @ self.loadings) - self.level) / self.unit

    def gradient(self, t: Array) -> Array:
        return self.loadings @ (self.profile.gradient(self.origin + t @ self.loadings) / self.unit)

    def holding(self, columns: Array, values: Array) -> Self:
        """With these coordinates at these values, whatever a point has there."""
        loadings = self.loadings.copy()
        loadings[columns] = 0
        return replace(self, origin=self.origin + values @ self.loadings[columns], loadings=loadings)


@dataclass(frozen=True, eq=False)
class Search:
    """For the least `objective` at which none of the `limits` is positive.

    `settle` moves points (N, m) onto limits that are too thin for chance to hit.
    """

    objective: Term
    limits: Sequence[Term]
    settle: Callable[[Array], Array]

    @property
    def size(self) -> int:
        return len(self.objective.loadings)

    def holding(self, columns: Array, values: Array) -> Self:
        objective, *limits = (term.holding(columns, values) for term in (self.objective, *self.limits))
        return replace(self, objective=objective, limits=limits)

    def rank(self, t: Array) -> tuple[float, float]:
        # Equally good points keep their order, so rounding does not choose among them.
        return max([0.0, *(limit.value(t) for limit in self.limits)]), round(self.objective.value(t), 7)

    def excess(self, t: Array) -> Array:
        return sum((limit.values(t).clip(0) for limit in self.limits), np.zeros(len(t)))

    def merit(self, t: Array) -> Array:
        return self.objective.values(t) + 10 * self.excess(t)

    def descend(self, start: Array, *steps: int) -> Array:
        method = _quadratic_steps if self.limits and self.size <= MAX_DENSE_INPUTS else _lagrangian_steps
        return method(self.objective, self.limits, start, *steps).clip(-1, 1)

    def lowest_point(self, starts: int, seed: int) -> tuple[Array, bool]:
        """The best point within the limits, and True; or the point that comes nearest to them, and False."""
        terms = self.objective, *self.limits
        loadings = np.hstack([term.loadings for term in terms])
        points = _starts(self, loadings, starts, seed)
        if sum(term.profile.width for term in terms) > COSTLY_WIDTH:
            nearer = np.array([self.descend(t, FEW_STEPS) for t in points])
            points = nearer[np.argsort(self.merit(nearer))[:FINALISTS]]
        best = min(map(self.descend, points), key=self.rank)
        best = min(_most_central(best, loadings), best, key=self.rank)
        return best, self.rank(best)[0] == 0


def _most_central(t: Array, loadings: Array) -> Array:
    """Of the equally good points that share t's active variables, the one least likely to be unlike the runs."""
    vectors, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
    span = vectors[:, sizes >= 1e-10 * sizes[0]]

    def equations(theta: Array, _: Array) -> tuple[Array, Array]:
        point = span @ theta[0]
        free = span[np.abs(point) < 1]
        return ((point.clip(-1, 1) - t) @ span)[None], (free.T @ free)[None]

    theta, _, solved = newton(equations, np.zeros((1, span.shape[1])))
    return (span @ theta[0]).clip(-1, 1) if solved[0] else t


def _starts(search: Search, loadings: Array, count: int, seed: int) -> Array:
    """The centre, the best of a pool that lie well apart, and others of the pool at random.

    The pool's points are clip(span @ θ). Each is the most central one that has its active variables, and together they
    fill the domain out to its vertices, which uniform points never come near.
    """
    generator = np.random.default_rng(seed)
    span = loadings / np.maximum(np.linalg.norm(loadings, axis=0), 1e-300)
    inputs, size = len(span), int(np.clip(2**26 // len(span), 4 * count, max(POOL, 4 * count)))
    theta = generator.standard_normal((size, span.shape[1])) / np.sqrt(span.shape[1])
    theta *= np.exp(generator.uniform(np.log(0.5), np.log(8 * np.sqrt(inputs)), (size, 1)))
    merits, places = [], []
    for block in np.array_split(theta, min(size, 1 + size * inputs // 2**21)):
        t = search.settle((block @ span.T).clip(-1, 1))
        merits.append(search.merit(t))
        places.append(t @ span)
    merit, place = np.concatenate(merits), np.concatenate(places) / np.maximum(np.abs(span).sum(axis=0), 1e-300)
    chosen: list[int] = []
    while len(chosen) < count // 2 and np.isfinite(merit).any():
        chosen.append(int(merit.argmin()))
        merit[np.linalg.norm(place - place[chosen[-1]], axis=1) < 0.05 * span.shape[1]] = np.inf
    chosen += range(count - 1 - len(chosen))
    return search.settle(np.array([np.zeros(inputs), *((span @ theta[index]).clip(-1, 1) for index in chosen)]))


def _quadratic_steps(objective: Term, limits: Sequence[Term], start: Array, steps: int = 300) -> Array:
    from scipy import optimize

    # The solver wants slopes of order one, and a polynomial can be far steeper at the corners than near its data.
    scale = max(1.0, float(np.linalg.norm(objective.gradient(start))))
    return optimize.minimize(
        lambda t: (objective.value(t) / scale, objective.gradient(t) / scale),
        start,
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(-1, 1),
        constraints={
            "type": "ineq",
            "fun": lambda t: [-limit.value(t) - MARGIN for limit in limits],
            "jac": lambda t: [-limit.gradient(t) for limit in limits],
        },
        options={"maxiter": steps, "ftol": 1e-11},
    ).x


def _lagrangian_steps(objective: Term, limits: Sequence[Term], start: Array, steps: int = 500) -> Array:
    t, multipliers, penalty, gap = start, np.zeros(len(limits)), 10.0, np.inf

    def pressures(t: Array) -> Array:
        return (multipliers + penalty * (np.array([limit.value(t) for limit in limits]) + MARGIN)).clip(0)

    def lagrangian(t: Array) -> tuple[float, Array]:
        pressure = pressures(t)
        pushes = sum(push * limit.gradient(t) for push, limit in zip(pressure, limits, strict=True))
        return objective.value(t) + pressure @ pressure / (2 * penalty), objective.gradient(t) + pushes

    while penalty < 1e10:
        t = _box_minimum(lagrangian, t, steps)
        updated = pressures(t)
        previous, gap = gap, np.abs(updated - multipliers).max(initial=0) / penalty
        if gap < MARGIN / 2:
            break
        multipliers, penalty = updated, penalty * (10 if gap > previous / 10 else 1)
    return t


def _box_minimum(function: Callable[[Array], tuple[float, Array]], start: Array, steps: int) -> Array:
    from scipy import optimize

    options = {"maxiter": steps, "ftol": 1e-13, "gtol": 1e-10}
    return optimize.minimize(
        function, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(-1, 1), options=options
    ).x
