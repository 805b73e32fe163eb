from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from distridge.simulators.base import Function, Request
from distridge.simulators.results import call

Forces = namedtuple("Forces", ["lift", "drag"])
NAN = [np.nan] * 3


def outcome(returned, rows=1, **request):
    function = returned if callable(returned) else lambda x: returned
    return call(Function(function), np.ones((rows, 3)), Request(("a", "b", "c"), **request), None)


@pytest.mark.parametrize("returned", [2, 2.0, np.float32(2), np.array(2.0), [2], np.array([[2.0]])])
def test_one_number_in_any_shape_is_a_scalar(returned):
    result = outcome(returned)
    assert (result.layout.names, result.values.tolist()) == (("f",), [[2]])


@pytest.mark.parametrize(
    ("returned", "outputs", "names"),
    [
        ((1, 2), None, ("f1", "f2")),
        (np.array([[1], [2]]), ("lift", "drag"), ("lift", "drag")),
        (Forces(1, 2), None, ("lift", "drag")),
        ({"drag": [2], "note": "text", "lift": 1}, ("lift", "drag"), ("lift", "drag")),
    ],
)
def test_several_outputs(returned, outputs, names):
    result = outcome(returned, outputs=outputs)
    assert (result.layout.names, result.values.tolist()) == (names, [[1, 2]])


@pytest.mark.parametrize(
    "returned",
    [
        ([1, 2], [NAN, [4, 5, 6]]),
        ([1, 2], [None, [4, 5, 6]]),
        ({"drag": 2, "lift": 1}, [[4, 5, 6], NAN]),
        ({"drag": 2, "lift": 1}, {"drag": {"c": 6, "b": 5, "a": 4}}),
    ],
)
def test_each_gradient_stays_with_its_output(returned):
    result = outcome(returned, outputs=("lift", "drag"), gradient=True)
    np.testing.assert_array_equal(result.grad, [[NAN, [4, 5, 6]]])


SLOPES = pd.DataFrame({"drag": [6, 4, 5], "lift": [3, 1, 2]}, index=list("cab"))


@pytest.mark.parametrize(
    "grad",
    [
        SLOPES,
        SLOPES.rename("d_{}".format),
        SLOPES.sort_index().reset_index(drop=True),
        [SLOPES.lift, SLOPES.drag],
        {name: namedtuple("Slopes", SLOPES.index)(*SLOPES[name]) for name in SLOPES},
        {name: xr.DataArray(SLOPES[name]) for name in SLOPES},
        xr.DataArray(SLOPES),
    ],
)
def test_labelled_derivatives_go_to_their_inputs(grad):
    result = outcome(({"lift": 1, "drag": 2}, grad), gradient=True)
    np.testing.assert_array_equal(result.grad, [[[1, 2, 3], [4, 5, 6]]])


def test_the_columns_of_a_vectorised_gradient_go_to_their_inputs():
    result = outcome(({"lift": [1, 2]}, {"lift": SLOPES.T}), rows=2, gradient=True, vectorized=True)
    np.testing.assert_array_equal(result.grad, [[[4, 5, 6]], [[1, 2, 3]]])


@pytest.mark.parametrize(
    ("returned", "options", "reason"),
    [
        ((1.0, np.ones(3)), {}, "pass gradient=True"),
        (1.0, {"gradient": True}, "must return the pair"),
        ((1.0, np.ones(2)), {"gradient": True}, "gradient has shape (2,), and (3,) is expected"),
        (([1, 2], np.ones((3, 2))), {"gradient": True}, "(2, 3) is expected"),
        (np.ones((2, 2)), {"outputs": tuple("abcd")}, "shape (2, 2)"),
        ([], {}, "shape (0,)"),
        (1j, {}, "real numbers"),
        ({"lift": 1}, {"outputs": ("drag",)}, "['drag'] are expected"),
        (lambda x: x[:, :2].T, {"rows": 2, "vectorized": True}, "shape (2, 1)"),
    ],
)
def test_nonsense_is_a_failure_that_says_why(returned, options, reason):
    result = outcome(returned, **options)
    assert reason in result.reason
    assert result.values is None


def test_a_vectorised_tuple_holds_one_output_each():
    result = outcome(lambda x: (x[:, 0], 2 * x[:, 0]), rows=2, vectorized=True)
    assert result.values.tolist() == [[1, 2], [1, 2]]
