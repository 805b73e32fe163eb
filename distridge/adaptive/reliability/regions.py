"""The separate regions of an event, as the peaks of the inputs' density within it."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from distridge.adaptive.history import History
from distridge.adaptive.reliability.pool import Pool
from distridge.numerics.arrays import Array
from distridge.numerics.law import Law
from distridge.numerics.neighbours import cover, squared_distances
from distridge.numerics.symmetric import eigenpairs

POINTS, STEPS = 600, 40
# In normal scores, in which one region has a deviation of about 1 or less.
BANDWIDTH = 1.0
MIN_SHARE = 0.005
# Between separate regions the density falls below this share of the lower peak.
VALLEY = 0.5
# A peak of fewer points than this, counting by their weights, is a few heavy ones.
MIN_WORTH = 15
LEADING_INPUTS = 3


@dataclass(frozen=True, eq=False)
class FailureRegion:
    """One of the separate ways in which an event comes about.

    Attributes:
        share: Of the event's probability.
        x: Its typical inputs (m,), in physical units.
        inputs: The same, by name.
        leading: The names of the few inputs that are furthest from usual there.
        rows: The store's runs that met the event there.

    Example:
        >>> inputs = {"a": dr.Normal(0.2, 1)}
        >>> goal = {"event": "f > 9", "budget": 26, "scheduler": "synchronous"}
        >>> found = dr.reliability("both.zarr", lambda x: x[0] ** 2, inputs=inputs, **goal)
        >>> [(round(region.share, 1), round(region.to_dict()["inputs"]["a"])) for region in found.regions]
        [(0.8, 3), (0.2, -3)]
    """

    share: float
    x: Array
    inputs: dict[str, Any]
    leading: tuple[str, ...]
    rows: tuple[int, ...]

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return {"share": self.share, "inputs": self.inputs, "leading": list(self.leading), "rows": list(self.rows)}

    def __str__(self) -> str:
        values = ((name, self.inputs[name]) for name in self.leading)
        place = ", ".join(f"{name} = {value:{'.4g' if isinstance(value, float) else ''}}" for name, value in values)
        return f"{self.share:.0%} near {place}, with {len(self.rows)} of the runs"


def failure_regions(
    pool: Pool, law: Law, history: History, met: Array, generator: np.random.Generator
) -> tuple[FailureRegion, ...]:
    """By mean shift, the most probable first. `met` (N,) marks the runs that met the event."""
    rows = pool.drawn(pool.chance, POINTS, generator)
    mass = pool.mass * pool.chance / pool.probability
    values, vectors = eigenpairs(pool.coordinates.T * mass @ pool.coordinates)
    # Separate regions lie far from 0, and so stretch the scores. Other directions would only thin the points out.
    axes = vectors[:, : max(1, np.count_nonzero(values > 1.25))]
    peaks = points = pool.coordinates[rows] @ axes
    for _ in range(STEPS):
        peaks = special.softmax(squared_distances(peaks, points) / (-2 * BANDWIDTH**2), axis=1) @ points
    labels = cover(peaks, BANDWIDTH)
    sizes = np.bincount(labels)
    large = np.flatnonzero(sizes >= min(MIN_SHARE * POINTS + 1, sizes.max()))
    tops = np.array([peaks[labels == label].mean(axis=0) for label in large])
    labels = squared_distances(pool.coordinates @ axes, tops).argmin(axis=1)
    labels = _joined(pool.coordinates @ axes, mass, labels, tops)
    members = [own for label in range(len(tops)) if (own := mass * (labels == label)).any()]
    scores = np.array([own @ pool.coordinates / own.sum() for own in members]) @ pool.basis.T
    inputs, (mean, deviation), z = history.inputs, law.marginals.moments, law.at(scores)
    nearest = squared_distances(history.z, z).argmin(axis=1)
    regions = []
    for number, (own, x) in enumerate(zip(members, inputs.valid(z), strict=True)):
        unusual = np.abs(own @ pool.z / own.sum() - mean) / np.where(deviation > 0, deviation, np.inf)
        leading = [c for c in np.argsort(-unusual)[:LEADING_INPUTS] if unusual[c] >= unusual.max() / 5]
        runs = tuple(np.flatnonzero(met & (nearest == number)).tolist())
        regions.append(
            FailureRegion(float(own.sum()), x, inputs.decode(x), tuple(inputs.names[c] for c in leading), runs)
        )
    return tuple(sorted(regions, key=lambda region: -region.share))


def _joined(points: Array, mass: Array, labels: Array, peaks: Array) -> Array:
    """The labels, made equal for peaks with no valley between them. In many directions, chance alone makes peaks."""
    groups = np.arange(len(peaks))
    for first, second in combinations(range(len(peaks)), 2):
        if groups[first] != groups[second]:
            own, offset = np.isin(labels, (first, second)), peaks[second] - peaks[first]
            places = (points[own] - peaks[first]) @ offset / (offset @ offset)
            density = np.histogram(places, 5, (-0.125, 1.125), weights=mass[own])[0]
            worth = min(
                np.sum(part) ** 2 / (part @ part + 1e-300) for part in (mass[labels == first], mass[labels == second])
            )
            if worth < MIN_WORTH or density[1:-1].min() > VALLEY * min(density[0], density[-1]):
                groups[groups == groups[second]] = groups[first]
    return groups[labels]
