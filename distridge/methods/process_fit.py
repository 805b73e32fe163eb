"""A Gaussian-process profile on the leading eigenvectors, with its settings chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distridge.errors import DistridgeError
from distridge.methods.assembly import origin, surrogate_parts
from distridge.methods.frames import Frame, value_frame, whole_frame
from distridge.methods.plan import Outcome, Plan
from distridge.methods.sampling import shuffled_ranks
from distridge.methods.solvers import Status
from distridge.methods.study import Study
from distridge.methods.validation import Folds, Position, Score, explore, has_levelled, make_folds
from distridge.numerics.process import ProcessProfile, anisotropic_scale
from distridge.reductions.rows import Rows

MOST_ROWS = 3000
MOST_DIM = 30
# Values and gradient components that are conditioned on. Past this, only some rows' gradients are used.
MOST_OBSERVATIONS = 4000
# The search runs on fewer folds and rows than the validation of what it finds.
SEARCH_FOLDS, SEARCH_ROWS, SEARCH_OBSERVATIONS = 3, 450, 1300

POWERS = (0.0, 0.125, 0.25, 0.375, 0.5)
LENGTHS = tuple(0.125 * 2 ** (step / 1.5) for step in range(15))
NOISES = (1e-13, 1e-11, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0)
GRADIENT_WEIGHTS = (1e-5, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1e4)


@dataclass(frozen=True)
class ProcessSettings:
    """`smoothing` is the values' noise variance over the process's, and `gradient_weight` the values' noise
    variance over the gradients'. With a weight of 0 the directions come from the values too.
    """

    dim: int
    power: float
    length: float
    smoothing: float
    gradient_weight: float
    degree = None
    refine = False


def fit_process(study: Study, plan: Plan, sharing: Sequence[Study] = ()) -> Outcome:
    if study.rows > MOST_ROWS or not study.is_in_memory:
        raise DistridgeError(
            f"profile='gp' is limited to {MOST_ROWS:,} runs, as its cost grows with their cube, and there are "
            f"{study.rows:,}. Use the polynomial profile, which has no limit."
        )
    folds = make_folds(study, MOST_ROWS, sharing)
    finalists = _search(study, plan, make_folds(study, SEARCH_ROWS, sharing, SEARCH_FOLDS))
    scores = [_score(folds, settings, MOST_OBSERVATIONS, with_uncertainty=True) for settings in finalists]
    choice = folds.choose(scores, lambda settings: (settings.dim, settings.gradient_weight > 0))
    settings, rows = choice.chosen.settings, study.pilot
    frame = whole_frame(sharing or [study]) if settings.gradient_weight or sharing else value_frame(study, rows)
    directions = frame[1][:, : settings.dim]
    process = _conditioned(rows, frame, settings, MOST_OBSERVATIONS)
    error = float(np.average((rows.f - process.value(rows.x @ directions)) ** 2, weights=rows.weight))
    profile = replace(
        process, origin=origin(study, directions), mean=study.scaling.f_mean, deviation=study.scaling.f_std
    )
    return Outcome(settings, surrogate_parts(study, directions, profile), [error], Status.CONVERGED, choice)


def _search(study: Study, plan: Plan, folds: Folds) -> list[ProcessSettings]:
    """The best settings of each dimension that is worth validating in full."""
    noises = [noise * folds.unit_weight for noise in NOISES] if plan.smoothing is None else [plan.smoothing]
    grids = [GRADIENT_WEIGHTS, (0.0,)] if plan.gradient_weight is None else [(plan.gradient_weight,)]
    dims = [
        dim
        for dim in plan.dims(study.varying_inputs)
        if dim not in (5, 10, 16) or dim in (plan.dim, study.varying_inputs)
    ]
    positions: dict[Sequence[float], Position] = {grid: (2, 5, len(noises) * 3 // 4, len(grid) // 2) for grid in grids}
    best: list[Score] = []
    for dim in plan.progress(dims):
        for weights in grids:
            axes: tuple[Sequence[float], ...] = (
                POWERS if dim > 1 else POWERS[2:3] * len(POWERS),
                LENGTHS,
                noises,
                weights,
            )

            def scores_at(at: Position, dim: int = dim, axes: Sequence[Sequence[float]] = axes) -> list[Score]:
                settings = ProcessSettings(dim, *(axis[index] for axis, index in zip(axes, at, strict=True)))
                return [_score(folds, settings, SEARCH_OBSERVATIONS)]

            positions[weights], met = explore(scores_at, positions[weights], [len(axis) for axis in axes])
            best.append(folds.plausible(met)[0])
        if dim >= 4 and has_levelled(best, 0.03):
            break
    least = min(score.error for score in best)
    return [score.settings for score in best if score.settings.dim <= 3 or score.error < 1.5 * least]


def _score(folds: Folds, settings: ProcessSettings, observations: int, *, with_uncertainty: bool = False) -> Score:
    losses, uncertainties = [], []
    for fold in folds.each:
        frame = fold.frame if settings.gradient_weight else fold.value_frame
        directions = frame[1][:, : settings.dim]
        process, y = _conditioned(fold.train, frame, settings, observations), fold.test.x @ directions
        losses.append(fold.losses(directions, process.value(y), process.gradient(y).T))
        if with_uncertainty:
            uncertainties.append(process.uncertainty(y))
    return folds.score(settings, np.hstack(losses), np.concatenate(uncertainties) if with_uncertainty else None)


def _conditioned(rows: Rows, frame: Frame, settings: ProcessSettings, observations: int) -> ProcessProfile:
    eigenvalues, directions = frame[0][: settings.dim], frame[1][:, : settings.dim]
    grad = np.empty((0, settings.dim))
    if settings.gradient_weight and rows.grad is not None:
        has_grad = rows.grad_weights > 0
        order = np.lexsort((shuffled_ranks(rows, 0), ~has_grad))
        grad = rows.grad[order[: min(has_grad.sum(), (observations - len(rows)) // settings.dim)]] @ directions
        rows = rows[order]
    y, noise = rows.x @ directions, settings.smoothing / rows.weights
    scale = anisotropic_scale(y, eigenvalues, settings.power, settings.length)
    return ProcessProfile.conditioned(
        y, scale, rows.f, noise, grad, noise[: len(grad)] / (settings.gradient_weight or 1)
    )
