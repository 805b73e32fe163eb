"""The best point of an acquisition: many candidates, then local searches from the best few."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.spatial import distance

from distridge.adaptive.optimization.acquisition import Acquisition
from distridge.numerics.arrays import Array

CANDIDATES, STARTS, ITERATIONS = 256, 2, 50
MAX_LEVEL_MOVES = 20
# Points of the cube that differ by less than this in every input are the same run.
SAME = 1e-9


@dataclass(frozen=True, eq=False)
class Ascent:
    """It keeps away from the points that are `taken` (N, m)."""

    acquisition: Acquisition
    taken: Array
    generator: np.random.Generator

    def best(self, centres: Array, is_global: bool) -> tuple[Array, float]:
        """The point and its worth, which is −∞ if none is left. Searches begin near the `centres`, or anywhere."""
        groups = [self._near(centres)] if len(centres) else []
        groups += [self._anywhere()] if is_global or not groups else []
        found = []
        for candidates in groups:
            worths = self.worth(candidates)
            found += [self._climb(candidates[index], worths[index]) for index in np.argsort(-worths)[:STARTS]]
        point, worth = max(found, key=lambda pair: pair[1])
        return point, worth + float(self.acquisition.reluctance(point))

    def _anywhere(self) -> Array:
        region = self.acquisition.region
        return region.spread(self.generator.random((CANDIDATES, len(region.half_width))))

    def _near(self, centres: Array) -> Array:
        """Steps of every length, in all the inputs or in a few."""
        region, generator, shape = self.acquisition.region, self.generator, (CANDIDATES, centres.shape[1])
        lengths, shares = 10 ** generator.uniform([-3, -1.3], [0, 0.3], (CANDIDATES, 2)).T[:, :, None]
        steps = lengths * generator.standard_normal(shape) * (generator.random(shape) < shares)
        points = centres[generator.integers(len(centres), size=CANDIDATES)] + steps * region.is_ordered
        return region.valid(np.vstack([points, region.neighbours(centres[0])]))

    def worth(self, t: Array) -> Array:
        worth = self.acquisition.at(t)
        if len(self.taken):
            worth[distance.cdist(t, self.taken, "chebyshev").min(axis=1) < SAME] = -np.inf
        return worth

    def _climb(self, t: Array, worth: float) -> tuple[Array, float]:
        """Integers first move as if they were continuous, and then by levels."""
        region = self.acquisition.region
        t, worth = self._better(t, worth, self._smoothly(t, region.is_ordered))
        if not region.choices:
            return t, worth
        for _ in range(MAX_LEVEL_MOVES):
            before, (t, worth) = worth, self._better(t, worth, region.neighbours(t))
            if not worth > before:
                break
        return self._better(t, worth, self._smoothly(t, region.is_smooth))

    def _better(self, t: Array, worth: float, others: Array) -> tuple[Array, float]:
        worths = self.worth(others)
        return (others[worths.argmax()], worths.max()) if worths.max() > worth else (t, worth)

    def _smoothly(self, t: Array, is_free: Array) -> Array:
        """(1, m): the valid point nearest to a local maximum over the free inputs."""
        region, point = self.acquisition.region, t.copy()

        def loss(free: Array) -> tuple[float, Array]:
            point[is_free] = free
            whole = region.with_whole_shares(point[None])[0]
            value, gradient = self.acquisition.with_gradient(whole)
            return -value, -region.along_shares(whole, gradient)[is_free]

        if is_free.any():
            options = {"maxiter": ITERATIONS, "maxfun": 2 * ITERATIONS, "ftol": 1e-4}
            bounds = optimize.Bounds(-1, 1)
            point[is_free] = optimize.minimize(loss, t[is_free], jac=True, bounds=bounds, options=options).x
        return region.valid(point[None])
