"""Kernels for values and gradients, with the derivatives that learning their settings takes.

Observations are the values at N points, then the gradients at the first K of them along q directions, one direction
after another. `covariance` adds a kernel's part to their matrix, and gives its `Pullback`. That takes a symmetric W,
and gives the derivatives of Σ W∘covariance in the kernel's fields, of a number in its logarithm, and in the points.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.legendre import legendre_terms
from distridge.numerics.state import stored

# Elementwise work goes in pieces of this many values, whose temporaries stay in cache.
PIECE = 12_000

Pullback = Callable[[Array], tuple[dict[str, Any], Array]]


class Sites(NamedTuple):
    """The `points` (N, m), how many of them are `sloped`, and the `directions` (m, q) of their gradients."""

    points: Array
    sloped: int
    directions: Array

    @classmethod
    def of_values(cls, points: Array) -> Self:
        return cls(points, 0, np.empty((points.shape[1], 0)))

    @property
    def size(self) -> int:
        return len(self.points) + self.sloped * self.directions.shape[1]

    def blocks(self, matrix: Array) -> tuple[Array, Array, Array]:
        """Views: values by values (N, N), gradients by values (q, K, N), and gradients by gradients (q, K, q, K)."""
        count, shape = len(self.points), (self.directions.shape[1], self.sloped)
        lower = matrix[count:]
        return matrix[:count, :count], lower[:, :count].reshape(*shape, count), lower[:, count:].reshape(shape * 2)

    def split_each(self, weights: Array) -> tuple[Array, Array]:
        """Rows of weights, as those of the values (T, N) and of the derivatives (T, q, K)."""
        count = len(self.points)
        return weights[:, :count], weights[:, count:].reshape(len(weights), self.directions.shape[1], self.sloped)

    def split(self, weights: Array) -> tuple[Array, Array]:
        """One weight an observation, as those of the values (N,) and a vector (K, m) for each gradient."""
        count = len(self.points)
        return weights[:count], (self.directions @ weights[count:].reshape(self.directions.shape[1], self.sloped)).T


class Expansion(Protocol):
    """Σ weight · k(x, observation), at points x (T, m)."""

    def value(self, x: Array) -> Array: ...

    def gradient(self, x: Array) -> Array: ...


class Kernel(Protocol):
    def covariance(self, sites: Sites, total: Array) -> Pullback:
        """Fills the diagonal blocks and the one below them."""

    def cross(self, x: Array, sites: Sites) -> Array:
        """(T, observations), with the values at x."""

    def cross_gradient(self, x: Array, sites: Sites, weights: Array) -> Array:
        """(T, m): the gradient at each x of its row of `cross` times its row of `weights` (T, observations)."""

    def variance(self, x: Array) -> Array | float: ...

    def variance_gradient(self, x: Array) -> Array | float: ...

    def expansion(self, sites: Sites, weights: Array) -> Expansion: ...


@stored("radial_kernel", 1, "metric matern gaussian")
@dataclass(frozen=True, eq=False)
class Radial:
    """matern · Matérn 5/2 + gaussian · exp(−h/2), of h = dᵀ·metric·d for the offset d between two points."""

    metric: Array
    matern: float
    gaussian: float

    def shapes(self, squares: Array, orders: int) -> Array:
        """(orders + 1, ...): the kernel and its successive −2·d/dh, then the Gaussian part of each."""
        shapes = np.empty((orders + 1, *squares.shape))
        flat, squares = shapes.reshape(orders + 1, -1), squares.ravel()
        for top in range(0, len(squares), PIECE):
            piece, (*parts, bell) = squares[top : top + PIECE], flat[:, top : top + PIECE]
            np.multiply(np.exp(-0.5 * piece), self.gaussian, out=bell)
            distance = np.sqrt(5 * piece)
            decay = np.exp(-distance)
            decay *= self.matern
            rising = (1 + distance) * decay
            np.add(rising + 5 / 3 * piece * decay, bell, out=parts[0])
            if orders > 1:
                np.add(5 / 3 * rising, bell, out=parts[1])
            if orders > 2:
                np.add(25 / 3 * decay, bell, out=parts[2])
            if orders > 3:
                # At a distance of 0 this multiplies 0.
                np.add(125 / 3 * decay / (distance + 1e-9), bell, out=parts[3])
        return shapes

    def covariance(self, sites: Sites, total: Array) -> Pullback:
        points, sloped, directions = sites
        mapped = points @ self.metric
        kernel, *higher, bell = self.shapes(_squares(points, mapped, points, mapped), 4 if sloped else 2)
        values, mixed, gradients = sites.blocks(total)
        values += kernel
        if sloped:
            first, second, third = (each[:sloped] for each in higher)
            along, inner = (mapped @ directions).T, directions.T @ self.metric @ directions
            # Entry (a, i, j): from point i to point j, along direction a in the metric.
            offsets = along[:, None, :] - along[:, :sloped, None]
            mixed += first * offsets
            near = np.ascontiguousarray(offsets[:, :, :sloped])
            bent, across = second[:, :sloped] * near, near.transpose(1, 0, 2).copy()
            for axis, band in enumerate(gradients):
                band += first[:, None, :sloped] * inner[axis, :, None]
                band -= bent[axis, :, None] * across

        def pullback(weights: Array) -> tuple[dict[str, Any], Array]:
            on_values, on_mixed, on_gradients = sites.blocks(weights)
            by_both, by_bell = np.einsum("ij,ij", on_values, kernel), np.einsum("ij,ij", on_values, bell)
            by_squares = on_values * higher[0]
            by_metric, by_points = 0.0, 0.0
            if sloped:
                pulled = np.einsum("aibj,ibj->aij", on_gradients, across)
                on_first = 2 * np.einsum("aij,aij->ij", on_mixed, offsets)
                on_first[:, :sloped] += np.einsum("aibj,ab->ij", on_gradients, inner)
                on_second = -np.einsum("aij,aij->ij", pulled, near)
                by_both += np.vdot(on_first, first) + np.vdot(on_second, second[:, :sloped])
                by_bell += np.vdot(on_first, bell[:sloped]) + np.vdot(on_second, bell[:sloped, :sloped])
                by_squares[:sloped] += on_first * second
                by_squares[:sloped, :sloped] += on_second * third[:, :sloped]
                by_squares = (by_squares + by_squares.T) / 2
                by_offsets = 2 * first * on_mixed
                by_offsets[:, :, :sloped] -= 2 * second[:, :sloped] * pulled
                by_along = by_offsets.sum(axis=1)
                by_along[:, :sloped] -= by_offsets.sum(axis=2)
                by_mapped = (directions @ by_along).T
                by_inner = np.einsum("aibj,ij->ab", on_gradients, first[:, :sloped])
                by_metric, by_points = (
                    points.T @ by_mapped + directions @ by_inner @ directions.T,
                    by_mapped @ self.metric,
                )
            spread = by_squares @ points - by_squares.sum(axis=1)[:, None] * points
            fields = {"metric": points.T @ spread + by_metric, "matern": by_both - by_bell, "gaussian": by_bell}
            return fields, 2 * spread @ self.metric + by_points

        return pullback

    def cross(self, x: Array, sites: Sites) -> Array:
        points, sloped, directions = sites
        own, mapped = x @ self.metric, points @ self.metric
        kernel, *higher = self.shapes(_squares(x, own, points, mapped), 2 if sloped else 1)
        if not sloped:
            return kernel
        offsets = (own @ directions)[:, :, None] - (mapped[:sloped] @ directions).T
        return np.hstack([kernel, (higher[0][:, None, :sloped] * offsets).reshape(len(x), -1)])

    def cross_gradient(self, x: Array, sites: Sites, weights: Array) -> Array:
        (points, sloped, directions), (on_values, on_gradients) = sites, sites.split_each(weights)
        own, mapped = x @ self.metric, points @ self.metric
        _, first, second, *_ = self.shapes(_squares(x, own, points, mapped), 3 if sloped else 2)
        weighted, direct = first * on_values, 0.0
        if sloped:
            offsets = (own @ directions)[:, :, None] - (mapped[:sloped] @ directions).T
            weighted[:, :sloped] += second[:, :sloped] * (offsets * on_gradients).sum(axis=1)
            direct = np.vecdot(on_gradients, first[:, None, :sloped]) @ directions.T @ self.metric
        return weighted @ mapped - weighted.sum(axis=1)[:, None] * own + direct

    def variance(self, x: Array) -> float:
        return self.matern + self.gaussian

    def variance_gradient(self, x: Array) -> float:
        return 0.0

    def expansion(self, sites: Sites, weights: Array) -> "_RadialExpansion":
        on_values, on_gradients = sites.split(weights)
        points, mapped, vectors = sites.points, sites.points @ self.metric, on_gradients @ self.metric
        lifted = np.vstack([-2 * mapped.T, np.ones(len(points)), np.vecdot(points, mapped)])
        return _RadialExpansion(self, lifted, mapped, on_values, vectors, np.vecdot(points[: sites.sloped], vectors))


def _squares(left: Array, left_mapped: Array, right: Array, right_mapped: Array) -> Array:
    squares = left @ (-2 * right_mapped.T)
    squares += np.vecdot(left, left_mapped)[:, None]
    squares += np.vecdot(right, right_mapped)
    return np.maximum(squares, 0, out=squares)


class _RadialExpansion(NamedTuple):
    """[x, xᵀMx, 1] @ `lifted` gives the squared distances from the points in one product."""

    kernel: Radial
    lifted: Array
    mapped: Array
    weights: Array
    vectors: Array
    offsets: Array

    def _shapes(self, x: Array, own: Array, order: int) -> tuple[Array, Array, Array]:
        """The shapes for the values and for the gradients, and each offset along its gradient's vector."""
        sloped, squares = len(self.vectors), np.column_stack([x, np.vecdot(x, own), np.ones(len(x))]) @ self.lifted
        shapes = self.kernel.shapes(np.maximum(squares, 0, out=squares), order + 1 + bool(sloped))[order:-1]
        return shapes[0], shapes[-1][:, :sloped], x @ self.vectors.T - self.offsets

    def value(self, x: Array) -> Array:
        kernel, first, along = self._shapes(x, x @ self.kernel.metric, 0)
        return kernel @ self.weights + np.vecdot(first, along)

    def gradient(self, x: Array) -> Array:
        own, sloped = x @ self.kernel.metric, len(self.vectors)
        first, second, along = self._shapes(x, own, 1)
        weighted = first * self.weights
        weighted[:, :sloped] += second * along
        return weighted @ self.mapped - weighted.sum(axis=1)[:, None] * own + first[:, :sloped] @ self.vectors


@stored("quadratic_kernel", 1, "metric linear square")
@dataclass(frozen=True, eq=False)
class Quadratic:
    """linear · z + square · z², of z = xᵀ·metric·x′."""

    metric: Array
    linear: float
    square: float

    def covariance(self, sites: Sites, total: Array) -> Pullback:
        points, sloped, directions = sites
        mapped = points @ self.metric
        products = mapped @ points.T
        values, mixed, gradients = sites.blocks(total)
        values += (self.linear + self.square * products) * products
        first = self.linear + 2 * self.square * products
        if sloped:
            along, inner = (mapped @ directions).T, directions.T @ self.metric @ directions
            near = along[:, :sloped]
            mixed += first[:sloped] * along[:, None, :]
            for axis, band in enumerate(gradients):
                band += first[:sloped, None, :sloped] * inner[axis, :, None]
                band += near.T[:, :, None] * (2 * self.square * near[axis])

        def pullback(weights: Array) -> tuple[dict[str, Any], Array]:
            on_values, on_mixed, on_gradients = sites.blocks(weights)
            weighted = on_values * products
            by_linear, by_square, by_products = weighted.sum(), np.vdot(weighted, products), on_values * first
            by_metric, by_points = 0.0, 0.0
            if sloped:
                pulled = np.einsum("aibj,bi->aj", on_gradients, near)
                on_first = 2 * np.einsum("aij,aj->ij", on_mixed, along)
                on_first[:, :sloped] += np.einsum("aibj,ab->ij", on_gradients, inner)
                by_linear += on_first.sum()
                by_square += 2 * np.vdot(on_first, products[:sloped]) + 2 * np.vdot(pulled, near)
                by_products[:sloped] += 2 * self.square * on_first
                by_products = (by_products + by_products.T) / 2
                by_along = 2 * np.einsum("aij,ij->aj", on_mixed, first[:sloped])
                by_along[:, :sloped] += 4 * self.square * pulled
                by_mapped = (directions @ by_along).T
                by_inner = np.einsum("aibj,ij->ab", on_gradients, first[:sloped, :sloped])
                by_metric, by_points = (
                    points.T @ by_mapped + directions @ by_inner @ directions.T,
                    by_mapped @ self.metric,
                )
            spread = by_products @ points
            fields = {
                "metric": points.T @ spread + by_metric,
                "linear": self.linear * by_linear,
                "square": self.square * by_square,
            }
            return fields, 2 * spread @ self.metric + by_points

        return pullback

    def cross(self, x: Array, sites: Sites) -> Array:
        own = x @ self.metric
        products = own @ sites.points.T
        first = self.linear + 2 * self.square * products[:, None, : sites.sloped]
        to_gradients = (first * (own @ sites.directions)[:, :, None]).reshape(len(x), -1)
        return np.hstack([(self.linear + self.square * products) * products, to_gradients])

    def cross_gradient(self, x: Array, sites: Sites, weights: Array) -> Array:
        (points, sloped, directions), (on_values, on_gradients) = sites, sites.split_each(weights)
        own = x @ self.metric
        first = self.linear + 2 * self.square * own @ points.T
        weighted = first * on_values
        weighted[:, :sloped] += 2 * self.square * np.einsum("tak,ta->tk", on_gradients, own @ directions)
        return (weighted @ points + np.vecdot(on_gradients, first[:, None, :sloped]) @ directions.T) @ self.metric

    def variance(self, x: Array) -> Array:
        products = np.vecdot(x @ self.metric, x)
        return (self.linear + self.square * products) * products

    def variance_gradient(self, x: Array) -> Array:
        own = x @ self.metric
        return 2 * (self.linear + 2 * self.square * np.vecdot(own, x))[:, None] * own

    def expansion(self, sites: Sites, weights: Array) -> "_QuadraticExpansion":
        (on_values, on_gradients), mapped = sites.split(weights), sites.points @ self.metric
        vectors = on_gradients @ self.metric
        half = mapped.T * on_values @ mapped / 2 + mapped[: sites.sloped].T @ vectors
        return _QuadraticExpansion(
            self.linear * (on_values @ mapped + vectors.sum(axis=0)), self.square * (half + half.T)
        )


class _QuadraticExpansion(NamedTuple):
    slope: Array
    matrix: Array

    def value(self, x: Array) -> Array:
        return np.vecdot(x @ self.matrix + self.slope, x)

    def gradient(self, x: Array) -> Array:
        return 2 * x @ self.matrix + self.slope


@stored("additive_kernel", 1, "variances middle half_width")
@dataclass(frozen=True, eq=False)
class Additive:
    """A sum of functions of single inputs: Legendre's polynomials from degree 1, with `variances` (m, degrees).

    They are taken on middle ± half_width, and go on straight beyond that.
    """

    variances: Array
    middle: Array
    half_width: Array

    def terms(self, x: Array, orders: int) -> Array:
        """(orders, T, m, degrees): the terms, then their derivatives."""
        return legendre_terms(x, self.middle, self.half_width, self.variances.shape[1], orders)[..., 1:]

    def _features(self, sites: Sites, terms: Array) -> Array:
        """(observations, m · degrees)."""
        sloped = sites.directions.T[:, None, :, None] * terms[1][: sites.sloped]
        return np.concatenate([terms[0], sloped.reshape(-1, *self.variances.shape)]).reshape(sites.size, -1)

    def covariance(self, sites: Sites, total: Array) -> Pullback:
        terms = self.terms(sites.points, 3 if sites.sloped else 2)
        features, count = self._features(sites, terms), len(sites.points)
        scaled = features * np.sqrt(self.variances.ravel())
        total += scaled @ scaled.T

        def pullback(weights: Array) -> tuple[dict[str, Any], Array]:
            pulled = weights @ features
            by_variances = np.einsum("ij,ij->j", pulled, features).reshape(self.variances.shape)
            by_features = pulled.reshape(-1, *self.variances.shape) * (2 * self.variances)
            by_points = np.einsum("ijd,ijd->ij", by_features[:count], terms[1])
            if sites.sloped:
                on_sloped = by_features[count:].reshape(-1, sites.sloped, *self.variances.shape)
                by_slopes = np.einsum("aijd,ja->ijd", on_sloped, sites.directions)
                by_points[: sites.sloped] += np.einsum("ijd,ijd->ij", by_slopes, terms[2][: sites.sloped])
            return {"variances": by_variances}, by_points

        return pullback

    def cross(self, x: Array, sites: Sites) -> Array:
        own = (self.terms(x, 1)[0] * self.variances).reshape(len(x), -1)
        return own @ self._features(sites, self.terms(sites.points, 2)).T

    def cross_gradient(self, x: Array, sites: Sites, weights: Array) -> Array:
        sums = (weights @ self._features(sites, self.terms(sites.points, 2))).reshape(len(x), *self.variances.shape)
        return np.vecdot(self.terms(x, 2)[1], sums * self.variances)

    def variance(self, x: Array) -> Array:
        return np.einsum("ijd,jd->i", self.terms(x, 1)[0] ** 2, self.variances)

    def variance_gradient(self, x: Array) -> Array:
        terms, slopes = self.terms(x, 2)
        return 2 * np.vecdot(terms * slopes, self.variances)

    def expansion(self, sites: Sites, weights: Array) -> "_AdditiveExpansion":
        (on_values, on_gradients), (terms, slopes) = sites.split(weights), self.terms(sites.points, 2)
        sums = np.tensordot(on_values, terms, 1) + np.einsum("ij,ijd->jd", on_gradients, slopes[: sites.sloped])
        return _AdditiveExpansion(self, sums * self.variances)


class _AdditiveExpansion(NamedTuple):
    kernel: Additive
    coefficients: Array

    def value(self, x: Array) -> Array:
        return self.kernel.terms(x, 1)[0].reshape(len(x), -1) @ self.coefficients.ravel()

    def gradient(self, x: Array) -> Array:
        return np.einsum("ijd,jd->ij", self.kernel.terms(x, 2)[1], self.coefficients)
