"""The result of `fit`: one model, or a mapping of them by output."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.domain import Domain, domain
from distridge.analysis.inverse import inverse
from distridge.analysis.moments import SAMPLES, output_distribution
from distridge.analysis.optimum import Optimum, optimum
from distridge.analysis.sensitivity import Sensitivities, sensitivities
from distridge.errors import check_choice
from distridge.numerics.arrays import Array
from distridge.numerics.profiles import PolynomialProfile
from distridge.numerics.space import InputSpace
from distridge.numerics.surrogate import Surrogate
from distridge.results import summaries
from distridge.results.report import FitReport
from distridge.results.subspace import ActiveSubspace, Displayed


class _Saved:
    def save(self, path: Any, *, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a Zarr group that `distridge.load` reads. An existing model is replaced only with `overwrite`."""
        from distridge.results.saving import save

        save(self, path, overwrite, storage_options)


@dataclass(frozen=True, eq=False, repr=False)
class RidgeModel(Surrogate, _Saved, Displayed):
    """A surrogate f(x) ≈ g(Uᵀz) in the normalised inputs z. It takes and gives physical units.

    Attributes:
        directions: U, (m, dim), orthonormal, from the most active down. The output rises along each.
        subspace: the active subspace of the gradients, without intervals. None if there were no gradients.
        report: how the fit went.
    """

    subspace: ActiveSubspace | None
    report: FitReport

    @property
    def degree(self) -> int | None:
        """The polynomial's total degree. None for a Gaussian process."""
        return self.profile.basis.degree if isinstance(self.profile, PolynomialProfile) else None

    def mean(self, *, samples: int = SAMPLES, seed: int = 0) -> float:
        """The surrogate's mean under the inputs' distributions, from `samples` quasi-random points.

        If an input is undeclared, the runs take their place, here and in `std`, `quantile` and `exceedance`.
        """
        return output_distribution(self, samples, seed).mean()

    def std(self, *, samples: int = SAMPLES, seed: int = 0) -> float:
        """The surrogate's standard deviation. It leaves out the model's own error."""
        return output_distribution(self, samples, seed).std()

    def quantile(self, probability: Any, *, samples: int = SAMPLES, seed: int = 0) -> Any:
        """The value that the output stays below with this probability, or with each of several."""
        return output_distribution(self, samples, seed).quantile(probability)

    def exceedance(self, threshold: Any, *, samples: int = SAMPLES, seed: int = 0) -> Any:
        """The probability that the output is above the threshold, or each of several. It resolves 1 / samples."""
        return output_distribution(self, samples, seed).exceedance(threshold)

    def sensitivities(self, dim: int | None = None, *, samples: int | None = None, seed: int = 0) -> Sensitivities:
        """Sobol indices, derivative-based measures and activity scores of the surrogate.

        Args:
            dim: how many directions the activity scores count. By default the dimension that the gradients'
                eigenvalues suggest, and without gradients all of the model's.
            samples: quasi-random points. By default 1,024 to 32,768, fewer for larger models.
        """
        suggested = min(self.dim, self.subspace.dim) if self.subspace else self.dim
        return sensitivities(self, suggested if dim is None else dim, samples, seed)

    def domain(self) -> Domain:
        """The values that the active variables take over the inputs' box."""
        return domain(self)

    def inverse_transform(self, y: Any, count: int = 1, *, seed: int = 0) -> Array:
        """(count, m): valid inputs whose active variables are y (dim,), drawn from the conditional density."""
        return inverse(self.inputs, self.coverage, self.directions, y, count, seed)

    def minimize(
        self,
        *,
        constraints: Any = (),
        bounds: Any = None,
        within_data: bool = False,
        starts: int | None = None,
        seed: int = 0,
    ) -> Optimum:
        """The least predicted value `.fun` over the inputs' box, and the inputs `.x` that give it.

        Args:
            constraints: triples such as `(lift_model, ">=", 0.3)`, with ">=", "<=" or "==".
            bounds: a mapping of names to (low, high), a pair for each input, or one pair for all. None keeps an end.
                By default an input has its declared range, or that of the runs. Unbounded inputs need bounds.
            within_data: keep to where the runs lie. In many inputs, most of the box is far from every run.
            starts: how many local searches to make. By default 32, and down to 4 with thousands of inputs.
        """
        return optimum(self, "minimum", {self.output: self}, constraints, bounds, within_data, starts, seed)

    def maximize(
        self,
        *,
        constraints: Any = (),
        bounds: Any = None,
        within_data: bool = False,
        starts: int | None = None,
        seed: int = 0,
    ) -> Optimum:
        """The greatest predicted value. See `minimize`."""
        return optimum(self, "maximum", {self.output: self}, constraints, bounds, within_data, starts, seed)

    def __repr__(self) -> str:
        return summaries.model_text(self)

    def to_dict(self) -> dict[str, Any]:
        return summaries.model_dict(self)


class RidgeModels(Mapping[str, RidgeModel], _Saved, Displayed):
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
        """(N, k), or (k,) for one row."""
        return np.stack([model.predict(x) for model in self.values()], axis=-1)

    def gradient(self, x: Any) -> Any:
        """(N, k, m), or (k, m) for one row."""
        return np.stack([model.gradient(x) for model in self.values()], axis=-2)

    def minimize(self, output: str, **options: Any) -> Optimum:
        """As `RidgeModel.minimize`, and constraints may name the other outputs: `constraints=["Lift>=0.3"]`."""
        return optimum(self[check_choice("output", output, self)], "minimum", self, **options)

    def maximize(self, output: str, **options: Any) -> Optimum:
        return optimum(self[check_choice("output", output, self)], "maximum", self, **options)

    def to_dict(self) -> dict[str, Any]:
        return {output: model.to_dict() for output, model in self.items()}
