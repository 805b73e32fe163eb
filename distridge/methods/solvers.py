"""Minimising the objective over the directions: variable projection, and the alternating method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from distridge.methods.objective import LocalModel, Objective, Point, rounding_level, with_free_coefficients
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import follow_geodesic
from distridge.numerics.symmetric import cholesky, solve_factored

DAMPINGS = (1e-9, 1e-5, 1e-3, 1e-2, 0.05, 0.2, 0.6, 2, 10, 100, 1e3, 1e4, 1e6)
LONGEST_STEP = 1.0
# After a step of more radians than this, the basis is fitted to the projected data again.
RESCALING_STEP = 0.2
# Gauss–Newton is the safer step while each gains more than this share of the objective.
LARGE_PROGRESS = 0.2
# Borrowed curvature is kept while each step leaves at most this share of the last one's gain.
GOOD_CONTRACTION = 0.5
INNER_ITERATIONS = 20


class Status(StrEnum):
    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration limit"
    STALLED = "stalled"

    @property
    def advice(self) -> str:
        return {
            Status.CONVERGED: "",
            Status.ITERATION_LIMIT: "The fit did not converge within max_iterations. Raise it, or lower dim.",
            Status.STALLED: "The fit did not converge: no step lowered the residual. Lower the degree or dim.",
        }[self]


@dataclass(frozen=True)
class Stopping:
    """Stop once a step promises less than the share `tolerance` of the objective."""

    tolerance: float
    iterations: int

    def is_small(self, gain: float, point: Point) -> bool:
        return gain <= self.tolerance * point.objective + rounding_level(point.objective, point.blocks.weight)


@dataclass(frozen=True, eq=False)
class Solution:
    """`errors` holds the mean of r² at the start and after each iteration."""

    point: Point
    errors: list[float]
    status: Status
    model: LocalModel | None = None


Solver = Callable[[Objective, Point, Stopping], Solution]


def mean_error(point: Point) -> float:
    return point.value_error / point.blocks.weight


def damped_steps(model: LocalModel, least: int = 0) -> Iterator[tuple[int, Array, float]]:
    """Ever shorter steps (m − n, n), each with its level of damping and the gain that it promises."""
    for level in range(least, len(DAMPINGS)):
        factor = cholesky(model.hessian + DAMPINGS[level] * model.metric)
        if factor is not None:
            step = solve_factored(factor, model.slope)
            if step @ step <= LONGEST_STEP**2:
                yield level, step.reshape(-1, model.normal.shape[1]).T, float(step @ model.slope)


def variable_projection(objective: Objective, point: Point, stopping: Stopping, *, near: bool = False) -> Solution:
    """Damped Newton steps on the objective with the coefficients eliminated. `near` skips Gauss–Newton's."""
    errors, newton, least = [mean_error(point)], near, 0
    model = None
    for _ in range(stopping.iterations):
        newton &= objective.degree > 1  # Gauss–Newton solves the linear case as it is.
        frozen = objective.frozen_model(point.directions, point.basis, point.coefficients, newton=newton)
        model = with_free_coefficients(frozen, point)
        trial = level = None
        for attempt, (level, step, gain) in enumerate(damped_steps(model, least)):  # noqa: B007
            last = attempt == 0 and stopping.is_small(gain, point)
            trial, normal = _stepped(objective, point, model, step)
            if last or trial.objective < point.objective:
                break
        if trial is None or level is None or not (last or trial.objective < point.objective):
            return Solution(point, errors, Status.STALLED, model)
        progress = point.objective - trial.objective
        newton = progress < LARGE_PROGRESS * point.objective
        if progress > 0:
            point, model = trial, replace(model, normal=normal)
            errors.append(mean_error(point))
        # A small gain says little while the step is held back on purpose.
        if last and (least <= 2 or progress <= 0):
            return Solution(point, errors, Status.CONVERGED, model)
        least = max(0, level - (4 if progress > 0.75 * gain else 1 if progress > 0.25 * gain else -1))
        least = min(least, len(DAMPINGS) - 4)
    return Solution(point, errors, Status.ITERATION_LIMIT, model)


def with_borrowed_curvature(objective: Objective, pilot: Point, model: LocalModel, stopping: Stopping) -> Solution:
    """Variable projection at one light pass an iteration: the slope from every row, the curvature from a pilot's
    `model` with BFGS updates. Where that makes poor progress, the curvature is summed over every row too.
    """
    point = objective.settle(pilot.directions, pilot.basis, pilot.coefficients, slope=True)
    growth = point.blocks.weight / pilot.blocks.weight
    model = replace(model, hessian=model.hessian * growth, cross=model.cross * growth, metric=model.metric * growth)
    model = replace(model, slope=_projected_slope(point, model))
    errors, last_gain = [mean_error(point)], np.inf
    while len(errors) <= stopping.iterations:
        _, step, gain = next(damped_steps(model), (0, None, np.inf))
        if stopping.is_small(gain, point):
            return Solution(point, errors, Status.CONVERGED)
        if step is None or gain > GOOD_CONTRACTION * last_gain:
            break
        trial, normal = _stepped(objective, point, model, step, slope=True)
        # A running campaign adds rows between passes, and then the two objectives do not compare.
        if trial.objective >= point.objective and trial.blocks.rows == point.blocks.rows:
            break
        slope = _projected_slope(trial, replace(model, normal=normal))
        hessian = _bfgs(model.hessian, step.T.ravel(), model.slope - slope)
        point, model, last_gain = trial, replace(model, normal=normal, slope=slope, hessian=hessian), gain
        errors.append(mean_error(point))
    rest = variable_projection(objective, point, replace(stopping, iterations=stopping.iterations + 1 - len(errors)))
    return replace(rest, errors=errors + rest.errors[1:])


def alternating(objective: Objective, point: Point, stopping: Stopping) -> Solution:
    """In turn: the directions by Gauss–Newton with the coefficients and basis frozen, then the coefficients."""
    errors = [mean_error(point)]
    for _ in range(stopping.iterations):
        directions, basis, coefficients, value = point.directions, point.basis, point.coefficients, point.objective
        model = objective.frozen_model(directions, basis, coefficients)
        # Alternation's own gain can be small far from the optimum, so ask what a joint step would gain.
        if stopping.is_small(next(damped_steps(with_free_coefficients(model, point)), (0, 0, np.inf))[2], point):
            return Solution(point, errors, Status.CONVERGED)
        for _ in range(INNER_ITERATIONS):
            for _, step, _ in damped_steps(model):
                moved, _ = follow_geodesic(directions, model.normal, step)
                trial = objective.value(objective.sums(moved, basis, coefficients, gram=False), basis, coefficients)
                if trial < value:
                    break
            else:
                break
            gain, directions, value = value - trial, moved, trial
            if stopping.is_small(gain, point) or gain < 1e-4 * (point.objective - value):
                break
            model = objective.frozen_model(directions, basis, coefficients)
        if directions is point.directions:
            return Solution(point, errors, Status.STALLED)
        far = np.linalg.norm(directions - point.directions) > RESCALING_STEP
        point = objective.settle(directions) if far else objective.settle(directions, basis, coefficients)
        errors.append(mean_error(point))
    return Solution(point, errors, Status.ITERATION_LIMIT)


SOLVERS: dict[str, Solver] = {"varpro": variable_projection, "alternating": alternating}


def _stepped(
    objective: Objective, point: Point, model: LocalModel, step: Array, *, slope: bool = False
) -> tuple[Point, Array]:
    directions, normal = follow_geodesic(point.directions, model.normal, step)
    flat = step.T.ravel()
    if flat @ flat > RESCALING_STEP**2 and not slope:
        return objective.settle(directions), normal
    return objective.settle(directions, point.basis, point.coefficients - model.response @ flat, slope=slope), normal


def _projected_slope(point: Point, model: LocalModel) -> Array:
    """The slope was summed at the guessed coefficients; the mixed block carries it to the solved ones."""
    return (point.blocks.slope @ model.normal).ravel() - point.correction @ model.cross


def _bfgs(hessian: Array, step: Array, change: Array) -> Array:
    if change @ step <= 0:
        return hessian
    expected = hessian @ step
    return hessian + np.outer(change, change / (change @ step)) - np.outer(expected, expected / (expected @ step))
