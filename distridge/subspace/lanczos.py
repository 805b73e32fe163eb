"""The leading eigenvectors of C when there are too many inputs to form it: block Lanczos, one pass a block."""

from typing import NamedTuple

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.outer_products import BlockProduct, GradientSums, Image
from distridge.reductions.rows import Reduce
from distridge.reductions.standard import OnGradientsAlone, OnStandardRows, Scaling

MAX_PASSES = 8
EXTRA_COLUMNS = 10
# An eigenpair is found when ‖Cw − λw‖ is below this share of λ.
TOLERANCE = 1e-3


class Leading(NamedTuple):
    """Eigenvectors (m, k), the sums of the gradients in them, the whole C's trace, and how many of them converged."""

    span: Array
    gradients: GradientSums
    trace: float
    converged: int


def leading_eigenpairs(stored: Reduce, scaling: Scaling, rank: int, seed: int) -> Leading | None:
    """At most `rank` eigenvectors. None if there are no gradients to find them from."""
    inputs = len(scaling.inputs)
    # Vectors are rows here, so that each block is contiguous.
    block = np.random.default_rng(seed).standard_normal((rank + EXTRA_COLUMNS, inputs))
    basis = np.empty((MAX_PASSES * len(block), inputs))
    projected = np.zeros((len(basis), len(basis)))
    block, size, converged = _orthonormal_rows(block, 0), 0, 0
    image, squares, total, weight, counted = applied(stored, scaling, block, with_totals=True)
    if not (trace := float(squares.sum())):
        return None
    for passes in range(1, MAX_PASSES + 1):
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
        if converged == rank or 0 < converged == before or passes == MAX_PASSES:
            break
        block = _orthonormal_rows(image, 1e-10 * values[0])
        block = _orthonormal_rows(block - (block @ basis[:size].T) @ basis[:size], 0.5)
        image = applied(stored, scaling, block).product
    span = basis[:size].T @ leading
    sums = GradientSums(counted, weight, np.diag(weight * values[:rank]), total @ span)
    return Leading(span, sums, trace / weight, converged)


def applied(stored: Reduce, scaling: Scaling, block: Array, with_totals: bool = False) -> Image:
    """One pass. Where every row counts and no gradient depends on x, it needs neither x nor scaled copies."""
    if not scaling.all_finite or scaling.inputs.logarithmic.any() or scaling.inputs.shares:
        return stored(OnStandardRows(BlockProduct(block, with_totals), scaling))
    gain = scaling.gradient_gain
    image = stored(OnGradientsAlone(BlockProduct(block * gain, with_totals)))
    return image._replace(product=image.product * gain, squares=image.squares * gain**2, total=image.total * gain)


def _orthonormal_rows(block: Array, floor: float) -> Array:
    """A basis of the rows' span, without the directions in which they are shorter than `floor`."""
    values, vectors = eigenpairs(block @ block.T)
    keep = values > max(floor**2, 1e-13 * values[0])
    return (vectors[:, keep] / np.sqrt(values[keep])).T @ block
