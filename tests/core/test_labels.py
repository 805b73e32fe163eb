"""Whatever has labels is matched by them, in any order."""

import tempfile

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import distridge as dr
from distridge.data.sources import as_samples
from distridge.numerics.labels import in_input_order

# Every axis has the same length, so that no shape gives a swap away.
INPUTS, OUTPUTS = list("abc"), ["lift", "drag", "heat"]
X, F, GRAD, WEIGHT = (np.random.default_rng(n).uniform(1, 2, (3,) * rank) for n, rank in enumerate([2, 2, 3, 1]))
DATASET = xr.Dataset(
    {"x": (("case", "param"), X), "f": (("case", "qoi"), F), "grad": (("case", "qoi", "param"), GRAD)},
    {"case": [10, 20, 30], "param": INPUTS, "qoi": OUTPUTS},
).assign(weight=("case", WEIGHT))
FRAME, RESULTS = pd.DataFrame(X, columns=INPUTS), pd.DataFrame(F, columns=OUTPUTS)
DECLARED = {name: dr.Uniform(0, 2 + place) for place, name in enumerate(INPUTS)}
orders = st.permutations(range(3))


def assert_true_to_names(runs):
    """Each column holds the values of the name that it has."""
    inputs, outputs = [INPUTS.index(n) for n in runs.inputs.names], [OUTPUTS.index(n) for n in runs.outputs]
    expected = {"x": X[:, inputs], "f": F[:, outputs], "grad": GRAD[:, outputs][:, :, inputs], "weight": WEIGHT}
    for role, array in runs.arrays.items():
        np.testing.assert_array_equal(np.asarray(array).squeeze(), expected[role].squeeze())


def shuffled(array, data, but=()):
    moves = {dimension: data.draw(orders) for dimension in array.dims if dimension not in but}
    return array.isel(moves).transpose(*data.draw(st.permutations(array.dims)))


@given(st.data(), st.none() | st.permutations(INPUTS), st.none() | st.permutations(OUTPUTS), st.booleans())
def test_data_arrays(data, inputs, outputs, lazy):
    source = DATASET.chunk() if lazy else DATASET
    arrays = {role: shuffled(source[role], data, but=["case"] * (role == "x")) for role in source}
    runs = dr.Samples(**arrays, inputs=inputs, outputs=outputs)
    assert_true_to_names(runs)
    assert (list(runs.inputs.names), list(runs.outputs)) == (
        inputs or [*arrays["x"].param],
        outputs or [*arrays["f"].qoi],
    )
    assert dask.is_dask_collection(runs.grad) == lazy


@pytest.mark.filterwarnings("ignore:The data type")
@given(st.data(), st.sampled_from([2, 3]), st.permutations(INPUTS), st.permutations(OUTPUTS), st.integers(1, 3))
def test_a_store_is_read_as_its_dataset_is(data, zarr_format, inputs, outputs, count):
    moved = DATASET.isel(param=data.draw(orders), qoi=data.draw(orders))
    dataset = xr.Dataset({role: shuffled(moved[role], data, but=moved.dims) for role in moved})
    with tempfile.TemporaryDirectory() as folder:
        dataset.chunk(2).to_zarr(folder, zarr_format=zarr_format, consolidated=False)
        chosen = dr.open_zarr(folder, inputs=inputs[:count], outputs=outputs[:count])
        assert (list(chosen.inputs.names), list(chosen.outputs)) == (inputs[:count], outputs[:count])
        for runs in (as_samples(dataset), dr.open_zarr(folder), chosen):
            assert_true_to_names(runs)


def test_zarr_arrays_are_turned_by_their_dimension_names():
    arrays = {
        role: zarr.create_array({}, data=array.values.T, dimension_names=array.dims[::-1])
        for role, array in DATASET.items()
    }
    assert_true_to_names(dr.Samples(**arrays, inputs=INPUTS, outputs=OUTPUTS))


def test_coordinates_tell_axes_apart_where_their_names_do_not():
    grad = DATASET.grad.rename(param="by", qoi="of").transpose("case", "by", "of")
    assert_true_to_names(dr.Samples(X, F, grad[:, ::-1], inputs=INPUTS, outputs=OUTPUTS))


def test_unnamed_dimensions_and_columns_go_in_order():
    assert_true_to_names(dr.Samples(*map(xr.DataArray, (X, F, GRAD)), inputs=INPUTS, outputs=OUTPUTS))
    assert_true_to_names(dr.Samples(pd.DataFrame(X), pd.DataFrame(F), GRAD, inputs=INPUTS, outputs=OUTPUTS))


@given(st.permutations(INPUTS), st.permutations(INPUTS), st.sampled_from(["{}", "dlift_d{}", "df/d{} [N]"]))
def test_data_frames(inputs, columns, spelling):
    grad = pd.DataFrame(GRAD[:, 0], columns=INPUTS)[columns].rename(columns=spelling.format)
    weight = pd.Series(WEIGHT).iloc[::-1]
    runs = dr.Samples(FRAME.assign(note="text"), RESULTS.iloc[[2, 0, 1]], grad, weight, inputs, "lift")
    assert list(runs.inputs.names) == inputs
    assert_true_to_names(runs)


def test_a_plain_gradient_follows_the_columns_of_x_and_f():
    assert_true_to_names(dr.Samples(DATASET.x, RESULTS.set_axis([10, 20, 30]), GRAD, None, list("cab"), OUTPUTS[::-1]))


def test_new_names_for_outputs_go_in_order():
    np.testing.assert_array_equal(dr.Samples(X, RESULTS, outputs=list("uvw")).f, F)


def test_rows_that_nobody_labelled_go_in_order():
    np.testing.assert_array_equal(dr.Samples(FRAME.set_axis([7, 5, 9]), RESULTS).f, F)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"inputs": list("abz")}, r"inputs names \['z'\], but x"),
        ({"x": DATASET.x, "f": F, "inputs": list("uvw")}, "inputs names"),
        ({"outputs": ["drag", "lift", "noise"]}, r"outputs names \['noise'\], but f"),
        ({"f": RESULTS.lift, "grad": FRAME.set_axis(list("baz"), axis=1)}, r"names \['c'\], but grad"),
        ({"grad": GRAD, "inputs": list("cba")}, "order of grad's columns is not clear"),
        ({"x": FRAME.set_axis([7, 5, 9]), "f": RESULTS.set_axis([7, 5, 8])}, "rows of f are labelled"),
        ({"x": FRAME.iloc[::-1]}, "rows of f are labelled"),
        ({"x": FRAME.set_axis(list("aab"), axis=1)}, "more than once"),
    ],
)
def test_labels_that_do_not_settle_the_order_are_refused(arguments, cause):
    with pytest.raises(dr.DistridgeError, match=cause):
        dr.Samples(**{"x": FRAME, "f": RESULTS} | arguments)


@pytest.fixture
def ours(tmp_path):
    dr.Samples(X, F, GRAD, inputs=DECLARED, outputs=OUTPUTS).to_zarr(tmp_path / "ours")
    return tmp_path / "ours"


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize(
    "choice", [{"input": list("cab"), "output": ["heat", "lift"]}, {"input": ["b"], "output": "drag"}]
)
def test_coordinates_win_over_our_attribute(ours, tmp_path, choice):
    dataset = xr.open_zarr(ours, consolidated=False).assign_coords(input=INPUTS, output=OUTPUTS).sel(choice)
    dataset.drop_encoding().to_zarr(tmp_path / "copy", consolidated=False)
    for runs in (as_samples(dataset), dr.open_zarr(tmp_path / "copy")):
        assert list(runs.inputs.names) == choice["input"]
        assert list(runs.inputs.distributions) == [DECLARED[name] for name in choice["input"]]
        assert_true_to_names(runs)


def test_distributions_are_not_guessed_for_new_coordinates(ours):
    with pytest.raises(dr.DistridgeError, match="distributions are recorded for"):
        as_samples(xr.open_zarr(ours, consolidated=False).assign_coords(input=list("uvw")))


def test_the_names_of_our_store_choose_columns_and_others_rename_them(ours):
    assert_true_to_names(dr.open_zarr(ours, inputs=list("cab"), outputs=["drag", "lift"]))
    renamed = dr.open_zarr(ours, inputs=["a", "span", "c"], outputs=list("uvw"))
    np.testing.assert_array_equal(renamed.grad[:], GRAD)
    with pytest.raises(dr.DistridgeError, match="span"):
        dr.open_zarr(ours, inputs=["c", "span", "a"])


def test_chosen_columns_of_a_store_reach_the_workers(tmp_path, client):
    x = np.random.default_rng(0).uniform(size=(50, 3))
    dr.Samples(x, x @ [1, 2, 3], inputs=INPUTS).to_zarr(tmp_path / "runs")
    model = dr.fit(dr.open_zarr(tmp_path / "runs", inputs=list("cab")), dim=1, degree=1, scheduler=client)
    assert model.gradient(np.ones(3)) == pytest.approx([3, 1, 2], rel=1e-3)
    points = xr.open_zarr(tmp_path / "runs", consolidated=False)
    np.testing.assert_allclose(model.predict(points).compute(scheduler="sync"), x @ [1, 2, 3], rtol=1e-3)


@given(st.data())
def test_points_in_any_labelled_form(data):
    array = shuffled(DATASET.x, data, but=["case"])
    frame = array.transpose("case", ...).to_pandas()
    series = {"a": frame.a, "b": frame.b.iloc[::-1], "c": frame.c}
    for points in (array, array.chunk(2), array.to_dataset(), array.to_dataset("param"), frame.assign(dims=""), series):
        np.testing.assert_array_equal(in_input_order(points, INPUTS), X)
    for point in (array.isel(case=1), array.isel(case=1).to_dataset("param"), frame.iloc[1], dict(frame.iloc[1])):
        np.testing.assert_array_equal(in_input_order(point, INPUTS), X[1])
    np.testing.assert_array_equal(in_input_order(array, ["c", "a"]), X[:, [2, 0]])
    assert dask.is_dask_collection(in_input_order(array.chunk(2), INPUTS))


def test_points_without_names_to_match_go_in_order():
    np.testing.assert_array_equal(in_input_order(xr.DataArray(X.T, dims=("input", "point")), INPUTS), X)
    np.testing.assert_array_equal(in_input_order(DATASET.x, ["x1", "x2", "x3"]), X)


@pytest.mark.parametrize("points", [DATASET.x, DATASET, FRAME, DATASET[["f"]], {"a": [1, 2], "b": [1, 2, 3], "z": 1}])
def test_points_that_lack_an_input_are_refused(points):
    with pytest.raises(dr.DistridgeError, match=r"'z'|one length"):
        in_input_order(points, list("abz"))
