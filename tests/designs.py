"""Designs as people make them, on [−1, 1]ᵐ, and smooth functions that are no ridges."""

import itertools

import numpy as np
from scipy import optimize, stats


def bumps(x):
    return np.exp(0.8 * x[:, 0] - 0.4 * x[:, 1]) + 0.6 * np.sin(2 * x[:, 2] + x[:, -1]) + 0.4 * x[:, 1] * x[:, -2]


def valley(x):
    return np.log(1.3 + (x[:, 0] - x[:, 1] ** 2 / 2) ** 2 + 0.3 * x[:, 2]) + 0.3 * np.cos(x[:, 1:].sum(axis=1))


def front(x):
    return np.tanh(x @ np.linspace(1.5, -0.5, x.shape[1])) + 0.5 / (1 + 2 * (x[:, -1] - 0.3) ** 2)


FUNCTIONS = (bumps, valley, front)


def random(generator, function):
    return generator.uniform(-1, 1, (80, 6))


def latin_hypercube(generator, function):
    return 2 * stats.qmc.LatinHypercube(6, rng=generator).random(80) - 1


def factorial(generator, function):
    return np.array(list(itertools.product(*(np.linspace(-1, 1, n) for n in generator.permutation([3, 3, 4, 5])))))


def few_levels(generator, function):
    return np.column_stack([generator.choice([-1.0, 0, 1], (100, 2)), generator.uniform(-1, 1, (100, 3))])


def sweeps(generator, function):
    x = np.repeat(generator.uniform(-1, 1, (25, 5)), 8, axis=0)
    x[:, 2] = np.tile(np.linspace(-1, 1, 8), 25)
    return x


def stencils(generator, function, step=1e-4):
    base = generator.uniform(-1, 1, (30, 6))
    return np.concatenate([base, *(base + step * axis for axis in np.eye(6))])


def near_repeats(generator, function):
    return np.repeat(generator.uniform(-1, 1, (40, 6)), 3, axis=0) + 3e-3 * generator.normal(size=(120, 6))


def saltelli(generator, function):
    one, other = generator.uniform(-1, 1, (2, 16, 6))
    return np.concatenate([one, other, *(np.where(axis, other, one) for axis in np.eye(6, dtype=bool))])


def morris(generator, function):
    levels, rows = np.linspace(-1, 1, 4), []
    for _ in range(14):
        place = generator.integers(4, size=8)
        rows.append(levels[place])
        for column in generator.permutation(8):
            place[column] = (place[column] + 2) % 4
            rows.append(levels[place])
    return np.array(rows)


def path(generator, function):
    visited = []

    def visit(point):
        visited.append(point.copy())
        return function(point[None])[0]

    start = generator.uniform(-0.7, 0.7, 6)
    optimize.minimize(visit, start, method="Nelder-Mead", bounds=[(-1, 1)] * 6, options={"maxfev": 200})
    return np.array(visited)


def sample_then_path(generator, function):
    return np.concatenate([generator.uniform(-1, 1, (40, 6)), path(generator, function)])


def converging_cloud(generator, function):
    """As an evolution strategy leaves: some wide draws, then ever narrower ones about one point."""
    steps = 0.4 * generator.normal(size=(90, 6)) * 0.96 ** np.arange(90)[:, None]
    return np.concatenate([generator.uniform(-1, 1, (30, 6)), (generator.uniform(-0.5, 0.5, 6) + steps).clip(-1, 1)])


def zoomed_in(generator, function):
    """A first study of the whole box, and a larger one of a part."""
    return np.concatenate([generator.uniform(-1, 1, (40, 6)), generator.uniform(-0.2, 0.8, (140, 6))])


FAMILIES = (
    random, latin_hypercube, factorial, few_levels, sweeps, stencils, near_repeats, saltelli, morris, path,
    sample_then_path, converging_cloud, zoomed_in,
)  # fmt: skip


def honesty(model, function, generator):
    """The true error over the reported one on the whole box, and the coverage of 95% intervals."""
    x = generator.uniform(-1, 1, (2000, len(model.inputs)))
    f, (low, high) = function(x), model.predict_interval(x)
    error = np.sqrt(np.mean((model.predict(x) - f) ** 2))
    return error / model.report.validation_rmse, np.mean((low <= f) & (f <= high))
