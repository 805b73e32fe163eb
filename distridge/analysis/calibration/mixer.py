"""Moves walkers until they have forgotten where they were, by whichever moves do so at the least cost."""

import numpy as np

from distridge.analysis.calibration.mixture import Mixture
from distridge.analysis.calibration.moves import ChartJump, ChartStep, Move, Plain, Redraw
from distridge.analysis.calibration.target import Target, Walkers
from distridge.numerics.arrays import Array

# While fresh draws from the mixture are accepted this often, no other move is tried.
EASY = 0.3
# A move that has done little is tried on this share of the walkers, once for each mixture.
TRIAL = 0.1
BATCH_VALUES = 2**22


class Mixer:
    """Gives each kind of move a share of the walkers, by how far it has lately carried them for its cost."""

    def __init__(self, target: Target, chains: int, generator: np.random.Generator) -> None:
        self.target, self.chains, self.generator = target, chains, generator
        kinds: list[tuple[type[Move], bool]] = [(Plain, False), (Plain, True), (ChartJump, False), (ChartStep, True)]
        kinds += [(Redraw, True)] * (not (target.prior.space.continuous | target.prior.space.fixed).all())
        self._moves = [kind(target, generator, is_local) for kind, is_local in kinds]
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

        is_first, is_easy = True, False
        while self.target.cost < limit:
            worth = (self._gains + 1e-3) / (self._costs + 1e-9)
            shares = (worth / worth[self._costs > 0].max(initial=1e-300)).clip(0, 1) ** 2 * (self._costs > 0)
            shares = np.where(shares > TRIAL, shares, TRIAL * (is_first | (self._costs == 0)))
            shares[0] = 1 if is_easy else shares[0]
            for number in np.flatnonzero(shares):
                chosen = self.generator.permutation(len(walkers))[: round(shares[number] * len(walkers))]
                if is_easy := acceptance(number, chosen) >= EASY and not number:
                    break
            remaining, is_first = _correlation(start, features(walkers)).clip(0.01), False
            if max(remaining.max(), _correlation(origin, walkers.scores).mean()) < correlation:
                return True
        return False


def _correlation(first: Array, second: Array) -> Array:
    """Of each column, and 0 for one that does not vary."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return np.sum(first * second, axis=0) / (np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0) + 1e-300)
