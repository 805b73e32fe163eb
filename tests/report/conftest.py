import numpy as np
import pytest
from matplotlib.figure import Figure

import distridge as dr
from distridge.report import figures

AWKWARD_NAMES = ["$\\alpha$ in $^$", "_hidden", "<script>document.title='run'</script>", "温度 & {{ 7 * 7 }}"]


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="session")
def runs():
    """A noisy ridge of two directions, with names that markup would swallow. The last input is inert."""
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, (300, 4))
    first, second = np.array([0.8, 0.6, 0, 0]), np.array([0, 0, 1.0, 0])
    f = 3 * x @ first + x[:, 2] ** 2 + 0.01 * generator.normal(size=300)
    grad = 3 * first + 2 * x[:, 2:3] * second
    return dr.Samples(x, f, grad, inputs=dict.fromkeys(AWKWARD_NAMES, dr.Uniform(-1, 1)), outputs="_<b>$cost$ $^$")


@pytest.fixture(scope="session")
def model(runs):
    return dr.fit(runs, degree=2, gradient_weight=0, smoothing=0)


@pytest.fixture(scope="session")
def subspace(runs):
    return dr.active_subspace(runs)


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes most of a page's time, and has tests of its own."""
    monkeypatch.setattr(figures, "drawn", lambda title, caption, *_, **__: figures.Figure(title, caption, ""))
