"""The main call, `fit`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import psutil

from distridge.data.samples import Samples
from distridge.data.sources import as_samples
from distridge.engine.progress import choosing
from distridge.engine.tree import Passes
from distridge.engine.tuning import tuned_numerics
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.methods import process_fit
from distridge.methods.plan import Outcome, Plan
from distridge.methods.polynomial_fit import fit_polynomial
from distridge.methods.ridge import Settings
from distridge.methods.study import DEFAULT_RANK, MOST_DENSE_INPUTS, Study
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.grassmann import orthonormal
from distridge.preparation import chosen_outputs, prepare, store_notes
from distridge.results.building import build_model
from distridge.results.model import RidgeModel, RidgeModels

Fitter = Callable[[Study, Plan, Sequence[Study]], Outcome]

PROFILES: dict[str, Fitter] = {"polynomial": fit_polynomial, "gp": process_fit.fit_process}
METHODS = ("varpro", "alternating")
STARTS = ("auto", "active", "identity", "random")
MOST_DEGREE = 40
MOST_BYTES = 8 * 2**30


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
    plan = Plan(
        dim=start.shape[1] if isinstance(start, np.ndarray) else None if dim is None else check_count("dim", dim),
        degree=None if degree is None else check_count("degree", degree),
        gradient_weight=_auto_or_number("gradient_weight", gradient_weight),
        smoothing=_auto_or_number("smoothing", smoothing),
        refine=refine,
        method=check_choice("method", method, METHODS),
        start=start,
        iterations=check_count("max_iterations", max_iterations),
        validate=validate,
        progress=choosing,
    )
    fitter, rank = PROFILES[check_choice("profile", profile, PROFILES)], max(DEFAULT_RANK, 2 * (plan.dim or 0))
    plan = _checked(plan, profile, shared, inputs, rank)
    check = plan.gradient_weight != 0 if check_gradients is None else check_gradients
    wanted: dict[str, Any] = {
        "seed": check_count("seed", seed, 0),
        "pilot_rows": min(max(500 * inputs, 20_000), 50_000),
        "pilot_gradients": check or validate or plan.gradient_weight != 0 or plan.settings() is None,
        "rank": rank,
        "several_passes": True,
    }
    outputs = chosen_outputs(samples, output)
    with tuned_numerics():
        if shared:
            models = _fit_shared(samples, outputs, fitter, plan, scheduler, check, wanted)
        else:
            prepared = (prepare(samples, index, scheduler, check, **wanted) for index in outputs)
            models = [_fit_one(samples, study, passes, fitter, plan) for study, passes in prepared]
    return RidgeModels(models) if len(models) > 1 or isinstance(output, list | tuple) else models[0]


def _fit_one(
    samples: Samples, study: Study, passes: Passes, fitter: Fitter, plan: Plan, sharing: Sequence[Study] = ()
) -> RidgeModel:
    if study.gradients is None:
        if plan.gradient_weight:
            raise DistridgeError(
                f"gradient_weight={plan.gradient_weight:g} needs gradients, and no usable row of "
                f"{study.request.output} has one. Provide grad, or leave gradient_weight out."
            )
        study.check_enough_values()
        plan = replace(plan, gradient_weight=0.0)
    if (plan.dim or 0) > study.varying_inputs:
        raise DistridgeError(
            f"dim must be at most the number of inputs that vary, {study.varying_inputs}, got {plan.dim}."
        )
    outcome = fitter(study, plan, sharing)
    return build_model(study, outcome, passes.count, store_notes(samples))


def _fit_shared(
    samples: Samples,
    outputs: list[int],
    fitter: Fitter,
    plan: Plan,
    scheduler: Any,
    check: bool,
    wanted: dict[str, Any],
) -> list[RidgeModel]:
    """Every output along the same directions, as many as the most demanding output needs."""
    prepared = [prepare(samples, outputs[0], scheduler, check, **wanted)]
    standardised = prepared[0][0].scaling.inputs
    prepared += [prepare(samples, i, scheduler, check, standardised=standardised, **wanted) for i in outputs[1:]]
    studies = [study for study, _ in prepared]
    models = [_fit_one(samples, *each, fitter, plan, studies) for each in prepared]
    plan = replace(plan, dim=max(model.dim for model in models))
    return [
        model if model.dim == plan.dim else _fit_one(samples, *each, fitter, plan, studies)
        for model, each in zip(models, prepared, strict=True)
    ]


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


def _checked(plan: Plan, profile: str, shared: bool, inputs: int, rank: int) -> Plan:
    """Refuse what cannot work before any row is read, and settle what the arguments imply for `refine`."""
    if (plan.dim or 0) > inputs:
        raise DistridgeError(f"dim must be at most the number of inputs, {inputs}, got {plan.dim}.")
    if (plan.degree or 0) > MOST_DEGREE:
        raise DistridgeError(f"degree must be at most {MOST_DEGREE}, got {plan.degree}. Try profile='gp' instead.")
    if profile == "gp" and (plan.degree or (plan.dim or 0) > process_fit.MOST_DIM):
        raise DistridgeError(
            f"profile='gp' has no degree, and at most {process_fit.MOST_DIM} directions; "
            f"got degree={plan.degree} and dim={plan.dim}."
        )
    if shared and inputs > MOST_DENSE_INPUTS:
        raise DistridgeError(f"shared=True is limited to {MOST_DENSE_INPUTS:,} inputs. Fit the outputs separately.")
    start = plan.start if isinstance(plan.start, str) else "matrix"
    if shared or profile == "gp" or plan.refine is False:
        if plan.refine or plan.method != "varpro" or start not in ("auto", "active"):
            raise DistridgeError(
                "refine=False, shared=True and profile='gp' keep the leading eigenvectors as the directions, so "
                "refine=True, method and start do not apply. Leave those out."
            )
        plan = replace(plan, refine=False)
    elif plan.method != "varpro" or start != "auto" or plan.gradient_weight == plan.smoothing == 0:
        plan = replace(plan, refine=True)
    if profile != "gp":
        settings = Settings(plan.dim or 1, plan.degree or 2, 0, 0, plan.refine is not False)
        _check_memory(settings, inputs if inputs <= MOST_DENSE_INPUTS else rank)
    return plan


def _check_memory(settings: Settings, inputs: int) -> None:
    # The blocks of the normal equations are held about eight times over, while they are merged and solved.
    needed = 8 * 8 * settings.unknowns(inputs) ** 2
    if needed > 2**26 and needed > (allowed := min(MOST_BYTES, psutil.virtual_memory().available)):
        raise DistridgeError(
            f"dim={settings.dim} and degree={settings.degree} make {settings.unknowns(inputs):,} unknowns, which "
            f"need {needed / 2**30:,.1f} GiB of memory, and {allowed / 2**30:.1f} GiB are allowed. Lower dim or "
            "degree, or leave them out to have them chosen."
        )
