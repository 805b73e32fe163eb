import numpy as np
import pytest

import distridge as dr
from distridge.numerics.space import InputSpace


@pytest.fixture(scope="session")
def fitted():
    """Plain least squares for `function` of physical inputs, on random runs from their distributions."""

    def fit(function, inputs, dim, degree, *, count=None, rows=600, declare=None, output="f", **options):
        space = InputSpace.of(inputs, count)
        x = space.quantile(np.random.default_rng(0).random((rows, len(space))))
        declared = {
            name: distribution if declare is None or name in declare else None
            for name, distribution in zip(space.names, space.distributions, strict=True)
        }
        runs = dr.Samples(x, function(x), inputs=declared, outputs=output)
        return dr.fit(runs, dim=dim, degree=degree, gradient_weight=0, smoothing=0, **options)

    return fit


@pytest.fixture(scope="session")
def wide():
    """Models of y + y²/2 and of z₁ in 5,000 uniform inputs, and the direction of y, half of which is z₁."""
    generator = np.random.default_rng(0)
    direction = np.r_[1, np.full(4999, 4999**-0.5)] / 2**0.5
    x = generator.uniform(-1, 1, (60, 5000))
    y = x @ direction
    grad = np.stack([np.outer(1 + y, direction), np.tile(np.eye(1, 5000), (60, 1))], axis=1)
    runs = dr.Samples(x, np.c_[y + y**2 / 2, x[:, 0]], grad, inputs=dr.Uniform(-1, 1), outputs=["f", "first"])
    return dr.fit(runs, dim=1, degree=2, gradient_weight=0, smoothing=0), direction


@pytest.fixture(scope="session")
def exact():
    """A model of a quadratic `function`, or of other settings, on random runs from `inputs` or from `drawn`."""

    def fit(function, inputs, *, drawn=None, rows=300, output="f", **settings):
        space = InputSpace.of(drawn or inputs)
        x = space.quantile(np.random.default_rng(0).random((rows, len(space))))
        settings = {"dim": int(np.count_nonzero(~space.fixed)), "degree": 2, "smoothing": 0} | settings
        return dr.fit(dr.Samples(x, function(x), inputs=inputs, outputs=output), gradient_weight=0, **settings)

    return fit
