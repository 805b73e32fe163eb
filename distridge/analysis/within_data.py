"""Whether a point is like a model's runs, and smooth limits that keep a search near them."""

from collections.abc import Iterator

import numpy as np

from distridge.analysis.search import MARGIN, Coordinate, Ellipsoid, Profile, Term
from distridge.analysis.surrogate import Surrogate
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace


def term(inputs: InputSpace, box: Array, span: Array, profile: Profile, level: float, unit: float) -> Term:
    """A function of the normalised inputs' coordinates along `span`, as one of the cube that stands for the box."""
    low, high = inputs.normalize(box)
    return Term(profile, (low + high) / 2 @ span, (high - low)[:, None] / 2 * span, level, unit)


def data_terms(model: Surrogate, box: Array, size: float) -> Iterator[Term]:
    """Positive outside the ellipsoids that hold all the runs, in their active variables and in their inputs, scaled by
    `size`; and off the runs in any combination of inputs that they keep nearly constant.
    """

    def outside(span: Array, points: Array) -> Term:
        ellipsoid = Ellipsoid(points)
        level = size**2 * float(ellipsoid.predict(points).max())
        return term(model.inputs, box, span, ellipsoid, level, level)

    yield outside(model.directions, model.ridge.visited.active)
    if shape := model.visited.shape:
        points = model.visited.points
        if shape.thick.size:
            yield outside(shape.thick, points @ shape.thick)
        for vector in shape.thin.T:
            middle, reach = shape.centre @ vector, size * np.abs((points - shape.centre) @ vector).max() + 4 * MARGIN
            for side in (-1, 1):
                yield term(model.inputs, box, vector[:, None], Coordinate(), middle + side * reach, side)


def is_beyond_data(model: Surrogate, x: Array) -> bool:
    from scipy import optimize

    runs = model.visited
    low, high, warped = model.inputs.warp(np.array([runs.low, runs.high, x]))
    if (np.abs(warped - (low + high) / 2) > 0.6 * (high - low) + 1e-12 * np.abs(high)).any():
        return True
    # Inside the hull, some convex combination of the runs' offsets from the point is zero.
    offsets = model.ridge.visited.active - model.transform(x)
    system = np.vstack([offsets.T, np.ones(len(offsets))])
    return bool(optimize.nnls(system, np.eye(len(system))[-1])[1] > 1e-6) or not runs.holds(model.inputs.normalize(x))
