"""The leading eigenvectors of C when there are too many inputs to form it: block Lanczos, one pass a block."""

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.outer_products import BlockProduct
from distridge.reductions.rows import Reduce

MOST_PASSES = 8
EXTRA_COLUMNS = 10
# An eigenpair is found when ‖Cw − λw‖ is below this share of λ.
TOLERANCE = 1e-4


def leading_span(reduce: Reduce, inputs: int, rank: int, seed: int) -> tuple[Array, float, int]:
    """At most `rank` leading eigenvectors (m, k), the trace of C, and how many of them converged."""
    # Vectors are rows here, so that each block is contiguous.
    block = np.random.default_rng(seed).standard_normal((rank + EXTRA_COLUMNS, inputs))
    basis = np.empty((MOST_PASSES * len(block), inputs))
    projected = np.zeros((len(basis), len(basis)))
    block, size, converged = _orthonormal_rows(block, 0), 0, 0
    for _ in range(MOST_PASSES):
        image, trace, weight = reduce(BlockProduct(block.T))
        if not trace:
            return block[:rank].T, 0.0, 0
        image = image / weight
        first, size = size, size + len(block)
        basis[first:size] = block
        projected[first:size, :size] = image @ basis[:size].T
        values, vectors = eigenpairs(projected[:size, :size])
        image -= projected[first:size, :size] @ basis[:size]
        leading = vectors[:, :rank]
        residuals = np.sqrt(np.abs((leading[first:] * ((image @ image.T) @ leading[first:])).sum(axis=0)))
        before = converged
        converged = int(np.cumprod(residuals <= TOLERANCE * values[:rank] + 1e-9 * values[0]).sum())
        # Where the spectrum is flat, further passes would find nothing more that is worth having.
        if converged == rank or 0 < converged == before:
            break
        block = _orthonormal_rows(image, 1e-10 * values[0])
        block = _orthonormal_rows(block - (block @ basis[:size].T) @ basis[:size], 0.5)
    return basis[:size].T @ leading, trace / weight, converged


def _orthonormal_rows(block: Array, floor: float) -> Array:
    """A basis of the rows' span, without the directions in which they are shorter than `floor`."""
    values, vectors = eigenpairs(block @ block.T)
    keep = values > max(floor**2, 1e-13 * values[0])
    return (vectors[:, keep] / np.sqrt(values[keep])).T @ block
