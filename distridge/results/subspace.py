"""The result of `active_subspace`."""

from typing import Any

from distridge.analysis.sensitivity import activity_scores
from distridge.methods.subspace import Spectrum
from distridge.numerics.arrays import Array
from distridge.results import summaries


class Displayed:
    """The other forms that a result takes."""

    def to_xarray(self) -> Any:
        """A Dataset, labelled by input, direction and, for several models, output."""
        from distridge.results.labelled import to_dataset

        return to_dataset(self)

    def _repr_html_(self) -> str:
        from distridge.report.notebook import to_html

        return to_html(self)


class ActiveSubspace(Spectrum, Displayed):
    __doc__ = Spectrum.__doc__

    def activity_scores(self, dim: int | None = None) -> Array:
        """(m,): each input's Σ λⱼ wᵢⱼ² over the first `dim` directions, by default the suggested number."""
        return activity_scores(self.eigenvalues, self.eigenvectors, self.dim if dim is None else dim)

    def __repr__(self) -> str:
        return summaries.subspace_text(self)

    def to_dict(self) -> dict[str, Any]:
        return summaries.subspace_dict(self)
