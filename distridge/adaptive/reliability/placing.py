"""Where to run next: far out, on the event's edge, or by importance sampling."""

import numpy as np
from scipy import special

from distridge.adaptive.reliability.limit_state import LimitState
from distridge.adaptive.reliability.pool import DOUBT, UNREACHED, Pool
from distridge.numerics.arrays import Array
from distridge.numerics.law import Copula, Law
from distridge.numerics.neighbours import nearest

CANDIDATES, MAX_KNOWN = 400, 2000
# Every third point on the edge goes by a surrogate that is this many times less sure, to find other regions.
SEARCHING_DOUBT = 4.0
MAX_SCORE = 5.5
# A point near another keeps this share of its scores, and moves them by this deviation.
KEPT, STEP = 0.9, 0.6


def far_points(law: Law, known: Array, count: int, generator: np.random.Generator) -> Array:
    """Normalised inputs whose scores are as large as a rare event's, in directions that `known` ones leave open."""
    width, known = known.shape[1], known[-MAX_KNOWN:]
    for _ in range(count):
        scores = generator.standard_normal((16, width))
        radius = (1.75 * width**0.5 + 2.5) * generator.uniform(0.6, 1)
        z = law.at((radius * scores / np.linalg.norm(scores, axis=1, keepdims=True)).clip(-MAX_SCORE, MAX_SCORE))
        known = np.vstack([known, z[np.argmax(nearest(z, known)) if len(known) else 0]])
    return known[len(known) - count :]


def points_near(law: Law, parents: Array, count: int, generator: np.random.Generator) -> Array:
    """Around the normalised inputs `parents` (P, m), and somewhat closer to the usual ones."""
    scores = special.ndtri(law.marginals.probability(parents).clip(1e-9, 1 - 1e-9))
    for block in law.blocks:
        if isinstance(block, Copula):
            scores[:, block.columns] = np.linalg.solve(block.root, scores[:, block.columns].T).T
    moved = KEPT * np.resize(scores, (count, scores.shape[1])) + STEP * generator.standard_normal(
        (count, scores.shape[1])
    )
    return law.at(moved.clip(-MAX_SCORE, MAX_SCORE))


def edge_points(
    state: LimitState, pool: Pool, success: Array, taken: Array, count: int, generator: np.random.Generator
) -> Array:
    """One after another, the points whose runs would take most of the variance off the edge. `taken` (P, m) will tell
    nothing more, as they are pending or have failed. `success` (T,) is the chance that a run gives an output.
    """
    half = max(CANDIDATES // 2, count)
    rows = np.concatenate([pool.drawn(pool.doubt(f) * success, half, generator) for f in (1, SEARCHING_DOUBT)])
    z = np.vstack([pool.z[rows], taken[-CANDIDATES:]])
    covariance = state.covariance(z, z)
    first = covariance.diagonal().clip(0) + state.noise**2 + 1e-300
    chosen: list[int] = []
    for step in range(len(rows) - len(z), count):
        variance = covariance.diagonal().clip(0) + state.noise**2 + 1e-6 * first
        if step < 0:
            best = step
        else:
            edge = slice(half, 2 * half) if step % 3 == 2 else slice(half)
            gain = (1 / first[edge]) @ covariance[edge, : len(rows)] ** 2 / variance[: len(rows)] * success[rows]
            gain[np.isin(rows, rows[chosen])] = -1
            chosen.append(best := int(np.argmax(gain)))
        # Where the surrogate is all but exact, rounding makes correlations above 1, which would grow without end.
        shared = (covariance[best] / np.sqrt(variance[best])).clip(-np.sqrt(variance), np.sqrt(variance))
        covariance -= np.outer(shared, shared)
    return z[chosen]


def importance_density(pool: Pool, success: Array) -> Array:
    """(T,): the density of confirming runs over that of the inputs.

    If the surrogate's chances are right, its doubt gives the least variance. The rest guards against their being wrong.
    """
    inside = pool.chance / max(pool.probability, UNREACHED)
    density = (0.5 * pool.doubt() + 0.35 * pool.doubt(DOUBT) + 0.15 * inside) * np.maximum(success, 0.1)
    return density / (pool.mass @ density)
