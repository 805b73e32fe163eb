"""The call `active_subspace`."""

from dataclasses import replace
from typing import Any

import numpy as np

from distridge.data.samples import Samples
from distridge.data.sources import as_samples
from distridge.engine.parallel import FoldMap, thread_map
from distridge.engine.tuning import tuned_numerics
from distridge.errors import DistridgeError, TooFewRowsError, check_choice, check_count
from distridge.field_learning import FieldLearning
from distridge.learning import Learning
from distridge.models.chosen import WithChosen
from distridge.models.gp.learner import ProcessLearner
from distridge.models.learner import Learner
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.ridge.objective import Iterate
from distridge.models.ridge.optimum import TRIAL, objective_on
from distridge.models.ridge.solvers import variable_projection
from distridge.models.search import SearchLearner
from distridge.numerics.outputs import PlacedOutput
from distridge.preparation import checked_survey, passes_for, reader_of, store_notes, survey_plan
from distridge.reductions.rows import Reduce, Rows
from distridge.results.building import build_model, drawn_rows, modelled_subspace
from distridge.results.subspace import ActiveSubspace
from distridge.subspace import spectrum
from distridge.subspace.bootstrap import group_count
from distridge.subspace.features import Features
from distridge.subspace.from_values import Estimate, gradient_moments
from distridge.subspace.gradient_check import CHECK_ROWS
from distridge.subspace.leading_span import DEFAULT_RANK
from distridge.training.data import TrainingData
from distridge.training.gradients_alone import survey_of_gradients
from distridge.training.notes import notes_on
from distridge.training.survey import MAX_DENSE_INPUTS, MIN_DRAWS, MORE_DRAWS, Surveyed, SurveyPlan, few_draws, named

METHODS = ("auto", "gradients", "linear", "quadratic", "local", "ridge", "model")
MAX_REPLICATES = 10_000
MAX_RANK = 100
PILOT_ROWS = 20_000


def active_subspace(
    source: Any,
    *,
    output: Any = None,
    bootstrap: int = 100,
    method: str = "auto",
    rank: int | None = None,
    check_gradients: bool = True,
    keep_outliers: bool = False,
    seed: int = 0,
    scheduler: Any = None,
) -> ActiveSubspace:
    """The eigenpairs of C = E[∇f ∇fᵀ] in normalised inputs, with bootstrap intervals.

    It needs no values if the runs have gradients. For a curve or a field, C is the mean of those of its points.
    Runs that a goal chose do not count in the mean.

    Args:
        source: a path or URL of a store, a `Samples`, a Zarr group or an xarray Dataset.
        output: which output, if there are several.
        bootstrap: the number of replicates. 0 gives no intervals.
        method: "gradients", or an estimate from the values: a "linear" or "quadratic" fit, "local" linear fits,
            or the gradients of the best "ridge" or the best "model". "auto" takes the gradients if there are any, else
            the quadratic where the runs support it, else the linear fit, and with too few runs for that the model.
        rank: with over 1,000 inputs, how many leading eigenpairs to find: 20 by default, and at most 100.
        check_gradients: refuse gradients that a change of sign, units or order would make fit the values far better.
        keep_outliers: keep rows that the others contradict. By default they are set aside and named.
        seed: for the bootstrap. The same seed gives the same intervals under any chunking and scheduler.
        scheduler: a Dask Client or scheduler name. By default the current Client, else local threads.

    Cost: with gradients, one pass at O(m²) a row, bootstrap included.

    Example:
        >>> import numpy as np, distridge as dr
        >>> x = np.random.default_rng(0).normal(size=(200, 10))
        >>> dr.active_subspace(dr.Samples(x, x.sum(axis=1), np.ones_like(x))).dim
        1
    """
    samples = as_samples(source)
    inputs, method = len(samples.inputs), check_choice("method", method, METHODS)
    if check_count("bootstrap", bootstrap, 0) > MAX_REPLICATES:
        raise DistridgeError(f"bootstrap must be at most {MAX_REPLICATES:,}, got {bootstrap:,}.")
    if inputs > MAX_DENSE_INPUTS and method not in ("auto", "gradients"):
        raise DistridgeError(f"method={method!r} is limited to {MAX_DENSE_INPUTS:,} inputs. Use the gradients.")
    if rank is not None and (inputs <= MAX_DENSE_INPUTS or check_count("rank", rank) > MAX_RANK):
        raise DistridgeError(
            f"rank is for over {MAX_DENSE_INPUTS:,} inputs, and at most {MAX_RANK}; got rank={rank} with {inputs:,}. "
            "With fewer inputs every eigenpair is found."
        )
    rank = rank or DEFAULT_RANK
    by_gradients = samples.grad is not None and method in ("auto", "gradients")
    wanted: dict[str, Any] = {
        "seed": check_count("seed", seed, 0),
        "groups": group_count(inputs if inputs <= MAX_DENSE_INPUTS else rank) if bootstrap and by_gradients else 1,
        "pilot_rows": 2 * CHECK_ROWS if by_gradients else PILOT_ROWS,
        "pilot_gradients": by_gradients,
        "screen": not keep_outliers,
    }
    placed = samples.layout.find(output)
    _check_method(method, samples, placed)
    plan, each = survey_plan(samples, placed.name, **wanted), FoldMap.for_fits(scheduler, samples)
    reader = reader_of(passes_for(samples, plan, scheduler, rank), placed)
    with tuned_numerics():
        try:
            found = _surveyed(reader, plan, samples, placed, by_gradients, check_gradients)
        except TooFewRowsError:
            if not (placed.shape and method == "auto" and samples.f is not None):
                raise
            # Only other outputs have gradients.
            found = None
        if found is None:
            learning = FieldLearning(Learning(_default_learner(each), each, rank), None, check_gradients, bootstrap)
            model = learning.model(reader, replace(plan, pilot_rows=PILOT_ROWS, groups=1), placed)
            model.require_cover("the active subspace", [] if model.extent.is_sample else model.gaps, "over='runs'")
            model.subspace.require_directions()
            return model.subspace
        surveyed, notes = found
        if surveyed.plan.is_pooled:
            is_modelled = method in ("auto", "model") and samples.f is not None and not placed.shape
            if is_modelled and (modelled := _from_chosen_rows(surveyed, notes, each, rank)):
                return modelled
            surveyed, notes = _few_draws(reader, surveyed, samples, placed, by_gradients)
        if (
            by_gradients
            and not surveyed.findings.with_gradients
            and method == "auto"
            and not surveyed.data.is_in_memory
        ):
            # Every gradient turned out to be NaN, and an estimate from values needs a larger pilot.
            surveyed, notes = checked_survey(reader, replace(plan, pilot_rows=PILOT_ROWS), False)
        features = Features.of(surveyed, rank, with_rows=bool(bootstrap))
        if method == "gradients" and features.data.gradients is None:
            raise DistridgeError(
                f"method='gradients' needs gradients, and no usable row of {plan.output} has one. "
                "Leave method out to estimate them from the values."
            )
        estimate, all_notes = (
            _estimate(features, method, each),
            [*notes, *notes_on(surveyed), *store_notes(samples)],
        )
        if (categories := samples.inputs.categorical).any() and estimate.method != "gradients":
            all_notes.append(
                f"For {named(samples.inputs, categories)}, the slope is along the labels' positions, and so depends "
                "on their order. A model's sensitivities() do not."
            )
        # Resampling a handful of draws would show only a part of their error.
        replicates = bootstrap if surveyed.plan.least_draws else 0
        return ActiveSubspace(**spectrum.spectrum(features, estimate, all_notes, replicates, thread_map))


def _from_chosen_rows(surveyed: Surveyed, notes: tuple[str, ...], each: FoldMap, rank: int) -> ActiveSubspace | None:
    """None unless a model of them is accurate over the declared inputs."""
    try:
        learnt = Learning(_default_learner(each), each, rank).alone(surveyed, notes)
    except TooFewRowsError:
        return None
    return None if build_model(learnt, ()).gaps else modelled_subspace(learnt, [*notes, *notes_on(surveyed)])


def _few_draws(
    reader: Reduce, pooled: Surveyed, samples: Samples, output: PlacedOutput, by_gradients: bool
) -> tuple[Surveyed, tuple[str, ...]]:
    """The gradients of the draws alone, which give C roughly but without bias."""
    cause = few_draws(pooled.draws, output.name)
    if by_gradients and 2 <= pooled.draws < MIN_DRAWS:
        found = _surveyed(reader, replace(pooled.plan, is_pooled=False, least_draws=0), samples, output, True, False)
        if found and found[0].findings.with_gradients:
            return found[0], (f"Do not rely on these eigenvalues: {cause}. {MORE_DRAWS}",)
    raise TooFewRowsError(f"{cause}, and the chosen runs cannot stand in for them. {MORE_DRAWS}")


def _check_method(method: str, samples: Samples, output: PlacedOutput) -> None:
    if samples.f is None and method not in ("auto", "gradients"):
        raise DistridgeError(f"method={method!r} needs values, and these runs have gradients alone. Leave it out.")
    if (samples.f is None or method == "gradients") and not samples.inputs.continuous.any():
        raise DistridgeError(
            "No input is continuous, so gradients say nothing of these runs. Give f, and leave method out."
        )
    allowed = ("auto", "model") + ("gradients",) * (samples.grad is not None)
    if output.shape and method not in allowed:
        raise DistridgeError(f"For {output}, method must be one of {', '.join(map(repr, allowed))}, got {method!r}.")
    if output.shape and samples.f is None and len(samples.inputs) > MAX_DENSE_INPUTS:
        raise DistridgeError(f"With over {MAX_DENSE_INPUTS:,} inputs, {output} needs its values too. Give f.")


def _surveyed(
    reader: Reduce, plan: SurveyPlan, samples: Samples, output: PlacedOutput, by_gradients: bool, check: bool
) -> tuple[Surveyed, tuple[str, ...]] | None:
    """And the notes of the gradients' check. None for a field whose subspace must come from its model."""
    if output.shape:
        return (survey_of_gradients(reader, plan, True), ()) if by_gradients and plan.has_dense_matrix else None
    if samples.f is not None:
        try:
            return checked_survey(reader, plan, check and by_gradients)
        except TooFewRowsError:
            # Values that are all NaN are as good as none.
            if not by_gradients:
                raise
    return survey_of_gradients(reader, plan, False), ()


def _default_learner(each: FoldMap) -> SearchLearner:
    return SearchLearner(ProcessLearner(), RidgeLearner(reuses_search=True), each=each)


def _estimate(features: Features, method: str, each: FoldMap) -> spectrum.SubspaceEstimate:
    data = features.data
    if method == "gradients" or (method == "auto" and data.gradients):
        return spectrum.from_gradients(data)
    data = data.without_gradients
    # Of the estimates from values, only the model learns from chosen rows.
    if method == "model" or (
        method == "auto" and data.count < max(data.varying_inputs + 2, 2 * len(data.chosen or ()))
    ):
        # A model that chosen runs have taught knows more of the distribution than its few draws show.
        is_taught = bool(data.chosen and features.span is None and features.surveyed.scaling.inputs.declared.all())
        return _from_model(data.with_design(), each, drawn_rows(features) if is_taught else None)
    data.check_enough_values()
    return _from_ridge(data.with_design()) if method == "ridge" else spectrum.from_values(data, method)


def _from_model(data: TrainingData, each: FoldMap, rows: Rows | None) -> spectrum.SubspaceEstimate:
    """The outer products of the default model's gradients at these rows, or at the runs."""
    learner: Learner = WithChosen.of(_default_learner(each)) if data.chosen else _default_learner(each)
    learner, data = learner.prepared(data, np.asarray, 0.0)
    return spectrum.from_predictor(data, learner.fit(data).predictor, rows or data.sample)


def _from_ridge(data: TrainingData) -> spectrum.SubspaceEstimate:
    """The outer products of a fitted ridge's own gradients."""
    settings, best, _ = RidgeLearner(gradient_weight=0.0, refine=True).fit(data).memory

    def estimate(iterate: Iterate) -> Estimate:
        matrix, mean = gradient_moments(iterate.basis, iterate.coefficients, iterate.blocks.gram)
        return iterate.directions @ matrix @ iterate.directions.T, iterate.directions @ mean

    def refit(rows: Rows) -> Estimate:
        objective = objective_on(data, rows, settings)
        start = objective.solve_coefficients(best.directions)
        is_whole = settings.dim == data.varying_inputs
        return estimate(start if is_whole else variable_projection(objective, start, TRIAL).iterate)

    return spectrum.refitted(data, "ridge", estimate(best), refit)
