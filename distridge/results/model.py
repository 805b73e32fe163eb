"""The result of `fit`: one model, or a mapping of them by output."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.domain import Domain, domain
from distridge.analysis.moments import SAMPLES, output_distribution
from distridge.analysis.sensitivity import Sensitivities, sensitivities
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

    def to_dict(self) -> dict[str, Any]:
        return {output: model.to_dict() for output, model in self.items()}
