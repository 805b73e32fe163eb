import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distridge as dr

SCRIPT = Path(__file__).parents[2] / "examples" / "elliptic_pde.py"
pde = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def run_script(folder, *arguments):
    """With its temporary files in `folder` too, where what it leaves behind shows."""
    environment = os.environ | {"TMPDIR": str(folder)}
    return subprocess.run(
        [sys.executable, SCRIPT, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


def test_every_adjoint_derivative_matches_central_differences():
    x, step = np.random.default_rng(0).standard_normal(len(pde.INPUTS)), 1e-4
    differences = [(pde.simulator(x + h)[0] - pde.simulator(x - h)[0]) / (2 * step) for h in step * np.eye(100)]
    np.testing.assert_allclose(pde.simulator(x)[1], differences, rtol=1e-5, atol=1e-10)


@given(st.integers(2, 12), st.integers(0, 2**32))
def test_adjoint_on_rough_fields(n, seed):
    log_a, direction = np.random.default_rng(seed).standard_normal((2, n, n))
    sensitivity, step = pde.solve(log_a)[1], 1e-5
    difference = (pde.solve(log_a + step * direction)[0] - pde.solve(log_a - step * direction)[0]) / (2 * step)
    assert np.vdot(sensitivity, direction) == pytest.approx(difference, abs=1e-7 * np.linalg.norm(sensitivity))


@pytest.mark.parametrize("slope", [0, 2, -1.5])
def test_solver_converges_to_the_closed_form_at_second_order(slope):
    # For a = 3 exp(slope·s), with s running from left to right, each term of the sine series across the square
    # obeys v'' + slope·v' − k²v = −exp(−slope·s), with v(0) = 0 and v'(1) = 0.
    k = np.pi * np.arange(1, 200, 2)
    up, down = (-slope / 2 + sign * np.sqrt(slope**2 / 4 + k**2) for sign in (1, -1))
    particular = np.exp(-slope) / k**2
    rising = (slope * particular + down * np.exp(down) / k**2) / (up - down * np.exp(down - up))
    at_right_side = particular + rising - (1 / k**2 + rising * np.exp(-up)) * np.exp(down)
    exact = np.sum(8 / k**2 * at_right_side) / 3

    def error(n):
        log_a = np.tile(np.log(3) + slope * (np.arange(n) + 0.5) / n, (n, 1))
        return abs(pde.solve(log_a)[0] / exact - 1)

    assert error(40) < 3e-3
    assert error(20) / error(40) == pytest.approx(4, rel=0.05)


def test_modes_are_the_leading_eigenpairs_of_the_covariance():
    cells = (np.indices((pde.CELLS, pde.CELLS)).reshape(2, -1).T + 0.5) / pde.CELLS
    covariance = np.exp(-abs(cells[:, None] - cells).sum(axis=2) / pde.CORRELATION_LENGTH)
    leading = np.linalg.eigvalsh(covariance)[::-1][:100]
    modes = pde.modes().reshape(len(cells), -1)
    np.testing.assert_allclose(modes.T @ modes, np.diag(leading), atol=1e-9)
    np.testing.assert_allclose(covariance @ modes, modes * leading, atol=1e-9)
    assert (modes[0] > 0).all()


@pytest.mark.slow
def test_script_prints_a_model_and_leaves_nothing_behind(tmp_path):
    result = run_script(tmp_path)
    assert result.returncode == 0, result.stderr
    assert f"{pde.RUNS} done" in result.stdout
    assert "100 inputs" in result.stdout
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_script_keeps_a_store_resumes_it_and_draws(tmp_path):
    store = tmp_path / "kept.zarr"
    first = run_script(tmp_path, store.name)
    assert first.returncode == 0, first.stderr
    before = dr.status(store).to_dict()
    second = run_script(tmp_path, store.name, "--picture", "picture.png")
    assert second.returncode == 0, second.stderr
    # The run times would differ if anything had run again.
    assert dr.status(store).to_dict() == before
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")

    unseen = np.random.default_rng(1).standard_normal((200, 100))
    truth = np.array([pde.simulator(x)[0] for x in unseen])
    assert np.sqrt(np.mean((dr.fit(store, search="quick").predict(unseen) - truth) ** 2)) < 0.1 * truth.std()


@pytest.mark.parametrize("path", ["absent/picture.png", "picture.txt"])
def test_script_refuses_a_picture_it_could_not_write(tmp_path, path):
    result = run_script(tmp_path, "--picture", path)
    assert result.returncode == 2
    assert f"got {path}" in result.stderr
