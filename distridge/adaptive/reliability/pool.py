"""Weighted points that cover the event and its edge, as the limit state has them.

Subset simulation finds where the event may lie, with the surrogate's error as one more random input. Gaussians around
its points then give as many weighted points as the precision needs. All that follows is a sum over those.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from distridge.adaptive.reliability.limit_state import LimitState
from distridge.analysis.tails import Gaussian, Mixture, subsets
from distridge.numerics.arrays import Array
from distridge.numerics.law import Law

# The search covers the event of a surrogate that is this many times less sure of itself.
DOUBT = 2.0
PARTICLES, MOVES, BATCH = 512, 3, 4096
# A precise pool ends at this relative error, or at this many points times observations, or times inputs.
PRECISION, MAX_WORK, MAX_BATCHES = 0.006, 1.2e7, 24
# The Gaussians move within the span of this many of the surrogate's gradients.
SPAN = 12
# The edge is never taken as thinner than this share of the event's depth, so that some points lie on it.
THINNEST = 0.01
# Noise blurs the edge if it is above this share of the depth.
BLURRED = 0.2
UNREACHED = 1e-12


@dataclass(frozen=True, eq=False)
class Pool:
    """Normalised inputs z (T, m), each with the probability `mass` that it stands for, and the limit state's moments.

    `coordinates` (T, r) are their normal scores along the orthonormal `basis` (m, r), outside which the event hardly
    shifts the scores.
    """

    z: Array
    coordinates: Array
    basis: Array
    mass: Array
    margin: Array
    deviation: Array
    noise: float

    @classmethod
    def of(cls, state: LimitState, law: Law, generator: np.random.Generator, is_precise: bool) -> "Pool":
        def doubted(scores: Array) -> Array:
            margin, deviation = state.moments(law.at(scores[:, 1:]))
            return margin + np.hypot(DOUBT * deviation, state.noise) * scores[:, 0]

        width = len(law.marginals.kind)
        particles = subsets(doubted, width + 1, generator, PARTICLES * (1 + is_precise), 0, moves=MOVES).typical
        assert particles is not None
        scores = particles[:, 1:]
        basis = _informed_basis(state, law, scores[generator.choice(len(scores), SPAN)])
        coordinates, others = scores @ basis, width - basis.shape[1]
        # The spread of the other scores shows curvature in many directions. Few of them would show mostly chance.
        spread = np.sqrt((np.sum(scores**2) - np.sum(coordinates**2) + 5 * len(scores)) / len(scores) / (others + 5))

        def drawn(mixture: Mixture) -> Pool:
            coordinates, ratio = mixture.draw(generator)
            rest = generator.standard_normal((len(ratio), width))
            rest -= rest @ basis @ basis.T
            ratio *= np.exp(others * np.log(spread) - (spread**2 - 1) * np.vecdot(rest, rest) / 2)
            z = law.at(coordinates @ basis.T + spread * rest)
            return cls(z, coordinates, basis, ratio / len(ratio), *state.moments(z), state.noise)

        batches = [drawn(_defensive(coordinates, generator))]
        if is_precise and batches[0].probability > UNREACHED:
            first = batches.pop()
            typical = np.vstack([coordinates[::2], first.coordinates[first.drawn(first.chance, PARTICLES, generator)]])
            mixture = _defensive(typical, generator)
            batches.append(drawn(mixture))
            most = np.clip(MAX_WORK / BATCH / max(state.size, width), 2, MAX_BATCHES)
            while len(batches) < most and np.mean([each.error for each in batches]) > PRECISION * len(batches) ** 0.5:
                batches.append(drawn(mixture))
        names = "z", "coordinates", "mass", "margin", "deviation"
        whole: dict[str, Any] = {name: np.concatenate([getattr(each, name) for each in batches]) for name in names}
        mass = whole.pop("mass") / len(batches)
        pool = replace(batches[0], mass=mass, **whole)
        # Where the points cover the whole distribution, their known total takes out most of the error.
        return replace(pool, mass=mass / mass.sum()) if pool.probability > 0.5 else pool

    @cached_property
    def spread(self) -> Array:
        """The deviation of a run's margin."""
        return np.sqrt(self.deviation**2 + self.noise**2 + (THINNEST * self._depth) ** 2)

    @cached_property
    def _depth(self) -> float:
        """The mean margin within the event."""
        inside = self.mass * (self.margin > 0)
        return inside @ self.margin / (inside.sum() + 1e-300)

    @property
    def is_noisy(self) -> bool:
        """Whether the edge is blurred, and more by noise than by what further runs could teach."""
        return bool(self.noise > max(self.mass * self.doubt() @ self.deviation, BLURRED * self._depth))

    @cached_property
    def chance(self) -> Array:
        """That a run at each point meets the event."""
        return special.ndtr(self.margin / self.spread)

    @cached_property
    def probability(self) -> float:
        return float(self.mass @ self.chance)

    @cached_property
    def error(self) -> float:
        """The standard error of `probability` from the number of points, over the lesser of it and its complement."""
        terms = self.mass * (self.chance if self.probability < 0.5 else 1 - self.chance)
        return float(terms.std() * len(terms) ** 0.5 / (terms.sum() + 1e-300))

    def doubt(self, factor: float = 1.0) -> Array:
        """The deviation of whether a run at each point meets the event, were the surrogate's `factor` times as large.

        It is scaled to a mean of 1 under `mass`. If the event is out of reach, the points nearest to it count.
        """
        nearness = self.margin / np.sqrt(self.spread**2 + (factor**2 - 1) * self.deviation**2)
        nearness /= max(1, np.quantile(np.abs(nearness), 0.002) / 2)
        doubt = np.exp((special.log_ndtr(nearness) + special.log_ndtr(-nearness)) / 2)
        return doubt / (self.mass @ doubt)

    def drawn(self, density: Array, count: int, generator: np.random.Generator) -> Array:
        """The numbers of points with chances in proportion to mass times `density`, evenly, in a random order."""
        order = np.argsort(self.margin / self.spread)
        sums = np.cumsum((self.mass * density)[order])
        places = (np.arange(count) + generator.random()) / count * sums[-1]
        return generator.permutation(order[np.searchsorted(sums, places)])


def _informed_basis(state: LimitState, law: Law, scores: Array) -> Array:
    """The mean score of any smoothed event lies in the span of its gradients, by Stein's identity."""
    width = scores.shape[1]
    if width <= SPAN:
        return np.eye(width)
    steps = np.vstack([np.zeros(width), 0.3 * np.eye(width)])
    margins = np.array([state.moments(law.at(each + steps))[0] for each in scores])
    slopes = margins[:, 1:] - margins[:, :1]
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
    # A discrete input has no gradient, but shows itself in its scores.
    shifted = law.marginals.is_discrete & (np.abs(scores.mean(axis=0)) > 0.7)
    _, sizes, vectors = np.linalg.svd(np.vstack([slopes, np.eye(width)[shifted]]), full_matrices=False)
    return vectors[: max(1, np.count_nonzero(sizes > 0.03 * sizes[0]))].T


def _defensive(points: Array, generator: np.random.Generator) -> Mixture:
    """Gaussians around the points, and a wide one at 0 for the parts of the event that they have missed."""
    near, width = Mixture.around(points, generator, BATCH - BATCH // 8), points.shape[1]
    wide = Gaussian(np.zeros(width), np.eye(width), np.full(width, max(1.0, np.sqrt(np.mean(points**2)))))
    return Mixture([*near.parts, wide], np.append(near.counts, BATCH // 8))
