"""Functions of a row, or of the columns of x, whose events are f < 0. The peer runs them, so they need only NumPy."""

import numpy as np


def along(x, count, seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(len(x), count)))[0].T @ x


def four_branches(x):
    across, down = x[0] - x[1], (x[0] + x[1]) / 2**0.5
    bent = 3 + 0.1 * across**2
    return np.min([bent - down, bent + down, 6 / 2**0.5 + across, 6 / 2**0.5 - across], axis=0)


def curved_edge(x):
    y = along(x, 2, 4)
    return 4 - y[0] - 0.2 * np.sin(2 * y[0]) + np.log(np.cosh(1.5 * y[1]))


def series(x):
    """Three members. The last is so stiff that it is seldom the weakest among usual inputs."""
    y = along(x, 3, 1)
    return np.min([3.5 - y[0], 3.6 - y[1], 2 * (3.4 - y[2])], axis=0)


def parallel(x):
    return np.max(2.2 - along(x, 2, 2), axis=0)


def two_sides(x):
    return 16 - along(x, 1, 3)[0] ** 2


def bowl(x):
    """Curved in every direction."""
    y = along(x, 1, 5)[0]
    return 5.5 - y - 0.03 * (np.sum(x**2, axis=0) - y**2)


def saddle(x):
    """Curved in eight directions that are not inputs."""
    y = along(x, 9, 6)
    return 3 - y[0] + 0.08 * np.sum(y[1:] ** 2, axis=0)


WEIGHTS = np.random.default_rng(0).permutation(1 / np.arange(1, 301))


def product(x):
    """Of 300 lognormal factors, of which few matter. It is very skewed."""
    return np.exp(3.5 * 0.5 * np.linalg.norm(WEIGHTS)) - np.exp(WEIGHTS @ np.log(x))


def total_load(x):
    """Of 20 exponential loads."""
    return 40 - np.sum(x, axis=0)


def oscillator(x):
    """An undamped oscillator under a rectangular pulse."""
    mass, first, second, limit, force, duration = x
    stiffness = first + second
    return 3 * limit - np.abs(2 * force / stiffness * np.sin(np.sqrt(stiffness / mass) * duration / 2))


def mixed(x):
    """Two correlated loads, a count and a material."""
    return 6.5 + np.array([0.0, -1.0, 0.7])[x[3].astype(int)] - 0.3 * x[2] - x[0] - x[1]


def corner(x):
    return 4.4 - np.sum(x, axis=0)


def waves(x):
    return 3.3 + 0.7 * np.sin(2.5 * x[0]) - x[1]
