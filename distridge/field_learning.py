"""A curve's or a field's way from its runs to a validated model: a basis, and a fit for each coefficient."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from distridge.engine.parallel import thread_map
from distridge.errors import DistridgeError, TooFewRowsError
from distridge.learning import Learning
from distridge.models.gp.continued import ContinuedLearner
from distridge.models.learner import NEGLIGIBLE, Fitted
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.ridge.selection import MAX_TERMS
from distridge.models.search import SearchLearner
from distridge.models.stack import stacked
from distridge.numerics.arrays import Array
from distridge.numerics.basis import term_count
from distridge.numerics.outputs import PlacedOutput
from distridge.numerics.predictor import Projected, in_tiles
from distridge.preparation import checked_survey
from distridge.reductions.field import by_point
from distridge.reductions.outer_products import OuterProducts
from distridge.reductions.rows import Reduce, Rows
from distridge.results.building import Learnt, build_model
from distridge.results.field import FieldModel
from distridge.results.report import FitReport, verdict
from distridge.results.subspace import ActiveSubspace
from distridge.subspace import spectrum
from distridge.subspace.bootstrap import group_count
from distridge.subspace.features import Features
from distridge.training.field_basis import Components, principal_components
from distridge.training.notes import notes_on
from distridge.training.survey import Surveyed, SurveyPlan, named
from distridge.validation.bands import assess_field
from distridge.validation.coverage import described
from distridge.validation.extent import TrainingExtent

# The basis stops growing once all further terms hold this share of the squared error, or after PATIENCE terms that
# each gained less than GAIN of it.
REST, GAIN, PATIENCE = 0.05, 0.01, 3
# Up to CHOSEN_TERMS more are added while the chosen runs lack this share of that error.
CHOSEN_TERMS, CHOSEN_REST = 8, 0.001
# A quick search goes on to the next coefficient if its error was this many times smaller than the process's. Those
# that find an exact fit end at once, and of the others there are at most SEARCHES.
SEARCH_GAIN, SEARCHES = 2.0, 2
# So many processes learn their settings in full. A coefficient with this share of the error gets the whole search.
THOROUGH, SEARCHED_SHARE = 12, 0.35
GRADIENT_ROWS = 1000
HIGHER_DEGREE, FEW_STEPS = 2, 10


@dataclass(frozen=True, eq=False)
class FieldLearning:
    """`terms` is the size of the basis, if the user gave it. `check` holds the gradients against the values."""

    learning: Learning
    terms: int | None = None
    check: bool = True
    bootstrap: int = 0

    def model(self, source: Reduce, plan: SurveyPlan, layout: PlacedOutput) -> FieldModel:
        # Gradients that nothing will use are not kept. A wide problem finds its span from them.
        plan = replace(plan, has_gradients=plan.has_gradients and (plan.pilot_gradients or not plan.has_dense_matrix))
        components = principal_components(source, plan)
        if (self.terms or 0) > (found := components.most_terms):
            raise DistridgeError(
                f"terms must be at most {found}, the number of components found in {plan.output}, got {self.terms}. "
                "Leave it out to have it chosen."
            )
        of_terms = replace(plan, rows=len(components.rows), screen=False, is_pooled=components.is_pooled)
        learnt, errors = self._coefficients(components, of_terms)
        enough = np.flatnonzero(errors <= (1 + GAIN) * errors.min())
        # Further terms do nothing for the draws, and something where the chosen runs lie.
        terms = self.terms or 1 + int(enough[-1 if components.faint.any() else 0])
        return self._built(components, learnt[:terms], np.sqrt(errors / components.points), plan.rows, layout)

    def _coefficients(self, components: Components, plan: SurveyPlan) -> tuple[list[Learnt], Array]:
        """Their fits, and for each number of them the squared error on a new run, summed over the points."""
        negligible = NEGLIGIBLE * float(np.nansum(components.variance))
        fitter, learnt, errors, missed = (
            _Fitter(replace(self.learning, validate=True), negligible),
            [],
            list[float](),
            0.0,
        )
        least, spare = components.truncation(len(components.vectors)) + negligible, 0
        for term in range(self.terms or components.most_terms):
            # The first coefficient's gradients stand for those of the field.
            learnt.append(
                fitter(*checked_survey(components.of_coefficient(term).reduce, plan, self.check and not term))
            )
            missed += _error(learnt[-1]) ** 2
            errors.append(missed + (truncation := components.truncation(term + 1)))
            has_stalled = term >= PATIENCE and min(errors[-PATIENCE:]) > (1 - GAIN) * min(errors[:-PATIENCE])
            is_enough = has_stalled or truncation - least <= REST * errors[-1]
            spare += is_enough
            serves_chosen = spare > CHOSEN_TERMS or components.left_of_chosen(term + 1) <= CHOSEN_REST * errors[-1]
            if not self.terms and is_enough and serves_chosen:
                break
        worst = int(np.argmax([_error(one) for one in learnt]))
        learnt[worst] = fitter.improved(learnt[worst], errors[-1])
        truncations = [components.truncation(terms + 1) for terms in range(len(learnt))]
        return learnt, np.cumsum([_error(one) ** 2 for one in learnt]) + truncations

    def _built(
        self, components: Components, learnt: list[Learnt], errors: Array, rows: int, layout: PlacedOutput
    ) -> FieldModel:
        models, surveyed = [build_model(replace(one, ridge=None), ()) for one in learnt], learnt[0].features.surveyed
        first, terms, points = models[0], len(models), components.points
        held = [model.held_out for model in models if model.held_out]
        numbers = [one.held_rows.numbers for one in learnt if one.held_rows]
        bands, held_out = assess_field(components, first.inputs.normalize(components.rows.x), held, numbers)
        predictor, basis = stacked([model.predictor for model in models]), components.vectors[:terms].copy()
        extent = replace(
            first.extent, active=first.extent.sample @ predictor.directions, weight=first.extent.sample_weight
        )
        deviation = float(np.sqrt(np.nanmean(components.variance)))
        if not extent.is_sample:
            deviation = float(np.sqrt(sum(model.report.output_std**2 for model in models) / points))
        unfitted = np.average((components.rows.f[:, terms:] ** 2).sum(axis=1), weights=components.rows.weight)
        missed = sum(model.report.rmse**2 for model in models) + unfitted + np.nansum(components.outside)
        notes = [*verdict(held_out.rmse, (), len(first.inputs), deviation), *components.notes]
        if extent.is_sample and (unlike := [g for g in first.gaps if first.inputs.declared[list(g.columns)].any()]):
            notes.append(f"The runs do not cover the declared inputs: {described(unlike)}.")
        report = FitReport(
            status=first.report.status,
            history=(),
            passes=0,
            rows_used=len(components.rows),
            rows_skipped=rows - len(components.rows),
            rows_chosen=first.report.rows_chosen,
            rows_outside_bounds=first.report.rows_outside_bounds,
            rmse=float(np.sqrt(missed / points)),
            validation_rmse=held_out.rmse,
            output_std=deviation,
            settings={"terms": terms},
            candidates=(),
            notes=(*notes, *learnt[0].notes, *notes_on(surveyed)),
            members=(),
            rows_set_aside=tuple(components.set_aside.values.tolist()),
            gradients_set_aside=tuple(components.set_aside.gradients.tolist()),
        )
        subspace = self._subspace(surveyed, predictor, extent, basis, points)
        subspace = replace(subspace, rows_used=report.rows_used, rows_skipped=report.rows_skipped, notes=report.notes)
        if (categories := first.inputs.categorical).any() and not surveyed.findings.with_gradients:
            left_out = f"A category has no slope, so the directions leave out {named(first.inputs, categories)}."
            subspace = replace(subspace, notes=(*subspace.notes, left_out))
        parts = (
            components.mean.reshape(layout.shape),
            basis.reshape(terms, *layout.shape),
            bands,
            errors,
            subspace,
            report,
        )
        return FieldModel(first.output, first.inputs, predictor, extent, held_out, layout, *parts, unit=layout.unit)

    def _subspace(
        self, surveyed: Surveyed, predictor: Projected, extent: TrainingExtent, basis: Array, points: int
    ) -> ActiveSubspace:
        """Of the mean of C over the points, from the model's gradients at the runs."""
        step = -(-len(extent.active) // GRADIENT_ROWS)
        active, weight, span = extent.active[::step], extent.weight[::step], predictor.directions
        if not extent.is_sample:
            scaling = surveyed.scaling
            active, weight = (scaling.draws(GRADIENT_ROWS) + scaling.origin) @ span, np.ones(GRADIENT_ROWS)
        grad = in_tiles(predictor.inner.gradient, active, predictor.width) / surveyed.scaling.f_std
        if surveyed.findings.with_gradients and surveyed.scaling.inputs.discrete:
            # Like the simulator's gradients, these leave out the discrete inputs, and so may leave the model's span.
            span, within = np.linalg.qr(span * surveyed.scaling.inputs.continuous[:, None])
            grad = grad @ within.T
        rows = Rows(active, weight, grad * np.sqrt(len(basis) / points), weight, np.arange(len(active)))
        sums = by_point(rows).reduce(
            OuterProducts(group_count(span.shape[1]) if self.bootstrap else 1, surveyed.plan.seed)
        )
        # The field's mean over its points sets the signs.
        sums = sums._replace(rows=len(rows), total=len(basis) * weight @ (basis.sum(axis=1) / points @ grad))
        data = replace(surveyed.data, gradients=sums)
        estimate = replace(spectrum.from_gradients(data), method="model")
        replicates = self.bootstrap if grad.any() and extent.is_sample else 0
        return ActiveSubspace(**spectrum.spectrum(Features(surveyed, data, span), estimate, [], replicates, thread_map))


class _Fitter:
    """Fits one coefficient after another. In place of the search, most get one process that continues the last."""

    def __init__(self, learning: Learning, negligible: float) -> None:
        """A squared error that is `negligible` in the whole field counts as none."""
        self.learning, self.searches, self.earlier, self.processes = learning, SEARCHES, (), 0
        self.negligible = negligible
        self.ridge: Learning | None = None

    def __call__(self, surveyed: Surveyed, notes: tuple[str, ...]) -> Learnt:
        learning, search = self.learning, self.learning.learner
        if not isinstance(search, SearchLearner):
            return learning.alone(surveyed, notes)
        if self.ridge:
            with suppress(TooFewRowsError):
                if self._is_exact(alike := self.ridge.alone(surveyed, notes)):
                    return alike
        searched = (
            replace(learning, learner=replace(search, quick=True)).alone(surveyed, notes) if self.searches else None
        )
        if searched and self._is_exact(searched):
            self.ridge = self._like(searched)
            return searched
        learner = ContinuedLearner(search, self.earlier, is_brief=self.processes >= THOROUGH)
        continued = replace(learning, learner=learner).alone(surveyed, notes)
        # Around categories, the memory is the whole fit to their indicators.
        memory = continued.fitted.memory
        self.earlier, self.processes = memory.memory if isinstance(memory, Fitted) else memory, self.processes + 1
        if searched is None:
            return continued
        self.searches = self.searches - 1 if SEARCH_GAIN * _error(searched) < _error(continued) else 0
        return min(searched, continued, key=_error)

    def improved(self, learnt: Learnt, whole_error: float) -> Learnt:
        """By the whole search, if this coefficient makes up enough of the field's squared error."""
        search = self.learning.learner
        if not isinstance(search, SearchLearner) or search.quick or self._is_exact(learnt):
            return learnt
        if _error(learnt) ** 2 < SEARCHED_SHARE * whole_error:
            return learnt
        return min(learnt, self.learning.alone(learnt.features.surveyed, learnt.notes), key=_error)

    def _is_exact(self, learnt: Learnt) -> bool:
        return _error(learnt) ** 2 <= self.negligible

    def _like(self, exact: Learnt) -> Learning | None:
        """If one coefficient is an exact ridge, the next is often one along the same directions, of a higher degree."""
        settings, predictor = exact.fitted.settings, exact.fitted.predictor
        if (
            "degree" not in settings
            or not isinstance(predictor, Projected)
            or predictor.directions.shape[1] != exact.dim
        ):
            return None
        start, degree = exact.features.lift(predictor.directions), settings["degree"] + HIGHER_DEGREE
        if term_count(exact.dim, degree) > MAX_TERMS:
            return None
        ridge = RidgeLearner(exact.dim, degree, settings["gradient_weight"], 0.0, start=start, max_iterations=FEW_STEPS)
        return replace(self.learning, learner=ridge, chooses=False, each=map)


def _error(learnt: Learnt) -> float:
    assert learnt.held_out is not None
    return learnt.held_out.rmse * learnt.features.surveyed.scaling.f_std
