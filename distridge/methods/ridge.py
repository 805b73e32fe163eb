"""A polynomial ridge with given settings: its starts, and its convergence on a sample, the pilot and all rows."""

from dataclasses import dataclass, replace

import numpy as np

from distridge.methods.frames import Frame, value_frame
from distridge.methods.objective import Objective
from distridge.methods.sampling import subsample
from distridge.methods.solvers import (
    Solution,
    Status,
    Stopping,
    alternating,
    mean_error,
    variable_projection,
    with_sampled_curvature,
)
from distridge.methods.study import Study
from distridge.numerics.arrays import Array
from distridge.numerics.basis import term_count
from distridge.numerics.grassmann import orthonormal
from distridge.reductions.rows import Rows

# In memory, the last Newton step is taken too, which leaves about the square of its tolerance.
NEWTON_TOLERANCE = 1e-5
TOLERANCE = 1e-9
PASS_TOLERANCE = 1e-6
TRIAL = Stopping(tolerance=3e-4, iterations=25, rough=True)
RANDOM_STARTS = 2
# Unless the directions are refined, a term is penalised by (λ₁/λ)^this for each degree along a direction.
STIFFNESS_POWER = 0.3


@dataclass(frozen=True)
class Settings:
    dim: int
    degree: int
    gradient_weight: float
    smoothing: float
    refine: bool

    def unknowns(self, inputs: int) -> int:
        """The coefficients, and the angles of the directions if those are fitted too."""
        angles = (self.dim if self.degree > 1 else 1) * (inputs - self.dim)
        return term_count(self.dim, self.degree) + self.refine * angles


def stiffness(eigenvalues: Array) -> Array:
    return np.maximum(eigenvalues / max(eigenvalues[0], 1e-300), 1e-8) ** -STIFFNESS_POWER


def objective_on(study: Study, rows: Rows, settings: Settings) -> Objective:
    weights = settings.gradient_weight, settings.smoothing
    return Objective(rows.reduce, rows, study.input_deviation, settings.degree, *weights, study.constant_axes)


def pilot_objective(study: Study, settings: Settings, frame: Frame) -> Objective:
    objective = objective_on(study, study.pilot, settings)
    return objective if settings.refine else replace(objective, stiffness=stiffness(frame[0][: settings.dim]))


def best_of(objective: Objective, starts: list[Array], stopping: Stopping = TRIAL) -> tuple[int, Solution]:
    """Which start leads lowest after a rough fit, and that fit. Ties go to the earlier start."""
    best: tuple[int, Solution] | None = None
    for index, start in enumerate(starts):
        rival = best[1].point.objective if best else np.inf
        trial = variable_projection(objective, objective.settle(start), replace(stopping, rival=rival))
        if trial.point.objective < (1 - stopping.tolerance) * rival or best is None:
            best = index, trial
        if mean_error(best[1].point) < 1e-20:
            break
    assert best is not None
    return best


def fit_ridge(
    study: Study, settings: Settings, frame: Frame, start: str | Array, method: str, iterations: int
) -> Solution:
    """The optimum over all rows."""
    on_pilot = pilot_objective(study, settings, frame)
    on_all = replace(on_pilot, reduce=study.reduce)
    if not settings.refine or settings.dim == study.varying_inputs:
        point = on_all.settle(frame[1][:, : settings.dim])
        return Solution(point, [mean_error(point)], Status.CONVERGED)

    begins_roughly = (isinstance(start, str) and start == "auto") or not study.is_in_memory
    sample = study.pilot
    if begins_roughly:
        sample = subsample(sample, max(2500, 12 * settings.unknowns(study.inputs)), study.request.seed)
    starts = _starts(study, sample, settings.dim, frame, start)
    directions, rough = starts[0], None
    if begins_roughly:
        index, rough = best_of(
            on_pilot.on(sample), starts, replace(TRIAL, iterations=min(iterations, TRIAL.iterations))
        )
        # The alternating method is asked for in order to see it work, so it goes the whole way itself.
        directions = starts[index] if method == "alternating" and study.is_in_memory else rough.point.directions

    if method == "alternating":
        return alternating(on_all, on_all.settle(directions), Stopping(TOLERANCE, iterations))
    if not study.is_in_memory:
        # The pilot's optimum is off by sampling error, so there is no use in finding it more closely than that.
        sampling_error = settings.unknowns(study.inputs) / len(study.pilot)
        stopping = replace(TRIAL, tolerance=max(TRIAL.tolerance, 30 * sampling_error))
        near = variable_projection(on_pilot, on_pilot.settle(directions), stopping, near=True).point
        return with_sampled_curvature(on_all, near, study.findings.f.weight, Stopping(PASS_TOLERANCE, iterations))
    stopping = Stopping(TOLERANCE if settings.gradient_weight else NEWTON_TOLERANCE, iterations)
    if rough is None or sample is not study.pilot:
        return variable_projection(on_all, on_all.settle(directions), stopping, near=rough is not None)
    stopping = replace(stopping, iterations=iterations + 1 - len(rough.errors))
    rest = variable_projection(on_all, rough.point, stopping, near=True)
    return replace(rest, errors=rough.errors + rest.errors[1:])


def _starts(study: Study, sample: Rows, dim: int, frame: Frame, start: str | Array) -> list[Array]:
    if not isinstance(start, str):
        return [start]
    vectors, varying = frame[1], study.deviation > 0
    if start == "active":
        return [vectors[:, :dim]]
    if start == "identity":
        return [np.eye(study.inputs)[:, np.argsort(~varying, kind="stable")[:dim]]]
    generator = np.random.default_rng(study.request.seed)
    randoms = [
        orthonormal(generator.standard_normal((study.inputs, dim)) * varying[:, None]) for _ in range(RANDOM_STARTS)
    ]
    if start == "random":
        return randoms[:1]
    starts = [vectors[:, :dim]]
    if study.gradients:
        starts.append(value_frame(study, sample)[1][:, :dim])
    # The weakest direction is the likeliest to be wrong.
    involved = int(np.count_nonzero(frame[0] > 1e-12 * frame[0][0]))
    starts += [vectors[:, [*range(dim - 1), other]] for other in range(dim, min(dim + 2, involved))]
    return starts + randoms
