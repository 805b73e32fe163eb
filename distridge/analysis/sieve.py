"""Discrete or dependent inputs, drawn given the active variables.

A population from the joint distribution is thinned again and again to those nearest the target, and refilled by
Metropolis steps. Once it is close, a small move of the continuous inputs lands each point exactly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distridge.analysis.newton import newton
from distridge.numerics.arrays import Array
from distridge.numerics.law import Law
from distridge.numerics.space import InputSpace

POPULATION, MIN_POPULATION, POPULATION_VALUES = 2**12, 2**7, 2**19
SURVIVORS, MOVES, MAX_ROUNDS = 0.3, 6, 80
# Landing starts this many deviations from the target, and goes on until half the points get there.
CLOSE = 0.05
# A population that comes no closer than this share in a round is as close as it can be.
STALLED = 0.999


def sieved_inputs(
    inputs: InputSpace,
    law: Law,
    box: Array,
    directions: Array,
    active: Array,
    count: int,
    generator: np.random.Generator,
) -> Array:
    """Normalised inputs (count, m) in the physical `box` for active variables (dim,). NaN if they cannot be reached."""
    size = int(np.clip(POPULATION_VALUES // len(inputs), MIN_POPULATION, POPULATION))
    sieve, found = _Sieve(inputs, law, inputs.normalize(box), directions, active), []
    # Survivors have copies, so only a part of each population is used.
    for top in range(0, count, size // 4):
        landed = sieve.run(size, generator)
        if not len(landed):
            return np.full((count, len(inputs)), np.nan)
        found.append(landed[np.resize(generator.permutation(len(landed)), min(size // 4, count - top))])
    return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class _Sieve:
    inputs: InputSpace
    law: Law
    ends: Array
    directions: Array
    target: Array

    def run(self, size: int, generator: np.random.Generator) -> Array:
        scores = generator.standard_normal((size, len(self.inputs)))
        z = self.law.at(scores)
        offsets = z - z.mean(axis=0)
        _, sizes, turn = np.linalg.svd(offsets @ self.directions / size**0.5, full_matrices=False)
        # Shares or fixed inputs may keep a combination of the active variables constant.
        whiten = turn[sizes > 1e-7 * sizes[0]].T / sizes[sizes > 1e-7 * sizes[0]]
        loadings, target = self.directions @ whiten, self.target @ whiten
        free = offsets * self.inputs.continuous
        likeliest = np.linalg.pinv(free @ loadings, rtol=1e-7) @ free
        distance, radius, step = np.linalg.norm(z @ loadings - target, axis=1), np.inf, 0.6
        for rounds in range(MAX_ROUNDS, 0, -1):
            previous, radius = radius, np.quantile(distance, SURVIVORS, method="lower")
            kept = np.resize(generator.permutation(np.flatnonzero(distance <= radius + 1e-9)), size)
            scores, z, distance = scores[kept], z[kept], distance[kept]
            for _ in range(MOVES):
                moved = np.sqrt(1 - step**2) * scores + step * generator.standard_normal(scores.shape)
                there = self.law.at(moved)
                away = np.linalg.norm(there @ loadings - target, axis=1)
                taken = away <= radius + 1e-9
                scores[taken], z[taken], distance[taken] = moved[taken], there[taken], away[taken]
                step = min(0.95, step * np.exp(taken.mean() - 0.35))
            is_last = rounds == 1 or radius >= STALLED * previous
            if radius < CLOSE or is_last:
                landed = self._landed((z + (target - z @ loadings) @ likeliest).clip(*self.ends))
                if 2 * len(landed) >= size or is_last:
                    break
        return landed

    def _landed(self, z: Array) -> Array:
        """Those of the points that a move within the box brings to the target, with their shares summing to 1."""
        inputs, (low, high) = self.inputs, self.ends
        start, moved = z, z.copy()
        pushes = np.hstack([self.directions, self._members * inputs.spread[:, None]]) * inputs.continuous[:, None]

        def equations(theta: Array, rows: Array) -> tuple[Array, Array]:
            free = start[rows] + theta @ pushes.T
            moved[rows] = z = free.clip(low, high)
            x, slopes = inputs.denormalize(z), ((low <= free) & (free <= high))[:, :, None] * pushes
            residual = np.hstack([z @ self.directions - self.target, x @ self._members - 1])
            jacobian = [self.directions.T @ slopes, self._members.T * inputs.stretch(x)[:, None] @ slopes]
            return residual, np.concatenate(jacobian, axis=1) + 1e-12 * np.eye(theta.shape[1])

        theta = np.zeros((len(z), pushes.shape[1]))
        with np.errstate(invalid="ignore"):
            theta = newton(equations, theta)[0]
        residual = equations(theta, np.arange(len(z)))[0]
        return moved[np.abs(residual).max(axis=1) < 1e-8]

    @cached_property
    def _members(self) -> Array:
        """(m, groups): 1 for each group's shares."""
        members = np.zeros((len(self.inputs), len(self.inputs.shares)))
        for number, group in enumerate(self.inputs.shares):
            members[list(group), number] = 1
        return members
