"""Gradients by finite differences that stay inside the inputs' bounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from distridge.numerics.arrays import Array
from distridge.simulators.digits import Digits

MIN_STEP_ULPS = 16


@dataclass(frozen=True)
class Stencil:
    """Each array has one entry an input. `step` is in physical units, or in log x for the log kinds.

    `digits` has those of the inputs that are rounded on their way to the simulator, by column. The outputs
    `without` get no gradient. An input whose step is NaN gets no derivative. `shares` has the groups of columns that
    sum to 1, and they keep that sum: what one gains, another loses. `spread` then has each input's.
    """

    central: bool
    step: Array
    low: Array
    high: Array
    logarithmic: Array
    digits: dict[int, Digits] = field(default_factory=dict)
    without: tuple[str, ...] = ()
    shares: tuple[tuple[int, ...], ...] = ()
    spread: Array | None = None

    def gradient(self, x: Array, values: Array, values_at: Callable[[int, Array], Array]) -> Array:
        """The derivatives (n, k, m) of the `values` (n, k) at the rows x.

        `values_at(column, moved)` gives the values at a step in that column. Where it gives NaN, so does this.
        """

        def slope(column: int, partner: Array | None = None) -> Array:
            moves = self.moves(x, column, partner)
            at, *received = (self.received(each, column) for each in (x[:, column], *moves))
            return derivative(at, values, received, [values_at(column, _moved(x, column, to, partner)) for to in moves])

        grad = np.full((*values.shape, x.shape[1]), np.nan)
        for column in self._lone_columns():
            grad[:, :, column] = slope(column)
        for group in map(list, self.shares):
            # Each derivative is taken against the pivot's, which stays 0.
            pivot, own = self._pivot(x, group), np.zeros((*values.shape, len(group)))
            for place, column in enumerate(group[:-1]):
                is_pivot = pivot == column
                found = slope(column, np.where(is_pivot, group[-1], pivot))
                own[~is_pivot, :, place], own[is_pivot, :, -1] = found[~is_pivot], -found[is_pivot]
            # Adding one number to them all changes nothing. This one makes the normalised gradient keep the sum.
            assert self.spread is not None
            weight = (self.spread[group] * np.where(self.logarithmic[group], x[:, group], 1))[:, None] ** 2
            grad[:, :, group] = own - (own * weight).sum(axis=2, keepdims=True) / weight.sum(axis=2, keepdims=True)
        return grad

    def nearby(self, x: Array) -> Array:
        """A valid point near each row."""
        x = x.copy()
        for column in self._lone_columns():
            x[:, column] = self.moves(x, column)[0]
        for first, *others in self.shares:
            partner = self._pivot(x, others)
            x = _moved(x, first, self.moves(x, first, partner)[0], partner)
        return x

    def _lone_columns(self) -> list[int]:
        shared = {column for group in self.shares for column in group}
        return [column for column in np.flatnonzero(~np.isnan(self.step)).tolist() if column not in shared]

    def _pivot(self, x: Array, columns: list[int]) -> Array:
        """For each row, the share with the most room on both sides. At a corner, it is the one that can fall most."""
        above, below = self.high[columns] - x[:, columns], x[:, columns] - self.low[columns]
        return np.array(columns)[np.argmax(np.minimum(above, below) + 1e-9 * below, axis=1)]

    def moves(self, x: Array, column: int, partner: Array | None = None) -> list[Array]:
        """The values that an input takes around each row of x: one for forward differences, two for central.

        Near a bound they all lie on the inner side, with the same order of accuracy. A share's `partner`, a column
        for each row, moves the other way, so its bounds count too.
        """
        at = x[:, column]
        above, below = self.high[column] - at, at - self.low[column]
        if partner is not None:
            other = x[np.arange(len(x)), partner]
            above, below = np.minimum(above, other - self.low[partner]), np.minimum(below, self.high[partner] - other)
        step = self.step[column] * (np.abs(at) if self.logarithmic[column] else 1.0)
        step = np.minimum(np.maximum(step, MIN_STEP_ULPS * np.spacing(np.abs(at))), np.maximum(above, below) / 3)
        if digits := self.digits.get(column):
            rounded, finest = digits.rounded(at), digits.quantum(at)
            # Whole quanta, so that the step is the same wherever the simulator reads the input, rounded or not.
            quantum = np.maximum(digits.quantum(np.abs(rounded) + 2 * np.maximum(step, finest)), np.spacing(np.abs(at)))
            step = np.maximum(1, np.floor(step / quantum + 1e-6)) * quantum
            # Halfway between two numbers, the row and its neighbour could be rounded to the same one.
            at = np.clip(at, rounded - 0.499999 * finest, rounded + 0.499999 * finest)
        inward = np.where(above > (2 if self.central else 1) * step, step, -step)
        if not self.central:
            return [at + inward]
        both_sides = (above > step) & (below > step)
        return [at + np.where(both_sides, step, inward), at + np.where(both_sides, -step, 2 * inward)]

    def received(self, values: Array, column: int) -> Array:
        """These values of an input, as the simulator gets them."""
        return self.digits[column].rounded(values) if column in self.digits else values


def _moved(x: Array, column: int, to: Array, partner: Array | None) -> Array:
    moved = x.copy()
    moved[:, column] = to
    if partner is not None:
        moved[np.arange(len(x)), partner] -= to - x[:, column]
    return moved


def derivative(at: Array, values: Array, moves: Sequence[Array], moved_values: Sequence[Array]) -> Array:
    """The slope (n, k) at `at` of the line or the parabola through the points, by the steps as they were rounded."""
    # A share that has no room to move has no derivative.
    steps = [np.where(moved == at, np.nan, moved - at)[:, None] for moved in moves]
    slopes = [(moved - values) / step for moved, step in zip(moved_values, steps, strict=True)]
    if len(slopes) == 1:
        return slopes[0]
    return (slopes[0] * steps[1] - slopes[1] * steps[0]) / (steps[1] - steps[0])
