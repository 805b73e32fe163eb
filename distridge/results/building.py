"""From a fit on standard rows to the model and its report, in the user's units."""

from dataclasses import dataclass, replace

import numpy as np

from distridge.models.learner import NEGLIGIBLE, Fitted
from distridge.models.positive import kept_positive
from distridge.numerics.arrays import Array, by_column, thin_product
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.predictor import Projected, as_projected, predicted
from distridge.reductions.rows import Rows
from distridge.results.model import RidgeModel
from distridge.results.report import FitReport, verdict
from distridge.results.subspace import ActiveSubspace
from distridge.subspace import spectrum
from distridge.subspace.features import Features
from distridge.training.notes import notes_on
from distridge.validation.coverage import described
from distridge.validation.extent import TrainingExtent, is_discrete
from distridge.validation.held_out import HeldOut

# What a model keeps of its runs: their inputs, and the coordinates in which its predictor works.
SAMPLE_ROWS, SAMPLE_VALUES, ACTIVE_VALUES = 4096, 2**19, 2**20
STAND_IN_DRAWS = 4096


@dataclass(frozen=True, eq=False)
class Learnt:
    """A fit to the features of one output. `ridge` explains it, unless it is a ridge itself.
    `held_rows` are those of `held_out`.
    """

    features: Features
    fitted: Fitted
    held_out: HeldOut | None
    notes: tuple[str, ...] = ()
    ridge: "Learnt | None" = None
    held_rows: Rows | None = None

    @property
    def dim(self) -> int:
        return int(self.fitted.settings["dim"])


def build_model(learnt: Learnt, store_notes: tuple[str, ...]) -> RidgeModel:
    features, fitted, surveyed = learnt.features, learnt.fitted, learnt.features.surveyed
    scaling, data, plan = surveyed.scaling, features.data, surveyed.plan
    predictor, deviation = features.in_user_units(fitted.predictor), scaling.f_std
    held_out = learnt.held_out and learnt.held_out.in_user_units(scaling.origin, scaling.f_mean, deviation)
    ridge = build_model(learnt.ridge, store_notes) if learnt.ridge else None
    row_notes = [*learnt.notes, *notes_on(surveyed)]
    subspace = ridge.subspace if ridge else None
    if data.gradients and not ridge and not plan.is_pooled:
        subspace = ActiveSubspace(**spectrum.spectrum(features, spectrum.from_gradients(data), row_notes))
    candidates = tuple(candidate.scaled(deviation) for candidate in fitted.candidates)
    rmse = deviation * np.sqrt(fitted.errors)
    report = FitReport(
        status=str(fitted.status),
        history=tuple((rmse / np.hypot(scaling.f_mean, deviation)).tolist()),
        passes=0,
        rows_used=(used := surveyed.draws + surveyed.chosen_rows),
        rows_skipped=plan.rows - used,
        rows_chosen=surveyed.chosen_rows,
        rows_outside_bounds=surveyed.findings.outside,
        rmse=float(rmse[-1]),
        validation_rmse=held_out.rmse if held_out else None,
        output_std=deviation * (_deviation_of(learnt) if plan.is_pooled else 1),
        settings=dict(fitted.settings),
        candidates=candidates,
        notes=(*filter(None, [fitted.status.advice]), *fitted.notes, *row_notes, *store_notes),
        members=tuple(replace(m, validation_rmse=deviation * m.validation_rmse) for m in fitted.members),
        rows_set_aside=tuple(surveyed.set_aside.values.tolist()),
        gradients_set_aside=tuple(surveyed.set_aside.gradients.tolist()),
    )
    if ridge:
        of_ridge = {name: getattr(ridge.report, name) for name in ("status", "history", "settings", "candidates")}
        report = replace(report, **of_ridge)
    extent = _extent(learnt, predictor, ridge.extent if ridge else None)
    # An exact fit is right wherever it leads.
    if held_out and fitted.may_be_floored and held_out.rmse > NEGLIGIBLE**0.5 * deviation and surveyed.least > 0:
        runs = np.vstack([extent.sample, extent.chosen])
        predictor = kept_positive(predictor, scaling.inputs, runs, surveyed.least, deviation, held_out.reach)
    model = RidgeModel(plan.output, scaling.inputs, predictor, extent, held_out, subspace, report, ridge)
    if held_out is None:
        return model
    if plan.is_pooled and data.gradients and not model.gaps:
        model = replace(model, subspace=modelled_subspace(learnt, row_notes))
    return replace(model, report=replace(report, notes=(*_error_notes(model, held_out), *report.notes)))


def drawn_rows(features: Features) -> Rows:
    """Points from the declared distributions, to stand in for draws that are few."""
    scaling = features.surveyed.scaling
    return Rows(scaling.draws(STAND_IN_DRAWS), np.zeros(STAND_IN_DRAWS), number=np.arange(STAND_IN_DRAWS))


def modelled_subspace(learnt: Learnt, notes: list[str]) -> ActiveSubspace:
    """Of the model's own gradients over the declared inputs. No bootstrap could show its error, so there is none."""
    features = learnt.features
    estimate = spectrum.from_predictor(features.data, learnt.fitted.predictor, drawn_rows(features))
    return ActiveSubspace(**spectrum.spectrum(features, estimate, notes))


def _deviation_of(learnt: Learnt) -> float:
    """The standard output's over the declared inputs, by the model. One that is flat there leaves that of the runs."""
    return float(predicted(learnt.fitted.predictor, drawn_rows(learnt.features).x).std()) or 1.0


def _error_notes(model: RidgeModel, held_out: HeldOut) -> list[str]:
    inputs, deviation = model.inputs, model.report.output_std
    gaps = [gap for gap in held_out.gaps if not is_discrete(inputs, gap.column, gap.levels)]
    between = sum(gap.size**2 for gap in gaps)
    on_levels = max(held_out.rmse**2 - between, 0) ** 0.5
    notes = verdict(on_levels, model.report.candidates, len(inputs), deviation)
    if between > held_out.rmse**2 / 4 and between > (1e-4 * deviation) ** 2:
        worst = max(gaps, key=lambda gap: gap.size)
        kind, where = ("labels", "at the others") if inputs.categorical[worst.column] else ("levels", "between them")
        notes.append(
            f"{inputs.names[worst.column]} takes only {len(worst.levels)} {kind} in the runs. On the {kind} the "
            f"error is {on_levels / deviation:.1%} of the output's deviation; the rest of the held-out error is an "
            f"estimate of that {where}. Runs there would tell."
        )
    if unlike := [gap for gap in model.gaps if inputs.declared[list(gap.columns)].any()]:
        notes.append(f"The runs do not cover the declared inputs: {described(unlike)}.")
    return notes


def _extent(learnt: Learnt, predictor: Projected, like: TrainingExtent | None) -> TrainingExtent:
    features, surveyed = learnt.features, learnt.features.surveyed
    scaling, x, directions = surveyed.scaling, surveyed.findings.x, predictor.directions
    rows = _some(features.data.pilot, ACTIVE_VALUES // directions.shape[1])
    own = as_projected(learnt.fitted.predictor, features.data.inputs).directions
    active = thin_product(own.T, rows.x.T).T + scaling.origin @ directions
    if like:
        return replace(like, active=active, weight=rows.weights.copy())
    inputs, some = (
        scaling.inputs,
        _some(surveyed.data.pilot, min(SAMPLE_ROWS, SAMPLE_VALUES // len(scaling.inputs) + 8)),
    )
    ranges: tuple[Array, Array] = inputs.unwarp(x.low), inputs.unwarp(x.high)
    moments = scaling.origin, surveyed.data.deviation
    sample = by_column(np.add, some.x, scaling.origin), some.weights.copy()
    chosen = _some(surveyed.data.chosen or some[:0], SAMPLE_VALUES // len(inputs)).x + scaling.origin
    data, is_sample = surveyed.data, not surveyed.plan.is_pooled
    return TrainingExtent(*ranges, *moments, active, rows.weights.copy(), *sample, data.count, chosen, is_sample)


def _some(rows: Rows, count: int) -> Rows:
    rows = Rows(rows.x, rows.f, None, rows.weight, rows.number)
    return rows if len(rows) <= count else rows[np.flatnonzero(row_uniforms(rows.numbers, 1) < count / len(rows))]
