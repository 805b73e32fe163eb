"""How far a polynomial may be followed beyond the runs.

One of high degree can match every held-out run and still explode just past the outermost, so it always fades where the
runs do not determine it. An output that levels off is better held constant. Ordinary folds hardly test which is the
case, so the outermost runs are held out on purpose.
"""

import numpy as np

from distridge.models.ridge.fading import Fading
from distridge.models.ridge.objective import Iterate, Objective
from distridge.models.ridge.polynomial import ClampRegion
from distridge.numerics.arrays import Array
from distridge.numerics.basis import term_count
from distridge.numerics.symmetric import solve_lower
from distridge.reductions.rows import Rows

OUTER_SHARES = (0.04, 0.08, 0.16)
# The evidence is a few runs, so holding must cut their squared error by this factor.
MIN_GAIN = 2


def fading_of(iterate: Iterate, rows: Rows, validation_error: float, unit_weight: float) -> Fading:
    """The fits of every degree up to the iterate's, with their squared errors on `rows` plus that of validation."""
    basis, factor = iterate.basis, np.tril(iterate.factor)
    sizes = tuple(term_count(basis.dim, degree) for degree in range(basis.degree + 1))
    whitening, white = solve_lower(factor, np.eye(len(factor))), factor.T @ iterate.coefficients
    coefficients = np.array([*(white[:size] @ whitening[:size] for size in sizes[:-1]), iterate.coefficients])
    terms = basis.values(iterate.directions.T @ rows.x.T)
    errors = np.average((coefficients @ terms - rows.f) ** 2, axis=1, weights=rows.weight) + validation_error
    # Leverage is that of a run of the mean weight, or a lighter one if that is needed to keep every run within 1.
    weight = unit_weight
    if weight != 1 or rows.weight is not None:
        weight = min(weight, 1 / ((whitening @ terms) ** 2).sum(axis=0).max())
    return Fading(sizes, coefficients, errors + 1e-300, whitening * np.sqrt(weight))


def trusted_region(
    objective: Objective, directions: Array, validation_error: float, unit_weight: float
) -> ClampRegion | None:
    """The region of the rows' active variables, if holding g constant beyond it predicts better than g itself."""
    rows = objective.sample
    y = rows.x @ directions
    spread = np.abs(y - np.median(y, axis=0))
    outwardness = (spread / (spread.mean(axis=0) + 1e-300)).max(axis=1)
    evidence = 0.0
    for share in OUTER_SHARES:
        # The margin keeps repeated rows together.
        outer = outwardness > np.quantile(outwardness, 1 - share) * (1 + 1e-7)
        if not outer.any():
            continue
        inner = rows[~outer]
        iterate = objective.on(inner).solve_coefficients(directions)
        fading = fading_of(iterate, inner, validation_error, unit_weight)
        followed, held = (
            rows.weights[outer] @ (rows.f[outer] - fading.value(iterate.basis.values(at.T))) ** 2 + 1e-30
            for at in (y[outer], ClampRegion.around(y[~outer]).pulled_in(y[outer]))
        )
        evidence += np.log2(followed / held / MIN_GAIN)
    return ClampRegion.around(y) if evidence > 0 else None
