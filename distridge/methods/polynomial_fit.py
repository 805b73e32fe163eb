"""A whole polynomial fit: the choice of settings, then the fit with them."""

from collections.abc import Sequence
from dataclasses import replace

from distridge.errors import TooFewRowsError
from distridge.methods.assembly import polynomial_parts
from distridge.methods.extrapolation import fading_of, trusted_region
from distridge.methods.frames import selection_rows, whole_frame
from distridge.methods.plan import Outcome, Plan
from distridge.methods.ridge import Settings, fit_ridge, pilot_objective
from distridge.methods.sampling import subsample
from distridge.methods.selection import Search
from distridge.methods.study import Study
from distridge.methods.validation import make_folds
from distridge.numerics.grassmann import orthonormal


def fit_polynomial(study: Study, plan: Plan, sharing: Sequence[Study] = ()) -> Outcome:
    """`sharing` lists all the outputs, this one included, if they are to have the same directions."""
    if not isinstance(plan.start, str) and study.scaling.span is not None:
        plan = replace(plan, start=orthonormal(study.scaling.span.T @ plan.start))
    settings, choice = plan.settings(), None
    if settings is not None:
        _check_determined(study, settings)
        plan = replace(plan, refine=settings.refine)
    if settings is None or plan.validate:
        choice = Search(study, make_folds(study, selection_rows(study), sharing), plan).run()
        settings = choice.chosen.settings
    frame, fading, region = whole_frame(sharing or [study]), None, None
    solution = fit_ridge(study, settings, frame, plan.start, plan.method, plan.iterations)
    # A degree that was asked for stays a polynomial everywhere.
    if choice and plan.degree is None:
        fading = fading_of(solution.point, subsample(study.pilot, selection_rows(study), study.request.seed), choice)
        # A larger store has runs beyond the pilot's region.
        if settings.degree > 2 and study.is_in_memory:
            region = trusted_region(pilot_objective(study, settings, frame), solution.point.directions, choice)
    parts = polynomial_parts(study, solution.point, settings.refine, fading, region)
    return Outcome(settings, parts, solution.errors, solution.status, choice, solution.point)


def _check_determined(study: Study, settings: Settings) -> None:
    equations, unknowns = study.rows, settings.unknowns(study.varying_inputs)
    if settings.gradient_weight and study.gradients:
        equations += study.gradients.rows * (study.inputs if settings.refine else settings.dim)
    if equations < unknowns and not settings.smoothing:
        raise TooFewRowsError(
            f"dim={settings.dim} and degree={settings.degree} make {unknowns} unknowns, and "
            f"{study.rows} usable runs do not determine them. Add runs, lower dim or degree, or leave smoothing out."
        )
