"""From rows as users store them to rows as the methods want them: finite, centred and free of units."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, by_column
from distridge.numerics.space import InputSpace
from distridge.reductions.extremes import Residuals
from distridge.reductions.normal_equations import NormalEquations
from distridge.reductions.outer_products import BlockProduct
from distridge.reductions.rows import Reduction, Rows, Summary

# Inputs within these bounds can be used unscaled, even in single precision.
MAX_OFFSET, MAX_GAIN = 30, 1e25


def usable(rows: Rows, inputs: InputSpace, physical_gradients: bool, all_finite: bool = False) -> Rows:
    """The rows with finite values and a positive weight, with logarithms taken of the log kinds of input.

    `all_finite` says that an earlier pass found every row usable, with its whole gradient.
    """
    x, grad = inputs.warp(rows.x), rows.grad
    with np.errstate(invalid="ignore", over="ignore"):
        if grad is not None and physical_gradients and x is not rows.x:
            grad = np.multiply(grad, rows.x, out=grad.copy(), where=inputs.logarithmic)
        if grad is not None and inputs.shares:
            grad = _along_shares(grad, rows.x, inputs, physical_gradients)
        if all_finite:
            return Rows(x, rows.f, grad, rows.weight, rows.number)
        # A sum is finite only if all its terms are, and BLAS finds it much faster than isfinite.
        ones = np.ones(x.shape[1])
        keep = np.isfinite(x @ ones + rows.f)
        is_whole = grad is None or (inputs.continuous.all() and np.isfinite(grad @ ones).all())
    if rows.weight is not None:
        if (negative := rows.weight < 0).any():
            assert rows.number is not None
            raise DistridgeError(
                f"weight must not be negative, but row {rows.number[negative][0]} has "
                f"{rows.weight[negative][0]:g}. Use 0 to leave a row out."
            )
        keep &= np.isfinite(rows.weight) & (rows.weight > 0)
    grad, has_grad = (grad, rows.has_grad) if grad is None or is_whole else _known(grad, inputs)
    rows = Rows(x, rows.f, grad, rows.weight, rows.number, has_grad)
    return rows if keep.all() else rows[keep]


def _known(grad: Array, inputs: InputSpace) -> tuple[Array, Array | None]:
    """With zeros for the derivatives that are absent, and the simplest mask that says which. A fixed input's is 0."""
    known = np.isfinite(grad) & inputs.continuous
    grad, has_some = np.where(known, grad, 0.0), np.any(known, axis=1)
    known[:, inputs.fixed] = has_some[:, None]
    if (known.all(axis=1) != has_some).any():
        return grad, known
    return grad, None if has_some.all() else has_some


def _along_shares(grad: Array, x: Array, inputs: InputSpace, physical_gradients: bool) -> Array:
    """Without the part that leads away from a sum of 1. What a simulator would do there is no part of the study."""
    grad, stretch = grad.copy(), inputs.stretch(x)
    for group in map(list, inputs.shares):
        gain, normal = inputs.spread[group] if physical_gradients else 1.0, stretch[:, group]
        grad[:, group] -= (
            normal / gain * (np.vecdot(grad[:, group] * gain, normal) / np.vecdot(normal, normal))[:, None]
        )
    return grad


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standard rows have normalised inputs less their mean, and an output of mean 0 and variance 1."""

    inputs: InputSpace
    physical_gradients: bool
    x_mean: Array
    f_mean: float
    f_std: float
    all_finite: bool

    @functools.cached_property
    def origin(self) -> Array:
        """The normalised inputs at which the standard ones are zero."""
        return (self.x_mean - self.inputs.centre) * self.inputs.gain

    @property
    def zero(self) -> float:
        """The standard output at which the user's is 0."""
        return -self.f_mean / self.f_std

    @functools.cached_property
    def gradient_gain(self) -> Array:
        """From the gradient of a `usable` row to that of a standard one."""
        return (self.inputs.spread if self.physical_gradients else np.ones(len(self.inputs))) / self.f_std

    @functools.cached_property
    def deferred(self) -> tuple[Array, Array] | None:
        """The mean and gain of x, where they may be applied after a product with x without losing digits."""
        gain = self.inputs.gain
        is_near_zero = np.abs(self.x_mean * gain).max() < MAX_OFFSET
        is_moderate = gain.min() > 1 / MAX_GAIN and gain.max() < MAX_GAIN
        return (self.x_mean, gain) if is_near_zero and is_moderate else None

    def draws(self, count: int) -> Array:
        """Standard inputs from the declared distributions."""
        inputs = self.inputs
        return inputs.normalize(inputs.quantile(np.random.default_rng(0).random((count, len(inputs))))) - self.origin

    def of_usable(self, rows: Rows, scale_x: bool = True) -> Rows:
        x = rows.x
        if scale_x:
            x = by_column(np.subtract, x, self.x_mean)
            by_column(np.multiply, x, self.inputs.gain, out=x)
        grad = None if rows.grad is None else by_column(np.multiply, rows.grad, self.gradient_gain)
        return Rows(x, (rows.f - self.f_mean) / self.f_std, grad, rows.weight, rows.number, rows.has_grad)


@dataclass(frozen=True, eq=False)
class OnStandardRows(Generic[Summary]):
    """A reduction of standard rows, as a reduction of stored ones."""

    reduction: Reduction[Summary]
    scaling: Scaling

    @property
    def needs_gradients(self) -> bool:
        return self.reduction.needs_gradients

    def summarise(self, rows: Rows) -> Summary:
        scaling = self.scaling
        rows = usable(rows, scaling.inputs, scaling.physical_gradients, scaling.all_finite)
        if isinstance(self.reduction, NormalEquations | Residuals) and scaling.deferred:
            return self._deferring.summarise(scaling.of_usable(rows, scale_x=False))
        return self.reduction.summarise(scaling.of_usable(rows, scale_x=not isinstance(self.reduction, BlockProduct)))

    @functools.cached_property
    def _deferring(self) -> Any:
        return replace(self.reduction, scaling=self.scaling.deferred)  # type: ignore[type-var]

    def merge(self, first: Summary, second: Summary) -> Summary:
        return self.reduction.merge(first, second)


@dataclass(frozen=True, eq=False)
class OnGradientsAlone(Generic[Summary]):
    """A reduction of gradients as they are stored, which spares reading x. Every row must be known to be usable."""

    reduction: Reduction[Summary]
    needs_gradients = True
    needs_inputs = False

    def summarise(self, rows: Rows) -> Summary:
        return self.reduction.summarise(rows)

    def merge(self, first: Summary, second: Summary) -> Summary:
        return self.reduction.merge(first, second)
