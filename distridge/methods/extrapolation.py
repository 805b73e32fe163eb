"""Whether a polynomial may be followed beyond the runs.

One of high degree can match every held-out run and still explode just past the outermost. Ordinary folds hardly test
that, so the outermost runs are held out on purpose.
"""

import numpy as np

from distridge.methods.objective import Objective
from distridge.numerics.arrays import Array
from distridge.numerics.profiles import Region

OUTER_SHARES = (0.04, 0.08, 0.16)
# The evidence is a few runs, and high degrees stray far worse. Each degree under this one doubles the benefit of doubt.
NEUTRAL_DEGREE = 7


def trusted_region(objective: Objective, directions: Array) -> Region | None:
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
        point = objective.on(rows[~outer]).settle(directions)
        followed, held = (
            rows.weights[outer] @ (rows.f[outer] - point.coefficients @ point.basis.values(at.T)) ** 2 + 1e-30
            for at in (y[outer], Region.around(y[~outer]).pulled_in(y[outer]))
        )
        evidence += np.log2(followed / held) + objective.degree - NEUTRAL_DEGREE
    return Region.around(y) if evidence > 0 else None
