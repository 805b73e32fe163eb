"""The result of `fit`: one model, or a mapping of them by output."""

import math
from collections.abc import Iterable, Iterator, Mapping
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
from distridge.results import summaries
from distridge.results.report import DO_NOT_RELY, FitReport
from distridge.results.saving import write_state
from distridge.results.subspace import ActiveSubspace, Displayed

# A search is thousands of small products. With BLAS threads on a busy machine, they take ten times as long.
_optimum = tuned_numerics()(optimum)


class Saved:
    def save(self, path: Any, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a Zarr group that `distridge.load` reads. An existing model is replaced only with `overwrite`."""
        state = to_state(tuple(self.values()) if isinstance(self, Mapping) else self)
        write_state(state, Location.of(path, storage_options), overwrite)


@migration("model", 1)
def _without_unit(state: State) -> State:
    return state | {"version": 2, "unit": None}


@stored("model", 2, "output unit inputs predictor extent held_out subspace report", ridge="explained_by")
@dataclass(frozen=True, eq=False, repr=False)
class RidgeModel(Surrogate, Saved, Displayed):
    """A surrogate of any kind, with the ridge g(Uᵀz) in the normalised inputs z that explains it, or that it is.
    It takes and gives physical units.

    Attributes:
        directions: the ridge's U, (m, dim), orthonormal, from the most active down. The output rises along each.
        subspace: the active subspace of the gradients, without intervals. None if there were no gradients.
        report: how the fit went.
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
            samples: quasi-random points.
            over: "runs" averages over the fitted runs instead.
            extrapolate: answer even where the runs do not cover the distributions, which is otherwise an error.
        """
        return self._distribution(samples, seed, over, extrapolate).mean()

    def std(self, *, samples: int = SAMPLES, seed: int = 0, over: str = "inputs", extrapolate: bool = False) -> float:
        """The surrogate's standard deviation. The arguments are `mean`'s."""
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
        """The value that the output stays below with this probability, or with each of several. See `mean`."""
        return self._distribution(samples, seed, over, extrapolate).quantile(probability)

    def exceedance(
        self, threshold: Any, *, samples: int = SAMPLES, seed: int = 0, over: str = "inputs", extrapolate: bool = False
    ) -> Any:
        """The probability that the output is above the threshold, or each of several, down to 1e-9. See `mean`."""
        return self._distribution(samples, seed, over, extrapolate).exceedance(threshold)

    def _intervals(self, level: float, question: Mapping[str, Any]) -> DistributionIntervals:
        self.warn(4)
        return DistributionIntervals.of(output_distribution(self, **question), level)

    def mean_interval(self, level: float = 0.95, **question: Any) -> tuple[float, float]:
        """Bounds (low, high) on the simulator's own mean, which allow for the model's error and for sampling.

        Args:
            level: how often such bounds hold the truth.
            question: the arguments of `mean`.

        Example:
            >>> low, high = model.mean_interval()  # doctest: +SKIP
        """
        return self._intervals(level, question).mean()

    def std_interval(self, level: float = 0.95, **question: Any) -> tuple[float, float]:
        """Bounds (low, high) on the simulator's standard deviation. See `mean_interval`."""
        return self._intervals(level, question).std()

    def quantile_interval(self, probability: Any, level: float = 0.95, **question: Any) -> tuple[Any, Any]:
        """Bounds (low, high), each shaped like `probability`, on the simulator's quantiles. See `mean_interval`."""
        return self._intervals(level, question).quantile(probability)

    def exceedance_interval(self, threshold: Any, level: float = 0.95, **question: Any) -> tuple[Any, Any]:
        """Bounds (low, high), each shaped like `threshold`, on the simulator's `exceedance`. See `mean_interval`."""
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
            over, extrapolate: as for `mean`.
        """
        suggested = min(self.dim, self.subspace.dim) if self.subspace else self.dim
        question = {"groups": groups, "second_order": second_order, "method": method}
        question |= {"over": over, "extrapolate": extrapolate}
        return sensitivities(self, suggested if dim is None else dim, samples, seed, level, question)

    def domain(self) -> Domain:
        """The values that the active variables take over the inputs' box."""
        return domain(self)

    def inverse_transform(self, y: Any, count: int = 1, *, seed: int = 0) -> Array:
        """(count, m): valid inputs whose active variables are y (dim,), drawn from the conditional density."""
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
        """The greatest predicted value. See `minimize`."""
        return _optimum(
            self, "maximum", {self.output: self}, constraints, bounds, within_data, starts, seed, extrapolate, region
        )

    def __repr__(self) -> str:
        return summaries.model_text(self)

    def to_dict(self) -> dict[str, Any]:
        return summaries.model_dict(self)


class RidgeModels(Mapping[str, RidgeModel], Saved, Displayed):
    """One model for each output, by name. Results of all of them are stacked in the outputs' order."""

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
        return next(iter(self.values())).inputs

    def predict(self, x: Any) -> Any:
        """(N, k), or (k,) for one row. A curve or a field takes as many columns as it has values."""
        return self._joined("predict", x, 0)

    def gradient(self, x: Any) -> Any:
        """(N, k, m), or (k, m) for one row."""
        return self._joined("gradient", x, 1)

    def _joined(self, method: str, x: Any, trailing: int) -> Any:
        parts = []
        for model in self.values():
            values, shape = getattr(model, method)(x), getattr(model, "shape", ())
            end = values.ndim - trailing
            parts.append(values.reshape(*values.shape[: end - len(shape)], math.prod(shape), *values.shape[end:]))
        return np.concatenate(parts, axis=-1 - trailing)

    def minimize(self, output: str, **options: Any) -> Optimum:
        """As `RidgeModel.minimize`, and constraints may name the other outputs: `constraints=["Lift>=0.3"]`."""
        return _optimum(self[check_choice("output", output, self)], "minimum", self, **options)

    def maximize(self, output: str, **options: Any) -> Optimum:
        return _optimum(self[check_choice("output", output, self)], "maximum", self, **options)

    def to_dict(self) -> dict[str, Any]:
        return {output: model.to_dict() for output, model in self.items()}
