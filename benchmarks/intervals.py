"""How often the 95% intervals on moments, probabilities and indices hold the figure of the function that was fitted."""

import itertools
import warnings
from collections import defaultdict

import numpy as np
from scipy import stats

import distridge as dr
from benchmarks.harness import Figure, main
from distridge.analysis.indices import decompose
from distridge.analysis.sampler import ActiveSampler
from distridge.numerics.law import Law
from distridge.numerics.space import InputSpace

LEVELS = np.array([0.05, 0.5, 0.95, 0.999])
SEEDS = 8


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def kinks(x):
    weights = np.array([0.5, 1, 3, 9, 99])
    return np.prod((np.abs(4 * x - 2) + weights) / (1 + weights), axis=1)


def beam(x):
    return x[:, 0] * x[:, 1] ** 3 / x[:, 2] + np.sin(3 * x[:, 3] * x[:, 0])


def correlated(x):
    return np.tanh(x[:, 0] + 0.5 * x[:, 1]) + 0.3 * x[:, 1] * x[:, 2] + np.exp(0.4 * x[:, 3])


def mixed(x):
    return np.sqrt(x[:, 0]) * np.array([1, 1.6, 0.7])[x[:, 1].astype(int)] + np.sin(4 * x[:, 2] + x[:, 3])


UNIT = dr.Uniform(0, 1)
# Each with its inputs and its numbers of runs.
FUNCTIONS = {
    ishigami: (dict.fromkeys("abc", dr.Uniform(-np.pi, np.pi)), (60, 120)),
    kinks: (dict.fromkeys("abcde", UNIT), (80, 200)),
    beam: (dict.fromkeys("abcd", dr.Uniform(0.5, 1.5)), (40, 100)),
    correlated: (dr.Inputs(dict.fromkeys("abcd", dr.Normal()), correlation={("a", "b"): -0.7}), (50, 120)),
    mixed: ({"n": dr.Integer(1, 8), "kind": dr.Categorical(list("pqr")), "u": UNIT, "v": UNIT}, (50, 120)),
}


def truth(function):
    """From many evaluations of the function itself."""
    space = InputSpace.of(FUNCTIONS[function][0])
    f = function(space.quantile(stats.qmc.Sobol(len(space), rng=1).random(2**21)))
    players = list(np.arange(len(space))[:, None])
    found = decompose(
        lambda z: function(space.snapped(space.denormalize(z)))[:, None],
        ActiveSampler.of(Law.of(space), np.eye(len(space))),
        players,
        2**18,
        1,
        shapley=True,
        pairs=[] if space.is_dependent else list(itertools.combinations(range(len(space)), 2)),
    )
    indices = {measure: found.along(measure).value[:, 0] for measure in found.parts}
    return indices | {"mean": f.mean(), "std": f.std(), "quantile": np.quantile(f, LEVELS), "exceedance": 1 - LEVELS}


def fitted(function, seed, profile):
    """Random and Sobol designs take turns, as do the sizes."""
    inputs, sizes = FUNCTIONS[function]
    space, rows = InputSpace.of(inputs), sizes[seed // 2 % 2]
    sobol = stats.qmc.Sobol(len(space), rng=seed).random(256)[:rows]
    x = space.quantile(sobol if seed % 2 else np.random.default_rng(seed).random(sobol.shape))
    return dr.fit(dr.Samples(x, function(x), inputs=inputs), profile=profile)


def intervals(model, true):
    """By figure, (low, high) on a last axis."""
    found = model.sensitivities(
        method="shapley", second_order=not model.inputs.is_dependent, samples=2**12, extrapolate=True
    ).intervals
    ends = {measure: np.array(list(own.values()) if isinstance(own, dict) else own) for measure, own in found.items()}
    arguments = {"mean": [], "std": [], "quantile": [LEVELS], "exceedance": [true["quantile"]]}
    for figure, given in arguments.items():
        ends[figure] = np.transpose(getattr(model, f"{figure}_interval")(*given, samples=2**14, extrapolate=True))
    return ends


def coverage(scratch, quick):
    truths = {function: truth(function) for function in list(FUNCTIONS)[: 1 if quick else None]}
    for profile in ("polynomial",) if quick else ("auto", "polynomial"):
        held = defaultdict(list)
        for (function, true), seed in itertools.product(truths.items(), range(1 if quick else SEEDS)):
            for figure, ends in intervals(fitted(function, 200 + seed, profile), true).items():
                held[figure] += np.ravel((ends[..., 0] <= true[figure]) & (true[figure] <= ends[..., 1])).tolist()
        for figure, own in held.items():
            yield Figure(f"{profile}: {figure.replace('_', ' ')}", f"{len(own)} intervals", np.mean(own), at_least=0.9)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dr.UnreliableModelWarning)
    main(coverage)
