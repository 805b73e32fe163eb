"""Where a model's runs lay, and whether a point lies among them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import nearest
from distridge.numerics.space import InputSpace
from distridge.numerics.state import State, migration, stored
from distridge.numerics.symmetric import eigenpairs
from distridge.training.groups import find_groups
from distridge.training.levels import Levels, find_levels
from distridge.training.sampling import distinct_points
from distridge.training.survey import MAX_DENSE_INPUTS

# A combination of inputs is thin if its variance is below this share of the least that chance would give.
THIN = 0.05
# A point is among the runs up to this many times as far from them as they are from each other.
NEAR = 2.0


class Shape(NamedTuple):
    """The runs' `centre`, and vectors (m, ·) along which they have unit variance: `thick` ones, and `thin` ones, in
    which they hardly vary. Thin vectors have unit length in the standardised inputs instead, and these `variances`.
    """

    centre: Array
    thick: Array
    thin: Array
    variances: Array


@migration("extent", 1)
def _without_chosen(state: State) -> State:
    return state | {"version": 2, "chosen": np.empty((0, len(state["low"]))), "is_sample": True}


@stored("extent", 2, "low high mean deviation active weight sample sample_weight rows chosen is_sample")
@dataclass(frozen=True, eq=False)
class TrainingExtent:
    """
    Attributes:
        low, high: each input's range in physical units, over all the `rows`.
        mean, deviation: of the normalised inputs, over all the rows.
        active, weight: the coordinates (K, k) in which the predictor works, and the weights, of all the rows or of
            a random sample of a large store.
        sample, sample_weight: the normalised inputs of all the rows, or of a smaller sample. Models of formats 1
            and 2 have none.
        chosen: the normalised inputs of the rows that a goal chose, which count in none of the above.
        is_sample: False if there were too few others for that. The above are then of all rows, a sample of nothing.
    """

    low: Array
    high: Array
    mean: Array
    deviation: Array
    active: Array
    weight: Array
    sample: Array
    sample_weight: Array
    rows: int
    chosen: Array
    is_sample: bool

    def with_chosen(self, inputs: InputSpace, span: Array) -> "TrainingExtent":
        """Where there are runs of any kind. `span` takes normalised inputs to the predictor's coordinates."""
        if not len(self.chosen):
            return self
        x, none = inputs.denormalize(self.chosen), np.zeros(len(self.chosen))
        return replace(
            self,
            low=np.minimum(self.low, x.min(axis=0)),
            high=np.maximum(self.high, x.max(axis=0)),
            active=np.vstack([self.active, self.chosen @ span]),
            weight=np.append(self.weight, none),
            sample=np.vstack([self.sample, self.chosen]),
            sample_weight=np.append(self.sample_weight, none),
            chosen=self.chosen[:0],
        )

    @cached_property
    def points(self) -> Array:
        """The distinct points of `sample`, in a random order."""
        return distinct_points(self.sample)

    @cached_property
    def groups(self) -> Array:
        """A label for each of `points`, which related ones share."""
        groups = find_groups(self.points) if len(self.points) > 2 else None
        return groups.labels if groups else np.arange(len(self.points))

    @cached_property
    def independent_runs(self) -> int:
        """About how many unrelated runs there were. Errors away from a crowd go together, and do not average out."""
        if not self.is_sample:
            return 1
        count = len(np.unique(self.groups))
        return count if count < len(self.sample) else self.rows

    @cached_property
    def levels(self) -> list[Levels]:
        return find_levels(self.points, self.groups) if len(self.points) else []

    def discrete(self, inputs: InputSpace) -> list[Levels]:
        return [levels for levels in self.levels if is_discrete(inputs, levels.column, levels.values)]

    @cached_property
    def shape(self) -> Shape | None:
        """None with too few runs to tell."""
        points = self.points
        varying = np.ptp(points, axis=0) > 0 if len(points) else np.zeros(0, bool)
        count, inputs = len(np.unique(self.groups)), np.count_nonzero(varying)
        if not 0 < inputs <= min(count - 3, MAX_DENSE_INPUTS):
            return None
        centre, gain = points.mean(axis=0), 1 / points[:, varying].std(axis=0)
        standard = (points - centre)[:, varying] * gain
        values, turn = eigenpairs(standard.T @ standard / len(points))
        vectors = np.zeros((len(centre), inputs))
        vectors[varying] = turn * gain[:, None]
        variances = values / (1 - np.sqrt(inputs / count)) ** 2
        thin = variances < THIN
        thick = vectors[:, ~thin] / np.sqrt(values[~thin]) if count >= 2 * inputs else vectors[:, :0]
        return Shape(centre, thick, vectors[:, thin], variances[thin])

    @cached_property
    def base_point(self) -> Array | None:
        """The point from which nearly all runs differ in one input at most, if there is one."""
        points = self.points
        if len(points) < 5 or np.count_nonzero(np.ptp(points, axis=0)) < 2:
            return None
        base = np.median(points, axis=0)
        return base if np.mean(self._changes(points, base) > 1) <= 0.1 else None

    def _changes(self, z: Array, base: Array) -> Array:
        return np.count_nonzero(np.abs(z - base) > 1e-9 * (1 + np.abs(base)), axis=-1)

    @cached_property
    def _spacing(self) -> tuple[Array, float]:
        """The columns that have no grid's gaps, and the greatest distance in them from a group to the next."""
        free = np.ones(self.points.shape[1], bool)
        free[[levels.column for levels in self.levels if len(levels.values) > 2]] = False
        leaders = self.points[np.unique(self.groups, return_index=True)[1]][:, free]
        if len(leaders) < 2:
            return free, 0.0
        return free, float(nearest(leaders[:1000], leaders, skip=1).max())

    def holds(self, z: Array) -> bool:
        """Whether the normalised point z is like the runs in its inputs, as far as `sample` tells."""
        points = self.points
        if not len(points) or np.abs(points - z).max(axis=1).min() < 1e-9:
            return True
        if self.base_point is not None and self._changes(z, self.base_point) > 1:
            return False
        if shape := self.shape:
            offsets, offset = points - shape.centre, z - shape.centre
            if (np.abs(offset @ shape.thin) > 1.05 * np.abs(offsets @ shape.thin).max(axis=0) + 1e-4).any():
                return False
            if np.linalg.norm(offset @ shape.thick) > 1.05 * np.linalg.norm(offsets @ shape.thick, axis=1).max():
                return False
        free, spacing = self._spacing
        return bool(nearest(z[None, free], points[:, free])[0] <= NEAR * spacing + 1e-6)


def is_discrete(inputs: InputSpace, column: int, levels: Array) -> bool:
    """An undeclared input with a few whole values is taken to have no others. `levels` are normalised."""
    values = inputs.centre[column] + inputs.spread[column] * levels
    return not inputs.declared[column] and bool(np.abs(values - values.round()).max() < 1e-6)
