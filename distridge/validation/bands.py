"""The error of a field's model at each point, from the held-out errors of its coefficients and from its truncation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.state import stored
from distridge.training.field_basis import Components
from distridge.validation.held_out import HeldOut

# The bands are calibrated at the probes of at most this many runs.
CALIBRATING_ROWS = 500


@stored("bands", 1, "coefficients usual modelled truncated")
@dataclass(frozen=True, eq=False)
class Bands:
    """Squared errors at each point: `modelled` comes from the coefficients, and `truncated` from what the basis lacks.

    The first is that of a run at which the `coefficients` expect the `usual` sum of squared errors.
    """

    coefficients: tuple[HeldOut, ...]
    usual: float
    modelled: Array
    truncated: Array

    def deviation(self, z: Array, uncertainty: Array) -> Array:
        """(N, P), from the normalised inputs and each coefficient's uncertainty (N, K)."""
        own = sum(held.reach(z, each, None) ** 2 for held, each in zip(self.coefficients, uncertainty.T, strict=True))
        return np.sqrt(np.multiply.outer(own / self.usual, self.modelled) + self.truncated)


def assess_field(
    components: Components, z: Array, coefficients: Sequence[HeldOut], numbers: Sequence[Array]
) -> tuple[Bands, HeldOut]:
    """The bands, and what the model made of held-out runs at the probes, which calibrates them.

    `z` holds the normalised inputs of the components' rows, and `numbers` those of each coefficient's held-out rows.
    """
    common, terms, vectors = reduce(np.intersect1d, numbers), len(coefficients), components.vectors
    places = np.searchsorted(components.rows.numbers, common)
    rows, left = components.rows[places], components.truncated(terms)[places]
    misses, expected = np.zeros_like(rows.f), np.full(len(rows), 1e-300)
    for term, (held, own) in enumerate(zip(coefficients, numbers, strict=True)):
        at = np.intersect1d(own, common, return_indices=True)[1]
        misses[:, term] = (held.actual - held.predicted)[at]
        expected += held.reach(z[places], held.uncertainty[at], None) ** 2
    share = rows.weights / rows.weights.sum()

    def by_point(errors: Array) -> Array:
        return np.sum(errors.T * share @ errors @ vectors * vectors, axis=0).clip(0)

    bands = Bands(tuple(coefficients), float(share @ expected), by_point(misses), by_point(left) + components.outside)
    probes, actual = components.probes, components.probed[places]
    predicted = components.mean[probes] + (rows.f - misses - left) @ vectors[:, probes]
    deviation = np.sqrt(np.outer(expected / bands.usual, bands.modelled[probes]) + bands.truncated[probes])
    seen, weight = np.isfinite(actual), np.broadcast_to(rows.weights[:, None], actual.shape)
    error = sum(held.rmse**2 for held in coefficients) + components.truncation(terms)
    if components.has_gaps:
        # The coefficients' errors are partly errors in the filling, where nothing is known.
        at_probes = (bands.modelled + bands.truncated)[probes].mean()
        error *= np.average((actual - predicted)[seen] ** 2, weights=weight[seen]) / (at_probes + 1e-300)
    kept = seen & (row_uniforms(common, 2) < CALIBRATING_ROWS / len(rows))[:, None]
    run_weight = weight[kept].sum() / min(len(rows), CALIBRATING_ROWS)
    # A new run brings about as many independent errors as there are terms. Related rows count as one run.
    run_weight *= max(coefficients[0].run_weight / coefficients[0].weight.mean(), 1) / terms
    pooled = actual[kept], predicted[kept], deviation[kept] + 1e-300, weight[kept]
    return bands, HeldOut(*pooled, float(np.sqrt(error / components.points)), float(run_weight), 1.0)
