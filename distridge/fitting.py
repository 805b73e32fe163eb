"""The main call, `fit`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import psutil

from distridge.data.samples import Samples
from distridge.data.sources import as_samples
from distridge.engine.lockstep import OutputPasses, in_lockstep
from distridge.engine.parallel import FoldMap
from distridge.engine.tuning import all_cores, tuned_numerics
from distridge.errors import (
    ConstantOutputError,
    DistridgeError,
    TooFewRowsError,
    check_choice,
    check_count,
    check_number,
)
from distridge.field_learning import FieldLearning
from distridge.learners import PROFILES, learner_for
from distridge.learning import Learning
from distridge.models.ridge.learner import RidgeLearner
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import orthonormal
from distridge.numerics.labels import directions_in_input_order
from distridge.numerics.outputs import PlacedOutput
from distridge.preparation import checked_survey, chosen_outputs, passes_for, reader_of, store_notes, survey_plan
from distridge.results.building import Learnt, build_model
from distridge.results.field import ConstantModel, FieldModel
from distridge.results.fitted import Fitted
from distridge.results.model import RidgeModels
from distridge.results.report import DO_NOT_RELY
from distridge.subspace.leading_span import DEFAULT_RANK
from distridge.training.survey import MAX_DENSE_INPUTS, SurveyPlan

logger = logging.getLogger("distridge")

METHODS = ("varpro", "alternating")
STARTS = ("auto", "active", "identity", "random")
SEARCHES = ("full", "quick")
# Outputs share their passes as long as their pilots fit in this share of the memory, or in this many bytes.
SHARING_MEMORY, SHARING_BYTES = 0.25, 2**30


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
    terms: int | None = None,
    max_iterations: int = 200,
    seed: int = 0,
    scheduler: Any = None,
) -> Fitted:
    """Fit the best surrogate that validation finds, with the ridge f(x) ≈ g(Uᵀx) that explains it.

    Any of `dim`, `degree`, `method`, `start`, `smoothing`, `refine`, `shared` or a positive `gradient_weight` asks for
    a pure ridge. Its other settings are still chosen.

    Runs that a goal chose teach the model, and count in none of its statistics or errors.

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
        terms: for a curve or a field, the size of its basis. The other settings apply to each coefficient.
        max_iterations: after which the report's status says that the fit did not converge.
        seed: for the folds, the pilot and random starts.
        scheduler: a Dask Client or scheduler name. By default the current Client, else local threads.

    Returns:
        A `RidgeModel`, for a curve or a field a `FieldModel`, or for several outputs a `RidgeModels` mapping. In that,
        an output that is constant predicts its value, and one that too few runs have predicts NaN.

    Cost: one pass over up to 30,000 rows, which then stay in memory; typically four to six passes over more, and
    up to twelve with too large a `dim` or correlated inputs; three or four for a curve or a field. Outputs share them.
    The search works on at most 4,000 rows, or 60 for each input.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(200, 10))
        >>> dr.fit(dr.Samples(x, (x[:, 0] + x[:, 1]) ** 3)).dim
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
    each, rank = FoldMap.for_fits(scheduler, samples), max(DEFAULT_RANK, 2 * (ridge.dim or 0))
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
    outputs = chosen_outputs(samples, output)
    _check_outputs(samples, outputs, log_output, shared, terms)
    plans = [survey_plan(samples, each.name, **wanted) for each in outputs]
    together = len(plans) if shared or len(plans) == 1 else _sharing(plans[0])
    passes = passes_for(samples, plans[0], scheduler, rank, min(together, len(plans)))
    if len(plans) > together or plans[0].pilot(inputs, len(samples)).share < 1 or any(each.shape for each in outputs):
        passes.expect_more()
    learning = FieldLearning(Learning(learner, each, rank, chooses, validate), terms, check)
    jobs = [_Job(one, reader_of(passes, one), plan) for one, plan in zip(outputs, plans, strict=True)]
    found: list[Any] = []
    with tuned_numerics():
        for top in range(0, len(jobs), together):
            learnt = (_shared if shared else _separate)(learning, jobs[top : top + together])
            found += [
                _built(one, job.output, store_notes(samples)) for one, job in zip(learnt, jobs[top:], strict=False)
            ]
    if all(isinstance(one, DistridgeError) for one in found):
        raise found[0]
    models: list[Any] = [
        _stand_in(one, job) if isinstance(one, DistridgeError) else one for one, job in zip(found, jobs, strict=True)
    ]
    models = [model.after_passes(passes.count) for model in models]
    return cast(Fitted, RidgeModels(models) if len(models) > 1 or isinstance(output, list | tuple) else models[0])


class _Job(NamedTuple):
    output: PlacedOutput
    reader: OutputPasses
    plan: SurveyPlan


def _check_outputs(
    samples: Samples, outputs: Sequence[PlacedOutput], log_output: bool, shared: bool, terms: Any
) -> None:
    if samples.f is None:
        raise DistridgeError("fit needs values, and these runs have gradients alone. Give f, or use active_subspace.")
    fields = [output for output in outputs if output.shape]
    if fields and (log_output or shared):
        raise DistridgeError(
            f"{'log_output' if log_output else 'shared'}=True is for outputs that are one number a run, got "
            f"{fields[0]}. Name the others with output=, and fit this one without it."
        )
    if terms is not None and check_count("terms", terms) and not fields:
        raise DistridgeError(f"terms={terms} sizes the basis of a curve or a field, and there is none. Leave it out.")


def _sharing(plan: SurveyPlan) -> int:
    """How many outputs share their passes: as many as have room for their pilots."""
    values = plan.pilot(len(plan.inputs), plan.rows).share * plan.rows * len(plan.inputs) + 1
    room = max(SHARING_BYTES, SHARING_MEMORY * psutil.virtual_memory().total)
    return max(1, int(room // (8 * values * (2 + plan.has_gradients))))


def _or_why_not(learn: Callable[..., Any], *arguments: Any) -> Any:
    """An output that is constant, or that too few runs have, gives its error, and so stops no other."""
    try:
        return learn(*arguments)
    except (ConstantOutputError, TooFewRowsError) as error:
        return error


def _separate(fields: FieldLearning, jobs: Sequence[_Job]) -> list[Any]:
    def learn(output: PlacedOutput, reader: OutputPasses, plan: SurveyPlan) -> Learnt | FieldModel:
        if output.shape:
            return fields.model(reader, plan, output)
        return fields.learning.alone(*checked_survey(reader, plan, fields.check))

    return in_lockstep({job.reader: partial(_or_why_not, learn, *job) for job in jobs})


def _shared(fields: FieldLearning, jobs: Sequence[_Job]) -> list[Any]:
    """Every output along the same directions, as many as the most demanding output needs."""
    found = in_lockstep({j.reader: partial(_or_why_not, checked_survey, j.reader, j.plan, fields.check) for j in jobs})
    usable: list[Any] = [(place, *one) for place, one in enumerate(found) if not isinstance(one, DistridgeError)]
    alike = [surveyed.scaled_like(usable[0][1]) for _, surveyed, _ in usable]

    def learn(learning: Learning, chosen: Callable[[Any], bool]) -> None:
        work = {
            place: partial(_or_why_not, learning.among, alike, index, notes)
            for index, (place, _, notes) in enumerate(usable)
            if chosen(found[place])
        }
        for place, one in zip(work, in_lockstep({jobs[place].reader: job for place, job in work.items()}), strict=True):
            found[place] = one

    learn(fields.learning, lambda _: True)
    if dim := max((one.dim for one in found if isinstance(one, Learnt)), default=0):
        learn(fields.learning.with_dim(dim), lambda one: isinstance(one, Learnt) and one.dim < dim)
    return found


def _built(found: Any, output: PlacedOutput, notes: tuple[str, ...]) -> Any:
    if isinstance(found, FieldModel):
        return replace(found, report=replace(found.report, notes=(*found.report.notes, *notes)))
    return build_model(found, notes).with_unit(output.unit) if isinstance(found, Learnt) else found


def _stand_in(error: DistridgeError, job: _Job) -> ConstantModel:
    """It keeps the other outputs in their places."""
    if isinstance(error, ConstantOutputError):
        return ConstantModel.of(job.output, job.plan.inputs, error.value, "It is the same in every run that has it.")
    logger.warning("There is no model of %s. %s", job.output.name, error)
    return ConstantModel.of(job.output, job.plan.inputs, np.nan, f"It gives NaN. {DO_NOT_RELY} {error}")


def _auto_or_number(name: str, value: Any) -> float | None:
    return None if isinstance(value, str) and value == "auto" else check_number(f"{name}, unless 'auto',", value, 0)


def _start_matrix(start: Any, names: Sequence[str], dim: int | None) -> Array:
    matrix, inputs = directions_in_input_order("start", start, names), len(names)
    if matrix.ndim != 2 or len(matrix) != inputs or dim not in (None, matrix.shape[1]):
        raise DistridgeError(f"start must have shape ({inputs}, {dim or 'dim'}), got {np.shape(start)}.")
    if not np.isfinite(matrix).all() or not 0 < np.linalg.matrix_rank(matrix) == matrix.shape[1]:
        raise DistridgeError("start must have finite, linearly independent columns.")
    return orthonormal(matrix)
