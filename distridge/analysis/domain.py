"""The box of the inputs, and its image in the active variables: an interval or a zonotope."""

from dataclasses import dataclass

import numpy as np

from distridge.analysis.surrogate import Surrogate
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.validation.extent import TrainingExtent

# A direction's component below this is rounding error, which must not make the domain unbounded.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class Domain:
    """The values that the active variables can take.

    Attributes:
        low, high: (dim,), the range of each, infinite where it is unbounded.
        outline: (low, high) for one variable, else the vertices (K, 2) of the polygon that the first two fill,
            anticlockwise. None if that is unbounded.
    """

    low: Array
    high: Array
    outline: Array | None


def input_box(inputs: InputSpace, runs: TrainingExtent | None) -> tuple[Array, Array]:
    """Each input's physical range: its distribution's support, or that of the runs if it is undeclared."""
    if runs is None:
        return inputs.low, inputs.high
    return np.where(inputs.declared, inputs.low, runs.low), np.where(inputs.declared, inputs.high, runs.high)


def domain(model: Surrogate) -> Domain:
    involved = np.abs(model.directions) > NEGLIGIBLE
    # What each input adds to each active variable at the two ends of its range: (2, m, dim).
    box = model.inputs.normalize(np.array(input_box(model.inputs, model.extent)))
    ends = np.where(involved, box[:, :, None], 0) * model.directions
    low, high = ends.min(axis=0).sum(axis=0), ends.max(axis=0).sum(axis=0)
    if not np.isfinite([low[:2], high[:2]]).all():
        return Domain(low, high, None)
    if model.dim == 1:
        return Domain(low, high, np.concatenate([low, high]))
    return Domain(low, high, (low + high)[:2] / 2 + _zonogon(ends[1, :, :2] - ends[0, :, :2]))


def outline(model: Surrogate) -> Array | None:
    return domain(model).outline


def _zonogon(edges: Array) -> Array:
    """The vertices of the sum of the segments from −edge/2 to edge/2: the edges, laid end to end by angle."""
    edges = edges[edges.any(axis=1)]
    edges = np.where((edges[:, 1:] < 0) | ((edges[:, 1:] == 0) & (edges[:, :1] < 0)), -edges, edges)
    angles = np.arctan2(edges[:, 1], edges[:, 0])
    order = np.argsort(angles)
    turns = np.diff(angles[order], append=np.inf) > NEGLIGIBLE
    half = np.cumsum(edges[order], axis=0)[turns] - edges.sum(axis=0) / 2
    return np.concatenate([half, -half])
