import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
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
        ("run,a\nA,1\nB,2\nC,3\n", "run,f\nA,10\nb,20\nC,30\n", "has 'B', which .* lacks, and lacks its 'b'"),
        ("run,a\nA,1\nB,2\nC,3\n", "run,f\nA,10\nC,20\nC,30\n", "run 3 of .* has 'C' again"),
        ("run,a\nA,1\nB,2\nC,3\n", "run,f\nA,10\n,20\n", "run 2 of .* has none"),
        (",a\n0,1.5\n1,2.5\n2,3.5\n", ",f\n0,10\n1,30\n", "may have been numbered anew"),
        ("run,a\n1,1.5\n2,2.5\n3,3.5\n", "f,case_id\n30,3\n10,1\n20,2\n", "'run'.*'case_id'.* in different orders"),
        ("a,tag\n1,p\n2,q\n3,r\n", "name,f\nq,20\np,10\nr,30\n", "'tag'.*'name'.* in different orders"),
    ],
)
def test_rows_that_may_not_correspond_are_refused(read, inputs, outputs, message):
    with pytest.raises(dr.DistridgeError, match=message):
        read(inputs, outputs)


@pytest.mark.parametrize(
    ("inputs", "outputs", "label", "expected"),
    [
        ("run,a\nA,1\nB,2\nC,3\n", "Run,f\nC,30\nA,10\n", None, [10, NAN, 30]),
        ("real_name,a\n0,1\n1,2\nbase,3\n", "real_name,f\n0,10\nbase,30\n", None, [10, NAN, 30]),
        ("a,id\n1,007\n2,008\n3,009\n", "f,ID\n20,8.0\n\n10,7.0\n", None, [10, 20, NAN]),
        ("run,a\n9,1\n1001,2\n1002,3\n", "run;f\n1.002;30\n9;10\n", None, [10, NAN, 30]),
        ("a,tag\n1,p\n2,q\n3,r\n", "f,tag\n30,r\n5,s\n10,p\n20,q\n", None, [10, 20, 30]),
        (",run,a\n0,4,1\n1,5,2\n2,6,3\n", ",run,f\n0,4,10\n1,6,30\n", None, [10, NAN, 30]),
        (",a\n0,1\n1,2\n2,3\n", ",f\n0,10\n2,30\n", None, [10, NAN, 30]),
        (",a\n0,1\n1,2\n2,3\n", ",f\n0,10\n1,20\n", "1", [10, 20, NAN]),
        ("a,seed\n1,5\n2,6\n3,7\n", "f,seed\n30,7\n10,5\n40,8\n", "seed", [10, NAN, 30]),
        ("batch,a\nA,1\nA,2\nB,3\n", "batch,f\nA,10\n,\nB,30\n", None, [10, NAN, 30]),
    ],
)
def test_files_are_joined_by_their_labels(read, inputs, outputs, label, expected):
    runs = read(inputs, outputs, label=label)
    assert runs.inputs.names == ("a",)
    assert_array_equal(np.column_stack([runs.x, runs.f]), np.column_stack([[1, 2, 3], expected]))


@given(st.lists(st.integers(0, 29), min_size=1, unique=True), st.lists(st.integers(0, 29), min_size=1, unique=True))
def test_any_rows_in_any_order_find_their_runs(tmp_path_factory, results, slopes):
    folder, files = tmp_path_factory.mktemp("join"), {"a": range(30), "f": results, "da": slopes}
    for name, rows in files.items():
        (folder / name).write_text(f"case,{name}\n" + "".join(f"c{row},{row}.5\n" for row in rows))
    runs = dr.read_table([folder / name for name in files], "*", "*", "*")
    for values, rows in [(runs.f, results), (runs.grad[:, 0], slopes)]:
        assert_array_equal(values, [row + 0.5 if row in rows else NAN for row in range(30)])


def test_shared_columns_that_label_no_runs_join_nothing(read):
    runs = read("a,metal,id\n1,tin,1\n2,iron,2\n3,tin,3\n", "f,metal,id\n10,Sn,7\n20,Fe,8\n30,tin,9\n")
    assert runs.inputs.names == ("a", "metal")
    assert_array_equal(runs.f, [10, 20, 30])


def test_labels_with_no_header_may_not_contradict_the_order(read):
    inputs = "run,a\n1,1.5\n2,2.5\n3,3.5\n"
    for outputs in ("1 10\n2 20\n3 30\n", "0 10\n1 20\n2 30\n", "0 10\n4 20\n2 30\n"):
        assert_array_equal(read(inputs, outputs, outputs="f=2").f, [10, 20, 30])
    with pytest.raises(dr.DistridgeError, match="same labels in different orders"):
        read(inputs, "2 20\n1 10\n3 30\n", outputs="f=2")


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
