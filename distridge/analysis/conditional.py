"""Inputs drawn from their density, given the active variables.

Each input is a rising function of a normal score. Moving any scores along the directions therefore reaches the
wanted active variables at exactly one point, which Newton's method finds. A Metropolis chain on the scores across
the directions then gives those points the conditional density. For Gaussian inputs its first draw is exact.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from distridge.analysis.newton import newton
from distridge.numerics.arrays import Array
from distridge.numerics.marginals import Marginals

BLOCK_VALUES = 2**22
# A chain runs until its start is forgotten by e to this power: the larger where steps are cheap.
FORGETTING = (4, 30)
MAX_STEPS = (20, 600)
WORK = 2**24


def conditional_inputs(
    marginals: Marginals, directions: Array, active: Array, count: int, generator: np.random.Generator
) -> Array:
    """Normalised inputs (count, m) for active variables (dim,), or (count, dim) that are typical draws.

    Rows whose active variables cannot be reached are NaN.
    """
    mean, deviation = marginals.moments
    _, sizes, turn = np.linalg.svd(deviation[:, None] * directions, full_matrices=False)
    kept = sizes > 1e-10 * sizes[0]
    whiten = turn[kept].T / sizes[kept]
    loadings, targets = directions @ whiten, active @ whiten
    centre, width, spread = np.zeros_like(mean), np.ones_like(mean), deviation
    if active.ndim == 1:
        centre, width, spread = _tilted_moments(marginals, loadings, targets)
    shift = np.maximum(spread, 1e-3 * deviation)[:, None] * loadings
    chain = _Chain(marginals, loadings, centre, width, shift / np.linalg.norm(shift, 2))
    targets = np.broadcast_to(targets, (count, loadings.shape[1]))
    affordable, height = WORK / (count * len(mean)), max(1, BLOCK_VALUES // loadings.size)
    return np.concatenate(
        [chain.run(targets[top : top + height], affordable, generator) for top in range(0, count, height)]
    )


@dataclass(frozen=True, eq=False)
class _Chain:
    """The scores are centre + width · (free + shift @ θ), with `free` orthogonal to `shift`."""

    marginals: Marginals
    loadings: Array
    centre: Array
    width: Array
    shift: Array

    def run(self, targets: Array, affordable: float, generator: np.random.Generator) -> Array:
        """One draw for each target, by preconditioned Crank–Nicolson steps of an adapted length."""
        basis = np.linalg.qr(self.shift)[0]

        def fresh() -> Array:
            noise = generator.standard_normal((len(targets), len(basis)))
            return noise - noise @ basis @ basis.T

        free = fresh()
        state = (free, *self._land(free, np.zeros(targets.shape), targets))
        length, remaining = 1.0, np.clip(affordable, *FORGETTING)
        for _ in range(int(np.clip(affordable, *MAX_STEPS))):
            free, theta, _, log_weight = state
            if remaining <= 0 or not np.isfinite(log_weight).any():
                break
            kept = np.sqrt(1 - length**2)
            free = kept * free + length * fresh()
            proposal = (free, *self._land(free, theta, targets))
            with np.errstate(invalid="ignore"):
                chance = np.nan_to_num(np.exp(np.minimum(proposal[-1] - log_weight, 0)))
            accepted = generator.random(len(targets)) < chance
            for old, new in zip(state, proposal, strict=True):
                old[accepted] = new[accepted]
            remaining += np.log(max(1 - chance.mean() * (1 - kept), 0.05))
            length = min(1.0, length * np.exp(chance.mean() - 0.4))
        return np.where(np.isfinite(state[3])[:, None], state[2], np.nan)

    def _land(self, free: Array, start: Array, targets: Array) -> tuple[Array, Array, Array]:
        """θ, the inputs there, and the logarithm of their density over the proposal's."""
        scores, z = np.empty((2, *free.shape))

        def equations(theta: Array, rows: Array) -> tuple[Array, Array]:
            scores[rows] = moved = self.centre + self.width * (free[rows] + theta @ self.shift.T)
            z[rows], slope = self.marginals.at(moved)
            return z[rows] @ self.loadings - targets[rows], self.loadings.T * (slope * self.width)[:, None] @ self.shift

        theta, jacobian, solved = newton(equations, start)
        sign, log_volume = np.linalg.slogdet(jacobian)
        log_weight = (free**2 - scores**2).sum(axis=1) / 2 - log_volume
        return theta, z, np.where(solved & (sign > 0), log_weight, -np.inf)


def _tilted_moments(marginals: Marginals, loadings: Array, target: Array) -> tuple[Array, Array, Array]:
    """The scores' mean and deviation, and the inputs' deviation, under the exponential tilt of the density that has
    the target as its mean. It is close to the conditional density even near the domain's edge.
    """
    nodes = np.linspace(-12, 12, 73)[:, None]
    z = marginals.at(np.broadcast_to(nodes, (len(nodes), len(loadings))))[0]

    def moments(values: Array, tilt: Array) -> tuple[Array, Array]:
        weights = special.softmax(z * (loadings @ tilt) - nodes**2 / 2, axis=0)
        mean = (weights * values).sum(axis=0)
        return mean, (weights * (values - mean) ** 2).sum(axis=0)

    def equations(tilt: Array, _: Array) -> tuple[Array, Array]:
        mean, variance = moments(z, tilt[0])
        return (mean @ loadings - target)[None], (loadings.T * variance @ loadings)[None]

    tilt = newton(equations, np.zeros((1, len(target))))[0][0]
    centre, variance = moments(nodes, tilt)
    return centre, np.sqrt(variance).clip(0.1, 1), np.sqrt(moments(z, tilt)[1])
