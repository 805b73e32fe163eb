"""Functions to minimise on [−1, 1]ᵐ, with BoTorch's regrets. Each takes the columns of x, and complex numbers.

This imports only NumPy, as the peer runs it too. The suite's own problems are in its `goals.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Minimum(NamedTuple):
    """`early` and `final` are BoTorch's median regrets after 60 runs and after the budget: see `goal_peers.py`."""

    function: Callable
    inputs: int
    least: float
    budget: int
    early: float
    final: float

    def with_gradient(self, x):
        stepped = self.function(x[:, None] + 1e-30j * np.eye(len(x)))
        return stepped[0].real, stepped.imag * 1e30


def turned(x, seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(len(x), len(x))))[0].T @ x


def valley(x):
    """Rosenbrock's curved valley in 4 of the inputs."""
    y = 2 * x[[9, 2, 14, 5]]
    return (100 * (y[1:] - y[:-1] ** 2) ** 2 + (1 - y[:-1]) ** 2).sum(axis=0)


def wells(x):
    """Three wells of different depths along 3 directions, in a shallow bowl along all the others."""
    y = turned(x, 7)
    centres = np.array([[0.5, -0.4, 0.3], [-0.6, 0.5, 0.1], [0.0, -0.2, -0.8]])
    squares = ((y[:3] - centres[:, :, None]) ** 2).sum(axis=1)
    return -np.log(np.array([1.0, 0.6, 0.4]) @ np.exp(-3 * squares) + 0.05) + 0.02 * (y[3:] ** 2).sum(axis=0)


def ripples(x):
    """Levy's function, with its many local minima, in 4 of the inputs."""
    w = 1 + (5 * x[[1, 6, 17, 23]] - 1) / 4
    middle = (w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle.sum(axis=0) + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def basin(x):
    """No ridge: a convex function of all the inputs, lopsided, and 10 times as wide one way as another."""
    y = np.geomspace(2, 0.2, len(x))[:, None] * turned(x - 0.5 * np.cos(np.arange(len(x)))[:, None], 3)
    return (np.exp(y) - y - 1).sum(axis=0)


def corner(x):
    """Like most designs, it is best with many inputs at their bounds: here all but 3."""
    slopes = np.geomspace(1, 0.05, len(x) - 3) * np.where(np.arange(len(x) - 3) % 2, 1, -1)
    load = np.abs(slopes).sum() + slopes @ x[3:]
    return (
        load * (1 + 0.2 * x[0] ** 2)
        + np.log1p(4 * (x[1] - 0.7 * x[0] - 0.3) ** 2)
        + (x[2] - x[1] - 0.5) ** 2
        + 0.3 * (x[0] + 0.6) ** 2
    )


OWN_MINIMA = {
    "corner": Minimum(corner, 18, 0.0, 100, np.nan, np.nan),
    "valley": Minimum(valley, 16, 0.0, 100, np.nan, np.nan),
    "wells": Minimum(wells, 14, -0.054318870268525, 100, np.nan, np.nan),
    "ripples": Minimum(ripples, 30, 0.0, 100, np.nan, np.nan),
    "basin": Minimum(basin, 10, 0.0, 100, np.nan, np.nan),
}
