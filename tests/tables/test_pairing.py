import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distridge as dr
from distridge.tables import pairing, text

X = "a,b\n1,1.5\n2,2.5\n3,3.5\n"
NAN = np.nan


@pytest.fixture(params=["whole", "in pieces"])
def read(request, tmp_path, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", 5)
        monkeypatch.setattr(pairing, "BLOCK_BYTES", 50)

    def read(*contents, outputs="f", **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return dr.read_table(paths, "*", outputs, **options)

    return read


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        (X, "f\n10\n\n30\n", [10, NAN, 30]),
        (X, 'f\n10\n""\n30\n', [10, NAN, 30]),
        (X, "f\n\n20\n30\n", [NAN, 20, 30]),
        (X, "\n20\n30\n", [NAN, 20, 30]),
        (X, "10\n20\n\n", [10, 20, NAN]),
        (X, "f,g\n10,1\n,\n30,3\n", [10, NAN, 30]),
        (X, "f\n10\n\n20\nNaN\n\n\n", [10, 20, NAN]),
        (X, "f\n10,5\n \n30,25\n", [10.5, NAN, 30.25]),
        (X, "total drag\n10\n20\n30\n", [10, 20, 30]),
        (X + "\n\n", "f\n10\n\n30\n", [10, NAN, 30]),
        (X.replace("\n2", "\n\n2"), "f\n10\n20\n30\n", [10, 20, 30]),
        (X.replace("\n2", "\n\n2"), "f\n10\n\n20\n30\n", [10, 20, 30]),
    ],
)
def test_empty_rows_never_shift_the_outputs(read, inputs, outputs, expected):
    runs = read(inputs, outputs, outputs="f=1")
    assert_array_equal(runs.x[:, 0], [1, 2, 3])
    assert_array_equal(runs.f, expected)


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (X, "f\n10\n20\n", "has 3 rows and .* has 2"),
        (X, "f\n10\n20\n30\n40\n", "has 3 rows and .* has 4"),
        (X, "f\n10\n\n30\n\n", "cannot be paired safely"),
        (X.replace("\n2", "\n\n2"), "f\n10\n\n30\n", "cannot be paired safely"),
        (X.replace("\n2", "\n,\n2"), "f\n10\n15\n\n30\n", "cannot be paired safely"),
        ("run,a\nA,1\nB,2\nC,3\n", "Run,f\nA,10\nC,30\nB,20\n", "Run 2 has 'B' .* but 'C'"),
        (",a\n0,1.5\n1,2.5\n", ",f\n1,10\n0,30\n", "Run 1 has '0' .* but '1'"),
    ],
)
def test_rows_that_may_not_correspond_are_refused(read, inputs, outputs, message):
    with pytest.raises(dr.DistridgeError, match=message):
        read(inputs, outputs)


def test_shared_labels_are_neither_inputs_nor_outputs(read):
    runs = read("run,a\n1,0.5\n2,1.5\n", "run,f\n1.0,10\n2.0,20\n", outputs="*")
    assert (runs.inputs.names, runs.outputs) == (("a",), ("f",))


def test_three_files_and_names_for_a_file_with_no_header(read):
    runs = read(X, "1 2\n3 4\n5 6\n", "db,da\n1,2\n3,4\n5,6\n", outputs=["lift", "drag"], gradients={"drag": "d*"})
    assert_array_equal(runs.f, [[1, 2], [3, 4], [5, 6]])
    assert_array_equal(runs.grad[:, 1], [[2, 1], [4, 3], [6, 5]])


def test_a_header_that_does_not_fit_is_not_replaced_by_names_in_order(read):
    with pytest.raises(dr.DistridgeError, match="A header needs one name for each column"):
        read(X, "latent heat  ground heat\n1 2\n3 4\n5 6\n", outputs=["ground heat", "latent heat"])
