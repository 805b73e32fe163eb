"""Minimising the objective over the directions: variable projection, and the alternating method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from distridge.methods.from_values import gradient_moments
from distridge.methods.objective import MOST_DRIFT, LocalModel, Objective, Point, rounding_level, with_free_coefficients
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import follow_geodesic
from distridge.numerics.symmetric import cholesky, is_well_conditioned, solve_factored
from distridge.reductions.normal_equations import LEVEL_STEEPNESS, Curvature

DAMPINGS = (1e-13, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1e4, 1e6)
LONGEST_STEP = 1.0
# After a step of more radians than this, the basis is fitted to the projected data again.
RESCALING_STEP = 0.2
# Gauss–Newton is the safer step while each promises more than this share of the objective.
LARGE_GAIN = 0.2
SMALL_GAIN = 1e-3
# Sampled curvature is kept while each step promises at most this share of the last one's gain.
GOOD_CONTRACTION = 0.05
CURVATURE_ROWS_PER_ANGLE = 100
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
    """Stop once a step promises less than the share `tolerance` of the objective, or there is no hope of `rival`.

    A `rough` fit takes any step's word for that.
    """

    tolerance: float
    iterations: int
    rough: bool = False
    rival: float = np.inf

    def is_hopeless(self, gain: float, point: Point) -> bool:
        return gain < LARGE_GAIN * point.objective and point.objective - 10 * gain > 1.05 * self.rival

    def is_small(self, gain: float, point: Point) -> bool:
        return gain <= self.tolerance * point.objective + rounding_level(point.objective, point.blocks.weight)


@dataclass(frozen=True, eq=False)
class Solution:
    """`errors` holds the mean of r² at the start and after each iteration."""

    point: Point
    errors: list[float]
    status: Status


def mean_error(point: Point) -> float:
    return point.value_error / point.blocks.weight


class Step(NamedTuple):
    """A tangent step (m − n, n), its length in radians, the gain that it promises, and whether it was held back.

    `is_robust` says that curvature in single precision would give much the same step.
    """

    tangent: Array
    length: float
    gain: float
    is_damped: bool
    is_robust: bool


def damped_steps(model: LocalModel, longest: float = LONGEST_STEP) -> Iterator[Step]:
    """Ever shorter steps, none longer than `longest`."""
    for damping in DAMPINGS:
        damped = model.hessian.copy()
        damped.flat[:: len(damped) + 1] += damping * model.scale
        if (factor := cholesky(damped)) is not None:
            step = solve_factored(factor, model.slope)
            if (length := float(np.sqrt(step @ step))) <= longest:
                tangent = step.reshape(-1, model.normal.shape[1]).T
                robust = is_well_conditioned(factor, model.hessian.diagonal())
                yield Step(tangent, length, float(step @ model.slope), damping > DAMPINGS[1], robust)
                longest = length / 2


def variable_projection(objective: Objective, point: Point, stopping: Stopping, *, near: bool = False) -> Solution:
    """Damped Newton steps on the objective with the coefficients eliminated. `near` skips Gauss–Newton's."""
    curved = objective.degree > 1  # Gauss–Newton solves the linear case as it is.
    errors, longest, was_small = [mean_error(point)], LONGEST_STEP, False
    curvature = Curvature(objective.normal_to(point.directions), near and curved, point.is_well_conditioned)
    model, kept = objective.model_at(point, curvature), False
    for iteration in range(stopping.iterations):
        was_single = curvature.single
        for step in damped_steps(model, longest):
            if iteration > 1 and stopping.is_hopeless(step.gain, point):
                return Solution(point, errors, Status.ITERATION_LIMIT)
            exact = (model.newton or not curved) and not step.is_damped and (step.is_robust or not was_single)
            # Only a full Newton step promises all that is left to gain. Any other needs a second opinion.
            small = stopping.is_small(step.gain, point)
            last = small and (exact or was_small or stopping.rough)
            directions, normal = follow_geodesic(point.directions, model.normal, step.tangent)
            short = step.length < RESCALING_STEP
            # Where Newton's matrix needs damping, Gauss–Newton's sees further.
            newton = curved and short and step.gain < LARGE_GAIN * point.objective and (exact or not model.newton)
            curvature = Curvature(normal, newton, step.is_robust and point.is_well_conditioned)
            # Close to the optimum, Newton's matrix serves for one more step.
            keep = exact and not kept and step.length < MOST_DRIFT and step.gain < SMALL_GAIN * point.objective
            # One pass both judges a short step and prepares the next.
            prepared = short and not last and iteration + 1 < stopping.iterations
            wanted = {"slope": True, "curvature": None if keep else curvature} if prepared else {}
            trial = (
                _followed(objective, point, model, step, directions, **wanted)
                if short
                else objective.settle(directions)
            )
            if (progress := point.objective - trial.objective) > 0:
                break
            if small or step.gain <= rounding_level(point.objective, point.blocks.weight):
                return Solution(point, errors, Status.CONVERGED)
        else:
            return Solution(point, errors, Status.STALLED)
        point, prepared, was_small = trial, prepared and trial.was_guessed_well, small
        errors.append(mean_error(point))
        if last or point.objective <= rounding_level(point.objective, point.blocks.weight):
            return Solution(point, errors, Status.CONVERGED)
        longest = LONGEST_STEP if progress > step.gain / 2 else min(LONGEST_STEP, 2 * step.length)
        if kept := prepared and keep:
            model = model.at(point, normal)
        elif iteration + 1 < stopping.iterations:
            model = objective.model_from(point, curvature) if prepared else objective.model_at(point, curvature)
    return Solution(point, errors, Status.ITERATION_LIMIT)


def with_sampled_curvature(objective: Objective, pilot: Point, weight: float, stopping: Stopping) -> Solution:
    """Variable projection at one light pass an iteration: the slope from every row, of this total `weight`, and the
    curvature from a sample. The sample grows while progress is poor, and in the end takes every row.
    """
    angles = pilot.directions.shape[1] * (len(pilot.directions) - pilot.directions.shape[1])
    steepness = gradient_moments(pilot.basis, pilot.coefficients, pilot.blocks.gram)[0].trace() + LEVEL_STEEPNESS
    rate = CURVATURE_ROWS_PER_ANGLE * max(angles, 100) / (weight * steepness)
    curvature = Curvature(objective.normal_to(pilot.directions), objective.degree > 1, pilot.is_well_conditioned, rate)
    point = objective.settle(pilot.directions, pilot.basis, pilot.coefficients, slope=True, curvature=curvature)
    model, errors, last_gain = objective.model_from(point, curvature), [mean_error(point)], np.inf
    while len(errors) <= stopping.iterations:
        if (step := next(damped_steps(model, RESCALING_STEP), None)) is None:
            break
        indefinite, gain = step.is_damped and model.newton, step.gain
        too_rough = curvature.single and not step.is_robust
        if stopping.is_small(gain, point) and not (indefinite or too_rough):
            return Solution(point, errors, Status.CONVERGED)
        directions, normal = follow_geodesic(point.directions, model.normal, step.tangent)
        # Not if the next step is likely to be the last anyway.
        resample = gain > GOOD_CONTRACTION * last_gain and not stopping.is_small(gain * gain / last_gain, point)
        rate *= 4 if resample else 1
        curvature = Curvature(normal, model.newton and not indefinite, curvature.single and not too_rough, rate)
        resample |= indefinite or too_rough
        trial = _followed(
            objective, point, model, step, directions, slope=True, curvature=curvature if resample else None
        )
        if trial.objective >= point.objective:
            break
        point, last_gain = trial, np.inf if resample else gain
        model = objective.model_from(point, curvature) if resample else model.at(point, normal)
        errors.append(mean_error(point))
    rest = variable_projection(objective, point, replace(stopping, iterations=stopping.iterations + 1 - len(errors)))
    return replace(rest, errors=errors + rest.errors[1:])


def alternating(objective: Objective, point: Point, stopping: Stopping) -> Solution:
    """In turn: the directions by Gauss–Newton with the coefficients and basis frozen, then the coefficients."""
    errors = [mean_error(point)]
    for _ in range(stopping.iterations):
        directions, basis, coefficients, value = point.directions, point.basis, point.coefficients, point.objective
        model = objective.frozen_model(directions, basis, coefficients, Curvature(objective.normal_to(directions)))
        # Alternation's own gain can be small far from the optimum, so ask what a joint step would gain.
        joint = next(damped_steps(with_free_coefficients(model, point)), None)
        if joint and stopping.is_small(joint.gain, point):
            return Solution(point, errors, Status.CONVERGED)
        for _ in range(INNER_ITERATIONS):
            for step in damped_steps(model):
                moved, _ = follow_geodesic(directions, model.normal, step.tangent)
                trial = objective.value(objective.sums(moved, basis, coefficients, gram=False), basis, coefficients)
                if trial < value:
                    break
            else:
                break
            gain, directions, value = value - trial, moved, trial
            if stopping.is_small(gain, point) or gain < 1e-4 * (point.objective - value):
                break
            model = objective.frozen_model(directions, basis, coefficients, Curvature(objective.normal_to(directions)))
        if directions is point.directions:
            return Solution(point, errors, Status.STALLED)
        far = np.linalg.norm(directions - point.directions) > RESCALING_STEP
        point = objective.settle(directions) if far else objective.settle(directions, basis, coefficients)
        errors.append(mean_error(point))
    return Solution(point, errors, Status.ITERATION_LIMIT)


def _followed(
    objective: Objective, point: Point, model: LocalModel, step: Step, directions: Array, **wanted: Any
) -> Point:
    """The point at the end of a short step, with the coefficients that the model predicts as the guess."""
    guess = point.coefficients - model.response @ step.tangent.T.ravel()
    return objective.settle_near(point, step.length, directions, guess, **wanted)
