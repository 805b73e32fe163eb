"""Monotone warps of the inputs and of the output. Physical laws are often simple in logarithms.

A warp takes an interval to itself by the logarithm of a shifted argument, and its `bend` sets the shift. A bend of 0
changes nothing. The logarithm of a quantity that spans a to b is the bend ½·log(b/a), and a negative one mirrors it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, Wrapper
from distridge.numerics.state import stored
from distridge.reductions.rows import Rows

# Beyond the interval, the logarithm goes on straight once its argument has fallen to the share `knee` of its least, or
# risen to ABOVE times its greatest.
ABOVE = 30.0
INPUT_KNEE, OUTPUT_KNEE = 0.4, 1e-3
BEND_STEPS = np.array([1e-5, -1e-5])[:, None, None]


@stored("warp", 1, "middle half_width bend knee")
@dataclass(frozen=True, eq=False)
class Warp:
    """Of each column, on the interval middle ± half_width."""

    middle: Array
    half_width: Array
    bend: Array
    knee: float = INPUT_KNEE

    @classmethod
    def around(cls, values: Array) -> Self:
        """No warp, on the range of each column of `values` (N, m)."""
        low, high = values.min(axis=0), values.max(axis=0)
        return cls((low + high) / 2, np.where(high > low, (high - low) / 2, 1), np.zeros(len(low)))

    @classmethod
    def of_output(cls, low: float, high: float, zero: float | None = None) -> Self:
        """No warp on this range, or the logarithm of the distance from a `zero` below it."""
        bend = 0.0 if zero is None else np.log((high - zero) / max(low - zero, 1e-14 * (high - zero))) / 2
        return replace(cls.around(np.array([[low], [high]])), bend=np.array([bend]), knee=OUTPUT_KNEE)

    @cached_property
    def _constants(self) -> tuple[Array, Array, Array, Array, Array]:
        """The bend b, then cosh b − 1 and sinh b, of which the argument less 1 is made, and the limits of that."""
        bend = np.where(np.abs(self.bend) < 1e-9, 1e-9, self.bend)
        size = np.abs(bend)
        return bend, 2 * np.sinh(bend / 2) ** 2, np.sinh(bend), self.knee * np.exp(-size) - 1, ABOVE * np.exp(size) - 1

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The warped values, and their derivatives."""
        bend, offset, rate, least, most = self._constants
        argument = offset + rate / self.half_width * (x - self.middle)
        inside = np.minimum(np.maximum(argument, least), most)
        # Past the knee its slope is at most 1, or a point just beyond the runs would be warped far from them.
        divisor = np.where(argument < least, np.maximum(1 + inside, rate / bend), 1 + inside)
        logarithm = np.log1p(inside) + (argument - inside) / divisor
        return self.middle + self.half_width / bend * logarithm, rate / bend / divisor

    def inverse(self, warped: Array) -> tuple[Array, Array]:
        """And its derivatives. This has no knee, and so stays above the logarithm's zero."""
        bend, offset, rate, _, most = self._constants
        logarithm = bend / self.half_width * (warped - self.middle)
        inside = np.minimum(logarithm, np.log1p(most))
        argument = np.expm1(inside) + (logarithm - inside) * np.exp(inside)
        return self.middle + self.half_width / rate * (argument - offset), bend / rate * np.exp(inside)

    def by_bend(self, x: Array) -> tuple[Array, Array]:
        """The derivatives in the bend of the warped values (N, m), and of the logarithms of their derivatives."""
        (up, down), (steep, flat) = Warp(self.middle, self.half_width, self.bend + BEND_STEPS, self.knee)(x)
        width = BEND_STEPS[0] - BEND_STEPS[1]
        return (up - down) / width, np.log(steep / flat) / width


@stored("warped_inputs", 1, "inner warp")
@dataclass(frozen=True, eq=False)
class WarpedInputs(Wrapper):
    warp: Warp

    def features(self, x: Array) -> Array:
        return self.warp(x)[0]

    def pullback(self, x: Array, gradient: Array) -> Array:
        return gradient * self.warp(x)[1]


@stored("warped_output", 1, "inner warp")
@dataclass(frozen=True, eq=False)
class WarpedOutput(Wrapper):
    """`inner` predicts the warped output."""

    warp: Warp

    def _unwarped(self, x: Array) -> tuple[Array, Array]:
        value, slope = self.warp.inverse(np.asarray(self.inner.predict(x))[..., None])
        return value[..., 0][()], slope[..., 0][()]

    def features(self, x: Array) -> Array:
        return x

    def pullback(self, x: Array, gradient: Array) -> Array:
        return gradient * self._unwarped(x)[1][..., None]

    def predict(self, x: Array) -> Array:
        return self._unwarped(x)[0]

    def uncertainty(self, x: Array) -> Array:
        return self.inner.uncertainty(x) * self._unwarped(x)[1]


def with_warps(predictor: Predictor, inputs: Warp | None, output: Warp | None) -> Predictor:
    """A predictor of warped rows as one of plain rows."""
    predictor = predictor if inputs is None else WarpedInputs(predictor, inputs)
    return predictor if output is None else WarpedOutput(predictor, output)


def warped_rows(rows: Rows, inputs: Warp | None, output: Warp | None) -> Rows:
    if inputs is not None:
        x, slopes = inputs(rows.x)
        rows = replace(rows, x=x, grad=None if rows.grad is None else rows.grad / slopes)
    if output is not None:
        f, slopes = output(rows.f[:, None])
        rows = replace(rows, f=f[:, 0], grad=None if rows.grad is None else rows.grad * slopes)
    return rows
