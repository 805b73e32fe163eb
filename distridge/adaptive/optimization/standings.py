"""The runs of an optimisation as they came out, from the best to the worst."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.adaptive.history import History
from distridge.adaptive.optimization.region import Region
from distridge.data.reasons import UNCHOSEN
from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows

# Results at the same inputs that differ by less than this share of the output's deviation differ by rounding.
ROUNDING = 1e-6
START = "start"
# A penalty lies this many times as far above the least value as all the real ones, of which there are this many.
PENALTY_GAP, MIN_REAL = 100, 3


@dataclass(frozen=True, eq=False)
class Standings:
    """`side` is 1 to minimise the `output`, and −1 to maximise it."""

    history: History
    region: Region
    output: str
    side: int
    constraints: Sequence[Condition]

    @cached_property
    def costs(self) -> Array:
        return self.side * self.history.values(self.output)

    @cached_property
    def excess(self) -> Array:
        """(constraints, N): how far each is broken, or below 0 how far it holds."""
        values = [each.sign * (each.threshold - self.history.values(each.output)) for each in self.constraints]
        return np.reshape(values, (len(values), len(self.history)))

    @cached_property
    def is_whole(self) -> Array:
        return ~np.isnan(self.costs + self.excess.sum(axis=0))

    @cached_property
    def is_lacking(self) -> Array:
        """The ended runs that teach only where not to go."""
        return ~self.history.pending & (~self.is_whole | self.is_penalised)

    @cached_property
    def is_penalised(self) -> Array:
        is_drawn = np.isin(self.history.reasons, (*UNCHOSEN, START))
        return np.any([_penalties(values, is_drawn) for values in (self.costs, *self.excess)], axis=0)

    @cached_property
    def is_allowed(self) -> Array:
        return self.is_whole & self.region.holds(self.history.x)

    @cached_property
    def is_feasible(self) -> Array:
        holds = [each.holds(self.history.values(each.output)) for each in self.constraints]
        return np.all([self.is_allowed, *holds], axis=0)

    @cached_property
    def order(self) -> Array:
        """The whole runs: the feasible ones from the best, then the others from the nearest to being so."""
        rows = np.flatnonzero(self.is_whole)
        excess = self.excess[:, rows]
        breach = (np.maximum(excess, 0) / (excess.std(axis=1, keepdims=True) + 1e-300)).sum(axis=0) if len(rows) else []
        return rows[np.lexsort([self.costs[rows], breach, ~self.is_allowed[rows], ~self.is_feasible[rows]])]

    @cached_property
    def repeats(self) -> Array:
        """(2, R): whole runs, each with an earlier one at the same inputs."""
        rows = np.flatnonzero(self.is_whole)
        _, first, group = np.unique(self.history.x[rows], axis=0, return_index=True, return_inverse=True)
        pairs = np.array([rows, rows[first[group.ravel()]]])
        return pairs[:, pairs[0] != pairs[1]]

    @cached_property
    def is_noisy(self) -> bool:
        """Whether the same inputs have given results that differ by more than rounding."""
        outputs = np.vstack([self.costs, self.excess])
        later, earlier = outputs[:, self.repeats[0]], outputs[:, self.repeats[1]]
        return bool(later.size and (ROUNDING * outputs[:, self.is_whole].std(axis=1) < np.abs(later - earlier).T).any())

    def rows(self, output: str, side: int) -> Rows:
        """Of the output times `side`."""
        rows = self.history.rows(output)
        rows = rows[~self.is_penalised[rows.numbers]]
        return replace(rows, f=side * rows.f, grad=None if rows.grad is None else side * rows.grad)


def _penalties(values: Array, is_drawn: Array) -> Array:
    """Which values stand for "no good", and would flatten all the others in a model.

    Runs that converge leave such a gap too. So below it there must be runs at random, or above it one repeated value.
    """
    distinct = np.unique(values[~np.isnan(values)])
    heights = distinct - distinct[:1]
    for top in distinct[MIN_REAL - 1 : -1][heights[MIN_REAL:] > PENALTY_GAP * heights[MIN_REAL - 1 : -1]]:
        above = values > top
        if np.count_nonzero(is_drawn & (values <= top)) >= MIN_REAL or (above.sum() > 1 and not np.ptp(values[above])):
            return above
    return np.zeros(len(values), bool)
