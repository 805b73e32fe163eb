"""A polynomial ridge with given settings: its starts, and its convergence on a sample, the pilot and all rows."""

from dataclasses import replace

import numpy as np

from distridge.models.learner import Convergence
from distridge.models.ridge.objective import Objective
from distridge.models.ridge.settings import Settings
from distridge.models.ridge.solvers import Solution, Stopping, alternating, mean_error, variable_projection
from distridge.models.ridge.streamed import streamed
from distridge.models.ridge.whitening import Whitening
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import orthonormal
from distridge.reductions.rows import Rows
from distridge.subspace.eigenpairs import active_eigenpairs, value_eigenpairs
from distridge.training.data import TrainingData
from distridge.training.sampling import subsample

# In memory, the last Newton step is taken too, which leaves about the square of its tolerance.
NEWTON_TOLERANCE = 1e-5
TOLERANCE = 1e-9
PASS_TOLERANCE = 1e-6
TRIAL = Stopping(tolerance=3e-4, iterations=25, rough=True)
RANDOM_STARTS, PILOT_ITERATIONS = 2, 12
# The first few eigenvectors of C are near enough to the optimum for Newton's method. Later ones seldom are.
NEAR_DIRECTIONS = 2
# The rows that give the curvature, for each angle: on the pilot, and on all rows. With many angles, a larger sample
# costs more than the pass that it saves.
PILOT_ROWS_PER_ANGLE, MIN_ROWS_PER_ANGLE, MAX_ROWS_PER_ANGLE, CHEAP_ROWS = 50, 100, 400, 120_000
# BLAS is slow along rows of up to this many inputs, so those are laid out by column.
MAX_SHORT_ROW = 48
# Unless the directions are refined, a term is penalised by (λ₁/λ)^this for each degree along a direction.
STIFFNESS_POWER = 0.3


def stiffness(eigenvalues: Array) -> Array:
    return np.maximum(eigenvalues / max(eigenvalues[0], 1e-300), 1e-8) ** -STIFFNESS_POWER


def objective_on(data: TrainingData, rows: Rows, settings: Settings) -> Objective:
    weights = settings.gradient_weight, settings.smoothing
    return Objective(rows.reduce, rows, data.input_deviation, settings.degree, *weights, data.constant_axes)


def pilot_objective(data: TrainingData, settings: Settings) -> Objective:
    objective = objective_on(data, data.pilot, settings)
    if settings.refined:
        return objective
    return replace(objective, stiffness=stiffness(active_eigenpairs(data).values[: settings.dim]))


def best_of(objective: Objective, starts: list[Array], stopping: Stopping = TRIAL) -> tuple[int, Solution]:
    """Which start leads lowest after a rough fit, and that fit. Ties go to the earlier start."""
    best: tuple[int, Solution] | None = None
    for index, start in enumerate(starts):
        rival = best[1].iterate.objective if best else np.inf
        known = best[1].iterate.directions if best and best[1].status is Convergence.CONVERGED else None
        against = replace(stopping, rival=rival, known=known)
        trial = variable_projection(objective, objective.solve_coefficients(start), against)
        if trial.iterate.objective < (1 - stopping.tolerance) * rival or best is None:
            best = index, trial
        if mean_error(best[1].iterate) < 1e-20:
            break
    assert best is not None
    return best


def fit_ridge(data: TrainingData, settings: Settings, start: str | Array, method: str, iterations: int) -> Solution:
    """The optimum over all rows."""
    on_pilot = pilot_objective(data, settings)
    on_all = replace(on_pilot, reduce=data.reduce)
    if not settings.refined or settings.dim == data.varying_inputs:
        iterate = on_all.solve_coefficients(active_eigenpairs(data).vectors[:, : settings.dim])
        return Solution(iterate, [mean_error(iterate)], Convergence.CONVERGED)

    begins_roughly = (isinstance(start, str) and start == "auto") or not data.is_in_memory
    sample = data.pilot
    if begins_roughly:
        sample = subsample(sample, max(2500, 12 * settings.unknowns(data.inputs)), data.seed)
    starts = _starts(data, sample, settings.dim, start)
    if method != "alternating" and not data.is_in_memory:
        return _fit_streamed(data, settings, on_all, sample, starts, iterations)
    if data.is_in_memory and data.inputs <= MAX_SHORT_ROW:
        on_all = on_pilot = on_pilot.on(replace(data.pilot, x=np.asfortranarray(data.pilot.x)))
    directions, rough = starts[0], None
    if begins_roughly:
        index, rough = best_of(on_pilot if sample is data.pilot else on_pilot.on(sample), starts, _trial(iterations))
        # The alternating method is asked for in order to see it work, so it goes the whole way itself.
        directions = starts[index] if method == "alternating" and data.is_in_memory else rough.iterate.directions

    if method == "alternating":
        return alternating(on_all, on_all.solve_coefficients(directions), Stopping(TOLERANCE, iterations))
    stopping = Stopping(TOLERANCE if settings.gradient_weight else NEWTON_TOLERANCE, iterations)
    if rough is None or sample is not data.pilot:
        near = rough is not None or _starts_near(data, settings, start)
        return variable_projection(on_all, on_all.solve_coefficients(directions), stopping, near=near)
    stopping = replace(stopping, iterations=iterations + 1 - len(rough.errors))
    rest = variable_projection(on_all, rough.iterate, stopping, near=True)
    return replace(rest, errors=rough.errors + rest.errors[1:])


def _starts_near(data: TrainingData, settings: Settings, start: str | Array) -> bool:
    return isinstance(start, str) and start == "active" and bool(data.gradients) and settings.dim <= NEAR_DIRECTIONS


def _trial(iterations: int) -> Stopping:
    return replace(TRIAL, iterations=min(iterations, TRIAL.iterations))


def _fit_streamed(
    data: TrainingData, settings: Settings, objective: Objective, sample: Rows, starts: list[Array], iterations: int
) -> Solution:
    """On the sample, then on the pilot, then on all rows."""
    on_all, whitening = objective, Whitening.of(objective, sample, settings.dim)
    if whitening:
        on_all, sample = whitening.of_objective(objective), whitening.of_rows(sample)
        starts = list(map(whitening.of_directions, starts))
    rough = best_of(on_all.on(sample), starts, _trial(iterations))[1].iterate
    pilot, angles = on_all.sample, max(settings.dim * (data.inputs - settings.dim), 100)
    # The pilot's optimum is off by sampling error, so there is no use in finding it more closely than that.
    stopping = Stopping(3 * settings.unknowns(data.inputs) / len(pilot), PILOT_ITERATIONS)
    near = streamed(on_all.on(pilot), rough, len(pilot), pilot.weights.sum(), stopping, PILOT_ROWS_PER_ANGLE * angles)
    stopping = Stopping(PASS_TOLERANCE, iterations)
    sampled = min(MAX_ROWS_PER_ANGLE * angles, max(MIN_ROWS_PER_ANGLE * angles, CHEAP_ROWS))
    solution = streamed(on_all, near.iterate, data.count, data.weight, stopping, sampled)
    if whitening is None:
        return solution
    if whitening.is_refuted(solution.iterate):
        rest = streamed(replace(on_all, constant_axes=None), solution.iterate, data.count, data.weight, stopping, None)
        solution = replace(rest, errors=solution.errors + rest.errors[1:])
    guess = objective.on(data.pilot).solve_coefficients(whitening.undone(solution.iterate.directions))
    iterate = objective.solve_coefficients(guess.directions, guess.basis, guess.coefficients)
    return Solution(iterate, [*solution.errors[:-1], mean_error(iterate)], solution.status)


def _starts(data: TrainingData, sample: Rows, dim: int, start: str | Array) -> list[Array]:
    if not isinstance(start, str):
        return [start]
    (values, vectors), varying = active_eigenpairs(data), data.deviation > 0
    if start == "active":
        return [vectors[:, :dim]]
    if start == "identity":
        return [np.eye(data.inputs)[:, np.argsort(~varying, kind="stable")[:dim]]]
    generator = np.random.default_rng(data.seed)
    randoms = [
        orthonormal(generator.standard_normal((data.inputs, dim)) * varying[:, None]) for _ in range(RANDOM_STARTS)
    ]
    if start == "random":
        return randoms[:1]
    starts = [vectors[:, :dim]]
    if data.gradients:
        starts.append(value_eigenpairs(data, None if sample is data.sample else sample).vectors[:, :dim])
    # The weakest direction is the likeliest to be wrong.
    involved = int(np.count_nonzero(values > 1e-12 * values[0]))
    starts += [vectors[:, [*range(dim - 1), other]] for other in range(dim, min(dim + 2, involved))]
    return starts + randoms
