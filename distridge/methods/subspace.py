"""The active subspace: the result, and how it is put together from C and its replicates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.methods import bootstrap
from distridge.methods.frames import Frame
from distridge.methods.from_values import (
    Estimate,
    Estimator,
    gradient_moments,
    linear_fit,
    local_gradients,
    quadratic_fit,
)
from distridge.methods.objective import Point
from distridge.methods.ridge import TRIAL, Settings, objective_on
from distridge.methods.sampling import shuffled_ranks, subsample
from distridge.methods.solvers import variable_projection
from distridge.methods.study import Study, signed_eigenpairs
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.reductions.outer_products import OuterProducts
from distridge.reductions.rows import Rows

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

REFIT_ROWS = 2000
LINEAR_IS_ENOUGH = 0.1
COMPONENT_VALUES = 2**22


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
class Evidence:
    """The eigenpairs of a standard study's C, and a source of `count` replicates of it, in batches."""

    method: str
    frame: Frame
    rows: int
    replicates: Callable[[int], Iterator[Array]] | None = None


def from_gradients(study: Study) -> Evidence:
    if study.gradients is None:
        raise DistridgeError(
            f"method='gradients' needs gradients, and no usable row of {study.request.output} has one. "
            "Leave method out to estimate them from the values."
        )
    replicates = partial(bootstrap.resampled_groups, study.gradients, seed=study.request.seed)
    return Evidence("gradients", study.frame, study.gradients.rows, replicates)


def from_values(study: Study, method: str) -> Evidence:
    """`method` is "linear", "quadratic", "local", or "auto" for the first of those that is good enough."""
    study.check_enough_values()
    seed = study.request.seed
    if method == "local":
        sums = local_gradients(study.pilot, seed).reduce(OuterProducts(bootstrap.group_count(study.inputs), seed))
        frame = signed_eigenpairs(sums.matrix, sums.mean)
        return Evidence(method, frame, len(study.pilot), partial(bootstrap.resampled_groups, sums, seed=seed))
    if method != "linear":
        fit, blocks, error, linear_error = quadratic_fit(study.reduce, study.pilot, study.input_deviation)
        too_few = study.rows < 2 * fit.basis.size() and linear_error < LINEAR_IS_ENOUGH
        method = "linear" if method == "auto" and (too_few or error > 0.9 * linear_error) else "quadratic"
    if method == "linear":
        fit = linear_fit(study.pilot, study.input_deviation)
        blocks = fit.sums(study.reduce)
    return _refitted(study, method, fit.estimate(blocks), fit)


def from_ridge(study: Study, settings: Settings, point: Point) -> Evidence:
    """The outer products of a fitted ridge's own gradients."""

    def estimate(point: Point) -> Estimate:
        matrix, mean = gradient_moments(point.basis, point.coefficients, point.blocks.gram)
        return point.directions @ matrix @ point.directions.T, point.directions @ mean

    def refit(rows: Rows) -> Estimate:
        objective = objective_on(study, rows, settings)
        start = objective.settle(point.directions)
        return estimate(
            start if settings.dim == study.varying_inputs else variable_projection(objective, start, TRIAL).point
        )

    return _refitted(study, "ridge", estimate(point), refit)


def _refitted(study: Study, method: str, estimate: Estimate, estimator: Estimator) -> Evidence:
    def replicates(count: int) -> Iterator[Array]:
        seed = study.request.seed
        sample = subsample(study.pilot, max(REFIT_ROWS, 4 * study.inputs), seed)
        ranks, centre, generator = shuffled_ranks(sample, seed), estimator(sample)[0], np.random.default_rng(seed)
        for _ in range(count):
            # Exponential weights drop no row, so a fit that was determined stays so.
            weight = sample.weights * generator.exponential(size=ranks.max() + 1)[ranks]
            change = estimator(replace(sample, weight=weight))[0] - centre
            yield (estimate[0] + change * np.sqrt(len(sample) / study.rows))[None]

    return Evidence(method, signed_eigenpairs(*estimate), study.rows, replicates)


def spectrum(study: Study, evidence: Evidence, replicates: int = 0, parallel_map: Map = map) -> dict[str, Any]:
    """The fields of a `Spectrum`."""
    (values, vectors), scaling = evidence.frame, study.scaling
    variance, notes = scaling.f_std**2, study.notes()
    if study.exact_pairs is not None and study.exact_pairs < len(values):
        notes.append(
            f"Eigenpairs after the first {study.exact_pairs} are approximate: the spectrum is flat there, and "
            "their eigenvalues are lower bounds."
        )
    fields = {
        "output": study.request.output,
        "inputs": scaling.inputs,
        "eigenvalues": values * variance,
        "eigenvectors": scaling.lift(vectors),
        "trace": float(study.trace if study.request.is_wide else values.sum()) * variance,
        "dim": suggested_dim(values, vectors, evidence.rows),
        "method": evidence.method,
        "rows_used": evidence.rows,
        "rows_skipped": study.request.rows - evidence.rows,
        "notes": tuple(notes),
    }
    if not replicates or evidence.replicates is None:
        return fields
    batches = list(parallel_map(partial(bootstrap.compare, vectors), evidence.replicates(replicates)))
    intervals, reliable = bootstrap.eigenvalue_intervals(values, np.concatenate([b.values for b in batches]))
    resampled = np.concatenate([batch.vectors for batch in batches])
    columns = min(resampled.shape[2], max(1, COMPONENT_VALUES // (replicates * len(scaling.inputs))))
    # Sorting along the last axis is far faster than np.quantile along the first.
    components = np.sort(np.ascontiguousarray(scaling.lift(resampled[:, :, :columns]).transpose(1, 2, 0)))
    tail = round(bootstrap.TAILS[0] * (replicates + 1) - 1.01) if replicates > 40 else 0
    distances = np.sort(np.concatenate([batch.distances for batch in batches], dtype=float), axis=0)
    return fields | {
        "eigenvalue_intervals": intervals * variance,
        "reliable": reliable,
        "eigenvector_intervals": components[:, :, [tail, -1 - tail]].astype(float),
        "subspace_error": distances.mean(axis=0),
        "subspace_error_intervals": distances[[tail, -1 - tail]].T,
    }


def suggested_dim(values: Array, vectors: Array, rows: int) -> int:
    """Where the eigenvalues fall most steeply. Falls to zero that few rows or inert inputs cause do not count,
    and nor do falls among eigenvalues that are negligible already.
    """
    relative = np.maximum(values / max(values[0], 1e-300), 1e-12)
    involved = int(np.count_nonzero(vectors**2 @ values > 1e-14 * values[0]))
    rank = int(np.count_nonzero(relative > 1e-12))
    if rank <= min(len(values) // 2, rows - 1):
        return rank
    last = min(involved - 1, rows // 2, int(np.count_nonzero(relative > 1e-4)))
    return int(np.argmax(relative[:last] / relative[1 : last + 1])) + 1 if last > 0 else 1
