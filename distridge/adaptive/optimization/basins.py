"""Which basin the next run goes to: the best one until it is spent, and then the best of the others."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial import distance

from distridge.adaptive.optimization.acquisition import Ball, Factor
from distridge.adaptive.optimization.ascent import Ascent
from distridge.adaptive.optimization.beliefs import Beliefs
from distridge.adaptive.optimization.secants import DESCENT, Secants, is_its_turn
from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import eigenpairs

# On the latent scale, where the runs have a deviation near 1: the expected gains below which a basin is
# spent, and below which even the best is polished no more.
SPENT, SPENT_WITH_GRADIENTS, POLISHED = 1e-3, 3e-5, 1e-7
# Another basin is also spent when its expected gain is this share of what it lacks to be the best.
HOPELESS = 0.02
# One run in this many still polishes a best basin that is spent.
POLISH_EVERY = 4
# The search in another basin goes this share of the way to the nearest better one, and at most one length.
REACH = 0.45
MAX_BASINS = 12
# The least rise that parts two basins, and where it is looked for on the way between two runs.
HILL, WAY = 0.01, np.linspace(0, 1, 10)
RESTART_CANDIDATES, RESTART_CHANCE = 32, 0.02


class Basins:
    """`spent` has the best rows of the basins that are, and grows. Points are those of the region's cube."""

    def __init__(self, beliefs: Beliefs, is_noisy: bool, spent: set[int], generator: np.random.Generator) -> None:
        self.beliefs, self.is_noisy, self.spent, self.generator = beliefs, is_noisy, spent, generator
        self.region, history = beliefs.standings.region, beliefs.standings.history
        self.t = self.region.t(history.z)
        self.pending = self.t[history.pending]
        self.ranking = beliefs.ranking(is_noisy)
        self._least_gain = SPENT_WITH_GRADIENTS if beliefs.has_gradients else SPENT
        self._has_tried_descent = False
        self._unspent: set[int] = set()

    def next_point(self, turn: int, is_closing: bool) -> tuple[Array, str] | None:
        """And its reason, or None if no point is left. A campaign that `is_closing` stays in the best basin."""
        if chosen := self._choose(turn % POLISH_EVERY == 0, is_closing):
            self.pending = np.vstack([self.pending, chosen[0]])
        return chosen

    def _choose(self, may_polish: bool, is_closing: bool) -> tuple[Array, str] | None:
        if not len(self.ranking):
            point, worth = self._ascent(None).best(self.t[self.beliefs.standings.order[:3]], is_global=True)
            return (point, "feasibility") if np.isfinite(worth) else None
        best = self.ranking[0]
        # With gradients, one basin has little use for more than two runs at once, so every other pair goes elsewhere.
        is_crowded = self.beliefs.has_gradients and len(self.pending) % 4 >= 2
        if (is_crowded or (best in self.spent and not may_polish)) and not is_closing and (other := self._elsewhere()):
            return other
        if best not in self.spent and (descent := self._descent(best)):
            return descent
        point, worth = self._ascent(self.beliefs.means[best]).best(self.t[self.ranking[:3]], is_global=True)
        worth -= self._risk(point)
        is_poor = worth < np.log(POLISHED if may_polish else self._least_gain)
        if is_poor and not is_closing and self._is_spent(best, self._least_gain) and (other := self._elsewhere()):
            return other
        return (point, "improvement") if np.isfinite(worth) else None

    def _descent(self, best: int) -> tuple[Array, str] | None:
        """A quasi-Newton step: one of a batch, or one at a time when it is that method's turn."""
        standings, has_tried, self._has_tried_descent = self.beliefs.standings, self._has_tried_descent, True
        history, rows = standings.history, standings.rows(standings.output, standings.side)
        if has_tried or self.is_noisy or rows.grad is None or DESCENT in history.reasons[history.pending]:
            return None
        if not (len(self.pending) or is_its_turn(history, rows, best)):
            self._has_tried_descent = False
            return None
        if (secants := Secants.about(rows, best)) is None:
            return None
        limits = self.beliefs.acquisition(None, self.pending[:0])
        acquisition = replace(limits, factors=(Factor(secants, 0.0, True), *limits.factors), is_reluctant=False)
        point, worth = Ascent(acquisition, self._taken, self.generator).best(self.t[[best]], is_global=False)
        return (point, DESCENT) if worth > np.log(self._least_gain * rows.f.std()) else None

    @property
    def _taken(self) -> Array:
        return self.t[:0] if self.is_noisy else np.vstack([self.t, self.pending])

    def _ascent(self, level: float | None, ball: Ball | None = None, *, with_pending: bool = True) -> Ascent:
        acquisition = self.beliefs.acquisition(level, self.pending if with_pending else self.pending[:0], ball)
        return Ascent(acquisition, self._taken, self.generator)

    def _risk(self, point: Array) -> float:
        """What the chance of a failed run adds to a point's worth. It has no part in whether a basin is spent."""
        success = self.beliefs.success
        return 0.0 if success is None else float(success.at(self.region.z(point)[None])[0])

    def _is_spent(self, row: int, least_gain: float, ball: Ball | None = None) -> bool:
        """By the runs that have ended."""
        if row not in self.spent and row not in self._unspent:
            ascent = self._ascent(self.beliefs.means[row], ball, with_pending=False)
            point, worth = ascent.best(self.t[[row]], is_global=False)
            (self.spent if worth - self._risk(point) < np.log(least_gain) else self._unspent).add(row)
        return row in self.spent

    def _elsewhere(self) -> tuple[Array, str] | None:
        means = self.beliefs.means
        for row, ball in self._others():
            least_gain = self._least_gain + HOPELESS * (means[row] - means[self.ranking[0]])
            if not self._is_spent(row, least_gain, ball):
                point, worth = self._ascent(means[row], ball).best(self.t[[row]], is_global=False)
                if worth - self._risk(point) > np.log(least_gain):
                    return point, "other basin"
        return self._restart()

    def _restart(self) -> tuple[Array, str] | None:
        """A point far from the runs, and not unlikely to succeed and be feasible. It may find what the model cannot."""
        points = self.region.spread(self.generator.random((RESTART_CANDIDATES, self.t.shape[1])))
        worth = self._ascent(None).worth(points)
        if not len(points := points[worth > max(worth.max(), np.log(RESTART_CHANCE)) + np.log(RESTART_CHANCE)]):
            return None
        values, vectors = eigenpairs(self._metric)
        root = vectors * np.sqrt(values + 0.1 * values.mean())
        gaps = distance.cdist(points @ root, np.vstack([self.t, self.pending]) @ root).min(axis=1)
        return points[gaps.argmax()], "restart"

    @cached_property
    def _metric(self) -> Array:
        return self.beliefs.objective.metric * np.outer(self.region.half_width, self.region.half_width)

    def _others(self) -> Iterator[tuple[int, Ball]]:
        """The best run of each other basin, and how far its search may go."""
        rows, found = self.ranking, [self.ranking[0]]
        while len(found) < MAX_BASINS and len(rows := rows[1:][self._is_over_a_hill(rows[1:], rows[0])]):
            offsets = self.t[found] - self.t[rows[0]]
            nearest = np.vecdot(offsets @ self._metric, offsets).min()
            yield rows[0], Ball(self.t[rows[0]], self._metric / np.clip(REACH**2 * nearest, 1e-6, 1))
            found.append(rows[0])

    def _is_over_a_hill(self, rows: Array, best: int) -> Array:
        """Whether the mean rises anywhere on the straight way from each run to a better one."""
        z = self.beliefs.standings.history.z
        way = z[rows, None] + WAY[:, None] * (z[best] - z[rows, None])
        means = self.beliefs.objective.mean(way.reshape(-1, z.shape[1])).reshape(len(rows), len(WAY))
        return (means - np.minimum.accumulate(means, axis=1)).max(axis=1) > HILL
