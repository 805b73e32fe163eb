"""Results as tables for a notebook. This needs no matplotlib, and reads no runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distridge.results.rendering import render
from distridge.results.summaries import SHOWN_DIRECTIONS, SHOWN_EIGENVALUES

SHOWN_INPUTS = 10


def to_html(result: Any) -> str:
    """An HTML fragment for a `RidgeModel`, a `RidgeModels` or an `ActiveSubspace`."""
    if isinstance(result, Mapping):
        return "\n".join(model._repr_html_() for model in result.values())
    is_subspace = hasattr(result, "eigenvalues")
    vectors = (result.eigenvectors if is_subspace else result.directions)[:, : min(result.dim, SHOWN_DIRECTIONS)]
    # Later directions count for less, so that the first one's inputs lead the table.
    sizes = (np.abs(vectors) / np.arange(1, vectors.shape[1] + 1)).max(axis=1)
    weights = {result.inputs.names[row]: vectors[row] for row in np.argsort(-sizes, kind="stable")[:SHOWN_INPUTS]}
    return render(
        __package__, "notebook.html", result=result, is_subspace=is_subspace, weights=weights, most=SHOWN_EIGENVALUES
    )
