"""Categories have no order, so a learner sees an indicator for each label in place of its position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from distridge.models.cross_validation import held_out_rows
from distridge.models.learner import Explanation, Fitted, Learner
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, Projected, Wrapper
from distridge.numerics.state import stored
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData
from distridge.training.levels import Levels
from distridge.training.sampling import distinct_points

# Two labels are then as far apart as the ends of a normalised input.
HEIGHT = 2**0.5
# A part of a ridge's directions that is smaller than this is rounding.
TRACE = 1e-7
RANKING_ROWS = 500


@stored("encoding", 1, "columns positions shares")
@dataclass(frozen=True, eq=False)
class Encoding:
    """The other inputs, and then for each of the `columns` the indicators of its `positions`, less their `shares`."""

    columns: tuple[int, ...]
    positions: tuple[Array, ...]
    shares: Array

    @classmethod
    def of(cls, categories: Sequence[Levels], rows: Rows) -> Self:
        shares = [np.bincount(each.index(rows.x), rows.weights, len(each.values)) for each in categories]
        columns, positions = tuple(each.column for each in categories), tuple(each.values for each in categories)
        return cls(columns, positions, np.concatenate(shares) / rows.weights.sum())

    def others(self, inputs: int) -> Array:
        return np.delete(np.arange(inputs), self.columns)

    def __call__(self, x: Array) -> Array:
        marks = [
            Levels(column, values).index(x)[..., None] == np.arange(len(values))
            for column, values in zip(self.columns, self.positions, strict=True)
        ]
        indicators = HEIGHT * (np.concatenate(marks, axis=-1) - self.shares)
        return np.concatenate([np.delete(x, self.columns, axis=-1), indicators], axis=-1)

    def pullback(self, gradient: Array) -> Array:
        """A gradient in the encoded inputs as one in the inputs, with 0 for the categories."""
        inputs = gradient.shape[-1] - len(self.shares) + len(self.columns)
        others, whole = self.others(inputs), np.zeros((*gradient.shape[:-1], inputs))
        whole[..., others] = gradient[..., : len(others)]
        return whole

    def of_rows(self, rows: Rows) -> Rows:
        if rows.grad is None:
            return replace(rows, x=self(rows.x))
        others, padding = self.others(rows.x.shape[1]), ((0, 0), (0, len(self.shares)))
        grad, known = (np.pad(each[:, others], padding) for each in np.broadcast_arrays(rows.grad, rows.known))
        return replace(rows, x=self(rows.x), grad=grad, has_grad=known)

    def of_directions(self, directions: Array) -> Array:
        """Those along which the encoded rows have the same coordinates, but for a constant."""
        pairs = zip(self.columns, self.positions, strict=True)
        parts = [np.outer(values / HEIGHT, directions[column]) for column, values in pairs]
        return np.vstack([np.delete(directions, self.columns, axis=0), *parts])


@stored("encoded", 1, "inner encoding")
@dataclass(frozen=True, eq=False)
class Encoded(Wrapper):
    encoding: Encoding

    def features(self, x: Array) -> Array:
        return self.encoding(x)

    def pullback(self, x: Array, gradient: Array) -> Array:
        return self.encoding.pullback(gradient)


@dataclass(frozen=True, eq=False)
class OnCategories:
    """`inner` learns from encoded rows. Its ridge becomes one in which each category is a direction of its own."""

    inner: Learner
    encoding: Encoding

    @property
    def chooses(self) -> bool:
        return self.inner.chooses

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        inner, encoded = self.inner.prepared(self._encoded(data), lambda u: self.encoding.of_directions(lower(u)), zero)
        return replace(self, inner=inner), replace(data, fold_count=encoded.fold_count)

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        return self._decoded(self.inner.fit(self._encoded(data), warm and warm.memory), data)

    @cached_property
    def _deviation(self) -> Array:
        return HEIGHT * np.sqrt(np.maximum(self.encoding.shares * (1 - self.encoding.shares), 0).round(14))

    def _encoded(self, data: TrainingData) -> TrainingData:
        others = self.encoding.others(data.inputs).tolist()
        levels = [replace(each, column=others.index(each.column)) for each in data.levels if each.column in others]
        levels += [
            Levels(len(others) + place, HEIGHT * (np.array([0, 1]) - share), is_discrete=True)
            for place, share in enumerate(self.encoding.shares)
        ]
        deviation, companions = np.append(data.deviation[others], self._deviation), map(self._encoded, data.companions)
        # A category's indicators sum to 1.
        owners = np.repeat([-1, *self.encoding.columns], [len(others), *map(len, self.encoding.positions)])
        ties = [tie for column in self.encoding.columns if (tie := (owners == column) * (deviation > 0)).any()]
        ties += [np.append(tie[others], 0 * self._deviation) for tie in data.ties]
        changes = {"deviation": deviation, "levels": levels, "companions": list(companions), "ties": ties}
        return data.mapped(self.encoding.of_rows, **changes)

    def _decoded(self, fitted: Fitted, data: TrainingData) -> Fitted:
        ridge = fitted.ridge
        return replace(
            fitted,
            predictor=self._of_positions(fitted.predictor, data),
            memory=fitted,
            validation=fitted.validation and replace(fitted.validation, rows=held_out_rows(data.folds)),
            ridge=ridge and Explanation(replace(self, inner=ridge.learner), self._decoded(ridge.fitted, data)),
        )

    def _of_positions(self, predictor: Predictor, data: TrainingData) -> Predictor:
        if not isinstance(predictor, Projected):
            return Encoded(predictor, self.encoding)
        others, columns = self.encoding.others(data.inputs), list(self.encoding.columns)
        among_others, among_labels = np.split(predictor.directions, [len(others)])
        turn, sizes, _ = np.linalg.svd(among_others, full_matrices=False)
        # The span, with its axes as near to the ridge's own as can be, and with their signs.
        turn = turn[:, sizes > TRACE]
        axes, triangle = np.linalg.qr(turn.T @ among_others)
        span = turn @ axes * np.where(triangle.diagonal() < 0, -1, 1)
        count = span.shape[1]
        directions = np.zeros((data.inputs, count + len(columns)))
        directions[others, :count], directions[columns, count:] = span, np.eye(len(columns))
        inner = Projected(predictor.inner, np.vstack([span.T @ among_others, among_labels]))
        encoding = replace(self.encoding, columns=tuple(range(count, directions.shape[1])))
        ridge = Projected(Encoded(inner, encoding), directions)
        return ridge if data.is_fold else _most_active_first(ridge, distinct_points(data.sample.x)[:RANKING_ROWS])


def _most_active_first(ridge: Projected, x: Array) -> Projected:
    """A category has no derivative, so directions are ranked by the change when one takes another run's value."""
    active, axes = ridge.features(x), np.eye(ridge.directions.shape[1])
    values = ridge.inner.predict(active)
    changes = [np.var(ridge.inner.predict(np.where(axis, np.roll(active, 1, 0), active)) - values) for axis in axes]
    order = np.argsort(changes)[::-1]
    return Projected(Projected(ridge.inner, axes[order]), ridge.directions[:, order])
