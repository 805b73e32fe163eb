"""`explore` beside a Sobol design of as many runs, and its true error against the tolerance."""

import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import distridge as dr
from benchmarks.harness import Figure, main

SEEDS, BUDGET, BATCH, NEW_RUNS = 7, 250, 4, 4000
PLANE = np.linalg.qr(np.random.default_rng(2).standard_normal((8, 2)))[0]


class Problem(NamedTuple):
    """`function` takes the inputs along its first axis."""

    function: Callable[[Any], Any]
    inputs: list[Any]
    tolerance: float


def ridge(x: Any) -> Any:
    first, second = PLANE.T @ x
    return np.tanh(first) + 0.3 * np.sin(first + 1.2 * second)


def bump(x: Any) -> Any:
    return 1 / (1 + 10 * (x[0] - 0.3) ** 2 + 6 * (x[1] + 0.2) ** 2) + 0.2 * x[1]


def waves(x: Any) -> Any:
    return np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2


def oscillator(x: Any) -> Any:
    """The gain of a damped mass on a spring."""
    mass, stiffness, damping, frequency = x
    return 1 / np.hypot(stiffness - mass * frequency**2, damping * frequency)


PROBLEMS = {
    "A ridge in 8 normal inputs": Problem(ridge, [dr.Normal(0, 1)] * 8, 0.08),
    "A bump in 2 inputs": Problem(bump, [dr.Uniform(-1, 1)] * 2, 0.03),
    "Ishigami's function": Problem(waves, [dr.Uniform(-np.pi, np.pi)] * 3, 0.1),
    "An oscillator in 4 inputs": Problem(oscillator, [dr.Uniform(0.7, 1.3)] * 4, 0.02),
}


def trial(problem: Problem, folder: Path, seed: int) -> tuple[float, float, float, float]:
    """The runs made, the share of them that were chosen, and the true relative errors of both models."""
    function, inputs = problem.function, {f"x{place}": each for place, each in enumerate(problem.inputs)}
    options: dict[str, Any] = {"search": "quick", "seed": seed}
    limits: dict[str, Any] = {"tolerance": problem.tolerance, "budget": BUDGET, "batch": BATCH}
    explored: Any = dr.explore(folder / "explored.zarr", function, inputs=inputs, isolate=False, **limits, **options)
    runs = explored.report.rows_used
    dr.sample(folder / "sobol.zarr", inputs, runs, seed=seed)
    x = dr.open_zarr(folder / "sobol.zarr").x[:]
    plain = dr.fit(dr.Samples(x, function(x.T), inputs=inputs), **options)
    new = explored.inputs.quantile(np.random.default_rng(1000).random((NEW_RUNS, len(inputs))))
    actual = function(new.T)
    own, sobol = (np.sqrt(np.mean((model.predict(new) - actual) ** 2)) / actual.std() for model in (explored, plain))
    return runs, explored.report.rows_chosen / runs, own, sobol


def exploration(scratch: Path, quick: bool) -> Iterator[Figure]:
    warnings.simplefilter("ignore", dr.UnreliableModelWarning)
    logging.getLogger("distridge").setLevel(logging.ERROR)
    for place, (name, problem) in enumerate(PROBLEMS.items()):
        problem = problem._replace(tolerance=0.5) if quick else problem
        trials = [trial(problem, scratch / f"{place}-{seed}", seed) for seed in range(1 if quick else SEEDS)]
        runs, chosen, own, sobol = np.transpose(trials)
        detail = f"{np.median(runs):.0f} runs, {np.median(chosen):.0%} chosen; at worst {np.max(own / sobol):.2g}"
        yield Figure(f"{name}: true error over Sobol's", detail, float(np.median(own / sobol)), at_most=1 + 1e-6)
        detail = f"tolerance {problem.tolerance:g}, met by {np.sum(own <= problem.tolerance)} of {len(own)} seeds"
        yield Figure(f"{name}: true error over the tolerance", detail, np.median(own) / problem.tolerance, at_most=1)


if __name__ == "__main__":
    main(exploration)
