"""From the outcome of a fit on standard rows to the model and its report, in the user's units."""

import numpy as np

from distridge.methods import subspace
from distridge.methods.plan import Outcome
from distridge.methods.study import Study
from distridge.methods.validation import Choice
from distridge.results.model import RidgeModel
from distridge.results.report import Candidate, FitReport, verdict
from distridge.results.subspace import ActiveSubspace


def build_model(study: Study, outcome: Outcome, passes: int, store_notes: tuple[str, ...]) -> RidgeModel:
    mean, deviation = study.scaling.f_mean, study.scaling.f_std
    notes = [outcome.status.advice] if outcome.status.advice else []
    held_out, candidates = None, tuple[Candidate, ...]()
    if (choice := outcome.choice) is not None:
        held_out, candidates = choice.folds.held_out(choice.chosen, mean, deviation), _candidates(choice, deviation)
        notes += verdict(candidates, len(study.scaling.inputs), deviation)
    if getattr(outcome.parts["profile"], "region", None):
        notes.append("Beyond the runs' active variables the model is held constant, as the polynomial strays there.")
    rmse = deviation * np.sqrt(outcome.errors)
    report = FitReport(
        status=str(outcome.status),
        history=tuple((rmse / np.hypot(mean, deviation)).tolist()),
        passes=passes,
        rows_used=study.rows,
        rows_skipped=study.request.rows - study.rows,
        rows_outside_bounds=study.findings.outside,
        rmse=float(rmse[-1]),
        validation_rmse=held_out.rmse if held_out else None,
        output_std=deviation,
        gradient_weight=outcome.settings.gradient_weight,
        smoothing=outcome.settings.smoothing,
        refined=outcome.settings.refine,
        candidates=candidates,
        notes=(*notes, *study.notes(), *store_notes),
    )
    active = ActiveSubspace(**subspace.spectrum(study, subspace.from_gradients(study))) if study.gradients else None
    return RidgeModel(**outcome.parts, held_out=held_out, subspace=active, report=report)


def _candidates(choice: Choice, deviation: float) -> tuple[Candidate, ...]:
    return tuple(
        Candidate(
            score.settings.dim,
            score.settings.degree,
            score.settings.gradient_weight,
            score.settings.smoothing,
            score.settings.refine,
            validation_rmse=deviation * score.error**0.5,
            standard_error=deviation * choice.folds.standard_error(score.losses[1]) / (2 * score.error**0.5 or 1),
            chosen=score is choice.chosen,
        )
        for score in choice.table
        if score.error < 1e100
    )
