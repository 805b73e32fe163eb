from collections import Counter

import numpy as np
import pytest
from campaign.support import note, notes, plain, planned, slope, truth
from hypothesis import given
from hypothesis import strategies as st

import distridge as dr
from distridge.simulators.differences import Stencil, derivative


@given(st.booleans(), st.booleans(), st.floats(0, 1), st.floats(1e-6, 5))
def test_stencils_stay_in_bounds_and_are_exact_for_their_order(central, logarithmic, place, step):
    x = np.array([[1.0], [3.0], [1 + 2 * place]])
    stencil = Stencil(central, *map(np.array, ([step], [1], [3], [logarithmic])))
    moves = stencil.moves(x, 0)
    assert ((np.array(moves) >= 1) & (np.array(moves) <= 3)).all()
    power = 2 if central else 1
    found = derivative(x[:, 0], x**power, moves, [moved[:, None] ** power for moved in moves])
    np.testing.assert_allclose(found, power * x ** (power - 1), rtol=1e-7)


@pytest.mark.parametrize(("method", "tolerance"), [("forward", 1e-4), ("central", 1e-6)])
@pytest.mark.parametrize("vectorized", [False, True])
def test_steps_suit_inputs_of_any_scale(tmp_path, method, tolerance, vectorized):
    inputs = {"a": dr.Uniform(1e6, 2e6), "k": dr.LogUniform(1e-12, 1e-6), "s": dr.Normal(1e-3, 1e-4)}
    path, _ = planned(tmp_path, 20, inputs)
    dr.extend(path, x=[[1e6, 1e-12, 1e-3], [2e6, 1e-6, 1e-3]])

    def simulator(x):
        a, k, s = x.T
        assert np.all((a >= 1e6) & (a <= 2e6) & (k >= 1e-12) & (k <= 1e-6))
        return {"one": (a / 1e6) ** 2 + np.log(k) + (1e3 * s) ** 3, "two": a}

    assert dr.evaluate(path, simulator, gradient=method, vectorized=vectorized, isolate=False).done == 22
    a, k, s = plain(path, "x").T
    grad = plain(path, "grad")
    np.testing.assert_allclose(grad[:, 0], np.column_stack([2e-12 * a, 1 / k, 3e9 * s**2]), rtol=tolerance)
    np.testing.assert_allclose(grad[:, 1], [[1, 0, 0]] * 22, atol=1e-9)


def test_steps_can_be_set_by_input(tmp_path):
    path, _ = planned(tmp_path, 1, {"a": dr.Normal(0, 10), "b": dr.Normal(0, 1)})
    dr.evaluate(path, lambda x: x @ x, gradient="forward", step={"a": 0.1}, isolate=False)
    np.testing.assert_allclose(plain(path, "grad") - 2 * plain(path, "x"), [[1, 0]], atol=1e-5)


@pytest.mark.parametrize("vectorized", [False, True])
def test_no_point_is_paid_for_twice(tmp_path, vectorized):
    path, x = planned(tmp_path, 6)
    log, mended, unmoved = tmp_path / "log", tmp_path / "mended", x[:, 2].tolist()

    def simulator(points):
        for point in np.atleast_2d(points):
            if point[0] > 0.5 and point[2] not in unmoved and not mended.exists():
                raise RuntimeError("no licence")
        for point in np.atleast_2d(points):
            note(log, *point)
        return truth(points)

    options = {"isolate": False, "vectorized": vectorized}
    dr.evaluate(path, simulator, **options)
    report = dr.evaluate(path, simulator, gradient="central", **options)
    assert report.failed == (x[:, 0] > 0.5).sum()
    assert report.failures[0].reason == "RuntimeError: no licence (at a step in x3)"
    np.testing.assert_array_equal(dr.open_zarr(path).f[:], truth(x))
    mended.touch()
    assert dr.evaluate(path, simulator, gradient="central", retry_failed=True, **options).done == 6
    assert list(Counter(notes(log)).values()) == [1] * 6 * 7
    np.testing.assert_allclose(plain(path, "grad"), slope(x), atol=1e-7)
    assert not list(path.glob("campaign/journal/*"))
