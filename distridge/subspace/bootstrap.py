"""How far the eigenpairs of C can be trusted, from replicates of C."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.outer_products import GradientSums

TAILS = (0.025, 0.975)
MAX_GROUPS, MIN_GROUPS = 200, 24
GROUP_VALUES = 2**23
BATCH_VALUES = 2**18
POWER_STEPS = 6
CORNERS_AT_ONCE = 24
# Intervals of the components take memory for every replicate, so only the leading eigenvectors get them.
MAX_VECTORS = 100

# Makes some replicates (B, m, m) of C, on the thread that will compare them.
Batch = Callable[[], Array]


@dataclass(frozen=True, eq=False)
class Replicates:
    """By replicate: eigenvalues (B, m), distances (B, m − 1), and leading eigenvectors (m, k, B) turned to match."""

    values: Array
    distances: Array
    vectors: Array


def group_count(inputs: int) -> int:
    return int(np.clip(GROUP_VALUES // inputs**2, MIN_GROUPS, MAX_GROUPS))


def resampled_groups(sums: GradientSums, count: int, seed: int) -> Iterator[Batch]:
    """Replicates of C, each from as many groups as hold rows, drawn with replacement."""
    occupied = sums.group_weights > 0
    draws = np.random.default_rng(seed).multinomial(occupied.sum(), occupied / occupied.sum(), size=count) * occupied
    batches = -(-count // max(8, BATCH_VALUES // sums.outer.size))
    return (partial(sums.regrouped, part) for part in np.array_split(draws, batches))


def compare(eigenvectors: Array, batch: Batch) -> Replicates:
    """A batch of replicates of C against the eigenvectors of the estimate."""
    values, vectors = eigenpairs(batch())
    vectors = np.ascontiguousarray(vectors, dtype=np.float32)
    cosines = eigenvectors.T.astype(np.float32) @ vectors
    signs = np.where(cosines.diagonal(axis1=1, axis2=2) < 0, np.float32(-1), np.float32(1))
    leading = vectors[:, :, :MAX_VECTORS] * signs[:, None, :MAX_VECTORS]
    return Replicates(values, corner_norms(cosines), np.ascontiguousarray(leading.transpose(1, 2, 0)))


def corner_norms(cosines: Array) -> Array:
    """‖Q[:n, n:]‖₂ for every n and each orthogonal Q of a stack, by power iteration on all n at once.

    Each row of the iterate serves one n, and starts from the row that mixes most. An SVD for each n would cost
    ten times the rest of the bootstrap.
    """
    size = cosines.shape[1]
    # Entry (n − 1, i): how much of row i lies in the columns from n on.
    mixing = np.tri(size, size - 1, -1, cosines.dtype).T @ (cosines**2).mT
    mixing *= np.tri(size - 1, size, dtype=cosines.dtype)
    starts, norms = mixing.argmax(axis=2), np.empty((len(cosines), size - 1), cosines.dtype)
    # A band of neighbouring n needs only the corner that holds all of theirs.
    for first in range(0, size - 1, CORNERS_AT_ONCE):
        last = min(first + CORNERS_AT_ONCE, size - 1)
        corner, places = cosines[:, :last, first + 1 :], np.arange(first, last)[:, None]
        kept, dropped = (
            mask.astype(cosines.dtype) for mask in (np.arange(last) <= places, np.arange(first, size - 1) >= places)
        )
        right = corner[np.arange(len(cosines))[:, None], starts[:, first:last]]
        for step in range(POWER_STEPS):
            right *= dropped
            right *= 1 / (np.sqrt(np.vecdot(right, right))[..., None] + 1e-15)
            left = right @ corner.mT
            left *= kept
            right = left @ corner if step + 1 < POWER_STEPS else right
        norms[:, first:last] = np.sqrt(np.vecdot(left, left))
    return np.minimum(norms, 1)


def eigenvalue_intervals(values: Array, replicates: Array) -> tuple[Array, Array]:
    """95% intervals (m, 2), and which eigenvalues have reliable ones.

    Few rows spread the eigenvalues apart, and resampling does so once more. Each interval therefore joins the
    percentile interval to its mirror image on a log scale, which undoes that bias where it is small.
    """
    floor = 1e-14 * values[0]
    shifts = np.log((replicates + floor) / (values + floor))
    reach = np.abs(np.quantile(shifts, TAILS, axis=0)).max(axis=0)
    low, high = values * np.exp(-reach), values * np.exp(reach)
    # Neighbours whose intervals overlap may be one repeated eigenvalue that chance has split.
    split = low[:-1] < high[1:]
    low[:-1][split], high[1:][split] = np.minimum(low[:-1], low[1:])[split], np.maximum(high[1:], high[:-1])[split]
    biased = np.abs(shifts.mean(axis=0)) > 0.6 * shifts.std(axis=0)
    return np.column_stack([low, high]), np.logical_and.accumulate(~biased & (values > 100 * floor))
