"""The global minimum over a cube in which some coordinates keep to levels. Nothing is evaluated between those."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distridge.analysis.search import MARGIN, POOL, Search
from distridge.numerics.arrays import Array

# With nothing continuous, this many combinations are all tried.
MAX_ENUMERATED = 2**16
POOL_VALUES = 2**22
CLIMBERS, MAX_MOVES = 3, 1000
# Where no move gains by itself, this many are tried again with the continuous coordinates following.
FOLLOWED_SINGLES, FOLLOWED_BEST = 24, 4
# An input with more ordered levels than this moves by steps that grow in size.
NEAR_LEVELS = 32


@dataclass(frozen=True, eq=False)
class Choice:
    """`count` levels of a coordinate: at these rising `places`, or for None evenly spaced from −1 to 1."""

    count: int
    places: Array | None = None
    is_ordered: bool = True

    def place(self, level: Array) -> Array:
        return 2 * level / (self.count - 1) - 1 if self.places is None else self.places[level]

    def moves(self, level: int) -> Array:
        if self.count <= NEAR_LEVELS or not self.is_ordered:
            return np.delete(np.arange(self.count), level)
        steps = np.ceil(1.5 ** np.arange(math.log(self.count, 1.5) + 1)).astype(int)
        return np.setdiff1d(np.append(level - steps, level + steps).clip(0, self.count - 1), level)


@dataclass(frozen=True, eq=False)
class _Point:
    levels: Array
    t: Array
    rank: tuple[float, float]


@dataclass(frozen=True, eq=False)
class MixedSearch:
    """`choices` are by coordinate. `is_free` says whether any other coordinate can move."""

    search: Search
    choices: Mapping[int, Choice]
    is_free: bool
    seed: int

    def lowest_point(self, starts: int) -> tuple[Array, bool]:
        """As `Search.lowest_point`. The most promising combinations of a pool are solved, and the best then climb."""
        levels, t = self._pool()
        t = self._onto_a_limit(t, t[self._orders(t)[0][0]])
        order = np.column_stack(self._orders(t)).ravel()
        distinct = order[np.sort(np.unique(levels[order], axis=0, return_index=True)[1])][:starts]
        each = max(2, min(starts, 2 * starts // len(distinct)))
        points = sorted((self._solved(self._point(levels[row], t[row]), each) for row in distinct), key=_rank)
        best = min(map(self._climbed, points[:CLIMBERS]), key=_rank)
        best = self._solved(best, starts)
        return best.t, best.rank[0] == 0

    @cached_property
    def _columns(self) -> Array:
        return np.array(list(self.choices))

    @cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @property
    def _rows(self) -> int:
        return int(np.clip(POOL_VALUES // self.search.size, 256, POOL))

    def _point(self, levels: Array, t: Array) -> _Point:
        return _Point(levels, t, self.search.rank(t))

    def _placed(self, levels: Array, t: Array) -> Array:
        t = np.array(np.broadcast_to(t, (len(levels), self.search.size)))
        t[:, self._columns] = np.transpose(
            [c.place(own) for c, own in zip(self.choices.values(), levels.T, strict=True)]
        )
        return t

    def _pool(self) -> tuple[Array, Array]:
        counts, rows = [choice.count for choice in self.choices.values()], self._rows
        if (total := math.prod(counts)) <= (rows if self.is_free else MAX_ENUMERATED * rows // POOL):
            combinations = np.arange(rows if self.is_free else total) % total
            levels = np.transpose(np.unravel_index(combinations, counts))
        else:
            levels = self._generator.integers(counts, size=(rows, len(counts)))
        # Optima often lie on faces of the cube.
        t = self._generator.uniform(-1.3, 1.3, (len(levels), self.search.size)).clip(-1, 1)
        return levels, self._placed(levels, self.search.settle(t))

    def _onto_a_limit(self, t: Array, near: Array) -> Array:
        """Where that is better, with the continuous coordinates one Newton step toward the tightest limit at `near`.

        Under a budget, they take up what a change of levels leaves or lacks, and that decides which change is best.
        """
        if not (self.is_free and self.search.limits):
            return t
        limit = max(self.search.limits, key=lambda limit: limit.value(near))
        slope = limit.gradient(near)
        slope[self._columns] = 0
        moved = (t - np.outer(limit.values(t) + MARGIN, slope / (slope @ slope + 1e-100))).clip(-1, 1)
        return np.where((self.search.merit(moved) < self.search.merit(t))[:, None], moved, t)

    def _orders(self, t: Array) -> tuple[Array, Array]:
        """From the best point on: by how they are, and by what they promise if a broken limit can be mended."""
        value, excess = self.search.objective.values(t), self.search.excess(t)
        return np.lexsort([value, excess]), np.argsort(value + excess, kind="stable")

    def _solved(self, point: _Point, starts: int = 0) -> _Point:
        """With the continuous coordinates at their best: near where they are, and from this many starts."""
        if not self.is_free:
            return point
        held = self.search.holding(self._columns, point.t[self._columns])
        found = [held.lowest_point(starts, self.seed)[0]] if starts else []
        found.append(held.descend(point.t))
        for t in found:
            t[self._columns] = point.t[self._columns]
        return min([*(self._point(point.levels, t) for t in found), point], key=_rank)

    def _climbed(self, point: _Point) -> _Point:
        for _ in range(MAX_MOVES):
            levels, singles = self._neighbours(point.levels)
            t = self._onto_a_limit(self._placed(levels, point.t), point.t)
            best, promising = self._orders(t)
            found = self._point(levels[best[0]], t[best[0]])
            if self.is_free and found.rank >= point.rank:
                alone = promising[promising < singles]
                is_far = np.abs(levels[alone] - point.levels).max(axis=1) > 1
                rows = {*alone[np.argsort(is_far, kind="stable")][:FOLLOWED_SINGLES], *promising[:FOLLOWED_BEST]}
                tried = (point, *(self._point(levels[row], t[row]) for row in sorted(rows)))
                found = min(map(self._solved, tried), key=_rank)
            if found.rank >= point.rank:
                break
            point = found
        return point

    def _neighbours(self, levels: Array) -> tuple[Array, int]:
        """The combinations that differ in one input, and their number; then some or all that differ in two."""
        moves = [choice.moves(level) for choice, level in zip(self.choices.values(), levels, strict=True)]
        which, to = np.repeat(np.arange(len(moves)), [len(own) for own in moves]), np.concatenate(moves)
        if len(to) ** 2 <= 2 * self._rows:
            pairs = np.array(np.triu_indices(len(to), 1))
        else:
            pairs = self._generator.integers(len(to), size=(2, self._rows))
        changes = np.hstack([np.tile(np.arange(len(to)), (2, 1)), pairs[:, which[pairs[0]] != which[pairs[1]]]])
        found = np.tile(levels, (changes.shape[1], 1))
        found[np.arange(len(found)), which[changes]] = to[changes]
        return found, len(to)


def _rank(point: _Point) -> tuple[float, float]:
    return point.rank
