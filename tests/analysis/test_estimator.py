import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import distridge as dr

X = np.random.default_rng(0).normal(size=(120, 4))
Y = (X @ [1, 2, 0, -1]) ** 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Too few rows")
@parametrize_with_checks([dr.RidgeRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_finds_the_degree():
    pipeline = make_pipeline(StandardScaler(), dr.RidgeRegressor(dim=1, smoothing=0))
    search = GridSearchCV(pipeline, {"ridgeregressor__degree": [1, 2, 3]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"ridgeregressor__degree": 3}
    assert search.best_score_ == pytest.approx(1)
    assert search.transform(X).shape == (120, 1)


def test_the_model_knows_the_columns_and_uses_gradients():
    frame, grad = pd.DataFrame(X, columns=list("abcd")), 3 * np.outer(np.cbrt(Y) ** 2, [1, 2, 0, -1])
    model = dr.RidgeRegressor(1, 3).fit(frame, Y, grad=grad).model_
    assert model.inputs.names == tuple("abcd")
    assert model.subspace.dim == 1
    declared = dr.RidgeRegressor(1, 3, inputs={name: dr.Normal(0, 1 + i) for i, name in enumerate("dcba")})
    assert declared.fit(frame, Y).predict(frame) == pytest.approx(Y, abs=0.5)
    assert declared.model_.inputs.spread.tolist() == [4, 3, 2, 1]


def test_a_plane_stands_in_only_for_constant_or_too_few_values():
    assert dr.RidgeRegressor(2, 3).fit(X, np.full(120, 0.1)).predict(X[:2]).tolist() == [0.1, 0.1]
    with pytest.warns(UserWarning, match="linear function was fitted"):
        plane = dr.RidgeRegressor().fit(X[:4], Y[:4])
    assert plane.model_ is None
    assert plane.predict(X[:4]) == pytest.approx(Y[:4])
    with pytest.raises(ValueError, match="Too few rows"):
        dr.RidgeRegressor(2, 3).fit(X[:4], Y[:4])
    with pytest.raises(dr.DistridgeError, match="dim must be at most"):
        dr.RidgeRegressor(dim=9).fit(X, Y)


def test_without_scikit_learn_only_using_the_estimator_fails():
    code = (
        "import sys; sys.modules['sklearn'] = None; from distridge import *; print('imported'); RidgeRegressor(dim=1)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.stdout == "imported\n"
    assert ".[sklearn]" in result.stderr


def test_labelled_gradients_and_data_arrays_are_matched_by_name():
    array = xarray.DataArray(X, dims=("run", "input"), coords={"input": list("abcd")})
    grad = pd.DataFrame(3 * np.outer(np.cbrt(Y) ** 2, [1, 2, 0, -1]), columns=list("abcd"))
    estimator = dr.RidgeRegressor(1, 3, inputs=dr.Normal()).fit(array, Y, grad=grad[list("dcba")])
    assert abs(estimator.model_.subspace.eigenvectors[:, 0]) == pytest.approx(np.array([1, 2, 0, 1]) / 6**0.5)
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(array[:, ::-1])


def test_columns_of_text_are_categories_and_a_joint_declaration_is_kept():
    frame = pd.DataFrame({"a": X[:, 0], "metal": np.where(X[:, 1] > 0, "tin", "brass"), "b": X[:, 2]})
    y = X[:, 0] + 3 * (frame["metal"] == "tin")
    inputs = dr.Inputs({"b": dr.Normal(), "a": dr.Normal()}, {("a", "b"): 0.1})
    estimator = dr.RidgeRegressor(1, 1, inputs=inputs, smoothing=0).fit(frame, y)
    assert estimator.predict(pd.DataFrame({"a": [1.0], "metal": ["tin"], "b": [0.0]})) == pytest.approx([4])
    assert estimator.model_.inputs.labels == (None, ("brass", "tin"), None)
    assert estimator.model_.inputs.correlation[0, 2] == 0.1


def test_the_plane_of_a_small_fold_gives_each_label_its_own_level():
    x, y = np.array([[0.0], [1], [2]]), [0, 2, 0]
    with pytest.warns(UserWarning, match="linear function"):
        fitted = dr.RidgeRegressor(inputs={"metal": dr.Categorical(list("abc"))}).fit(x, y)
    np.testing.assert_allclose(fitted.predict(x), y, atol=1e-12)
