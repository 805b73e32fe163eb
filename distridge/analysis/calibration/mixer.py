"""Moves walkers until they have forgotten where they were, by whichever moves do so at the least cost."""

import numpy as np

from distridge.analysis.calibration.mixture import Mixture
from distridge.analysis.calibration.moves import ChartJump, ChartStep, Move, Plain, Redraw
from distridge.analysis.calibration.target import Target, Walkers
from distridge.numerics.arrays import Array

# Once fresh draws from the mixture are accepted less often than these, the cheap moves and then the costly ones join.
EASY, HARD = 0.3, 0.1
# A move that has done little is tried on this share of the walkers, once for each mixture.
TRIAL = 0.1
BATCH_VALUES = 2**22


class Mixer:
    """Gives each kind of move a share of the walkers, by how far it has lately carried them for its cost."""

    def __init__(self, target: Target, chains: int, generator: np.random.Generator) -> None:
        self.target, self.chains, self.generator = target, chains, generator
        space = target.prior.space
        kinds: list[tuple[type[Move], bool, float]] = [(Plain, False, np.inf), (Plain, True, EASY)]
        kinds += [(Redraw, True, EASY)] * (not (space.continuous | space.fixed).all())
        kinds += [(ChartJump, False, HARD), (ChartStep, True, HARD)] * bool(space.continuous.any())
        self._moves = [kind(target, generator, is_local) for kind, is_local, _ in kinds]
        self._needed_below = np.array([limit for _, _, limit in kinds])
        self._gains, self._costs = np.zeros((2, len(self._moves)))

    def mix(self, walkers: Walkers, correlation: float, budget: int) -> bool:
        """Moves them in place, and says whether they reached this correlation within this cost for each.

        Half of the chains propose from a mixture of the other half, as one that has seen a walker is biased against it.
        """
        is_odd, have_moved = np.arange(len(walkers)) * self.chains // len(walkers) % 2 == 1, True
        for side in (is_odd, ~is_odd):
            others, own = np.flatnonzero(~side), walkers[side]
            distinct = others[np.unique(walkers.scores[others].sum(axis=1), return_index=True)[1]]
            mixture = Mixture.of(walkers[self.generator.permutation(distinct)], self.target)
            have_moved &= self._mix(own, mixture, correlation, self.target.cost + budget * len(own))
            walkers[side] = own
        return have_moved

    def _mix(self, walkers: Walkers, mixture: Mixture, correlation: float, limit: int) -> bool:
        best, origin = walkers.log_likelihood.max(), walkers.scores.copy()

        def features(some: Walkers) -> Array:
            shortfall = np.log1p(np.maximum(best - some.log_likelihood, 0))
            return np.column_stack([some.scores @ mixture.watched.T, shortfall])

        start = features(walkers)
        spread, remaining = start.std(axis=0) + 1e-100, np.ones(start.shape[1])
        height = max(16, BATCH_VALUES // (self.target.likelihood.size * origin.shape[1]))

        def acceptance(number: int, chosen: Array) -> float:
            cost, gain, moved = self.target.cost, 0.0, 0
            for part in np.split(chosen, range(height, len(chosen), height)):
                rows, new = self._moves[number](walkers[part], mixture)
                jumps = ((features(new) - features(walkers[part[rows]])) / spread) ** 2
                # What has moved least so far counts most.
                gain += np.minimum(jumps, 16).sum(axis=0) @ remaining**4 / np.sum(remaining**4)
                walkers[part[rows]], moved = new, moved + len(rows)
            self._gains[number] = self._gains[number] / 2 + gain
            self._costs[number] = self._costs[number] / 2 + self.target.cost - cost
            return moved / len(chosen)

        is_first, fresh = True, 0.0
        while self.target.cost < limit:
            for number, share in enumerate(self._shares(is_first, fresh)):
                if share and fresh < self._needed_below[number]:
                    chosen = self.generator.permutation(len(walkers))[: round(share * len(walkers))]
                    accepted = acceptance(number, chosen)
                    fresh = fresh if number else accepted
            remaining, is_first = _correlation(start, features(walkers)).clip(0.01), False
            if max(remaining.max(), _correlation(origin, walkers.scores).mean()) < correlation:
                return True
        return False

    def _shares(self, is_first: bool, fresh: float) -> Array:
        """`fresh` is the acceptance of the first move, which draws afresh from the mixture."""
        is_known = (self._costs > 0) & (fresh < self._needed_below)
        worth = (self._gains + 1e-3) / (self._costs + 1e-9) * is_known
        shares = (worth / (worth.max() or 1)) ** 2
        return np.where(shares > TRIAL, shares, TRIAL * (is_first | ~is_known))


def _correlation(first: Array, second: Array) -> Array:
    """Of each column, and 0 for one that does not vary."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return np.sum(first * second, axis=0) / (np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0) + 1e-300)
