"""The far upper tail of a function of independent normal scores.

Subset simulation (Au and Beck, 2001) carries a few thousand points into the tail, whatever its shape. Importance
sampling from Gaussians around them then measures it far more closely. Where its weights show that Gaussians do not
suit the shape, a much larger subset simulation does instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import squared_distances

Function = Callable[[Array], Array]

SMALLEST = 1e-13
SURVIVORS = 0.25
PILOT_POINTS, MANY_POINTS = 2**12, 2**16
MOVES = 6
CLUSTERS = 8
BATCH, MAX_BATCHES = 2**14, 24
# The relative standard errors at which importance sampling stops, and above which it is not believed.
GOOD, USABLE = 0.01, 0.035


@dataclass(frozen=True, eq=False)
class Weighted:
    """Values, each with the probability that it stands for. Of a tail, also some `typical` scores in it, and the
    relative standard `error` of its probability.
    """

    values: Array
    weight: Array
    typical: Array | None = None
    error: float = 0.0

    @cached_property
    def _falling(self) -> tuple[Array, Array]:
        """The values from the greatest down, and the probability of the first 0, 1, … of them."""
        order = np.argsort(-self.values)
        return self.values[order], np.append(0, np.cumsum(self.weight[order]))

    def above(self, threshold: float) -> float:
        values, mass = self._falling
        return float(mass[len(values) - np.searchsorted(values[::-1], threshold, side="right")])

    def exceeded_with(self, probability: float) -> float:
        values, mass = self._falling
        return float(values[np.searchsorted(mass[1:-1], probability)])

    @cached_property
    def _rising(self) -> tuple[Array, Array]:
        order = np.argsort(self.values)
        mass = np.cumsum(self.weight[order])
        return self.values[order], mass / mass[-1]

    def quantile(self, probability: float) -> float:
        values, mass = self._rising
        return float(values[np.searchsorted(mass, probability)])


def upper_tail(
    function: Function, width: int, seed: int, threshold: float = np.inf, probability: float = 0
) -> Weighted:
    """A sample that resolves the tail beyond `threshold`, or that with this `probability`."""
    generator = np.random.default_rng(seed)
    pilot = subsets(function, width, generator, PILOT_POINTS, threshold, probability)
    edge = pilot.exceeded_with(probability) if probability else threshold
    if not (rough := pilot.above(edge)):
        return pilot
    assert pilot.typical is not None
    proposal, values, weights = Mixture.around(pilot.typical, generator), [], []
    for batches in range(1, MAX_BATCHES + 1):
        drawn, ratio = proposal.draw(generator)
        values.append(function(drawn))
        weights.append(ratio)
        sample = Weighted(np.concatenate(values), np.concatenate(weights) / (batches * BATCH))
        beyond = sample.weight[sample.values > edge]
        error = np.linalg.norm(beyond) / beyond.sum() if beyond.any() else np.inf
        if error < GOOD or error * np.sqrt(batches / MAX_BATCHES) > 2 * USABLE:
            break
    # Weights that miss a part of the tail can look even, and then fall short of the pilot's estimate.
    if error < USABLE and beyond.sum() > rough / 2:
        return Weighted(sample.values, sample.weight, pilot.typical, error)
    return subsets(function, width, generator, MANY_POINTS, threshold, probability)


def subsets(
    function: Function,
    width: int,
    generator: np.random.Generator,
    count: int,
    threshold: float,
    probability: float = 0,
    moves: int = MOVES,
) -> Weighted:
    """Of points that are distributed as the scores in the tail."""
    scores = generator.standard_normal((count, width))
    values, mass, step, is_there = function(scores), 1.0, 0.6, False
    while not is_there and mass > SMALLEST:
        level = np.quantile(values, 1 - max(SURVIVORS, min(3 * probability / mass, 0.9)), method="lower")
        if level >= threshold:
            level, is_there = threshold, True
        if not (alive := np.flatnonzero(values > level)).size:
            break
        mass *= len(alive) / count
        is_there |= mass <= 3.1 * probability
        copies = np.resize(generator.permutation(alive), count)
        scores, values = scores[copies], values[copies]
        step = walk(function, scores, values, level, step, moves * (1 + is_there), generator)
    # Each level's survivors are a binomial count, of points that are worth about half as many independent ones.
    error = np.sqrt(2 * np.log(mass) / np.log(SURVIVORS) * (1 / SURVIVORS - 1) / count)
    return Weighted(values, np.full(count, mass / count), scores, error)


def walk(
    function: Function,
    scores: Array,
    values: Array,
    level: float,
    step: float,
    moves: int,
    generator: np.random.Generator,
) -> float:
    """Move the `scores` and their `values` in place, among those above the `level`. Gives the adapted `step`."""
    for _ in range(moves):
        # Crank–Nicolson steps keep the normal density, so any that stays in the tail is accepted.
        moved = np.sqrt(1 - step**2) * scores + step * generator.standard_normal(scores.shape, np.float32)
        accepted = (found := function(moved)) > level
        scores[accepted], values[accepted] = moved[accepted], found[accepted]
        step = min(0.95, step * np.exp(accepted.mean() - 0.35))
    return step


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The standard normal density, moved to `mean` and with these `deviations` along orthonormal `axes`."""

    mean: Array
    axes: Array
    deviations: Array

    @classmethod
    def around(cls, points: Array) -> "Gaussian":
        mean = points.mean(axis=0)
        variances, axes = np.linalg.eigh((points - mean).T @ (points - mean) / len(points))
        # The points are copies that have moved a little, and so are worth fewer.
        noise = np.sqrt(8 * len(mean) / len(points))
        differs = (variances > (1 + noise) ** 2) | (variances < max(1 - noise, 0) ** 2)
        # Narrower tails than the normal density's would give the weights an infinite variance.
        return cls(mean, axes[:, differs], np.sqrt(np.maximum(1.1 * variances[differs], 0.55)))

    def draw(self, noise: Array) -> Array:
        return self.mean + noise + (noise @ self.axes * (self.deviations - 1)) @ self.axes.T

    def log_ratio(self, points: Array) -> Array:
        """Of this density to the standard one."""
        along = (points - self.mean) @ self.axes
        shift = points @ self.mean - self.mean @ self.mean / 2
        return shift - along**2 @ (self.deviations**-2 - 1) / 2 - np.log(self.deviations).sum()


@dataclass(frozen=True, eq=False)
class Mixture:
    parts: list[Gaussian]
    counts: Array

    @classmethod
    def around(cls, points: Array, generator: np.random.Generator, batch: int = BATCH) -> "Mixture":
        """One Gaussian for all the points, and one for each of their clusters, as the tail may have separate parts."""
        centres = points[[generator.integers(len(points))]]
        for _ in range(CLUSTERS - 1):
            centres = np.vstack([centres, points[squared_distances(points, centres).min(axis=1).argmax()]])
        for _ in range(10):
            labels = squared_distances(points, centres).argmin(axis=1)
            clusters = [points[labels == label] for label in np.unique(labels)]
            centres = np.array([cluster.mean(axis=0) for cluster in clusters])
        sizes = np.array([len(points) / 2, *map(len, clusters)])
        counts = np.diff(np.rint(np.cumsum(np.append(0, sizes)) / sizes.sum() * batch)).astype(int)
        return cls([Gaussian.around(part) for part in (points, *clusters)], counts)

    def draw(self, generator: np.random.Generator) -> tuple[Array, Array]:
        """A batch of points, and the standard normal density over the mixture's at each."""
        width = len(self.parts[0].mean)
        noises = (generator.standard_normal((count, width)) for count in self.counts)
        points = np.concatenate([part.draw(noise) for part, noise in zip(self.parts, noises, strict=True)])
        ratios = np.array([part.log_ratio(points) for part in self.parts])
        return points, np.exp(-special.logsumexp(ratios, axis=0, b=self.counts[:, None] / len(points)))
