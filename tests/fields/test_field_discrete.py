"""Curves of discrete inputs, and the calls that a mapping's curves and constants share with its scalars."""

import numpy as np
import pytest
from curves import T
from matplotlib.figure import Figure

import distridge as dr

LINE = {"dim": 1, "degree": 1, "gradient_weight": 0, "smoothing": 0}
MIXED = {"n": dr.Integer(1, 6), "u": dr.Uniform(0, 1)}
X = np.column_stack([np.arange(36) % 6 + 1, np.random.default_rng(0).random(36)])
RAMP = X.sum(axis=1, keepdims=True) * T


@pytest.fixture(scope="module")
def models():
    steps = np.where(np.arange(len(T)) == 1, np.nan, X[:, :1] * T)
    values = {"steps": steps, "level": np.full(36, 3.0)}
    described = {"steps": dr.Output("m", {"direction": T}, coord_units={"direction": "rad"})}
    return dr.fit(dr.Samples(X, values, inputs=MIXED, outputs=described), **LINE)


def test_the_shared_subspace_from_values_counts_an_integer():
    subspace = dr.fit(dr.Samples(X, {"ramp": RAMP}, inputs=MIXED), **LINE).subspace
    slope = np.array([2.5, 0.5])
    np.testing.assert_allclose(subspace.eigenvalues[0], slope @ slope * np.mean(T**2))
    np.testing.assert_allclose(subspace.eigenvectors[:, 0], slope / np.linalg.norm(slope))


def test_the_shared_subspace_with_gradients_is_theirs():
    grad = np.broadcast_to(T[:, None] * [np.nan, 1], (36, len(T), 2))
    runs = dr.Samples(X, {"ramp": RAMP}, {"ramp": grad}, inputs=MIXED)
    subspace = dr.fit(runs, **LINE | {"gradient_weight": 1}, check_gradients=False).subspace
    np.testing.assert_allclose(subspace.eigenvalues[0], 0.25 * np.mean(T**2))
    np.testing.assert_allclose(subspace.eigenvectors[:, 0], [0, 1], atol=1e-9)


def test_a_curves_gradients_can_be_left_unused():
    runs = dr.Samples(X, {"ramp": RAMP}, {"ramp": np.full((*RAMP.shape, 2), -7.0)}, inputs=MIXED)
    np.testing.assert_allclose(dr.fit(runs, **LINE).predict(X), RAMP, atol=1e-9)
    subspace = dr.active_subspace(runs, method="model", bootstrap=0)
    np.testing.assert_allclose(subspace.eigenvalues[0], 6.5 * np.mean(T**2), rtol=1e-6)


def test_a_curve_of_categories_has_a_report_and_no_directions(tmp_path):
    inputs = {"c": dr.Categorical(list("abcd")), "d": dr.Categorical(list("abcde"))}
    x = np.indices((4, 5)).reshape(2, -1).T.astype(float)
    runs = dr.Samples(x, {"y": (np.sin(2 * x[:, :1]) + np.cos(x[:, 1:])) * T}, inputs=inputs)
    model = dr.fit(runs, **LINE)
    assert "it has no directions" in dr.write_report(runs, tmp_path / "r.html", model=model).read_text()
    for draw in (dr.plot.components, dr.plot.eigenvalues):
        with pytest.raises(dr.DistridgeError, match="no active directions"):
            draw(model, ax=Figure().subplots())
    with pytest.raises(dr.DistridgeError, match="no active directions"):
        dr.active_subspace(runs)
    with pytest.raises(dr.DistridgeError, match="No input is continuous"):
        dr.active_subspace(dr.Samples(x, grad=np.ones_like(x), inputs=inputs))
    assert "depends on their order" in repr(
        dr.active_subspace(dr.Samples(x, runs.f[:, -1], inputs=inputs), bootstrap=0)
    )


def test_a_level_is_not_exceeded_by_rounding(models):
    spread = models["steps"].distribution(samples=1024)
    for level in range(1, 7):
        np.testing.assert_allclose(spread.exceedance(level * T)[2:], 1 - level / 6, atol=0.002)


def test_a_masked_curve_takes_its_own_quantile_as_a_threshold(models):
    spread = models["steps"].distribution(samples=1024)
    chance = spread.exceedance(spread.quantile(0.4))
    assert np.isnan(chance[1])
    np.testing.assert_allclose(chance[2:], 0.5, atol=0.002)
    low, high = spread.exceedance_interval(spread.quantile(0.4))
    assert (low[2:] <= chance[2:]).all()
    assert (chance[2:] <= high[2:]).all()


def test_an_axis_may_have_the_name_of_one_of_the_datasets_own(models):
    for dataset in models["steps"].to_xarray(), models["steps"].sensitivities(samples=256).to_xarray():
        (axis,) = (name for name in ("steps_direction", "direction") if dataset.sizes.get(name) == len(T))
        np.testing.assert_array_equal(dataset[axis], T)
    dataset = models["steps"].to_xarray()
    assert dataset.centre.dims == ("steps_direction",)
    assert dataset.steps_direction.units == "rad"
    assert dataset.direction[0] == 1


def test_constants_and_curves_take_the_calls_of_a_scalar(models):
    level = models["level"]
    assert level.mean_interval(0.9) == (3, 3)
    assert level.exceedance([2, 3, 4]).tolist() == [1, 0, 0]
    assert np.array(level.exceedance_interval([2, 4], 0.9)).tolist() == [[1, 0], [1, 0]]
    narrow, wide = (np.ptp(models["steps"].mean_interval(share, samples=256), axis=0)[-1] for share in (0.5, 0.99))
    assert narrow < wide
    for search in level.minimize, models["steps"].maximize:
        with pytest.raises(dr.DistridgeError, match="one varying number"):
            search()
