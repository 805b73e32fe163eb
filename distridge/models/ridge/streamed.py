"""Variable projection over more rows than memory holds: Newton's method in a trust region, at one pass a step."""

from dataclasses import replace

import numpy as np

from distridge.errors import DistridgeError
from distridge.models.learner import NEGLIGIBLE, Convergence
from distridge.models.ridge.objective import Iterate, LocalModel, Objective
from distridge.models.ridge.solvers import (
    DAMPINGS,
    LONGEST_STEP,
    Solution,
    Step,
    Stopping,
    damped_step,
    followed,
    mean_error,
)
from distridge.numerics.grassmann import follow_geodesic
from distridge.reductions.normal_equations import LEVEL_STEEPNESS, Curvature
from distridge.subspace.from_values import gradient_moments

FIRST_RADIUS = 0.5
BISECTIONS = 16
# Sampled curvature is kept while each step promises at most this share of the last one's gain.
GOOD_CONTRACTION = 0.05
SAMPLE_GROWTH = 8
# Directions that the rows determine take fewer passes than the first of these. From then on, chance sets the tolerance.
FIRST_SLOW_PASS, LAST_SLOW_PASS = 4, 9


def streamed(
    objective: Objective, start: Iterate, count: int, weight: float, stopping: Stopping, sampled: int | None
) -> Solution:
    """From the optimum of some rows to that of all `count`, which have this total `weight`.

    Every row gives the gradient. About so many `sampled` ones give the curvature, and more while progress is poor.
    """
    normal = objective.normal_to(start.directions)
    angles = normal.shape[1] * start.basis.dim
    steepness = gradient_moments(start.basis, start.coefficients, start.blocks.gram)[0].trace() + LEVEL_STEEPNESS
    rate = sampled and sampled / (weight * steepness)
    curvature = Curvature(normal, objective.degree > 1, start.is_well_conditioned, rate)
    iterate = objective.solve_coefficients(
        start.directions, start.basis, start.coefficients, gradient=True, curvature=curvature
    )
    model, errors = objective.model_from(iterate, curvature), [mean_error(iterate)]
    radius, last_gain, is_fresh, failures = FIRST_RADIUS, np.inf, False, 0
    for passes in range(1, stopping.iterations + 1):
        # A region that has shrunk would promise little, however much is left.
        step = bounded_step(model, max(radius, FIRST_RADIUS))
        chance = chance_gain(passes, angles + len(iterate.coefficients), count)
        too_rough = curvature.single and not (step.is_robust or step.is_damped)
        is_trusted = not too_rough and (curvature.rate is None or not step.is_damped)
        if (is_trusted and stopping.is_small(step.gain, iterate)) or (
            step.gain < chance * max(iterate.objective, NEGLIGIBLE * weight)
        ):
            return Solution(iterate, errors, Convergence.CONVERGED)
        if step.length > radius:
            step = bounded_step(model, radius)
        # Not if the next step is likely to be the last anyway.
        is_slow = step.gain > GOOD_CONTRACTION * last_gain and not stopping.is_small(step.gain**2 / last_gain, iterate)
        # Along a direction that hardly matters, a sample's curvature is mostly noise.
        is_weak = step.is_damped or step.length > FIRST_RADIUS / 2 or radius < FIRST_RADIUS
        directions, normal = follow_geodesic(iterate.directions, model.normal, step.tangent)
        curvature = replace(curvature, normal=normal, single=curvature.single and not too_rough)
        if curvature.rate and (is_weak or is_slow):
            curvature = replace(curvature, rate=None if is_weak else SAMPLE_GROWTH * curvature.rate)
        renew = is_weak or is_slow or too_rough
        # A step leaves about the share of its gain that the last one did. If that is well within the tolerance, only
        # its value is needed. With axes that are held, the caller looks at the gradient along them.
        is_steady = passes > 1 and not (renew or failures) and objective.constant_axes is None
        is_last = is_steady and stopping.is_small(3 * step.gain**2 / last_gain, iterate)
        wanted = {} if is_last else {"gradient": True, "curvature": curvature if renew else None}
        trial = followed(objective, iterate, model, step, directions, **wanted)
        progress = iterate.objective - trial.objective
        if is_last and abs(progress - step.gain) < step.gain / 10:
            return Solution(trial, [*errors, mean_error(trial)], Convergence.CONVERGED)
        if is_last:
            trial = followed(objective, iterate, model, step, directions, gradient=True)
        failures = 0 if progress > 0 else failures + 1
        if progress > 0:
            iterate, last_gain, is_fresh = trial, step.gain, False
            model = objective.model_from(iterate, curvature) if renew else model.at(iterate, normal)
            errors.append(mean_error(iterate))
        elif stopping.is_small(step.gain, iterate):
            return Solution(iterate, errors, Convergence.CONVERGED)
        elif not is_fresh and (failures > 1 or objective.gradient_weight or not iterate.was_guessed_well):
            # The model was summed at guessed coefficients, so it may be at fault, and not the step's length.
            curvature = replace(curvature, normal=model.normal)
            iterate = objective.solve_coefficients(
                iterate.directions, iterate.basis, iterate.coefficients, gradient=True, curvature=curvature
            )
            model, is_fresh = objective.model_from(iterate, curvature), True
        if progress < step.gain / 4:
            radius = step.length / 2.5
        elif progress > 0.7 * step.gain:
            radius = min(LONGEST_STEP, max(radius, 2 * step.length))
    return Solution(iterate, errors, Convergence.ITERATION_LIMIT)


def chance_gain(passes: int, unknowns: int, rows: int) -> float:
    """The share of the objective that is not worth one more pass, as other rows would not bear such a gain out.

    Fitting noise alone gains unknowns / rows. The share begins at a tenth of that, and grows to the objective's own
    standard error.
    """
    if passes < FIRST_SLOW_PASS:
        return 0.0
    least = 0.1 * unknowns / rows
    growth = min(1, (passes - FIRST_SLOW_PASS) / (LAST_SLOW_PASS - FIRST_SLOW_PASS))
    return least * (max((2 / rows) ** 0.5, unknowns / rows) / least) ** growth


def bounded_step(model: LocalModel, radius: float) -> Step:
    """Nearly the best step within `radius`, by bisection on the damping. Its gain is the model's own, undamped."""
    low = DAMPINGS[0]
    if (best := damped_step(model, low, radius)) is not None:
        return best
    high = 2 * float(np.linalg.norm(model.hessian) + np.linalg.norm(model.gradient) / radius) / model.scale + low
    for _ in range(BISECTIONS):
        middle = (low * high) ** 0.5
        if (step := damped_step(model, middle, radius)) is None:
            low = middle
            continue
        high = middle
        if step.length > 0.9 * radius:
            break
    if (best := damped_step(model, high, radius)) is None:
        raise DistridgeError("The fit's curvature overflowed. Lower the degree, or remove rows with extreme values.")
    return best._replace(gain=best.gain + high * model.scale * best.length**2, is_damped=True)
