"""The result of `fit`: one model, or a mapping of them by output."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distridge.analysis.domain import Domain, domain
from distridge.analysis.inverse import inverse
from distridge.analysis.moment_intervals import DistributionIntervals
from distridge.analysis.moments import SAMPLES, OutputDistribution, output_distribution
from distridge.analysis.optimum import REGION, Optimum, optimum
from distridge.analysis.sensitivity import sensitivities
from distridge.analysis.sensitivity_result import Sensitivities
from distridge.analysis.surrogate import Surrogate
from distridge.data.location import Location
from distridge.engine.tuning import tuned_numerics
from distridge.errors import check_choice
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.numerics.state import State, migration, stored, to_state
from distridge.results import analysis_views, summaries
from distridge.results.report import DO_NOT_RELY, FitReport
from distridge.results.saving import write_state
from distridge.results.subspace import ActiveSubspace, Displayed

# A search is thousands of small products. With BLAS threads on a busy machine, they take ten times as long.
_optimum = tuned_numerics()(optimum)


class Saved:
    def save(self, path: Any, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a Zarr group that `distridge.load` reads.

        Args:
            path: a folder or a URL.
            overwrite: replace a model that is there.
            storage_options: for fsspec. They are never saved or printed.

        Example:
            >>> x = np.random.default_rng(0).normal(size=(60, 3))
            >>> dr.fit(dr.Samples(x, x.sum(axis=1))).save("model.zarr")
        """
        state = to_state(tuple(self.values()) if isinstance(self, Mapping) else self)
        write_state(state, Location.of(path, storage_options), overwrite)


@migration("model", 1)
def _without_unit(state: State) -> State:
    return state | {"version": 2, "unit": None}


@stored("model", 2, "output unit inputs predictor extent held_out subspace report", ridge="explained_by")
@dataclass(frozen=True, eq=False, repr=False)
class RidgeModel(Surrogate, Saved, Displayed):
    """A surrogate of any kind, with the ridge g(Uᵀz) in the normalised inputs z that explains it, or that it is.

    It takes and gives physical units. `x` is one row (m,), an array (N, m), a DataFrame, Series, dict or xarray object
    whose columns are matched by name, or a Dask array, which gives a lazy result. A category is its label where inputs
    have names, and its label's position in an array. The output rises along each of the `directions`.

    Attributes:
        output, unit: the output's name, and its unit or None.
        inputs: their `names`, `distributions` and `units`. Every call that takes `inputs` accepts it.
        subspace: the active subspace of the gradients, without intervals. None if there were no gradients.
        report: how the fit went, as a `FitReport`.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> model = dr.fit(dr.Samples(x, x @ [3, 4, 0], inputs=dr.Uniform(-1, 1))).with_unit("N")
        >>> model.predict(x).shape, model.gradient(x).shape, model.transform(x).shape
        ((60,), (60, 3), (60, 1))
        >>> np.shape([*model.predict_interval(x), model.predict_std(x)])
        (3, 60)
        >>> np.round([model.std(), model.quantile(0.875), model.exceedance(model.mean())], 2).tolist()
        [2.89, 3.54, 0.5]
        >>> np.shape([model.mean_interval(), model.std_interval()])
        (2, 2)
        >>> np.shape([model.quantile_interval([0.1, 0.5, 0.9]), model.exceedance_interval([0, 1, 2])])
        (2, 2, 3)
        >>> model.sensitivities().total.round(2).tolist()
        [0.36, 0.64, 0.0]
        >>> round(model.minimize().fun, 3), round(model.maximize().fun, 3), model.domain().high.round(3).tolist()
        (-7.0, 7.0, [1.4])
        >>> model.predict(model.inverse_transform([1.0], 3)).round(3).tolist()
        [5.0, 5.0, 5.0]
        >>> model.to_dict()["unit"], model.to_xarray().directions.dims
        ('N', ('input', 'direction'))
    """

    subspace: ActiveSubspace | None
    report: FitReport
    explained_by: "RidgeModel | None" = None

    @property
    def ridge(self) -> "RidgeModel":
        """The best pure ridge, with its own error. Where that is as good as any model, it is this one."""
        return self.explained_by or self

    @property
    def kind(self) -> str:
        """In words, such as "polynomial of degree 3"."""
        return self.predictor.describe()["text"]

    @property
    def degree(self) -> int | None:
        """The ridge's total degree, if it is a polynomial."""
        return self.ridge.predictor.describe().get("degree")

    @cached_property
    def cautions(self) -> tuple[str, ...]:
        return tuple(note for note in self.report.notes if DO_NOT_RELY in note)

    def with_unit(self, unit: str | None) -> "RidgeModel":
        """The same model, whose summaries and plots give the output in this unit, such as "V"."""
        if unit == self.unit:
            return self
        return replace(self, unit=unit, explained_by=self.explained_by and self.explained_by.with_unit(unit))

    def after_passes(self, count: int) -> "RidgeModel":
        ridge = self.explained_by and self.explained_by.after_passes(count)
        return replace(self, report=replace(self.report, passes=count), explained_by=ridge)

    def _distribution(self, samples: int, seed: int, over: str, extrapolate: bool) -> OutputDistribution:
        self.warn(4)
        return output_distribution(self, samples, seed, over, extrapolate)

    def mean(self, *, samples: int = SAMPLES, seed: int = 0, over: str = "inputs", extrapolate: bool = False) -> float:
        """The surrogate's mean under the inputs' distributions. Undeclared inputs take their values from the runs.

        Args:
            samples: quasi-random points, which `seed` scrambles.
            over: "runs" averages over the fitted runs instead.
            extrapolate: answer even where the runs do not cover the distributions, which is otherwise an error.
        """
        return self._distribution(samples, seed, over, extrapolate).mean()

    def std(self, *, samples: int = SAMPLES, seed: int = 0, over: str = "inputs", extrapolate: bool = False) -> float:
        """The surrogate's standard deviation. `samples`, `seed`, `over` and `extrapolate` are as for `mean`."""
        return self._distribution(samples, seed, over, extrapolate).std()

    def quantile(
        self,
        probability: Any,
        *,
        samples: int = SAMPLES,
        seed: int = 0,
        over: str = "inputs",
        extrapolate: bool = False,
    ) -> Any:
        """The value that the output stays below with this `probability`, in the shape of that.

        `samples`, `seed`, `over` and `extrapolate` are as for `mean`.
        """
        return self._distribution(samples, seed, over, extrapolate).quantile(probability)

    def exceedance(
        self, threshold: Any, *, samples: int = SAMPLES, seed: int = 0, over: str = "inputs", extrapolate: bool = False
    ) -> Any:
        """The probability that the output is above `threshold`, down to 1e-9, in the shape of that.

        `samples`, `seed`, `over` and `extrapolate` are as for `mean`.
        """
        return self._distribution(samples, seed, over, extrapolate).exceedance(threshold)

    def _intervals(self, level: float, question: Mapping[str, Any]) -> DistributionIntervals:
        self.warn(4)
        return DistributionIntervals.of(output_distribution(self, **question), level)

    def mean_interval(self, level: float = 0.95, **question: Any) -> tuple[float, float]:
        """Bounds (low, high) on the simulator's own mean, which allow for the model's error and for sampling.

        Args:
            level: how often such bounds hold the truth.
            question: the arguments of `mean`.
        """
        return self._intervals(level, question).mean()

    def std_interval(self, level: float = 0.95, **question: Any) -> tuple[float, float]:
        """Bounds (low, high) on the simulator's standard deviation. See `mean_interval` for `level`."""
        return self._intervals(level, question).std()

    def quantile_interval(self, probability: Any, level: float = 0.95, **question: Any) -> tuple[Any, Any]:
        """Bounds (low, high) on the simulator's `quantile`, like `probability` in shape, at the confidence `level`."""
        return self._intervals(level, question).quantile(probability)

    def exceedance_interval(self, threshold: Any, level: float = 0.95, **question: Any) -> tuple[Any, Any]:
        """Bounds (low, high) on the simulator's `exceedance`, like `threshold` in shape, at the confidence `level`."""
        return self._intervals(level, question).exceedance(threshold)

    def sensitivities(
        self,
        dim: int | None = None,
        *,
        groups: Mapping[str, Iterable[str]] | None = None,
        second_order: bool = False,
        method: str = "auto",
        level: float = 0.95,
        samples: int | None = None,
        seed: int = 0,
        over: str = "inputs",
        extrapolate: bool = False,
    ) -> Sensitivities:
        """Which inputs matter: Sobol indices if they are independent, and Shapley effects if not.

        Derivative-based measures and activity scores come with either.

        Args:
            dim: how many directions the activity scores count. By default the dimension that the gradients'
                eigenvalues suggest, and without gradients all of the ridge's.
            groups: names for sets of inputs that count as one, such as `{"size": ["length", "width"]}`.
            second_order: also give the share of each pair's interaction.
            method: "shapley" gives Shapley effects for independent inputs too, and "sobol" refuses dependent ones.
            level: of the `intervals`, which include the model's own error.
            samples: quasi-random points. By default 1,024 to 32,768, fewer for larger models.
            seed, over, extrapolate: as for `mean`.
        """
        suggested = min(self.dim, self.subspace.dim) if self.subspace else self.dim
        question = {"groups": groups, "second_order": second_order, "method": method}
        question |= {"over": over, "extrapolate": extrapolate}
        return sensitivities(self, suggested if dim is None else dim, samples, seed, level, question)

    def domain(self) -> Domain:
        """The values that the active variables take over the inputs' box."""
        return domain(self)

    def inverse_transform(self, y: Any, count: int = 1, *, seed: int = 0) -> Array:
        """(count, m): valid inputs whose active variables are `y` (dim,), drawn by `seed` from their density."""
        return inverse(self.inputs, self.extent, self.directions, y, count, seed)

    def minimize(
        self,
        *,
        constraints: Any = (),
        bounds: Any = None,
        within_data: bool = False,
        region: float = REGION,
        starts: int | None = None,
        seed: int = 0,
        extrapolate: bool = False,
    ) -> Optimum:
        """The least predicted value `.fun` over the inputs' box, and the inputs `.x` that give it.

        Discrete inputs keep to their levels, and shares sum to 1. `.inputs` has `.x` by name, with labels.

        Args:
            constraints: triples such as `(lift_model, ">=", 0.3)`, with ">=", "<=" or "==".
            bounds: a mapping of names to (low, high), a pair for each input, or one pair for all. None keeps an end.
                By default an input has its declared range, or that of the runs. Unbounded inputs need bounds.
                In a mapping, one value fixes an input, and a category takes a label or a list of them.
            within_data: keep to where the runs lie. In many inputs, most of the box is far from every run.
            region: correlated inputs keep to where they lie together with this probability. 1 allows any corner.
            starts: how many local searches to make. By default 32, and down to 4 with thousands of inputs.
            seed: for those starts.
            extrapolate: search the box even where the runs do not cover it, which is otherwise an error.
        """
        return _optimum(
            self, "minimum", {self.output: self}, constraints, bounds, within_data, starts, seed, extrapolate, region
        )

    def maximize(
        self,
        *,
        constraints: Any = (),
        bounds: Any = None,
        within_data: bool = False,
        region: float = REGION,
        starts: int | None = None,
        seed: int = 0,
        extrapolate: bool = False,
    ) -> Optimum:
        """The greatest predicted value.

        `constraints`, `bounds`, `within_data`, `region`, `starts`, `seed` and `extrapolate` are as for `minimize`.
        """
        return _optimum(
            self, "maximum", {self.output: self}, constraints, bounds, within_data, starts, seed, extrapolate, region
        )

    def analysis(
        self, levels: Sequence[float], thresholds: Sequence[float], **options: Any
    ) -> tuple[str, dict[str, Any]]:
        """What `distridge analyze` prints, as text and for JSON."""
        return analysis_views.analysis(self, levels, thresholds, **options)

    def __repr__(self) -> str:
        return summaries.model_text(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return summaries.model_dict(self)


class RidgeModels(Mapping[str, RidgeModel], Saved, Displayed):
    """One model for each output, by name. Results of all of them are stacked in the outputs' order.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> models = dr.fit(dr.Samples(x, {"lift": x[:, 0], "drag": x[:, 0] + x[:, 1]}, inputs=dr.Uniform(-1, 1)))
        >>> models["drag"].dim, models.predict(x).shape, models.gradient(x).shape
        (1, (60, 2), (60, 2, 3))
        >>> round(models.minimize("drag", constraints=["lift>=0.5"]).fun, 3), round(models.maximize("lift").fun, 3)
        (-0.5, 1.0)
        >>> list(models.to_dict()), models.to_xarray().directions.dims
        (['lift', 'drag'], ('output', 'input', 'direction'))
    """

    def __init__(self, models: Iterable[RidgeModel]) -> None:
        self._models = {model.output: model for model in models}

    def __getitem__(self, output: str) -> RidgeModel:
        return self._models[output]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.values()))

    @property
    def inputs(self) -> InputSpace:
        """The inputs, which all the models share."""
        return next(iter(self.values())).inputs

    def predict(self, x: Any) -> Any:
        """The k outputs at `x` (N, m): (N, k), or (k,) for one row. A curve takes a column for each point."""
        return self._joined("predict", x, 0)

    def gradient(self, x: Any) -> Any:
        """The gradients at `x` (N, m): (N, k, m), or (k, m) for one row."""
        return self._joined("gradient", x, 1)

    def _joined(self, method: str, x: Any, trailing: int) -> Any:
        parts = []
        for model in self.values():
            values, shape = getattr(model, method)(x), getattr(model, "shape", ())
            end = values.ndim - trailing
            parts.append(values.reshape(*values.shape[: end - len(shape)], math.prod(shape), *values.shape[end:]))
        return np.concatenate(parts, axis=-1 - trailing)

    def minimize(self, output: str, **options: Any) -> Optimum:
        """`RidgeModel.minimize` of one `output`. Constraints may name the others: `constraints=["Lift>=0.3"]`."""
        return _optimum(self[check_choice("output", output, self)], "minimum", self, **options)

    def maximize(self, output: str, **options: Any) -> Optimum:
        """The greatest predicted value of one `output`. See `minimize`."""
        return _optimum(self[check_choice("output", output, self)], "maximum", self, **options)

    def to_dict(self) -> dict[str, Any]:
        """Each model's own `to_dict`, by output."""
        return {output: model.to_dict() for output, model in self.items()}
