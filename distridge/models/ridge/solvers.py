"""Minimising the objective over the directions: variable projection, and the alternating method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distridge.models.learner import Convergence
from distridge.models.ridge.objective import (
    MAX_DRIFT,
    Iterate,
    LocalModel,
    Objective,
    rounding_level,
    with_free_coefficients,
)
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import follow_geodesic
from distridge.numerics.symmetric import cholesky, is_well_conditioned, solve_factored
from distridge.reductions.normal_equations import Curvature

DAMPINGS = (1e-13, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1e4, 1e6)
LONGEST_STEP = 1.0
# After a step of more radians than this, the basis is fitted to the projected data again.
RESCALING_STEP = 0.2
# Gauss–Newton is the safer step while each promises more than this share of the objective.
LARGE_GAIN = 0.2
SMALL_GAIN = 1e-3
# A last step within so many radians, that promises at most this share, ends where the local model says.
FORESEEN_STEP, FORESEEN_GAIN = 1e-4, 1e-8
INNER_ITERATIONS = 20
# Within this many radians of an optimum, a fit that is no better ends there too.
SAME_BASIN = 0.1


@dataclass(frozen=True)
class Stopping:
    """Stop once a step promises less than the share `tolerance` of the objective, or there is no hope of `rival`.

    A `rough` fit takes any step's word for that. It also stops on its way into the optimum at the directions `known`.
    """

    tolerance: float
    iterations: int
    rough: bool = False
    rival: float = np.inf
    known: Array | None = None

    def is_known(self, iterate: Iterate) -> bool:
        if self.known is None or iterate.objective < self.rival:
            return False
        return iterate.basis.dim - ((self.known.T @ iterate.directions) ** 2).sum() < SAME_BASIN**2

    def is_hopeless(self, gain: float, iterate: Iterate) -> bool:
        return gain < LARGE_GAIN * iterate.objective and iterate.objective - 10 * gain > 1.05 * self.rival

    def is_small(self, gain: float, iterate: Iterate) -> bool:
        return gain <= self.tolerance * iterate.objective + rounding_level(iterate.objective, iterate.blocks.weight)


@dataclass(frozen=True, eq=False)
class Solution:
    """`errors` holds the mean of r² at the start and after each iteration."""

    iterate: Iterate
    errors: list[float]
    status: Convergence


def mean_error(iterate: Iterate) -> float:
    return iterate.value_error / iterate.blocks.weight


class Step(NamedTuple):
    """A tangent step (m − n, n), its length in radians, the gain that it promises, and whether it was held back.

    `is_robust` says that curvature in single precision would give much the same step.
    """

    tangent: Array
    length: float
    gain: float
    is_damped: bool
    is_robust: bool


def damped_step(model: LocalModel, damping: float, longest: float) -> Step | None:
    """None if the damping is too little for a minimum, or for a step no longer than `longest`."""
    damped = model.hessian.copy()
    damped.flat[:: len(damped) + 1] += damping * model.scale
    if (factor := cholesky(damped)) is None:
        return None
    step = solve_factored(factor, model.gradient)
    if not (length := float(step @ step) ** 0.5) <= longest:
        return None
    tangent, robust = step.reshape(-1, model.normal.shape[1]).T, is_well_conditioned(factor, model.hessian.diagonal())
    return Step(tangent, length, float(step @ model.gradient), damping > DAMPINGS[1], robust)


def damped_steps(model: LocalModel, longest: float = LONGEST_STEP) -> Iterator[Step]:
    """Ever shorter steps, none longer than `longest`."""
    for damping in DAMPINGS:
        if (step := damped_step(model, damping, longest)) is not None:
            yield step
            longest = step.length / 2


def variable_projection(objective: Objective, iterate: Iterate, stopping: Stopping, *, near: bool = False) -> Solution:
    """Damped Newton steps on the objective with the coefficients eliminated. `near` skips Gauss–Newton's."""
    curved = objective.degree > 1  # Gauss–Newton solves the linear case as it is.
    errors, longest, was_small = [mean_error(iterate)], LONGEST_STEP, False
    curvature = Curvature(objective.normal_to(iterate.directions), near and curved, iterate.is_well_conditioned)
    model, kept = objective.model_at(iterate, curvature), False
    for iteration in range(stopping.iterations):
        was_single = curvature.single
        for step in damped_steps(model, longest):
            if iteration > 1 and stopping.is_hopeless(step.gain, iterate):
                return Solution(iterate, errors, Convergence.ITERATION_LIMIT)
            exact = (model.newton or not curved) and not step.is_damped and (step.is_robust or not was_single)
            # Only a full Newton step promises all that is left to gain. Any other needs a second opinion.
            small = stopping.is_small(step.gain, iterate)
            last = small and (exact or was_small or stopping.rough)
            directions, normal = follow_geodesic(iterate.directions, model.normal, step.tangent)
            if last and exact and (end := _foreseen(objective, iterate, model, step, directions)):
                return Solution(end, [*errors, mean_error(end)], Convergence.CONVERGED)
            short = step.length < RESCALING_STEP
            # Where Newton's matrix needs damping, Gauss–Newton's sees further.
            newton = curved and short and step.gain < LARGE_GAIN * iterate.objective and (exact or not model.newton)
            curvature = Curvature(normal, newton, step.is_robust and iterate.is_well_conditioned)
            # Close to the optimum, Newton's matrix serves for one more step.
            keep = exact and not kept and step.length < MAX_DRIFT and step.gain < SMALL_GAIN * iterate.objective
            # One pass both judges a short step and prepares the next.
            prepared = short and not last and iteration + 1 < stopping.iterations
            wanted = {"gradient": True, "curvature": None if keep else curvature} if prepared else {}
            trial = (
                followed(objective, iterate, model, step, directions, **wanted)
                if short
                else objective.solve_coefficients(directions)
            )
            if (progress := iterate.objective - trial.objective) > 0:
                break
            if small or step.gain <= rounding_level(iterate.objective, iterate.blocks.weight):
                return Solution(iterate, errors, Convergence.CONVERGED)
        else:
            return Solution(iterate, errors, Convergence.STALLED)
        iterate, prepared, was_small = trial, prepared and trial.was_guessed_well, small
        errors.append(mean_error(iterate))
        if last or iterate.objective <= rounding_level(iterate.objective, iterate.blocks.weight):
            return Solution(iterate, errors, Convergence.CONVERGED)
        if stopping.is_known(iterate):
            return Solution(iterate, errors, Convergence.ITERATION_LIMIT)
        longest = LONGEST_STEP if progress > step.gain / 2 else min(LONGEST_STEP, 2 * step.length)
        if kept := prepared and keep:
            model = model.at(iterate, normal)
        elif iteration + 1 < stopping.iterations:
            model = objective.model_from(iterate, curvature) if prepared else objective.model_at(iterate, curvature)
    return Solution(iterate, errors, Convergence.ITERATION_LIMIT)


def alternating(objective: Objective, iterate: Iterate, stopping: Stopping) -> Solution:
    """In turn: the directions by Gauss–Newton with the coefficients and basis frozen, then the coefficients."""
    errors = [mean_error(iterate)]
    for _ in range(stopping.iterations):
        directions, basis, coefficients, value = (
            iterate.directions,
            iterate.basis,
            iterate.coefficients,
            iterate.objective,
        )
        model = objective.frozen_model(directions, basis, coefficients, Curvature(objective.normal_to(directions)))
        # Alternation's own gain can be small far from the optimum, so ask what a joint step would gain.
        joint = next(damped_steps(with_free_coefficients(model, iterate)), None)
        if joint and stopping.is_small(joint.gain, iterate):
            return Solution(iterate, errors, Convergence.CONVERGED)
        for _ in range(INNER_ITERATIONS):
            for step in damped_steps(model):
                moved, _ = follow_geodesic(directions, model.normal, step.tangent)
                trial = objective.value(objective.sums(moved, basis, coefficients, gram=False), basis, coefficients)
                if trial < value:
                    break
            else:
                break
            gain, directions, value = value - trial, moved, trial
            if stopping.is_small(gain, iterate) or gain < 1e-4 * (iterate.objective - value):
                break
            model = objective.frozen_model(directions, basis, coefficients, Curvature(objective.normal_to(directions)))
        if directions is iterate.directions:
            return Solution(iterate, errors, Convergence.STALLED)
        far = np.linalg.norm(directions - iterate.directions) > RESCALING_STEP
        iterate = (
            objective.solve_coefficients(directions)
            if far
            else objective.solve_coefficients(directions, basis, coefficients)
        )
        errors.append(mean_error(iterate))
    return Solution(iterate, errors, Convergence.ITERATION_LIMIT)


def followed(
    objective: Objective, iterate: Iterate, model: LocalModel, step: Step, directions: Array, **wanted: Any
) -> Iterate:
    """The iterate at the end of a step, with the coefficients that the model predicts as the guess."""
    return objective.solve_near(iterate, step.length, directions, _coefficients_after(iterate, model, step), **wanted)


def _foreseen(
    objective: Objective, iterate: Iterate, model: LocalModel, step: Step, directions: Array
) -> Iterate | None:
    """The same with no pass, if the step is so slight that the model's word is as good. Plain least squares only, as
    the model tells nothing of the objective's parts.
    """
    is_slight = step.length < FORESEEN_STEP and step.gain < FORESEEN_GAIN * iterate.objective
    if objective.gradient_weight or objective.smoothing or not (is_slight and iterate.is_well_conditioned):
        return None
    coefficients, error = _coefficients_after(iterate, model, step), iterate.objective - step.gain
    return replace(
        iterate, directions=directions, coefficients=coefficients, objective=error, value_error=error, terms=None
    )


def _coefficients_after(iterate: Iterate, model: LocalModel, step: Step) -> Array:
    return iterate.coefficients - model.response @ step.tangent.T.ravel()
