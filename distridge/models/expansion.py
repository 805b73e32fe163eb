"""A sparse polynomial expansion: a few products of Legendre's polynomials in single inputs, picked one at a time.

Each step adds the candidate that lowers the residual most, and makes its neighbours candidates. Early picks that later
ones make needless are then dropped, and the search goes on from the rest.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distridge.models.learner import Convergence, Fitted, squared_error
from distridge.models.warps import Warp
from distridge.numerics.arrays import Array
from distridge.numerics.legendre import legendre_terms
from distridge.numerics.predictor import Predictor
from distridge.numerics.state import stored
from distridge.numerics.symmetric import solve_lower
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData
from distridge.training.groups import condensed

# The degree's limit is part of the stored state.
MAX_DEGREE = 14
MAX_FACTORS, MAX_TERMS = 4, 160
OTHER_FACTORS = np.array([np.delete(np.arange(MAX_FACTORS), place) for place in range(MAX_FACTORS)])
MAX_EQUATIONS, MAX_CANDIDATES = 800, 1000
# Terms are extended in at most this many inputs, the first that were picked.
MAX_PARTNERS = 12
PATIENCE, ROUNDS = 25, 4
# The first candidates are single inputs' polynomials, to as high a degree as makes about this many.
FIRST_CANDIDATES = 100
GRADIENT_WEIGHT = 0.1
CHARGE = 8.0

# The inputs of a term with the degree in each, as ascending pairs.
Term = tuple[tuple[int, int], ...]


@stored("expansion", 1, "ranges factors coefficients whitening")
@dataclass(frozen=True, eq=False)
class Expansion(Predictor):
    """Each row of `factors` (terms, k) lists a term's polynomials as input · 15 + degree, filled up with 0.
    `whitening` takes the terms to ones whose squares sum to the leverage.
    """

    ranges: Warp
    factors: Array
    coefficients: Array
    whitening: Array

    @property
    def width(self) -> int:
        return self.factors.size + 2 * (MAX_DEGREE + 1) * len(self._layout[0])

    def describe(self) -> dict[str, Any]:
        return {"text": f"sparse expansion of {len(self.factors)} terms"}

    @cached_property
    def _layout(self) -> tuple[Array, Array, Array]:
        """The inputs that are used, and each factor's place among them and its degree."""
        inputs, degrees = np.divmod(self.factors.astype(np.intp), MAX_DEGREE + 1)
        used, places = np.unique(inputs, return_inverse=True)
        return used, places, degrees

    def _factors(self, x: Array, orders: int) -> Array:
        """(orders, T, terms, k)."""
        used, places, degrees = self._layout
        ranges, degree = (self.ranges.middle[used], self.ranges.half_width[used]), max(degrees.max(), 1)
        return legendre_terms(np.atleast_2d(x)[:, used], *ranges, degree, orders)[:, :, places, degrees]

    def predict(self, x: Array) -> Array:
        return (self._factors(x, 1)[0].prod(axis=2) @ self.coefficients).reshape(x.shape[:-1])[()]

    def gradient(self, x: Array) -> Array:
        (values, slopes), (used, places, _) = self._factors(x, 2), self._layout
        gradient = np.zeros((len(values), x.shape[-1]))
        for place in range(values.shape[2]):
            terms = slopes[:, :, place] * np.delete(values, place, axis=2).prod(axis=2)
            gradient[:, used] += terms @ (self.coefficients[:, None] * (places[:, [place]] == np.arange(len(used))))
        return gradient.reshape(x.shape)

    def uncertainty(self, x: Array) -> Array:
        white = self._factors(x, 1)[0].prod(axis=2) @ self.whitening.T
        return np.sqrt(1 + np.vecdot(white, white)).reshape(x.shape[:-1])[()]


@dataclass(frozen=True)
class ExpansionLearner:
    gradients: bool = True
    chooses = True

    def prepared(self, data: TrainingData, *_: Any) -> tuple[Self, TrainingData]:
        return self, data

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        rows = condensed(data.sample)[:MAX_EQUATIONS]
        rows = replace(rows, weight=rows.weights / rows.weights.mean(), grad=rows.grad if self.gradients else None)
        # Between its levels, an input's runs determine only the polynomials of a lower degree than their number.
        degrees = np.where(data.deviation > 0, MAX_DEGREE, 0)
        for levels in data.levels:
            degrees[levels.column] = min(MAX_DEGREE, len(levels.values) - 1)
        equations = _Equations(rows, Warp.around(data.pilot.x), GRADIENT_WEIGHT**0.5 * data.input_deviation)
        score, terms = np.inf, list[Term]([()])
        for _ in range(ROUNDS):
            found = _pruned(equations, _picked(equations, degrees, terms))
            if found[0] > score - 1:
                break
            score, terms = found
        orthogonal, triangle = np.linalg.qr(equations.columns(terms).T)
        whitening = solve_lower(triangle.T, np.eye(len(terms)))
        coefficients = (equations.target @ orthogonal) @ whitening
        factors = _codes(terms)[:, : max(1, *map(len, terms))].astype(float)
        expansion = Expansion(equations.ranges, factors, coefficients, whitening)
        return Fitted(expansion, {"terms": len(terms)}, [squared_error(expansion, rows)], Convergence.CONVERGED)


def _codes(terms: list[Term]) -> Array:
    codes = [[column * (MAX_DEGREE + 1) + degree for column, degree in term] for term in terms]
    return np.array([row + [0] * (MAX_FACTORS - len(row)) for row in codes], np.intp)


class _Equations:
    """The weighted values of the rows, then as many gradients as there is room for, one input after another."""

    def __init__(self, rows: Rows, ranges: Warp, gradient_scale: float) -> None:
        self.ranges, self.root, inputs = ranges, np.sqrt(rows.weights), rows.x.shape[1]
        values, slopes = legendre_terms(rows.x, ranges.middle, ranges.half_width, MAX_DEGREE, 2).reshape(
            2, len(rows), -1
        )
        self.values, self.target = values.T.copy(), rows.f * self.root
        self.sloped, self.count = np.empty(0, np.intp), len(rows)
        if rows.grad is not None:
            self.sloped = np.flatnonzero(rows.grad_weights)[: (MAX_EQUATIONS - len(rows)) // inputs]
            scale = (gradient_scale * self.root[:, None] * np.broadcast_to(rows.known, rows.x.shape))[self.sloped].T
            self.slopes = slopes[self.sloped].T * np.repeat(scale, MAX_DEGREE + 1, axis=0)
            self.target = np.append(self.target, rows.grad[self.sloped].T * scale)
            self.count += int(np.count_nonzero(scale))

    @cached_property
    def worth(self) -> float:
        """How many equations of equal weight these are worth."""
        weights = self.root**2
        return float(weights.sum() ** 2 / (weights @ weights) * self.count / len(weights))

    def columns(self, terms: list[Term]) -> Array:
        """(terms, equations)."""
        codes, count = _codes(terms), self.values.shape[1]
        columns, factors = np.zeros((len(terms), len(self.target))), self.values[codes]
        columns[:, :count] = factors.prod(axis=1) * self.root
        if len(self.sloped):
            slopes, factors = columns[:, count:].reshape(len(terms), -1, len(self.sloped)), factors[:, :, self.sloped]
            parts = self.slopes[codes] * factors[:, OTHER_FACTORS].prod(axis=2)
            # Backwards, as the padding names the first input too, and must not overwrite a factor in it.
            slopes[np.arange(len(terms))[:, None], codes[:, ::-1] // (MAX_DEGREE + 1)] = parts[:, ::-1]
        return columns


def _criterion(equations: _Equations, squares: float, terms: int) -> float:
    """The squared residual, charged for each term about what the best of many useless candidates would gain."""
    count = equations.worth
    return count * (np.log(max(squares, 0) + 1e-26 * count) - CHARGE * np.log(max(1 - terms / count, 1e-9)))


def _pruned(equations: _Equations, terms: list[Term]) -> tuple[float, list[Term]]:
    """The best criterion, and its terms, as the least useful is dropped again and again. The constant stays."""
    orthogonal, triangle = np.linalg.qr(equations.columns(terms).T)
    root, projection = solve_lower(triangle.T, np.eye(len(terms))), equations.target @ orthogonal
    inverse, coefficients = root.T @ root, projection @ root
    squares, kept = float(np.sum((equations.target - orthogonal @ projection) ** 2)), np.ones(len(terms), bool)
    best = _criterion(equations, squares, len(terms)), kept.copy()
    for size in range(len(terms) - 1, 0, -1):
        costs = np.where(kept, coefficients**2 / (np.abs(inverse.diagonal()) + 1e-300), np.inf)
        worst = 1 + int(costs[1:].argmin())
        column = inverse[worst] / inverse[worst, worst]
        squares, kept[worst] = squares + costs[worst], False
        coefficients, inverse = coefficients - coefficients[worst] * column, inverse - np.outer(inverse[worst], column)
        if (score := _criterion(equations, squares, size)) <= best[0]:
            best = score, kept.copy()
    return best[0], [term for term, is_kept in zip(terms, best[1], strict=True) if is_kept]


def _picked(equations: _Equations, degrees: Array, start: list[Term]) -> list[Term]:
    """The greedy path from the terms `start`, until it has long stopped gaining."""
    count = len(equations.target)
    limit, highest = min(MAX_TERMS, int(0.7 * equations.worth)), max(2, FIRST_CANDIDATES // len(degrees))
    first: list[Term] = [((c, d),) for d in range(1, highest + 1) for c in np.flatnonzero(degrees >= d).tolist()]
    room = len(start) + len(first) + MAX_CANDIDATES
    columns, sizes, left = np.empty((room, count)), np.empty(room), np.empty(room)
    candidates, limits = list[Term](), degrees.tolist()
    basis, residual, known = np.empty((limit + 1, count)), equations.target.copy(), set[Term]()
    picked: list[Term] = []
    partners: dict[int, None] = {}
    fresh, scores, overlap = [*start, *first], list[float](), np.empty(room)
    while len(picked) < max(limit, 1):
        if fresh := [term for term in dict.fromkeys(fresh) if term not in known][: room - len(candidates)]:
            place = slice(len(candidates), len(candidates) + len(fresh))
            columns[place] = new = equations.columns(fresh)
            sizes[place], overlap[place] = np.vecdot(new, new), new @ residual
            left[place] = sizes[place] - ((new @ basis[: len(picked)].T) ** 2).sum(axis=1)
            candidates += fresh
            known.update(fresh)
        end = len(candidates)
        # A candidate that is nearly a sum of the picked ones would need a large coefficient, and swing between runs.
        gains = overlap[:end] ** 2 / (left[:end] + 0.003 * sizes[:end] + 1e-300) * (left[:end] > 1e-6 * sizes[:end])
        best = len(picked) if len(picked) < len(start) else int(gains.argmax())
        if len(picked) >= len(start) and not gains[best]:
            break
        direction = columns[best].copy()
        for _ in range(2):
            direction -= basis[: len(picked)] @ direction @ basis[: len(picked)]
        basis[len(picked)] = direction = direction / np.linalg.norm(direction)
        along, shares = direction @ residual, columns[:end] @ direction
        residual -= along * direction
        overlap[:end] -= along * shares
        left[:end] -= shares**2
        picked.append(candidates[best])
        scores.append(_criterion(equations, residual @ residual, len(picked)))
        if len(scores) - max(int(np.argmin(scores)), len(start)) > PATIENCE:
            break
        partners |= dict.fromkeys(column for column, _ in picked[-1])
        fresh = _neighbours(picked[-1], list(partners)[:MAX_PARTNERS], limits) if len(candidates) < room else []
    return picked


def _neighbours(term: Term, partners: list[int], degrees: list[int]) -> list[Term]:
    """Steps of 2 reach the terms of an even or an odd function."""
    own, found = dict(term), list[Term]()
    for column in dict.fromkeys([*own, *partners, *(range(len(degrees)) if len(degrees) <= MAX_PARTNERS else ())]):
        if column in own or len(term) < MAX_FACTORS:
            place, now = bisect_left(term, (column,)), own.get(column, 0)
            before, after = term[:place], term[place + bool(now) :]
            for degree in (now + 1, now + 2, now - 1, now - 2):
                if 0 <= degree <= degrees[column]:
                    found.append((*before, (column, degree), *after) if degree else before + after)
    return found
