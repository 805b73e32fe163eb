"""The result of `fit` for a curve or a field."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np

from distridge.analysis import field_sensitivities
from distridge.analysis.error_bars import ErrorBars
from distridge.analysis.field_moments import RESOLVING_DRAWS, RESOLVING_RUNS, SAMPLES, FieldDistribution
from distridge.analysis.field_tails import FieldTails
from distridge.analysis.moments import has_steps, output_distribution, undeclared_inputs
from distridge.analysis.optimum import no_optimum
from distridge.analysis.surrogate import Surrogate, check_level
from distridge.errors import DistridgeError
from distridge.models.stack import Stack
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import PlacedOutput
from distridge.numerics.predictor import Projected, predicted
from distridge.numerics.space import InputSpace
from distridge.numerics.state import stored
from distridge.results import field_views
from distridge.results.model import Saved
from distridge.results.report import DO_NOT_RELY, FitReport
from distridge.results.subspace import ActiveSubspace
from distridge.validation.bands import Bands

KEYS = "output unit inputs predictor extent held_out layout centre basis bands errors_by_terms subspace report"


@stored("field_model", 1, KEYS)
@dataclass(frozen=True, eq=False, repr=False)
class FieldModel(Surrogate, Saved):
    """A surrogate of a curve or a field: centre + Σ cₖ(x)·basis[k], with a model for each coefficient cₖ.

    It takes inputs as a `RidgeModel` does. Each result has the output's `shape` where that has one number.

    Attributes:
        centre: the runs' mean. It is NaN at any point that no run has, and so is every result.
        basis: (terms, *shape), orthonormal over the points.
        errors_by_terms: the held-out error with 1, 2, … terms, as far as they were tried.
        subspace: the active subspace that the points share: of the mean of their matrices C.
        report: how the fit went. Its errors and `output_std` are root mean squares over the points.

    Example:
        >>> import numpy as np, distridge as dr
        >>> x, t = np.random.default_rng(0).uniform(1, 2, (40, 2)), np.linspace(0, 1, 50)
        >>> model = dr.fit(dr.Samples(x, {"height": x[:, :1] * t - x[:, 1:] * t**2}))
        >>> model.terms, model.predict(x).shape
        (2, (40, 50))
        >>> model.gradient(x).shape, model.transform(x).shape == (40, model.dim)
        ((40, 50, 2), True)
        >>> np.shape([*model.predict_interval(x), model.predict_std(x)])
        (3, 40, 50)
        >>> np.shape([model.mean(), model.std(), model.quantile(0.5), model.exceedance(0), model.distribution().std()])
        (5, 50)
        >>> np.shape([model.mean_interval(), model.std_interval()])
        (2, 2, 50)
        >>> np.shape([model.quantile_interval(0.5), model.exceedance_interval(0)])
        (2, 2, 50)
        >>> model.sensitivities().along.total.shape, model.to_xarray().centre.shape, model.to_dict()["terms"]
        ((50, 2), (50,), 2)
    """

    layout: PlacedOutput
    centre: Array
    basis: Array
    bands: Bands
    errors_by_terms: Array
    subspace: ActiveSubspace
    report: FitReport

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one run's values."""
        return self.centre.shape

    @property
    def coords(self) -> dict[str, Array]:
        """The values along each axis, by its name."""
        return self.layout.coords

    @property
    def terms(self) -> int:
        """The size of the basis."""
        return len(self.basis)

    @property
    def directions(self) -> Array:
        """(m, dim): the leading eigenvectors of `subspace`."""
        return self.subspace.eigenvectors[:, : self.subspace.dim]

    @property
    def pointwise_rmse(self) -> Array:
        """The error to expect at each point. `report.validation_rmse` is its root mean square."""
        squares = self.bands.modelled + self.bands.truncated
        scale = self.validation().rmse / (np.sqrt(np.nanmean(squares)) or 1)
        return scale * np.sqrt(squares).reshape(self.shape)

    @cached_property
    def cautions(self) -> tuple[str, ...]:
        return tuple(note for note in self.report.notes if DO_NOT_RELY in note)

    def after_passes(self, count: int) -> Self:
        return replace(self, report=replace(self.report, passes=count))

    @property
    def _vectors(self) -> Array:
        return self.basis.reshape(self.terms, self.centre.size)

    def _shaped(self, function: Callable[[Array], Array], x: Any, tail: tuple[int, ...] = ()) -> Any:
        """`function` gives a flat row for each row of x."""
        flat = self._map(function, x, (self.centre.size * int(np.prod(tail)),))
        return flat.reshape((*flat.shape[:-1], *self.shape, *tail))[()]

    def value_at(self, x: Array) -> Array:
        return self.centre.ravel() + super().value_at(x) @ self._vectors

    def predict(self, x: Any) -> Any:
        """The output at `x` (N, m): (N, *shape), or the output's shape for one row."""
        self.warn()
        return self._shaped(self.value_at, x)

    def gradient(self, x: Any) -> Any:
        """At `x` (N, m), in physical units: (N, *shape, m). It is 0 in discrete inputs."""
        self.warn()
        return self._shaped(self._jacobian, x, (len(self.inputs),))

    def _jacobian(self, x: Array) -> Array:
        normalised = self.profile.gradient(self._active(x)) @ self._projection.T * self.inputs.continuous
        physical = normalised / np.where(self.inputs.logarithmic, x, 1)[..., None, :]
        return (self._vectors.T @ physical + 0 * self.centre.reshape(-1, 1)).reshape(*x.shape[:-1], -1)

    def transform(self, x: Any) -> Any:
        """The active variables of `x` (N, m) that the points share: (N, dim), or (dim,) for one row."""
        return self._map(lambda rows: self.inputs.normalize(rows) @ self.directions, x, (self.dim,))

    def predict_std(self, x: Any) -> Any:
        """The expected size of the error of `predict` at `x` (N, m), truncation included: (N, *shape)."""
        return self._shaped(partial(self._half_width, None), x)

    def predict_interval(self, x: Any, level: float = 0.95) -> tuple[Any, Any]:
        """A band (low, high) that holds the share `level` of the points of new runs drawn like the fitted ones.

        For `x` (N, m), each end is (N, *shape).
        """
        reach = self._shaped(partial(self._half_width, check_level(level)), x)
        self.warn()
        value = self._shaped(self.value_at, x)
        return value - reach, value + reach

    def _half_width(self, level: float | None, x: Array) -> Array:
        rows = np.atleast_2d(x)
        deviation = self.bands.deviation(self.inputs.normalize(rows), self.profile.uncertainty(self._active(rows)))
        return self.validation().reach(rows, deviation, level).reshape(*x.shape[:-1], self.centre.size)

    def distribution(
        self,
        *,
        samples: int = SAMPLES,
        seed: int = 0,
        over: str = "inputs",
        extrapolate: bool = False,
        level: float = 0.95,
    ) -> FieldDistribution:
        """One sample of the model, for several questions.

        `samples`, `seed`, `over` and `extrapolate` are those of `RidgeModel.mean`, and `level` is of the intervals.
        """
        self.warn(4)
        drawn = output_distribution(self, samples, seed, over, extrapolate)
        active, weight = drawn.active
        resolution = (RESOLVING_DRAWS if drawn.sampler else RESOLVING_RUNS * drawn.is_strict) / len(weight)
        from_runs = drawn.sampler is None or bool(undeclared_inputs(self).any())
        bars = ErrorBars(self.pointwise_rmse, self.extent.independent_runs, check_level(level), from_runs)
        draws = predicted(self.profile, active), weight
        tails = FieldTails(drawn.at_scores, drawn.sampler.width, seed) if drawn.sampler else None
        return FieldDistribution(self.centre, self._vectors, *draws, bars, resolution, has_steps(self.inputs), tails)

    def mean(self, **options: Any) -> Any:
        """The mean at each point, under the inputs' distributions. The options are those of `distribution`."""
        return self.distribution(**options).mean()

    def std(self, **options: Any) -> Any:
        """The standard deviation at each point. It leaves out the model's own error."""
        return self.distribution(**options).std()

    def quantile(self, probability: Any, **options: Any) -> Any:
        """At each point, the value that it stays below with this probability. For several, (count, *shape)."""
        return self.distribution(**options).quantile(probability)

    def exceedance(self, threshold: Any, **options: Any) -> Any:
        """At each point, the probability of a value above `threshold`, down to 1e-9: one number, or one for each."""
        return self.distribution(**options).exceedance(threshold)

    def mean_interval(self, level: float = 0.95, **options: Any) -> tuple[Any, Any]:
        """Bounds (low, high) at each point on the simulator's own mean, which include the model's error.

        They hold it with the probability `level`. The options are those of `distribution`.
        """
        return self.distribution(level=level, **options).mean_interval()

    def std_interval(self, level: float = 0.95, **options: Any) -> tuple[Any, Any]:
        """Bounds (low, high) at each point on the simulator's deviation. See `mean_interval` for `level`."""
        return self.distribution(level=level, **options).std_interval()

    def quantile_interval(self, probability: Any, level: float = 0.95, **options: Any) -> tuple[Any, Any]:
        """Bounds (low, high) on the simulator's `quantile` at `probability`. See `mean_interval` for `level`."""
        return self.distribution(level=level, **options).quantile_interval(probability)

    def exceedance_interval(self, threshold: Any, level: float = 0.95, **options: Any) -> tuple[Any, Any]:
        """Bounds (low, high) on the simulator's `exceedance` of `threshold`. See `mean_interval` for `level`."""
        return self.distribution(level=level, **options).exceedance_interval(threshold)

    def sensitivities(
        self,
        *,
        groups: Mapping[str, Iterable[str]] | None = None,
        second_order: bool = False,
        method: str = "auto",
        level: float = 0.95,
        samples: int = field_sensitivities.SAMPLES,
        seed: int = 0,
        over: str = "inputs",
        extrapolate: bool = False,
    ) -> field_sensitivities.FieldSensitivities:
        """Which inputs matter overall, and in `.along` at each point.

        `groups`, `second_order`, `method`, `level`, `samples`, `seed`, `over` and `extrapolate` are those of
        `RidgeModel.sensitivities`.
        """
        question = {"groups": groups, "second_order": second_order, "method": method}
        question |= {"over": over, "extrapolate": extrapolate}
        return field_sensitivities.field_sensitivities(
            self, self.layout, self._vectors, self.pointwise_rmse.ravel(), samples, seed, level, **question
        )

    def minimize(self, **options: Any) -> NoReturn:
        """Refused, as is `maximize`: an optimum is of one number."""
        raise no_optimum(self)

    maximize = minimize

    def analysis(
        self, levels: Sequence[float], thresholds: Sequence[float], **options: Any
    ) -> tuple[str, dict[str, Any]]:
        """What `distridge analyze` prints, as text and for JSON."""
        return field_views.analysis(self, levels, thresholds, options)

    def __repr__(self) -> str:
        return field_views.text(self)

    def _repr_html_(self) -> str:
        return field_views.html(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return field_views.facts(self)

    def to_xarray(self) -> Any:
        """A Dataset with `centre`, `basis` and `pointwise_rmse` on the output's coordinates, and the subspace."""
        return field_views.dataset(self)


@stored("constant_model", 1, KEYS)
class ConstantModel(FieldModel):
    """Stands in among several models for an output that never varied, or with NaN for one that too few runs have."""

    @classmethod
    def of(cls, layout: PlacedOutput, inputs: InputSpace, value: Any, note: str) -> Self:
        centre, nothing = np.resize(np.asarray(value, float), layout.shape), np.empty((len(inputs), 0))
        error = 0.0 if np.isfinite(centre).any() else None
        report = FitReport("converged", (), 0, 0, 0, 0, 0.0, error, 0.0, {"terms": 0}, (), (note,), (), (), ())
        subspace = ActiveSubspace(layout.name, inputs, np.empty(0), nothing, 0.0, 0, "model", 0, 0, (note,))
        bands, absent = Bands((), 1.0, 0 * centre.ravel(), 0 * centre.ravel()), (None, None)
        parts = layout, centre, np.empty((0, *layout.shape)), bands, np.empty(0), subspace, report
        return cls(layout.name, inputs, Projected(Stack(()), nothing), *absent, *parts, unit=layout.unit)  # type: ignore[arg-type]

    @property
    def pointwise_rmse(self) -> Array:
        return 0 * self.centre

    def _half_width(self, level: float | None, x: Array) -> Array:
        return 0 * self.value_at(x)

    def distribution(self, **options: Any) -> FieldDistribution:
        self.warn(4)
        return FieldDistribution(self.centre, self._vectors, np.empty((1, 0)), np.ones(1), ErrorBars(0.0, 1, 0.95))

    def sensitivities(self, **options: Any) -> Any:
        raise DistridgeError(f"{self.output} has no variance to share among the inputs. {self.report.notes[0]}")

    def analysis(
        self, levels: Sequence[float], thresholds: Sequence[float], **options: Any
    ) -> tuple[str, dict[str, Any]]:
        spread = self.distribution()
        quantiles, chances = {p: spread.quantile(p) for p in levels}, {t: spread.exceedance(t) for t in thresholds}
        facts = field_views.distribution_facts(self, spread, quantiles, chances)
        lines = [f"  P(> {t:.12g}): {chance:g}" for t, chance in chances.items() if not self.shape]
        return "\n".join([repr(self), *lines]), self.to_dict() | facts | {"sensitivities": None}

    def __repr__(self) -> str:
        value = f": {self.centre.flat[0]:.6g}" if np.ptp(self.centre) == 0 else ""
        return f"Model of {self.title}{value}\n  Note: {self.report.notes[0]}"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"kind": "constant", "value": field_sensitivities.without_nan(self.centre)}
