"""Runs needed to optimise, against BoTorch and against restarted L-BFGS-B, and the time to propose a batch."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
from scipy import optimize, stats

import distridge as dr
from benchmarks import suite
from benchmarks.goals import OWN_MINIMA, Minimum
from benchmarks.harness import Figure, duration, main

SEEDS, EARLY, BATCH = 7, 60, 4
IN_PROCESS = {"scheduler": "synchronous", "isolate": False}


def minima(quick):
    named = {name: Minimum(*fields) for name, fields in suite.goals().MINIMA.items()} | OWN_MINIMA
    return {"branin": named["branin"]._replace(budget=16)} if quick else named


def cube(problem):
    return {f"x{number}": dr.Uniform(-1, 1) for number in range(problem.inputs)}


def regrets(store, problem, seed, budget, **options):
    """After each run."""
    function = problem.with_gradient if options.get("gradient") else lambda x: problem.function(x[:, None])[0]
    goal = {"inputs": cube(problem), "minimize": "f", "budget": budget, "seed": seed}
    return dr.optimize(store, function, **goal, **options, **IN_PROCESS).history - problem.least


def runs_to(regret, reached):
    return np.argmax(regret <= reached) + 1 if regret[-1] <= reached else np.inf


def without_gradients(scratch, quick):
    ratios = []
    for name, problem in minima(quick).items():
        seeds = range(1 if quick else SEEDS)
        found = np.array([regrets(scratch / f"{name}{s}", problem, s, problem.budget, batch=BATCH) for s in seeds])
        for runs, theirs in ((min(EARLY, problem.budget), problem.early), (problem.budget, problem.final)):
            ours = np.median(found[:, runs - 1])
            ratios.append(ours / theirs)
            detail = f"{ours:.2g} against {theirs:.2g}; worst seed {found[:, runs - 1].max():.2g}"
            yield Figure(f"`{name}`: regret after {runs} runs, over BoTorch's", detail, ratios[-1], at_most=1.5)
        needed = np.median([runs_to(each, problem.final) for each in found])
        yield Figure(f"`{name}`: runs to its final regret, over the budget", f"{needed:g}", needed / problem.budget)
    yield Figure("Regret over BoTorch's", "geometric mean", stats.gmean(ratios), at_most=0.5)


def restarted_descent(problem, seed):
    """The regret after each run of L-BFGS-B, which starts again at random whenever it ends."""
    generator, values = np.random.default_rng(seed), []

    def function(x):
        if len(values) == 2 * problem.budget:
            raise StopIteration
        value, gradient = problem.with_gradient(x)
        values.append(value)
        return value, gradient

    with contextlib.suppress(StopIteration):
        while True:
            start = generator.uniform(-1, 1, problem.inputs)
            optimize.minimize(function, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(-1, 1))
    return np.minimum.accumulate(values) - problem.least


def with_gradients(scratch, quick):
    for name, problem in minima(quick).items():
        seeds, budget = range(1 if quick else SEEDS), problem.budget // 3
        found = [regrets(scratch / f"{name}{s}", problem, s, budget, gradient=True) for s in seeds]
        ours = np.median([runs_to(each, problem.final) for each in found])
        # It costs nothing, so its median is of more seeds.
        theirs = np.median([runs_to(restarted_descent(problem, seed), problem.final) for seed in range(51)])
        work = f"`{name}`: runs with gradients to BoTorch's final regret"
        yield Figure(f"{work}, over its budget", f"{ours:g} runs", ours / problem.budget, at_most=1 / 3)
        yield Figure(f"{work}, over L-BFGS-B's", f"{ours:g} against {theirs:g}", ours / theirs, at_most=1)
        found = [regrets(scratch / f"{name}{s}b", problem, s, budget, gradient=True, batch=BATCH) for s in seeds]
        ours = np.median([runs_to(each, problem.final) for each in found])
        yield Figure(
            f"{work}, {BATCH} at once, over its budget", f"{ours:g} runs", ours / problem.budget, at_most=1 / 3
        )


def time_to_propose(scratch, quick):
    """From the same runs. Ours is `propose`, which reads the store and starts cold; a campaign's refits are warm."""
    peer = [Path(os.environ["DISTRIDGE_PEERS"], "bin", "python"), Path(__file__).with_name("goal_peers.py")]
    for name, problem in minima(quick).items():
        for runs in (16,) if quick else (40, problem.budget):
            store, file = scratch / f"{name}{runs}", scratch / "runs.npz"
            regrets(store, problem, 0, runs, batch=BATCH)
            start = time.perf_counter()
            dr.propose(store, BATCH, minimize="f", budget=2 * runs)
            ours, stored = time.perf_counter() - start, dr.open_zarr(store)
            np.savez(file, x=stored.x, f=stored.f)
            theirs = json.loads(subprocess.run([*peer, "batch", file], capture_output=True, check=True).stdout)
            work = f"`{name}`: time to propose {BATCH} points from {runs} runs, over BoTorch's"
            yield Figure(work, f"{duration(ours)} against {duration(theirs)}", ours / theirs, at_most=0.5)


if __name__ == "__main__":
    main(without_gradients, with_gradients, time_to_propose)
