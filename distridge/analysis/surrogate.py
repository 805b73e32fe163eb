"""A predictor of any kind, evaluated in physical units."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from distridge.errors import DistridgeError, check_choice
from distridge.models.positive import Positive
from distridge.numerics.arrays import Array
from distridge.numerics.labels import in_input_order
from distridge.numerics.predictor import TILE_VALUES, Predictor, Projected, predicted
from distridge.numerics.space import InputSpace
from distridge.training.survey import MORE_DRAWS
from distridge.validation.coverage import Gap, described, find_gaps
from distridge.validation.extent import TrainingExtent
from distridge.validation.held_out import HeldOut

OVER = ("inputs", "runs")
# A model of chosen runs alone speaks for the inputs' distribution if its error is below this share of its deviation.
TRUSTED = 0.25
NO_SAMPLE = "nearly all were chosen by a goal, and the model is not known to be accurate away from them"


class UnreliableModelWarning(UserWarning):
    """The result comes from a model that predicts held-out runs poorly.

    Example:
        >>> import warnings
        >>> warnings.simplefilter("error", dr.UnreliableModelWarning)  # stop, rather than warn
    """


def check_level(level: Any) -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise DistridgeError(f"level must lie between 0 and 1, such as 0.95, got {level!r}.")
    return float(level)


def with_unit(name: str, unit: str | None) -> str:
    """Such as "mass [kg]"."""
    return f"{name} [{unit}]" if unit else name


def quantity(number: str, unit: str | None) -> str:
    """Such as "2.5 kg"."""
    return f"{number} {unit}" if unit else number


@dataclass(frozen=True, eq=False)
class Surrogate:
    """f(x) ≈ predictor(z), with z the normalised inputs.

    Each method takes physical inputs: one row (m,), an array (N, m), a DataFrame, dict or Series whose columns
    are matched by name, or a Dask array, which gives a lazy result. A category is its label where inputs have names,
    and its label's position in an array. Named inputs may leave out the fixed ones.
    """

    output: str
    inputs: InputSpace
    predictor: Projected
    extent: TrainingExtent
    held_out: HeldOut | None
    unit: str | None = field(default=None, kw_only=True)

    @property
    def ridge(self) -> "Surrogate":
        """The surrogate whose directions explain this one."""
        return self

    @property
    def title(self) -> str:
        """The output's name, with its unit."""
        return with_unit(self.output, self.unit)

    @property
    def span(self) -> Array:
        """(m, k): the predictor depends on the normalised inputs through their coordinates along these."""
        return self.predictor.directions

    @property
    def profile(self) -> Predictor:
        """The predictor as a function of those coordinates."""
        return self.predictor.inner

    @property
    def directions(self) -> Array:
        """(m, dim): the ridge's U in normalised inputs, orthonormal, from the most active down."""
        return self.ridge.span

    @property
    def dim(self) -> int:
        """The number of `directions`."""
        return int(self.directions.shape[1])

    @property
    def cautions(self) -> tuple[str, ...]:
        """What must go with every result of this model."""
        return ()

    @cached_property
    def gaps(self) -> list[Gap]:
        """What the runs leave out of the inputs' distribution."""
        if self.extent.is_sample:
            return find_gaps(self.inputs, self.extent)
        return [] if self._is_trusted() else [Gap("joint", tuple(range(len(self.inputs))), NO_SAMPLE)]

    def _is_trusted(self) -> bool:
        """Whether the error over the declared inputs is small beside the model's own deviation there."""
        if self.held_out is None:
            return False
        z = self.inputs.normalize(self.inputs.quantile(np.random.default_rng(0).random((512, len(self.inputs)))))
        points = np.size(getattr(self, "centre", 0))
        return bool(self.held_out.rmse**2 <= TRUSTED**2 * predicted(self.predictor, z).var(axis=0).sum() / points)

    @cached_property
    def visited(self) -> TrainingExtent:
        """Where the model has runs, chosen ones included."""
        return self.extent.with_chosen(self.inputs, self.span)

    def is_over_runs(self, over: str) -> bool:
        if check_choice("over", over, OVER) == "runs" and not self.extent.is_sample:
            raise DistridgeError(
                f"over='runs' needs runs from the inputs' distribution, and nearly all of {self.output} were chosen by "
                f"a goal. {MORE_DRAWS} Or leave over out."
            )
        return over == "runs"

    def require_cover(self, question: str, gaps: Iterable[Gap], remedy: str) -> None:
        if (gaps := list(gaps)) and not self.extent.is_sample:
            raise DistridgeError(
                f"The runs cannot give {question} of {self.output}: {NO_SAMPLE}. {MORE_DRAWS} Or trust the model "
                f"beyond them with extrapolate=True{f', or use {remedy}' * ('over' not in remedy)}."
            )
        if gaps:
            raise DistridgeError(
                f"The runs cannot give {question} of {self.output}: {described(gaps)}. Ask about the runs' own "
                f"region with {remedy}, add runs that fill the gap, or trust the model beyond them with "
                "extrapolate=True."
            )

    def warn(self, depth: int = 3) -> None:
        for caution in self.cautions:
            warnings.warn(f"{self.output}: {caution}", UnreliableModelWarning, stacklevel=depth)

    def predict(self, x: Any) -> Any:
        """The output at `x` (N, m): (N,), or a number for one row (m,)."""
        self.warn()
        return self._map(self.value_at, x, ())

    def gradient(self, x: Any) -> Any:
        """The gradient at `x` (N, m) in physical units: (N, m), or (m,) for one row. It is 0 in discrete inputs."""
        self.warn()
        return self._map(self._gradient, x, (len(self.inputs),))

    def transform(self, x: Any) -> Any:
        """The active variables of `x` (N, m): (N, dim), or (dim,) for one row."""
        return self.ridge._map(self.ridge._active, x, (self.dim,))

    def predict_std(self, x: Any) -> Any:
        """The expected size of the error of `predict` at `x` (N, m): (N,), calibrated on held-out runs."""
        return self._map(partial(self._reach, self.validation(), None), x, ())

    def predict_interval(self, x: Any, level: float = 0.95) -> tuple[Any, Any]:
        """Bounds (low, high) that hold the share `level` of new runs drawn like the fitted ones.

        For `x` (N, m), each end is (N,).
        """
        level = check_level(level)
        self.warn()
        ends = self._map(partial(self.interval_at, self.validation(), level), x, (2,))
        return ends[..., 0][()], ends[..., 1][()]

    def interval_at(self, held_out: HeldOut, level: float, x: Array) -> Array:
        value, reach = self.value_at(x), self._reach(held_out, level, x)
        low = self.profile.floored(value - reach) if isinstance(self.profile, Positive) else value - reach
        return np.stack([np.minimum(low, value), value + reach], axis=-1)

    def validation(self) -> HeldOut:
        if self.held_out is None:
            raise DistridgeError(
                "This model's settings were all given, so it was not validated and its error is unknown. "
                "Fit it with validate=True."
            )
        return self.held_out

    @cached_property
    def _projection(self) -> Array:
        return self.inputs.gain[:, None] * self.span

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

    def value_at(self, x: Array) -> Array:
        return self.profile.predict(self._active(x))

    def _reach(self, held_out: HeldOut, level: float | None, x: Array) -> Array:
        uncertainty = self.profile.uncertainty(self._active(x))
        return held_out.reach(self.inputs.normalize(x) if held_out.needs_inputs else x, uncertainty, level)

    def _gradient(self, x: Array) -> Array:
        gradient = self.profile.gradient(self._active(x)) @ self._projection.T
        if self.inputs.discrete:
            gradient[..., ~self.inputs.continuous] = 0
        if len(self._log_columns):
            gradient[..., self._log_columns] /= x[..., self._log_columns]
        return gradient

    def _on_levels(self, x: Array, top: int = 0) -> Array:
        """A model knows nothing between the levels of a discrete input, nor beside a fixed value."""
        self.inputs.check_levels(x, f"x[{top}:]" if top else "x")
        return self.inputs.snapped(x)

    def _map(self, function: Callable[[Array], Array], x: Any, shape: tuple[int, ...]) -> Any:
        """`function`, which gives `shape` for each row, over any form of x, in tiles that stay in cache."""
        inputs = len(self.inputs)
        if type(x) is not np.ndarray or x.dtype.kind != "f":
            x = in_input_order(x, self.inputs)
        if x.ndim not in (1, 2) or x.shape[-1] != inputs:
            raise DistridgeError(f"x must have shape ({inputs},) or (rows, {inputs}) for this model, got {x.shape}.")
        if x.ndim == 1:
            return function(self._on_levels(np.asarray(x)))
        if hasattr(x, "map_blocks"):
            x = x.rechunk({1: -1})
            layout = {"chunks": (x.chunks[0], shape)} if shape else {"drop_axis": 1}
            return x.map_blocks(partial(self._map, function, shape=shape), meta=np.empty((0, *shape)), **layout)
        result = np.empty((x.shape[0], *shape))
        height = max(64, TILE_VALUES // (inputs + self.profile.width))
        # A stored array is read in whole chunks.
        stride = height if isinstance(x, np.ndarray) else x.chunks[0] * max(1, 8 * height // x.chunks[0])
        for top in range(0, len(result), stride):
            block, target = self._on_levels(np.asarray(x[top : top + stride]), top), result[top : top + stride]
            for row in range(0, len(block), height):
                target[row : row + height] = function(block[row : row + height])
        return result
