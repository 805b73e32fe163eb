"""A fitted ridge function, evaluated in physical units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.profiles import Profile
from distridge.numerics.space import InputSpace

TILE_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Coverage:
    """Where the runs lay: each input's range in physical units, and the active variables (K, dim) and weights
    (K,) of all the rows, or of a random sample of a large store.
    """

    low: Array
    high: Array
    active: Array
    weight: Array


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each validation row: its output, what a model that never saw it predicted, that model's
    `Profile.uncertainty` there, and the row's weight.
    """

    actual: Array
    predicted: Array
    uncertainty: Array
    weight: Array

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.average((self.actual - self.predicted) ** 2, weights=self.weight)))

    @cached_property
    def _scores(self) -> Array:
        return np.abs(self.actual - self.predicted) / self.uncertainty

    @property
    def deviation_factor(self) -> float:
        return float(np.sqrt(np.average(self._scores**2, weights=self.weight)))

    def interval_factor(self, level: float) -> float:
        """The conformal quantile: a new run's error ranks among the held-out ones as one of them."""
        order = np.argsort(self._scores)
        ranks = np.cumsum(self.weight[order]) / (self.weight.sum() + self.weight.mean())
        if level <= ranks[-1]:
            return float(np.interp(level, ranks, self._scores[order]))
        # Too few rows for this level: extend the largest error along an exponential tail.
        return float(self._scores.max() * np.log1p(-level) / np.log1p(-ranks[-1]))


@dataclass(frozen=True, eq=False)
class Surrogate:
    """f(x) ≈ profile(directionsᵀ z), with z the normalised inputs.

    Each method takes physical inputs: one row (m,), an array (N, m), a DataFrame, dict or Series whose columns
    are matched by name, or a Dask array, which gives a lazy result.
    """

    output: str
    inputs: InputSpace
    directions: Array
    profile: Profile
    coverage: Coverage
    held_out: HeldOut | None

    @property
    def dim(self) -> int:
        return int(self.directions.shape[1])

    def predict(self, x: Any) -> Any:
        """The output: (N,), or a number for one row."""
        return self._map(self._value, x, ())

    def gradient(self, x: Any) -> Any:
        """The output's gradient in physical units: (N, m), or (m,) for one row."""
        return self._map(self._gradient, x, (len(self.inputs),))

    def transform(self, x: Any) -> Any:
        """The active variables: (N, dim), or (dim,) for one row."""
        return self._map(self._active, x, (self.dim,))

    def predict_std(self, x: Any) -> Any:
        """The expected size of the error of `predict`, calibrated on held-out runs."""
        return self._validation().deviation_factor * self._map(self._uncertainty, x, ())

    def predict_interval(self, x: Any, level: float = 0.95) -> tuple[Any, Any]:
        """Bounds (low, high) that hold the share `level` of new runs drawn like the fitted ones."""
        if not 0 < level < 1:
            raise DistridgeError(f"level must lie between 0 and 1, such as 0.95, got {level!r}.")
        reach = self._validation().interval_factor(level) * self._map(self._uncertainty, x, ())
        predicted = self.predict(x)
        return predicted - reach, predicted + reach

    def _validation(self) -> HeldOut:
        if self.held_out is None:
            raise DistridgeError(
                "This model's settings were all given, so it was not validated and its error is unknown. "
                "Fit it with validate=True."
            )
        return self.held_out

    @cached_property
    def _projection(self) -> Array:
        return self.inputs.gain[:, None] * self.directions

    @cached_property
    def _offset(self) -> Array:
        return self.inputs.centre @ self._projection

    @cached_property
    def _log_columns(self) -> Array:
        return np.flatnonzero(self.inputs.logarithmic)

    def _active(self, x: Array) -> Array:
        if len(self._log_columns):
            if (refused := x[..., self._log_columns] <= 0).any():
                name = self.inputs.names[self._log_columns[np.argwhere(refused)[0, -1]]]
                value = x[..., self._log_columns][refused][0]
                raise DistridgeError(f"Input {name!r} is on a log scale, so it must be positive, got {value:g}.")
            x = self.inputs.warp(x)
        # Transposed, so that each active variable is contiguous.
        return (self._projection.T @ x.T).T - self._offset

    def _value(self, x: Array) -> Array:
        return self.profile.value(self._active(x))

    def _uncertainty(self, x: Array) -> Array:
        return self.profile.uncertainty(self._active(x))

    def _gradient(self, x: Array) -> Array:
        gradient = self.profile.gradient(self._active(x)) @ self._projection.T
        if len(self._log_columns):
            gradient[..., self._log_columns] /= x[..., self._log_columns]
        return gradient

    def _map(self, function: Callable[[Array], Array], x: Any, shape: tuple[int, ...]) -> Any:
        """`function`, which gives `shape` for each row, over any form of x, in tiles that stay in cache."""
        inputs = len(self.inputs)
        if type(x) is not np.ndarray or x.dtype.kind != "f":
            x = self._in_input_order(x)
        if x.ndim not in (1, 2) or x.shape[-1] != inputs:
            raise DistridgeError(f"x must have shape ({inputs},) or (rows, {inputs}) for this model, got {x.shape}.")
        if x.ndim == 1:
            return function(np.asarray(x))
        if hasattr(x, "map_blocks"):
            x = x.rechunk({1: -1})
            layout = {"chunks": (x.chunks[0], shape)} if shape else {"drop_axis": 1}
            return x.map_blocks(partial(self._map, function, shape=shape), meta=np.empty((0, *shape)), **layout)
        result = np.empty((x.shape[0], *shape))
        height = max(64, TILE_VALUES // (inputs + self.profile.width))
        # A stored array is read in whole chunks.
        stride = height if isinstance(x, np.ndarray) else x.chunks[0] * max(1, 8 * height // x.chunks[0])
        for top in range(0, len(result), stride):
            block, target = np.asarray(x[top : top + stride]), result[top : top + stride]
            for row in range(0, len(block), height):
                target[row : row + height] = function(block[row : row + height])
        return result

    def _in_input_order(self, x: Any) -> Any:
        if hasattr(x, "data_vars") or hasattr(x, "dims"):
            x = x["x"].data if hasattr(x, "data_vars") else x.data
        if hasattr(x, "chunks"):
            return x
        labels = x.columns if hasattr(x, "columns") else x.keys() if hasattr(x, "keys") else ()
        named = [label for label in labels if isinstance(label, str)]
        if not named:
            return real_array("x", x)
        if missing := [name for name in self.inputs.names if named.count(name) != 1]:
            raise DistridgeError(
                f"x needs exactly one column for each of the model's inputs, and has not for {missing[:10]}. "
                f"Its columns are {named[:20]}. Rename them, or pass an array in the order of model.inputs.names."
            )
        return np.stack(np.broadcast_arrays(*(real_array(name, x[name]) for name in self.inputs.names)), axis=-1)
