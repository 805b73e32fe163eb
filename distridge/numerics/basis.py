"""Total-degree polynomial bases, orthonormal for a density that resembles the projected data.

Terms are ordered by degree, so the basis of a lower degree is a prefix.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np
from scipy import sparse

from distridge.numerics.arrays import Array
from distridge.numerics.state import stored

# Beyond this exponent the Gegenbauer polynomials are as good as Hermite's, their limit.
LARGEST_SHAPE = 40


@cache
def term_count(dim: int, degree: int) -> int:
    return math.comb(dim + degree, dim) if degree >= 0 else 0


@stored("basis", 1, "degree centre scale shape")
@dataclass(frozen=True, eq=False)
class Basis:
    """Products of Gegenbauer polynomials in t = (y − centre) / scale.

    Along each direction they are orthonormal for the density (1 − t²/R²)^shape of unit variance: shape 0 gives
    Legendre's polynomials and infinity Hermite's. Normal equations square the condition number, and no single
    family keeps it low for both flat and bell-shaped data.
    """

    degree: int
    centre: Array
    scale: Array
    shape: Array

    @classmethod
    def fitted_to(cls, y: Array, weight: Array, degree: int) -> Self:
        """The basis with the mean, variance and range of y (dim, N)."""
        share = weight / weight.sum()
        centre = y @ share
        squares = (y - centre[:, None]) ** 2
        variance = squares @ share
        variance[variance <= 1e-24 * variance.max()] = 1
        shape = np.maximum(0, np.rint((squares.max(axis=1) / variance - 3) / 2))
        return cls(degree, centre, np.sqrt(variance), np.where(shape > LARGEST_SHAPE, np.inf, shape))

    @classmethod
    def hermite(cls, dim: int, degree: int, scale: float) -> Self:
        """The basis in which a penalty by degree is the same under any rotation of the directions."""
        return cls(degree, np.zeros(dim), np.full(dim, scale), np.full(dim, np.inf))

    @property
    def dim(self) -> int:
        return len(self.centre)

    def size(self, below: int = 0) -> int:
        """The number of terms, up to `below` degrees under the highest."""
        return term_count(len(self.centre), self.degree - below)

    @property
    def exponents(self) -> Array:
        """(terms, dim): each term's degree along each direction."""
        return _layout(self.dim, self.degree)[0]

    @cached_property
    def _tables(self) -> "_Tables":
        return _tables(self.degree, tuple(self.shape.tolist()))

    def values(self, y: Array) -> Array:
        """(terms, N) at the points y (dim, N)."""
        tables = self._tables
        values = np.empty((tables.size, y.shape[1]))
        values[0] = 1
        t = np.subtract(y, self.centre[:, None], out=values[1 : tables.dim + 1])
        t *= 1 / self.scale[:, None]
        # Polynomials with a leading coefficient of 1 take one sweep less for each degree.
        before, last = None, t
        for k in range(1, self.degree):
            following = t * last
            following -= tables.squares[k] if before is None else tables.squares[k] * before
            before, last = last, following
            for term, monic, norm in zip(tables.singles[k + 1], following, tables.norms[k + 1], strict=True):
                np.multiply(monic, norm, out=values[term])
        for target, source, factor in tables.products:
            np.multiply(values[source], values[factor], out=values[target])
        return values

    def values_at(self, y: Array) -> Array:
        """(terms,) at one point y (dim,), in a handful of array calls."""
        tables = self._tables
        powers = ((y - self.centre) / self.scale)[:, None, None] ** tables.powers
        return np.multiply.reduce((powers @ tables.monomials).take(tables.factor_index))

    def differentiate(self, coefficients: Array) -> Array:
        """(dim, size(1), ...): the coefficients of each partial derivative. Absent high terms count as zero."""
        tables, columns = self._tables, coefficients.reshape(len(coefficients), -1)
        if absent := tables.size - len(columns):
            columns = np.concatenate([columns, np.zeros((absent, columns.shape[1]))])
        derivatives = (tables.derivative @ columns).reshape(tables.dim, -1) / self.scale[:, None]
        return derivatives.reshape(tables.dim, tables.lower_size, *coefficients.shape[1:])

    def differentiate_adjoint(self, stacked: Array) -> Array:
        """The transpose of `differentiate`: (dim, size(1), ...) to (size(), ...)."""
        tables = self._tables
        scaled = stacked.reshape(tables.dim, -1) / self.scale[:, None]
        product = tables.adjoint @ scaled.reshape(tables.dim * tables.lower_size, -1)
        return product.reshape(tables.size, *stacked.shape[2:])

    def gradient_gram(self, lower_gram: Array, metric: Array | None = None) -> Array:
        """Σ ∇V·metric·∇Vᵀ over the rows, from Σ V Vᵀ of the terms below the highest degree."""
        halves = [(part @ lower_gram).T / scale for part, scale in zip(self._tables.parts, self.scale, strict=True)]
        return self.differentiate_adjoint(np.stack(halves) if metric is None else np.tensordot(metric, halves, 1))


@lru_cache(maxsize=256)
def _layout(dim: int, degree: int) -> tuple[Array, list[tuple[slice, slice, int, int]]]:
    """The exponents, and the products that build the terms: target = source × a factor along one axis.

    Within a degree, the terms in the first few directions come first, so each source is one slice.
    """
    exponents = np.zeros((term_count(dim, degree), dim), dtype=np.intp)
    products, row = [], 1
    for total in range(1, degree + 1):
        for axis in range(dim):
            for power in range(1, total + 1):
                rest = total - power
                count = term_count(axis, rest) - term_count(axis, rest - 1)
                if count:
                    first = term_count(dim, rest - 1)
                    target, source = slice(row, row + count), slice(first, first + count)
                    exponents[target] = exponents[source]
                    exponents[target, axis] = power
                    products.append((target, source, power, axis))
                    row += count
    return exponents, products


@lru_cache(maxsize=256)
def _recipe(dim: int, degree: int) -> tuple[list[list[int]], list[tuple[slice, slice, int]]]:
    """By power and axis, the terms along one axis alone; and the others as (target, source, such a term)."""
    singles, products = [[0] * dim for _ in range(degree + 1)], []
    for target, source, power, axis in _layout(dim, degree)[1]:
        if source.start == 0:
            singles[power][axis] = target.start
        else:
            products.append((target, source, singles[power][axis]))
    return singles, products


@lru_cache(maxsize=1024)
def _family(degree: int, shape: float) -> tuple[Array, Array, Array]:
    """For p₀ … p_degree with t·p_k = b_{k+1}·p_{k+1} + b_k·p_{k−1}: b, then as columns their monomial
    coefficients and their derivatives' coefficients in the family itself.
    """
    k = np.arange(1.0, degree + 1)
    squares = k if math.isinf(shape) else (2 * shape + 3) * k * (k + 2 * shape) / (4 * (k + shape) ** 2 - 1)
    steps = np.sqrt(np.append(0, squares))
    times_t = np.diag(steps[1:], 1) + np.diag(steps[1:], -1)
    monomials, derivatives = np.zeros((2, degree + 1, degree + 1))
    monomials[0, 0] = 1
    for n in range(degree):
        monomials[:, n + 1] = (np.roll(monomials[:, n], 1) - steps[n] * monomials[:, n - 1]) / steps[n + 1]
        derivatives[:, n + 1] = times_t @ derivatives[:, n] - steps[n] * derivatives[:, n - 1]
        derivatives[n, n + 1] += 1
        derivatives[:, n + 1] /= steps[n + 1]
    if math.isinf(shape):
        derivatives = np.diag(steps[1:], 1)  # Exact zeros, where the recurrence leaves rounding.
    return steps, monomials, derivatives


@lru_cache(maxsize=256)
def _derivative_pattern(dim: int, degree: int) -> Array:
    """Rows of (term of the derivative, term, axis, its power in the derivative, its power in the term)."""
    exponents = _layout(dim, degree)[0]
    position = {exponent.tobytes(): term for term, exponent in enumerate(exponents)}
    entries = []
    for term, axis in np.argwhere(exponents).tolist():
        lowered, power = exponents[term].copy(), int(exponents[term, axis])
        for lower in range(power - 1, -1, -2):
            lowered[axis] = lower
            entries.append((position[lowered.tobytes()], term, axis, lower, power))
    return np.array(entries).T


class _Tables:
    """What a basis needs that depends on its degree and shapes alone."""

    def __init__(self, degree: int, shapes: tuple[float, ...]) -> None:
        self.dim, self.degree = len(shapes), degree
        self.size, self.lower_size = term_count(self.dim, degree), term_count(self.dim, degree - 1)
        self.singles, self.products = _recipe(self.dim, degree)
        steps, self.monomials, self._derivatives = map(
            np.array, zip(*(_family(degree, s) for s in shapes), strict=True)
        )
        self.squares = steps.T[:, :, None] ** 2
        self.norms: list[list[float]] = [[], *(1 / np.cumprod(steps[:, 1:], axis=1)).T.tolist()]
        self.powers = np.arange(degree + 1.0)

    @cached_property
    def factor_index(self) -> Array:
        return (_layout(self.dim, self.degree)[0] + (self.degree + 1) * np.arange(self.dim)).T.copy()

    @cached_property
    def derivative(self) -> Any:
        lower_term, term, axis, lower, power = _derivative_pattern(self.dim, self.degree)
        lower_count, count = self.lower_size, self.size
        entries = self._derivatives[axis, lower, power]
        pointers = np.searchsorted(term, np.arange(count + 1))
        matrix = sparse.csc_array((entries, axis * lower_count + lower_term, pointers), (self.dim * lower_count, count))
        # For a small basis, a sparse product's overhead is more than all of a dense one.
        return matrix.toarray() if count <= 40 else matrix

    @cached_property
    def adjoint(self) -> Any:
        return self.derivative.T

    @cached_property
    def parts(self) -> list[Any]:
        width = self.lower_size
        return [self.adjoint[:, axis * width : (axis + 1) * width] for axis in range(self.dim)]


_tables = lru_cache(maxsize=256)(_Tables)
