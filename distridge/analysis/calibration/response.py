"""What a surrogate says of one output, in the one form that a likelihood takes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.basis import term_count
from distridge.numerics.predictor import in_tiles, predicted
from distridge.numerics.space import InputSpace
from distridge.validation.held_out import HeldOut

MIN_MODES, MAX_MODES, MODE_VALUES = 8, 64, 2**23
# An unvalidated fit's error grows without limit as its parameters near its rows in number. This is where that stops.
MAX_FITTED_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Response(ABC):
    """At its flat points the output is `centre` (P,) + K coefficients @ `basis` (K, P), and what the basis lacks.

    That has the variance `truncated` (P,), and is like a sum of `modes` (R, P) with standard normal weights.
    The methods take normalised inputs z (N, m).
    """

    centre: Array
    basis: Array
    truncated: Array
    modes: Array

    @abstractmethod
    def values(self, z: Array) -> Array:
        """(N, K): the coefficients."""

    @abstractmethod
    def gradients(self, z: Array) -> Array:
        """(N, K, m)."""

    @abstractmethod
    def deviations(self, z: Array) -> Array:
        """(N, K): of the coefficients' errors."""

    @property
    def growth(self) -> float:
        """The power of a positive number's value that its error is in proportion to."""
        return 0.0

    @property
    def held_out(self) -> tuple[HeldOut | None, ...]:
        """For each coefficient, the runs that show how its error goes with the others'."""
        return (None,) * len(self.basis)


@dataclass(frozen=True, eq=False)
class ModelResponse(Response):
    """Of a fitted `model` of a number, a curve or a field.

    Its own normalised inputs are `shift` + `gain` · z, as each output's runs scale the undeclared ones.
    """

    model: Any
    shift: Array
    gain: Array

    @classmethod
    def of(cls, model: Any, inputs: InputSpace) -> "ModelResponse":
        own = model, (inputs.centre - model.inputs.centre) * model.inputs.gain, inputs.spread * model.inputs.gain
        if not hasattr(model, "basis"):
            return cls(np.zeros(1), np.ones((1, 1)), np.zeros(1), np.empty((0, 1)), *own)
        basis = np.nan_to_num(model.basis.reshape(model.terms, model.centre.size))
        truncated = np.nan_to_num(model.bands.truncated)
        return cls(model.centre.ravel(), basis, truncated, truncation_modes(basis, truncated), *own)

    @property
    def held_out(self) -> tuple[HeldOut | None, ...]:
        return self.model.bands.coefficients if hasattr(self.model, "bands") else (self.model.held_out,)

    @cached_property
    def growth(self) -> float:
        held = self.model.held_out
        if hasattr(self.model, "basis") or held is None or held.predicted.min() <= 0:
            return 0.0
        (variance, shared), _ = np.cov(np.log([held.predicted, held.uncertainty]))
        return float(np.clip(shared / (variance + 1e-300), 0, 1))

    def values(self, z: Array) -> Array:
        return predicted(self.model.predictor, self.shift + self.gain * z).reshape(len(z), len(self.basis))

    def gradients(self, z: Array) -> Array:
        predictor, z = self.model.predictor, self.shift + self.gain * z
        return in_tiles(predictor.gradient, z, predictor.width).reshape(len(z), -1, z.shape[1]) * self.gain

    def deviations(self, z: Array) -> Array:
        predictor, z = self.model.predictor, self.shift + self.gain * z
        relative = in_tiles(predictor.uncertainty, z, predictor.width).reshape(len(z), len(self.basis))
        pairs = zip(self.held_out, relative.T, strict=True)
        return np.column_stack([held.reach(z, own, None) if held else own * self._error for held, own in pairs])

    @cached_property
    def _error(self) -> float:
        """For a model that was not validated: generalised cross-validation of its fit, per unit of uncertainty."""
        model, report = self.model, self.model.report
        count = term_count(model.dim, model.degree or 0)
        if report.settings.get("refined") and not report.settings.get("gradient_weight"):
            count += model.dim * (len(model.inputs) - model.dim)
        usual = np.sqrt(np.mean(model.profile.uncertainty(model.extent.active[:1000]) ** 2))
        return float(report.rmse / (1 - min(count / report.rows_used, MAX_FITTED_SHARE)) / usual)


def truncation_modes(basis: Array, truncated: Array) -> Array:
    """(R, P): shapes like those that the basis lacks, of which a model keeps only the size at each point.

    Products of two combinations of the basis vary up to twice as fast as it does, on any grid or mesh.
    """
    count = int(np.clip(MODE_VALUES // len(truncated), MIN_MODES, MAX_MODES))
    unit = basis / (np.linalg.norm(basis, axis=0) + 1e-300)
    first, second = np.random.default_rng(0).standard_normal((2, count, len(basis))) @ unit
    modes = first * second * np.sqrt(truncated)
    whole = np.sum(modes**2)
    modes -= modes @ basis.T @ basis
    return modes * np.sqrt(truncated.sum() / (np.sum(modes**2) + 1e-6 * whole + 1e-300))
