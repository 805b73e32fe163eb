"""Test problems with known answers."""

import numpy as np
from scipy.linalg import subspace_angles

import distridge as dr

PLAIN = {"gradient_weight": 0, "smoothing": 0}


def planted(rows=400, inputs=8, dim=2, noise=0.0, seed=0, gradients=True):
    """A cubic ridge on the box, and its directions."""
    generator = np.random.default_rng(seed)
    directions = np.linalg.qr(generator.standard_normal((inputs, dim)))[0]
    x = generator.uniform(-1, 1, (rows, inputs))
    y = x @ directions
    f = 2 + y[:, 0] + 0.5 * y[:, 0] ** 3 + (y[:, 1:] ** 2 + y[:, :1] * y[:, 1:]).sum(axis=1)
    slopes = np.column_stack([1 + 1.5 * y[:, 0] ** 2 + y[:, 1:].sum(axis=1), 2 * y[:, 1:] + y[:, :1]])
    f = f + noise * generator.standard_normal(rows)
    return dr.Samples(x, f, slopes @ directions.T if gradients else None, inputs=dr.Uniform(-1, 1)), directions


def oscillating(x, weight=None):
    """f = 5x₁ + sin(10πx₂), whose first eigenvector is the wrong direction."""
    grad = np.column_stack([np.full(len(x), 5.0), 10 * np.pi * np.cos(10 * np.pi * x[:, 1])])
    return dr.Samples(x, 5 * x[:, 0] + np.sin(10 * np.pi * x[:, 1]), grad, weight, inputs=dr.Normal())


def oscillating_on_grid():
    nodes, weights = np.polynomial.hermite_e.hermegauss(101)
    x = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    return oscillating(x, np.outer(weights, weights).ravel())


def changed(samples, rows=slice(None), **changes):
    """Some of the rows, with some arguments replaced."""
    arrays = {name: np.asarray(array)[rows] for name, array in samples.arrays.items()}
    described = {"inputs": samples.inputs, "outputs": samples.outputs, "grad_units": samples.grad_units}
    return dr.Samples(**arrays | described | changes)


def only(samples, output):
    column = samples.outputs.index(output)
    return changed(samples, f=samples.f[:, column], grad=samples.grad[:, column], outputs=output)


def angle(one, other):
    return subspace_angles(*(np.asarray(each, float).reshape(len(each), -1) for each in (one, other))).max()


def rms(values):
    return np.sqrt(np.mean(np.square(values)))
