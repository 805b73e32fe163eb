"""The result of `active_subspace`."""

from typing import Any

from distridge.analysis.sensitivity import activity_scores
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.state import stored
from distridge.results import summaries
from distridge.results.labelled import to_dataset
from distridge.results.notebook import to_html
from distridge.subspace.spectrum import Spectrum


class Displayed:
    """The other forms that a result takes."""

    def to_xarray(self) -> Any:
        """A Dataset, labelled by input, direction and, for several models, output."""
        return to_dataset(self)

    def _repr_html_(self) -> str:
        return to_html(self)


@stored(
    "subspace",
    1,
    "output inputs eigenvalues eigenvectors trace dim method rows_used rows_skipped notes eigenvalue_intervals "
    "reliable eigenvector_intervals subspace_error subspace_error_intervals",
)
class ActiveSubspace(Spectrum, Displayed):
    __doc__ = Spectrum.__doc__

    def activity_scores(self, dim: int | None = None) -> Array:
        """(m,): each input's Σ λⱼ wᵢⱼ² over the first `dim` directions, by default the suggested number."""
        return activity_scores(self.eigenvalues, self.eigenvectors, self.dim if dim is None else dim)

    def require_directions(self) -> None:
        if not self.dim:
            raise DistridgeError(
                f"{self.output} has no active directions, as it changes only with inputs that have no slope, such "
                "as categories. Its model's sensitivities() say which of them matter."
            )

    def __repr__(self) -> str:
        return summaries.subspace_text(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return summaries.subspace_dict(self)
