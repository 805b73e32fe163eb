"""The main call, `fit`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distridge.data.sources import as_samples
from distridge.engine.lockstep import OutputPasses, in_lockstep
from distridge.engine.parallel import TaskMap
from distridge.engine.tuning import all_cores, tuned_numerics
from distridge.errors import DistridgeError, check_choice, check_count, check_number
from distridge.learners import PROFILES, learner_for
from distridge.learning import Learning
from distridge.models.ridge.learner import RidgeLearner
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import orthonormal
from distridge.numerics.labels import directions_in_input_order
from distridge.preparation import checked_survey, chosen_outputs, passes_for, store_notes, survey_plan
from distridge.results.building import Learnt, build_model
from distridge.results.model import RidgeModels
from distridge.subspace.leading_span import DEFAULT_RANK
from distridge.training.survey import MAX_DENSE_INPUTS, PILOT_VALUES, SurveyPlan

METHODS = ("varpro", "alternating")
STARTS = ("auto", "active", "identity", "random")
SEARCHES = ("full", "quick")
# Outputs share their passes as long as their pilots together hold no more values than this.
SHARING_VALUES = 2**27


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
    profile: str = "auto",
    refine: bool | None = None,
    shared: bool = False,
    validate: bool = False,
    check_gradients: bool | None = None,
    keep_outliers: bool | None = None,
    log_output: bool = False,
    search: str = "full",
    max_iterations: int = 200,
    seed: int = 0,
    scheduler: Any = None,
) -> Any:
    """Fit the best surrogate that validation finds, with the ridge f(x) ≈ g(Uᵀx) that explains it.

    Any of `dim`, `degree`, `method`, `start`, `smoothing`, `refine`, `shared` or a positive `gradient_weight` asks for
    a pure ridge. Its other settings are still chosen.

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
        profile: "auto" blends every kind of model, "polynomial" is a polynomial ridge, and "gp" blends the
            Gaussian processes, or with a `dim` is one along that many eigenvectors.
        refine: whether to optimise the directions, or keep the leading eigenvectors. By default it is chosen too,
            but plain least squares, a given `method` or `start`, and fully given settings imply True.
        shared: fit all outputs along the same directions, from the sum of their scaled matrices C.
        validate: cross-validate even if every setting is given, for `validation_rmse` and intervals.
        check_gradients: refuse gradients that a change of sign, units or order would make fit the values far
            better. By default they are checked unless `gradient_weight` is 0.
        keep_outliers: keep rows that the others contradict. By default they are set aside and named, unless every
            setting is given.
        log_output: fit the logarithm of a positive output, in place of a learnt warp. Results keep the user's units.
        search: "quick" tries fewer kinds on fewer folds.
        max_iterations: after which the report's status says that the fit did not converge.
        seed: for the folds, the pilot and random starts.
        scheduler: a Dask Client or scheduler name. By default the current Client, else local threads.

    Returns:
        A `RidgeModel`, or for several outputs a `RidgeModels` mapping.

    Cost: one pass over up to 30,000 rows, which then stay in memory; typically four to six passes over more,
    which several outputs share. The search works on at most 4,000 rows, or 60 for each input.

    Example:
        >>> import numpy as np, distridge as dr
        >>> x = np.random.default_rng(0).normal(size=(200, 10))
        >>> fit(dr.Samples(x, (x[:, 0] + x[:, 1]) ** 3)).dim
        1
    """
    samples = as_samples(source)
    inputs = len(samples.inputs)
    start = (
        check_choice("start", start, STARTS)
        if isinstance(start, str)
        else _start_matrix(start, samples.inputs.names, dim)
    )
    ridge = RidgeLearner(
        dim=start.shape[1] if isinstance(start, np.ndarray) else None if dim is None else check_count("dim", dim),
        degree=None if degree is None else check_count("degree", degree),
        gradient_weight=_auto_or_number("gradient_weight", gradient_weight),
        smoothing=_auto_or_number("smoothing", smoothing),
        refine=refine,
        method=check_choice("method", method, METHODS),
        start=start,
        max_iterations=check_count("max_iterations", max_iterations),
    )
    if (ridge.dim or 0) > inputs:
        raise DistridgeError(f"dim must be at most the number of inputs, {inputs}, got {ridge.dim}.")
    if shared and inputs > MAX_DENSE_INPUTS:
        raise DistridgeError(f"shared=True is limited to {MAX_DENSE_INPUTS:,} inputs. Fit the outputs separately.")
    each, rank = TaskMap.for_fits(scheduler, samples), max(DEFAULT_RANK, 2 * (ridge.dim or 0))
    options = {"quick": check_choice("search", search, SEARCHES) == "quick", "each": each, "all_cores": all_cores}
    features = inputs if inputs <= MAX_DENSE_INPUTS else rank
    learner = learner_for(check_choice("profile", profile, PROFILES), ridge, log_output, shared, features, **options)
    check = ridge.gradient_weight != 0 if check_gradients is None else check_gradients
    # Without gradients, a gradient weight of 0 goes without saying.
    chooses = (replace(ridge, gradient_weight=0.0) if samples.grad is None else ridge).chooses
    wanted: dict[str, Any] = {
        "seed": check_count("seed", seed, 0),
        "pilot_rows": min(max(500 * inputs, 20_000), 50_000),
        "pilot_gradients": check or validate or ridge.gradient_weight != 0 or chooses,
        "screen": chooses if keep_outliers is None else not keep_outliers,
    }
    plans = {index: survey_plan(samples, index, **wanted) for index in chosen_outputs(samples, output)}
    first = next(iter(plans.values()))
    together = len(plans) if shared else max(1, SHARING_VALUES // (3 * min(len(samples) * inputs + 1, PILOT_VALUES)))
    passes = passes_for(samples, first, scheduler, rank, min(together, len(plans)))
    if len(plans) > together or first.pilot(inputs, len(samples)).share < 1:
        passes.expect_more()
    learning, jobs = (
        Learning(learner, each, rank, chooses, validate),
        [(OutputPasses(passes, k), p) for k, p in plans.items()],
    )
    models = []
    with tuned_numerics():
        for top in range(0, len(jobs), together):
            learnt = (_shared if shared else _separate)(learning, jobs[top : top + together], check)
            models += [build_model(one, store_notes(samples)) for one in learnt]
    models = [model.after_passes(passes.count) for model in models]
    return RidgeModels(models) if len(models) > 1 or isinstance(output, list | tuple) else models[0]


def _separate(learning: Learning, jobs: Sequence[tuple[OutputPasses, SurveyPlan]], check: bool) -> list[Learnt]:
    def learn(reader: OutputPasses, plan: SurveyPlan) -> Learnt:
        return learning.alone(*checked_survey(reader, plan, check))

    return in_lockstep({reader: partial(learn, reader, plan) for reader, plan in jobs})


def _shared(learning: Learning, jobs: Sequence[tuple[OutputPasses, SurveyPlan]], check: bool) -> list[Learnt]:
    """Every output along the same directions, as many as the most demanding output needs."""
    surveys, notes = zip(*in_lockstep({r: partial(checked_survey, r, plan, check) for r, plan in jobs}), strict=True)
    alike = [each.scaled_like(surveys[0]) for each in surveys]

    def learn(learning: Learning, places: Sequence[int]) -> dict[int, Learnt]:
        found = in_lockstep({jobs[k][0]: partial(learning.among, alike, k, notes[k]) for k in places})
        return dict(zip(places, found, strict=True))

    learnt = learn(learning, range(len(jobs)))
    dim = max(each.dim for each in learnt.values())
    learnt |= learn(learning.with_dim(dim), [place for place, each in learnt.items() if each.dim < dim])
    return list(learnt.values())


def _auto_or_number(name: str, value: Any) -> float | None:
    return None if isinstance(value, str) and value == "auto" else check_number(f"{name}, unless 'auto',", value, 0)


def _start_matrix(start: Any, names: Sequence[str], dim: int | None) -> Array:
    matrix, inputs = directions_in_input_order("start", start, names), len(names)
    if matrix.ndim != 2 or len(matrix) != inputs or dim not in (None, matrix.shape[1]):
        raise DistridgeError(f"start must have shape ({inputs}, {dim or 'dim'}), got {np.shape(start)}.")
    if not np.isfinite(matrix).all() or not 0 < np.linalg.matrix_rank(matrix) == matrix.shape[1]:
        raise DistridgeError("start must have finite, linearly independent columns.")
    return orthonormal(matrix)
