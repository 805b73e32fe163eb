"""Gradients by finite differences that stay inside the inputs' bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from distridge.numerics.arrays import Array
from distridge.simulators.digits import Digits

MIN_STEP_ULPS = 16


@dataclass(frozen=True)
class Stencil:
    """Each array has one entry an input. `step` is in physical units, or in log x for the log kinds.

    `digits` has those of the inputs that are rounded on their way to the simulator, by column. The outputs
    `without` get no gradient.
    """

    central: bool
    step: Array
    low: Array
    high: Array
    logarithmic: Array
    digits: dict[int, Digits] = field(default_factory=dict)
    without: tuple[str, ...] = ()

    def moves(self, x: Array, column: int) -> list[Array]:
        """The values that an input takes around each row of x: one for forward differences, two for central.

        Near a bound they all lie on the inner side, with the same order of accuracy.
        """
        at = x[:, column]
        above, below = self.high[column] - at, at - self.low[column]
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


def derivative(at: Array, values: Array, moves: Sequence[Array], moved_values: Sequence[Array]) -> Array:
    """The slope (n, k) at `at` of the line or the parabola through the points, by the steps as they were rounded."""
    steps = [(moved - at)[:, None] for moved in moves]
    slopes = [(moved - values) / step for moved, step in zip(moved_values, steps, strict=True)]
    if len(slopes) == 1:
        return slopes[0]
    return (slopes[0] * steps[1] - slopes[1] * steps[0]) / (steps[1] - steps[0])
