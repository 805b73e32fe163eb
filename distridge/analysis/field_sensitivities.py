"""Which inputs matter to a curve or a field: at each point, and overall."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from distridge.analysis.error_bars import ErrorBars
from distridge.analysis.players import Players
from distridge.analysis.sensitivity_result import Sensitivities
from distridge.analysis.surrogate import Surrogate
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import PlacedOutput
from distridge.numerics.predictor import predicted

MEASURES = ("first_order", "total", "shapley")
SAMPLES = 2**12


@dataclass(frozen=True, eq=False)
class PointIndices:
    """The measures of `Sensitivities` at each point, (*shape, names). They are 0 where the output does not vary.

    Attributes:
        second_order: by pair of names, an array of the output's shape.
        intervals: by measure, (*shape, names, 2).
        variance: what the indices are shares of, in the output's shape.
    """

    first_order: Array
    total: Array
    shapley: Array | None
    second_order: Mapping[tuple[str, str], Array] | None
    intervals: Mapping[str, Array]
    variance: Array

    @property
    def ranking(self) -> Array:
        return self.total if self.shapley is None else self.shapley


@dataclass(frozen=True, eq=False, repr=False)
class FieldSensitivities(Sensitivities):
    """Those of `Sensitivities` are shares of the variance summed over all points. `along` has them by point.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> model.sensitivities().along.total.shape
        (20, 3)
    """

    along: PointIndices = field(kw_only=True)
    layout: PlacedOutput = field(kw_only=True)

    def to_xarray(self) -> Any:
        """As for a scalar output, and each measure by point under its name with `_along` added."""
        overall = super().to_xarray()
        along = {f"{name}_along": values for name, values in self._by_point.items()}
        names = axis_names(self.layout, [*overall.variables, *along, "variance"])
        coords = {names[axis]: values for axis, values in self.layout.coords.items()}
        arrays = {name: ((*coords, "input"), values) for name, values in along.items()}
        return overall.assign_coords(coords).assign(arrays | {"variance": (tuple(coords), self.along.variance)})

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. `along` has the measures by point."""
        by_point = self._by_point | {"variance": self.along.variance}
        return super().to_dict() | {"along": {name: without_nan(values) for name, values in by_point.items()}}

    @property
    def _by_point(self) -> dict[str, Array]:
        return {name: values for name in MEASURES if (values := getattr(self.along, name)) is not None}


def axis_names(layout: PlacedOutput, taken: Collection[Any]) -> dict[str, str]:
    """For a Dataset whose own names are `taken`. An axis such as a wind's "direction" gets the output's name too."""
    return {axis: f"{layout.name}_{axis}" if axis in taken else axis for axis in layout.coords}


def without_nan(values: Any) -> Any:
    """Nested lists for JSON, with None for NaN."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def field_sensitivities(
    model: Surrogate,
    layout: PlacedOutput,
    basis: Array,
    rmse: Array,
    samples: int,
    seed: int,
    level: float,
    **question: Any,
) -> FieldSensitivities:
    """Of `model.profile` @ `basis` (K, P), whose error at each point is `rmse`, or NaN where it is undefined."""
    players = Players.of(model, **question)
    bars = replace(ErrorBars.of(model, level, players.from_runs), rmse=rmse)
    found = players.decompose(partial(predicted, model.profile), model.span, samples, seed)
    measures = [measure for measure in found.parts if measure != "second_order" or players.second_order]
    overall = {measure: found.overall(measure, basis) for measure in measures}
    whole = Sensitivities.of(model, players, overall, found.pairs, replace(bars, rmse=float(np.nansum(rmse**2) ** 0.5)))

    def shaped(values: Array) -> Array:
        """From (players, P, ...) to (*shape, players, ...)."""
        values = np.moveaxis(values, 1, 0).copy()
        values[np.isnan(rmse)] = np.nan
        return values.reshape(*layout.shape, *values.shape[1:])

    shares = {measure: found.along(measure, basis) for measure in measures}
    values: dict[str, Any] = {measure: shaped(own.value) for measure, own in shares.items()}
    pairs = whole.second_order
    along = PointIndices(
        values["first_order"],
        values["total"],
        values.get("shapley"),
        None if pairs is None else {pair: values["second_order"][..., n] for n, pair in enumerate(pairs)},
        {measure: shaped(bars.shares(own)) for measure, own in shares.items() if measure in MEASURES},
        shaped(shares["total"].variance[None])[..., 0],
    )
    return FieldSensitivities(**vars(whole), along=along, layout=layout)
