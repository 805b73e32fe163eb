"""The main call, `fit`."""

from dataclasses import replace
from typing import Any

import numpy as np

from distridge.data.samples import Samples
from distridge.data.sources import as_samples
from distridge.engine.progress import progress_bar
from distridge.engine.threads import single_blas_thread
from distridge.engine.tree import Passes
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.methods import subspace
from distridge.methods.outcome import Outcome, Plan, fit_polynomial
from distridge.methods.ridge import Settings, check_memory
from distridge.methods.selection import Given
from distridge.methods.solvers import SOLVERS
from distridge.methods.study import DEFAULT_RANK, MOST_DENSE_INPUTS, Study
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.grassmann import orthonormal
from distridge.preparation import chosen_outputs, prepare, store_notes
from distridge.results.model import RidgeModel, RidgeModels
from distridge.results.report import Candidate, FitReport, verdict
from distridge.results.subspace import ActiveSubspace

STARTS = ("auto", "active", "identity", "random")
MOST_DEGREE = 40


def fit(
    source: Any,
    *,
    dim: int | None = None,
    degree: int | None = None,
    output: Any = None,
    method: str = "varpro",
    start: Any = "auto",
    gradient_weight: float | str = "auto",
    smoothing: float | str = "auto",
    profile: str = "polynomial",
    refine: bool | None = None,
    shared: bool = False,
    validate: bool = False,
    check_gradients: bool | None = None,
    max_iterations: int = 200,
    seed: int = 0,
    scheduler: Any = None,
) -> Any:
    """Fit a ridge surrogate f(x) ≈ g(Uᵀx). Settings that are not given are chosen by cross-validation.

    Args:
        source: a path or URL of a store, a `Samples`, a Zarr group or an xarray Dataset.
        dim: the number of directions.
        degree: the polynomial's total degree.
        output: a name or position, or a list of them. By default, all.
        method: how the directions are refined: "varpro" (variable projection) or "alternating".
        start: "auto" tries several and keeps the best; or "active", "identity", "random", or a matrix (m, dim)
            in normalised inputs.
        gradient_weight: the weight of the gradients' squared error, in normalised inputs, beside the values'.
        smoothing: the weight of a penalty on the coefficients that grows with their degree.
            `gradient_weight=0, smoothing=0` is plain least squares.
        profile: "polynomial", or "gp" for a Gaussian process.
        refine: whether to optimise the directions, or keep the leading eigenvectors. By default it is chosen too,
            but plain least squares, a given `method` or `start`, and fully given settings imply True.
        shared: fit all outputs along the same directions, from the sum of their scaled matrices C.
        validate: cross-validate even if every setting is given, for `validation_rmse` and intervals.
        check_gradients: refuse gradients that a change of sign, units or order would make fit the values far
            better. By default they are checked unless `gradient_weight` is 0.
        max_iterations: after which the report's status says that the fit did not converge.
        seed: for the folds, the pilot and random starts.
        scheduler: a Dask Client or scheduler name. By default the current Client, else local threads.

    Returns:
        A `RidgeModel`, or for several outputs a `RidgeModels` mapping.

    Cost: one pass over up to 30,000 rows, which then stay in memory; typically four to six passes over more.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(200, 10))
        >>> fit(Samples(x, (x[:, 0] + x[:, 1]) ** 3)).dim
        1
    """
    samples = as_samples(source)
    inputs = len(samples.inputs)
    start = check_choice("start", start, STARTS) if isinstance(start, str) else _start_matrix(start, inputs, dim)
    given = Given(
        dim=start.shape[1] if isinstance(start, np.ndarray) else None if dim is None else check_count("dim", dim),
        degree=None if degree is None else check_count("degree", degree),
        gradient_weight=_auto_or_number("gradient_weight", gradient_weight),
        smoothing=_auto_or_number("smoothing", smoothing),
        refine=refine,
    )
    plan = Plan(
        given, check_choice("method", method, SOLVERS), start, check_count("max_iterations", max_iterations), validate
    )
    plan = _checked(plan, check_choice("profile", profile, ("polynomial", "gp")), shared, samples)
    check = given.gradient_weight != 0 if check_gradients is None else check_gradients
    wanted = {
        "seed": check_count("seed", seed, 0),
        "pilot_rows": int(np.clip(500 * inputs, 20_000, 50_000)),
        "pilot_gradients": check or given.gradient_weight != 0 or plan.validates,
        "rank": max(DEFAULT_RANK, 2 * (given.dim or 0)),
    }
    outputs = chosen_outputs(samples, output)
    with single_blas_thread():
        prepared = (prepare(samples, index, scheduler, check, **wanted) for index in outputs)
        models = []
        for study, passes in prepared:
            outcome = fit_polynomial(study, plan, progress_bar)
            models.append(_model(samples, study, passes, outcome))
    return RidgeModels(models) if len(models) > 1 or isinstance(output, list | tuple) else models[0]


def _auto_or_number(name: str, value: Any) -> float | None:
    return None if isinstance(value, str) and value == "auto" else check_number(f"{name}, unless 'auto',", value, 0)


def _start_matrix(start: Any, inputs: int, dim: int | None) -> Array:
    matrix = real_array("start", start).astype(float)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != inputs or dim not in (None, matrix.shape[1]):
        raise DistridgeError(f"start must have shape ({inputs}, {dim or 'dim'}), got {np.shape(start)}.")
    if not np.isfinite(matrix).all() or not 0 < np.linalg.matrix_rank(matrix) == matrix.shape[1]:
        raise DistridgeError("start must have finite, linearly independent columns.")
    return orthonormal(matrix)


def _checked(plan: Plan, profile: str, shared: bool, samples: Samples) -> Plan:
    """Refuse what cannot work before any row is read, and settle what the arguments imply for `refine`."""
    given, inputs = plan.given, len(samples.inputs)
    if (given.dim or 0) > inputs:
        raise DistridgeError(f"dim must be at most the number of inputs, {inputs}, got {given.dim}.")
    if (given.degree or 0) > MOST_DEGREE:
        raise DistridgeError(f"degree must be at most {MOST_DEGREE}, got {given.degree}. Try profile='gp' instead.")
    if given.gradient_weight and samples.grad is None:
        raise DistridgeError(
            f"gradient_weight={given.gradient_weight:g} needs gradients. Provide grad, or leave it out."
        )
    steered = plan.method != "varpro" or not (isinstance(plan.start, str) and plan.start == "auto")
    if given.refine is None and (steered or given.gradient_weight == given.smoothing == 0):
        given = replace(given, refine=True)
    working = inputs if inputs <= MOST_DENSE_INPUTS else max(DEFAULT_RANK, 2 * (given.dim or 0))
    check_memory(Settings(given.dim or 1, given.degree or 2, 0, 0, given.refine is not False), working)
    return replace(plan, given=given)


def _model(samples: Samples, study: Study, passes: Passes, outcome: Outcome) -> RidgeModel:
    scaling, settings = study.scaling, outcome.settings
    deviation, held_out = scaling.f_std, None
    notes = [outcome.status.advice] if outcome.status.advice else []
    candidates: tuple[Candidate, ...] = ()
    if (choice := outcome.choice) is not None:
        held_out = choice.folds.held_out(choice.chosen, scaling.f_mean, deviation)
        candidates = tuple(
            Candidate(
                score.settings.dim,
                score.settings.degree,
                score.settings.gradient_weight,
                score.settings.smoothing,
                score.settings.refine,
                validation_rmse=deviation * score.error**0.5,
                standard_error=deviation * choice.folds.standard_error(score.squares) / (2 * score.error**0.5),
                chosen=score is choice.chosen,
            )
            for score in choice.scores
        )
        notes += verdict(candidates, len(scaling.inputs), deviation)
    size = float(np.hypot(scaling.f_mean, deviation))
    report = FitReport(
        status=str(outcome.status),
        history=tuple(float(deviation * error**0.5 / size) for error in outcome.errors),
        passes=passes.count,
        rows_used=study.rows,
        rows_skipped=len(samples) - study.rows,
        rows_outside_bounds=study.findings.outside,
        rmse=float(deviation * outcome.errors[-1] ** 0.5),
        validation_rmse=held_out and held_out.rmse,
        output_std=deviation,
        gradient_weight=settings.gradient_weight,
        smoothing=settings.smoothing,
        refined=settings.refine,
        candidates=candidates,
        notes=(*notes, *study.notes(), *store_notes(samples)),
    )
    active = study.gradients and ActiveSubspace(**subspace.spectrum(study, subspace.from_gradients(study)))
    return RidgeModel(**outcome.parts, held_out=held_out, subspace=active or None, report=report)
