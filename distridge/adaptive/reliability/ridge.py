"""An emulator for many inputs and no gradients, whose uncertainty includes that of its directions.

The output is g(Uᵀx) plus small second-order terms in all inputs. Two steps alternate. With the link g linearised, U and
those terms are a Bayesian linear model, whose variances follow MacKay's updates. The link is then a Gaussian process in
Uᵀx, where each run has the coordinates that the other runs give it. So it does not take a fitted direction as true.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special
from scipy.linalg import lapack

from distridge.adaptive.emulators.posterior import OutputScale, Posterior
from distridge.models.categories import Encoding
from distridge.models.gp.kernels import Radial
from distridge.models.gp.likelihood import CONSTANT, Observations, Parameters, Prior
from distridge.models.gp.parameters import Lengths, MetricKernel, Scales
from distridge.models.gp.posterior import GaussianProcess
from distridge.models.warps import Warp
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import in_tiles
from distridge.numerics.symmetric import eigenpairs, semidefinite_cholesky, solve_lower
from distridge.reductions.rows import Rows

MAX_ROWS, LINK_ROWS, LINK_SETTINGS_ROWS = 1000, 300, 150
MAX_DIRECTIONS = 6
WARM_STEPS, COLD_STEPS, LINK_EVERY, LINK_ITERATIONS = 4, 12, 4, 12
DAMPING = 0.7
# Ranks compete on at least this many new runs. At a cold start, those are this share of all.
MIN_NEW, HELD_OUT = 4, 0.1
# The standard errors by which each further direction must win.
CAUTION = 0.6
# The variances that an input's entries may have, over the mean one.
ACTIVITIES = np.geomspace(1e-4, 1e3, 15)
MIN_VARIANCE = 1e-8
SECOND_ORDER = 5
UNCHANGED = OutputScale(0, 1, Warp.of_output(-1, 1))


def _second_order(left: Array, right: Array, activity: Array, products: Array) -> list[Array]:
    """Kernels for products and squares of the active inputs, for all squares, for their sum, and for a constant."""
    first, second, count = left**2, right**2, len(activity)
    return [
        products**2,
        first * activity @ second.T,
        first @ second.T / count,
        np.outer(first.sum(axis=1), second.sum(axis=1)) / count,
        np.ones(products.shape),
    ]


@dataclass(frozen=True, eq=False)
class Fit:
    """`directions` (d, k) are orthonormal, and `activity` (d,) sums to 1. `variances` are those of each direction, of
    each second-order kernel, and of the noise. Each run's `coordinates` (N, k) and second-order `rest` (N,) come from
    the other runs. So do its `residuals`, in deviations.
    """

    directions: Array
    activity: Array
    variances: Array
    coordinates: Array
    rest: Array
    settings: Parameters = field(default_factory=dict)
    residuals: Array | None = None

    @property
    def rank(self) -> int:
        return self.directions.shape[1]


@dataclass(frozen=True, eq=False)
class Linearised:
    """The linear model of the runs x (N, d), at which the link has these `slopes` (N, k)."""

    x: Array
    slopes: Array
    target: Array
    activity: Array
    variances: Array

    def kernels(self, x: Array, slopes: Array, other: Array, other_slopes: Array) -> tuple[Array, list[Array]]:
        products = x * self.activity @ other.T
        turning = [np.outer(own, theirs) * products for own, theirs in zip(slopes.T, other_slopes.T, strict=True)]
        return products, turning + _second_order(x, other, self.activity, products)

    def prior(self, x: Array, slopes: Array, other: Array, other_slopes: Array) -> tuple[Array, Array]:
        """The covariance through the directions, and through the second-order terms. It is `kernels`, summed sooner."""
        rank, count = slopes.shape[1], x.shape[1]
        of_products, of_active, of_all, of_sum, constant = self.variances[rank:-1]
        products, first, second = x * self.activity @ other.T, x**2, other**2
        weighted = first * (of_active * self.activity + of_all / count) + of_sum / count * first.sum(axis=1)[:, None]
        rest = weighted @ second.T + of_products * products**2 + constant
        return slopes * self.variances[:rank] @ other_slopes.T * products, rest

    def prior_variance(self, x: Array, slopes: Array) -> Array:
        rank, count, squares = slopes.shape[1], x.shape[1], x**2
        of_products, of_active, of_all, of_sum, constant = self.variances[rank:-1]
        products = squares @ self.activity
        rest = squares**2 @ (of_active * self.activity + of_all / count) + of_sum / count * squares.sum(axis=1) ** 2
        return (slopes**2 @ self.variances[:rank] + of_products * products) * products + rest + constant

    @cached_property
    def factor(self) -> Array:
        return semidefinite_cholesky(np.add(*self.prior(self.x, self.slopes, self.x, self.slopes)), self.variances[-1])

    @cached_property
    def weights(self) -> Array:
        return lapack.dpotrs(self.factor, self.target, lower=True)[0]

    @cached_property
    def directions(self) -> Array:
        rank = self.slopes.shape[1]
        return self.activity[:, None] * (self.x.T @ (self.weights[:, None] * self.slopes)) * self.variances[:rank]

    @cached_property
    def inverse(self) -> Array:
        lower = np.tril(lapack.dpotri(self.factor, lower=True)[0])
        return lower + np.tril(lower, -1).T

    def solved(self) -> Fit:
        """With directions that are not yet orthonormal, and no settings."""
        inverse, weights, rank = self.inverse, self.weights, self.slopes.shape[1]
        precision = inverse.diagonal()
        residuals = weights / precision
        products, kernels = self.kernels(self.x, self.slopes, self.x, self.slopes)
        fitted = np.array([kernel @ weights for kernel in kernels])
        leverage = np.array([np.vecdot(inverse, kernel) for kernel in kernels])
        own = residuals[:, None] * (inverse * products @ self.slopes) * self.variances[:rank]
        rest = self.variances[rank:-1] @ (fitted - leverage * residuals)[rank:]
        ratios = np.append(fitted @ weights, weights @ weights) / (
            np.append(leverage.sum(axis=1), precision.sum()).clip(1e-300)
        )
        variances = self.variances * ratios.clip(0.1, 10)
        # A variance that had fallen to nothing could never rise again.
        variances = np.maximum(variances, max(1e-4 * np.mean(residuals**2), MIN_VARIANCE))
        coordinates = self.x @ self.directions - own
        standard = weights / np.sqrt(precision)
        return Fit(self.directions, self._activity(), variances, coordinates, rest, {}, standard)

    def _activity(self) -> Array:
        """Each input's expected variance, under the mixture of `ACTIVITIES` that suits them all.

        Where all inputs matter alike, that mixture is one variance, and so nothing is overfitted.
        """
        count, likelihood = len(self.activity), np.zeros((len(self.activity), len(ACTIVITIES)))
        for slopes, variance in zip(self.slopes.T, self.variances, strict=False):
            features = self.x * slopes[:, None]
            precision, pull = np.einsum("ij,ij->j", features, self.inverse @ features), self.weights @ features
            # What the runs say of each entry without its own prior.
            kept = np.maximum(1 - variance * self.activity * precision, 1e-9)
            spread = 1 + np.outer(precision / kept, variance * ACTIVITIES / count)
            likelihood += (np.outer((pull / kept) ** 2, variance * ACTIVITIES / count) / spread - np.log(spread)) / 2
        likelihood, shares = special.softmax(likelihood, axis=1), 1 / (1 + ACTIVITIES)
        for _ in range(30):
            chances = likelihood * shares / (likelihood @ shares + 1e-300)[:, None]
            shares = chances.mean(axis=0)
        activity = np.sqrt(self.activity * (chances @ ACTIVITIES + 1e-300))
        return activity / activity.sum()


@dataclass(frozen=True, eq=False)
class Problem:
    """Encoded runs with standardised outputs, and their row `numbers`."""

    x: Array
    f: Array
    numbers: Array
    scale: OutputScale
    encoding: Encoding | None

    @classmethod
    def of(cls, rows: Rows, encoding: Encoding | None) -> Self:
        # An order that looks random, and that new rows do not change.
        rows = rows[np.argsort(rows.numbers * (5**0.5 - 1) / 2 % 1)]
        scale = replace(UNCHANGED, centre=rows.f.mean(), spread=rows.f.std() or 1.0)
        return cls(
            rows.x if encoding is None else encoding(rows.x), scale.latent(rows.f), rows.numbers, scale, encoding
        )

    def posterior(self, fit: Fit) -> "RidgePosterior":
        link = self.link(fit, learns=False)[0]
        return RidgePosterior(link, self.linearised(fit, link), fit.directions, self)

    def carried(self, fit: Fit, earlier: "Problem") -> Fit:
        """A fit of the `earlier` runs, with coordinates for these."""
        linear, coordinates = earlier.posterior(fit).linear, self.x @ fit.directions
        rest = linear.prior(self.x, np.zeros(coordinates.shape), linear.x, linear.slopes)[1] @ linear.weights
        _, now, before = np.intersect1d(self.numbers, earlier.numbers, return_indices=True)
        coordinates[now], rest[now] = fit.coordinates[before], fit.rest[before]
        return replace(fit, coordinates=coordinates, rest=rest * earlier.scale.spread / self.scale.spread)

    def first(self) -> Fit:
        """A straight link."""
        count, inputs = self.x.shape
        variances = np.array([0.5, *[0.01] * SECOND_ORDER, 0.3])
        activity = np.full(inputs, 1 / inputs)
        for _ in range(COLD_STEPS // 2):
            fit = Linearised(self.x, np.ones((count, 1)), self.f, activity, variances).solved()
            activity, variances = fit.activity, fit.variances
        return _orthonormal(replace(fit, variances=np.append(1, variances[1:])))

    def link(self, fit: Fit, learns: bool) -> tuple[Posterior, Parameters]:
        kernel = MetricKernel(Radial, [Lengths(Scales(np.ones(fit.rank), 0.05 * fit.rank, 1.5))], is_unit=True)
        prior, settings, none = Prior({"link": kernel}), fit.settings, np.empty((fit.rank, 0))
        runs = Rows(fit.coordinates, self.f - fit.rest + fit.rest.mean())
        if learns:
            iterations = LINK_ITERATIONS * (1 if settings else 3)
            settings = prior.learn(Observations(runs[:LINK_SETTINGS_ROWS], 0, none), settings, iterations).parameters
        values, observations = prior.values(settings), Observations(runs[:LINK_ROWS], 0, none)
        sites, observed, _ = observations.warped(None, None)
        noise = observations.noise(values["noise"])
        process = GaussianProcess.conditioned((values["link"],), CONSTANT, sites, observed, noise)
        return Posterior(process, UNCHANGED, None, process.factor, none.T, "link"), settings

    def linearised(self, fit: Fit, link: Posterior) -> Linearised:
        slopes = link.gradient(fit.coordinates)
        target = self.f - link.mean(fit.coordinates) + np.vecdot(slopes, fit.coordinates)
        return Linearised(self.x, slopes, target, fit.activity, fit.variances)

    def improved(self, fit: Fit, steps: int) -> Fit:
        for step in range(steps):
            link, settings = self.link(fit, step % LINK_EVERY == 0)
            new = self.linearised(fit, link).solved()
            blend: dict[str, Any] = {
                name: DAMPING * getattr(new, name) + (1 - DAMPING) * getattr(fit, name)
                for name in ("directions", "coordinates", "rest")
            }
            fit = _orthonormal(replace(new, settings=settings, **blend))
        return fit

    def widened(self, fit: Fit) -> Fit:
        """With the direction along which the residuals curve most (Li's principal Hessian directions)."""
        assert fit.residuals is not None
        root = np.sqrt(fit.activity)
        x = self.x * root
        x = x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-300)
        weights = np.tanh(fit.residuals - np.median(fit.residuals))
        values, vectors = np.linalg.eigh(x.T * (weights - weights.mean()) @ x)
        vectors = vectors * root[:, None]
        vectors /= np.linalg.norm(vectors, axis=0) + 1e-300
        vectors -= fit.directions @ (fit.directions.T @ vectors)
        new = vectors[:, np.argmax(np.abs(values) * np.linalg.norm(vectors, axis=0))]
        return _orthonormal(
            replace(
                fit,
                directions=np.column_stack([fit.directions, new]),
                coordinates=np.column_stack([fit.coordinates, self.x @ new]),
                variances=np.insert(fit.variances, fit.rank, 1),
                settings={},
            )
        )

    def narrowed(self, fit: Fit) -> Fit:
        """Without the direction along which the link changes least."""
        slopes = self.link(fit, learns=False)[0].gradient(fit.coordinates)
        kept = eigenpairs(slopes.T @ slopes)[1][:, :-1]
        return replace(
            fit,
            directions=fit.directions @ kept,
            coordinates=fit.coordinates @ kept,
            variances=np.append(np.ones(fit.rank - 1), fit.variances[fit.rank :]),
            settings={},
        )

    def rivals(self, fit: Fit) -> list[Fit]:
        """With other ranks. A spare direction also helps the others out of a poor optimum."""
        wider = [fit]
        while wider[-1].rank < min(MAX_DIRECTIONS, self.x.shape[1], fit.rank + 2):
            wider.append(self.improved(self.widened(wider[-1]), COLD_STEPS))
        return wider[1:] + [self.improved(self.narrowed(each), WARM_STEPS) for each in wider if each.rank > 1]

    def along(self, directions: Array) -> Fit:
        """A start at these directions."""
        count, rank = directions.shape
        variances = np.array([*np.ones(rank), *[1e-3] * SECOND_ORDER, 0.05])
        activity = (np.mean(directions**2, axis=1) + 1 / count) / 2
        return Fit(directions, activity, variances, self.x @ directions, np.zeros(len(self.x)))


def _orthonormal(fit: Fit) -> Fit:
    directions, triangle = np.linalg.qr(fit.directions)
    triangle += 1e-12 * np.eye(fit.rank)
    return replace(fit, directions=directions, coordinates=np.linalg.solve(triangle.T, fit.coordinates.T).T)


@dataclass(frozen=True, eq=False)
class RidgePosterior:
    """As `Posterior`. The link's error and the linear model's are taken as independent."""

    link: Posterior
    linear: Linearised
    directions: Array
    runs: Problem

    def latent(self, values: Array | float) -> Array:
        return self.runs.scale.latent(values)

    def physical(self, latent: Array | float) -> Array:
        return self.runs.scale.physical(latent)

    @property
    def noise(self) -> float:
        return float(self.linear.variances[-1]) ** 0.5

    @property
    def factor(self) -> Array:
        return self.linear.factor

    @property
    def residuals(self) -> Array:
        """Of each of the `runs`, given the others."""
        return self.linear.weights / self.linear.inverse.diagonal()

    def _parts(self, z: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The inputs, their coordinates and slopes, the linear model's mean, and its covariances over the factor."""
        x = z if self.runs.encoding is None else self.runs.encoding(z)
        coordinates, linear = x @ self.directions, self.linear
        slopes = self.link.gradient(coordinates)
        cross = np.add(*linear.prior(x, slopes, linear.x, linear.slopes))
        mean = cross @ linear.weights - np.vecdot(slopes, coordinates)
        return x, coordinates, slopes, mean, solve_lower(linear.factor, cross.T)

    def _moments(self, z: Array) -> Array:
        x, coordinates, slopes, change, half = self._parts(z)
        mean, deviation = self.link.moments(coordinates)
        variance = np.maximum(self.linear.prior_variance(x, slopes) - np.vecdot(half.T, half.T), 0)
        return np.column_stack([mean + change, np.sqrt(variance + deviation**2)])

    def moments(self, z: Array) -> tuple[Array, Array]:
        mean, deviation = in_tiles(self._moments, z, len(self.linear.x)).T
        return mean, deviation

    def covariance(self, first: Array, second: Array) -> Array:
        (x, own, slopes, _, half), (other, theirs, other_slopes, _, other_half) = map(self._parts, (first, second))
        prior = np.add(*self.linear.prior(x, slopes, other, other_slopes))
        return prior - half.T @ other_half + self.link.covariance(own, theirs)


class RidgeEmulator:
    """Each update starts from the last, and the first from the `directions` of an earlier emulator, if given."""

    def __init__(self, encoding: Encoding | None, directions: Array | None = None) -> None:
        self.encoding, self.directions = encoding, directions
        self._last: tuple[Problem, Fit] | None = None

    def update(self, rows: Rows, priority: Array) -> RidgePosterior:
        """As `Emulator.update`. Spurious directions can fool any score on the runs that shaped them, so the rank is
        chosen by how well the earlier runs predict the new ones.
        """
        rows = rows[np.sort(np.argsort(-priority)[:MAX_ROWS])]
        if self._last is None:
            earlier = Problem.of(rows[: len(rows) - int(HELD_OUT * len(rows))], self.encoding)
            start = earlier.first() if self.directions is None else earlier.along(self.directions)
            self._last = earlier, earlier.improved(start, COLD_STEPS)
        earlier, fit = self._last
        if len(new := rows[~np.isin(rows.numbers, earlier.numbers)]) >= MIN_NEW:
            fits = [fit, *earlier.rivals(fit)]
            errors = [earlier.posterior(each).moments(new.x)[0] - earlier.scale.latent(new.f) for each in fits]
            fit = _winner(fits, np.array(errors))
        problem = Problem.of(rows, self.encoding)
        fit = problem.improved(problem.carried(fit, earlier), 2 * WARM_STEPS)
        self._last, self.directions = (problem, fit), fit.directions
        return problem.posterior(fit)


def _winner(fits: list[Fit], errors: Array) -> Fit:
    """The first stays unless another does better, and one with more directions must do clearly better."""
    losses = np.log1p(errors**2 / (np.mean(errors**2, axis=1).min() + 1e-300))
    changes = losses - losses[0]
    caution = CAUTION * np.array([each.rank - fits[0].rank for each in fits]).clip(0)
    return fits[np.argmin(changes.mean(axis=1) + caution * changes.std(axis=1) / errors.shape[1] ** 0.5)]
