"""Legendre's polynomials of single inputs, which go on straight beyond their interval."""

import numpy as np

from distridge.numerics.arrays import Array


def legendre_terms(x: Array, middle: Array, half_width: Array, degree: int, orders: int = 1) -> Array:
    """(orders, T, m, degree + 1) at x (T, m): the terms on middle ± half_width, then their derivatives."""
    t = (x - middle) / half_width
    inside = t.clip(-1, 1)
    terms = np.zeros((max(orders, 2), degree + 1, *t.shape))
    values = terms[0]
    values[0], values[1], terms[1, 1] = 1, inside, 1
    for k in range(1, degree):
        values[k + 1] = (2 * k + 1) / (k + 1) * inside * values[k] - k / (k + 1) * values[k - 1]
        terms[1:, k + 1] = terms[1:, k - 1] + (2 * k + 1) * terms[:-1, k]
    if (beyond := t != inside).any():
        values[:, beyond] += (t - inside)[beyond] * terms[1][:, beyond]
        terms[2:, :, beyond] = 0
    scale = np.sqrt(2 * np.arange(degree + 1) + 1) / half_width[:, None] ** np.arange(orders)[:, None, None]
    return np.multiply(np.moveaxis(terms[:orders], 1, -1), scale[:, None], order="C")
