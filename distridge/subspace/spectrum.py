"""The active subspace, put together from an estimate of C and its replicates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, in_tiles
from distridge.numerics.space import InputSpace
from distridge.reductions.outer_products import OuterProducts
from distridge.reductions.rows import Rows
from distridge.subspace import bootstrap
from distridge.subspace.bootstrap import Batch
from distridge.subspace.eigenpairs import Eigenpairs, gradient_eigenpairs, signed_eigenpairs
from distridge.subspace.features import Features
from distridge.subspace.from_values import (
    Estimate,
    Estimator,
    linear_fit,
    local_gradients,
    quadratic_fit,
)
from distridge.training.data import TrainingData
from distridge.training.groups import distinct_count
from distridge.training.sampling import shuffled_ranks, subsample

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

REFIT_ROWS = 2000
LINEAR_IS_ENOUGH = 0.1
COMPONENT_VALUES = 2**22
FEW_DIRECTIONS = 4


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenpairs of C = E[∇f ∇fᵀ], in normalised inputs and the output's units.

    Attributes:
        eigenvalues: (k,), descending. k = m, except that with over 1,000 inputs only the leading ones are found.
        eigenvectors: (m, k), as columns, with signs such that the output rises along each.
        trace: the sum of all m eigenvalues.
        dim: a suggested dimension, at the largest ratio of one eigenvalue to the next.
        method: where the gradients came from: "gradients", or the name of an estimate from values.
        eigenvalue_intervals: (k, 2), 95%. This and those below are None without the bootstrap.
        reliable: (k,). False marks an eigenvalue that too few rows bias, so that its interval may miss.
        eigenvector_intervals: (m, j, 2), 95%, for the components of the first j ≤ 100 eigenvectors.
        subspace_error: (k − 1,). Entry n − 1 is the mean bootstrap distance ‖W₁ᵀW₂*‖₂ at dimension n.
        subspace_error_intervals: (k − 1, 2): the middle 95% of those distances.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> subspace = dr.active_subspace(dr.Samples(x, grad=np.tile([3, 4, 0], (60, 1)), inputs=dr.Uniform(-1, 1)))
        >>> subspace.to_dict()["dim"], subspace.activity_scores().round(6).tolist()
        (1, [9.0, 16.0, 0.0])
        >>> subspace.to_xarray().eigenvectors.dims
        ('input', 'direction')
    """

    output: str
    inputs: InputSpace
    eigenvalues: Array
    eigenvectors: Array
    trace: float
    dim: int
    method: str
    rows_used: int
    rows_skipped: int
    notes: tuple[str, ...]
    eigenvalue_intervals: Array | None = None
    reliable: Array | None = None
    eigenvector_intervals: Array | None = None
    subspace_error: Array | None = None
    subspace_error_intervals: Array | None = None


@dataclass(frozen=True, eq=False)
class SubspaceEstimate:
    """The eigenpairs of C for standard rows, and a source of `count` replicates of it, in batches.

    `rank_cap` is the most eigenvalues above zero that the method could have found.
    """

    method: str
    eigenpairs: Eigenpairs
    rows: int
    replicates: Callable[[int], Iterator[Batch]]
    rank_cap: float = np.inf


def from_gradients(data: TrainingData) -> SubspaceEstimate:
    assert data.gradients is not None
    sums = data.gradients
    replicates = partial(bootstrap.resampled_groups, sums, seed=data.seed)
    return SubspaceEstimate("gradients", gradient_eigenpairs(data), sums.rows, replicates)


def from_predictor(data: TrainingData, predictor: Predictor, rows: Rows) -> SubspaceEstimate:
    """From a model's own gradients at these rows. If they outnumber the runs, a replicate has as many as those."""
    grad = in_tiles(predictor.gradient, rows.x, predictor.width)
    sums = replace(rows, grad=grad, has_grad=None).reduce(OuterProducts(bootstrap.group_count(data.inputs), data.seed))
    estimate = replace(from_gradients(replace(data, gradients=sums)), method="model", rows=data.count)

    def of_runs(picks: Array) -> Array:
        return (grad[picks].T @ grad[picks] / data.count)[None]

    def replicates(count: int) -> Iterator[Batch]:
        generator = np.random.default_rng(data.seed)
        return (partial(of_runs, picks) for picks in generator.integers(len(grad), size=(count, data.count)))

    return replace(estimate, replicates=replicates) if len(rows) > data.count else estimate


def from_values(data: TrainingData, method: str) -> SubspaceEstimate:
    """`method` is "linear", "quadratic", "local", or "auto" for the first of those that is good enough."""
    if method == "local":
        centres = local_gradients(data.pilot, data.seed)
        sums = centres.reduce(OuterProducts(bootstrap.group_count(data.inputs), data.seed))
        estimate = from_gradients(replace(data, gradients=sums))
        return replace(estimate, method=method, rows=len(data.pilot), rank_cap=len(centres))
    if method != "linear":
        fit, blocks, error, linear_error = quadratic_fit(data.reduce, data.pilot, data.input_deviation)
        too_few = data.count < 2 * fit.basis.size() and linear_error < LINEAR_IS_ENOUGH
        method = "linear" if method == "auto" and (too_few or error > 0.9 * linear_error) else "quadratic"
    if method == "linear":
        fit = linear_fit(data.pilot, data.input_deviation)
        blocks = fit.sums(data.reduce)
    return replace(refitted(data, method, fit.estimate(blocks), fit), rank_cap=fit.span.shape[1])


def refitted(data: TrainingData, method: str, estimate: Estimate, estimator: Estimator) -> SubspaceEstimate:
    """An estimate whose replicates come from `estimator` on reweighted rows."""

    def replicates(count: int) -> Iterator[Batch]:
        sample = subsample(data.pilot, max(REFIT_ROWS, 4 * data.inputs), data.seed)
        ranks, centre = shuffled_ranks(sample.x, data.seed), estimator(sample)[0]
        generator = np.random.default_rng(data.seed)
        for _ in range(count):
            # Exponential weights drop no row, so a fit that was determined stays so.
            weight = sample.weights * generator.exponential(size=ranks.max() + 1)[ranks]
            change = estimator(replace(sample, weight=weight))[0] - centre
            yield partial(np.expand_dims, estimate[0] + change * np.sqrt(len(sample) / data.count), 0)

    return SubspaceEstimate(method, signed_eigenpairs(*estimate), data.count, replicates)


def spectrum(
    features: Features, estimate: SubspaceEstimate, notes: list[str], replicates: int = 0, parallel_map: Map = map
) -> dict[str, Any]:
    """The fields of a `Spectrum`."""
    (values, vectors), surveyed, scaling = estimate.eigenpairs, features.surveyed, features.surveyed.scaling
    variance = scaling.f_std**2
    if features.exact_pairs is not None and features.exact_pairs < len(values):
        notes = [
            *notes,
            f"Eigenpairs after the first {features.exact_pairs} are approximate: the spectrum is flat there, and "
            "their eigenvalues are lower bounds.",
        ]
    dim = suggested_dim(values, vectors, estimate.rows, estimate.rank_cap)
    data = surveyed.data
    if dim > FEW_DIRECTIONS and data.is_in_memory and data.count <= 2 * dim * data.inputs:
        # Repeats and near twins add rows, and no rank.
        dim = suggested_dim(values, vectors, min(estimate.rows, distinct_count(data.pilot.x)), estimate.rank_cap)
    fields = {
        "output": surveyed.plan.output,
        "inputs": scaling.inputs,
        "eigenvalues": values * variance,
        "eigenvectors": features.lift(vectors),
        "trace": float(features.trace or values.sum()) * variance,
        "dim": dim,
        "method": estimate.method,
        "rows_used": estimate.rows,
        "rows_skipped": surveyed.plan.rows - estimate.rows,
        "notes": tuple(notes),
    }
    if not replicates:
        return fields
    batches = list(parallel_map(partial(bootstrap.compare, vectors), estimate.replicates(replicates)))
    intervals, reliable = bootstrap.eigenvalue_intervals(values, np.concatenate([b.values for b in batches]))
    columns = max(1, COMPONENT_VALUES // (replicates * len(scaling.inputs)))
    resampled = np.concatenate([batch.vectors[:, :columns] for batch in batches], axis=2)
    components = features.lift(resampled.reshape(len(resampled), -1)).reshape(-1, *resampled.shape[1:])
    # Sorting along the last axis is far faster than np.quantile.
    components.sort()
    tail = round(bootstrap.TAILS[0] * (replicates + 1) - 1.01) if replicates > 40 else 0
    distances = np.sort(np.concatenate([batch.distances for batch in batches], dtype=float), axis=0)
    return fields | {
        "eigenvalue_intervals": intervals * variance,
        "reliable": reliable,
        "eigenvector_intervals": components[:, :, [tail, -1 - tail]].astype(float),
        "subspace_error": distances.mean(axis=0),
        "subspace_error_intervals": distances[[tail, -1 - tail]].T,
    }


def suggested_dim(values: Array, vectors: Array, rows: int, rank_cap: float) -> int:
    """Where the eigenvalues fall most steeply. Falls to zero that few rows, inert inputs or the method's own rank
    cause do not count, and nor do falls among eigenvalues that are negligible already.
    """
    relative = np.maximum(values / max(values[0], 1e-300), 1e-12)
    involved = int(np.count_nonzero(vectors**2 @ values > 1e-14 * values[0]))
    rank = int(np.count_nonzero(relative > 1e-12))
    if rank <= min(len(values) // 2, rows - 2, max(rank_cap - 1, 1), involved - (involved > FEW_DIRECTIONS)):
        return rank
    last = int(min(involved - 1, rows // 2, rank_cap // 2, int(np.count_nonzero(relative > 1e-4))))
    return int(np.argmax(relative[:last] / relative[1 : last + 1])) + 1 if last > 0 else 1
