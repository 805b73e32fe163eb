"""Functions to minimise on [−1, 1]ᵐ, with BoTorch's regrets. Each takes the columns of x, and complex numbers.

This imports only NumPy, as the peer runs it too. The suite's own problems are in its `goals.py`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Minimum(NamedTuple):
    """`early` and `final` are BoTorch's median regrets after 60 runs and after the budget, over the seeds 0 to 6.

    `goal_peers.py` measures them.
    """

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


OWN_MINIMA = {
    "valley": Minimum(valley, 16, 0.0, 100, 6.43, 3.60),
    "wells": Minimum(wells, 14, -0.054318870268525, 100, 0.132, 0.105),
}
