"""Curves whose moments and indices have closed forms."""

import numpy as np

import distridge as dr

T = np.linspace(0, 1, 21)
INPUTS = {"a": dr.Uniform(-1, 1), "b": dr.Uniform(-1, 1), "idle": dr.Uniform(-1, 1)}
DESCRIBED = dr.Output("m", {"time": T}, coord_units={"time": "s"})
QUICK = {"dim": 2, "degree": 2, "gradient_weight": 0, "smoothing": 0, "refine": True}


def height(x):
    """It starts at exactly 5. Its variance is t²/3 from a, 4t⁴/3 from b, and t⁶/9 from the two together."""
    a, b = x[:, :1], x[:, 1:2]
    return 5 + a * T + 2 * b * T**2 + a * b * T**3


def slopes(x):
    a, b = x[:, :1], x[:, 1:2]
    return np.stack([T + b * T**3, 2 * T**2 + a * T**3, 0 * a * T], axis=-1)


def points(count, seed=0, inputs=3):
    return np.random.default_rng(seed).uniform(-1, 1, (count, inputs))


def runs(x, values, grad=None, **others):
    others.setdefault("inputs", INPUTS)
    return dr.Samples(x, {"height": values}, None if grad is None else {"height": grad}, **others)
