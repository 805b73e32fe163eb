import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import distridge as dr


def table(folder, names):
    """One run, in which each column holds its own index."""
    path = folder / "runs.csv"
    path.write_text(",".join(names) + "\n" + ",".join(f"{place}.0" for place in range(len(names))) + "\n")
    return path


@given(
    order=st.permutations(range(25)),
    spelling=st.sampled_from(["g{}", "g{:02}", "g_x{}", "g{}_adj2", "gf/dX{}"]),
)
def test_patterns_pair_x2_and_x10_with_their_gradients(tmp_path_factory, order, spelling):
    names = [*(f"x{n}" for n in range(1, 13)), *map(spelling.format, range(1, 13)), "f"]
    runs = dr.read_table(table(tmp_path_factory.mktemp("t"), [names[n] for n in order]), "x*", "f", {"f": "g*"})
    assert runs.inputs.names == tuple(names[:12])
    assert [order[int(place)] for place in [*runs.x[0], *runs.grad[0]]] == list(range(24))


@pytest.mark.parametrize(
    ("header", "inputs", "gradients", "expected"),
    [
        ("IS ISC n f dn dISC dIS", ["ISC", "IS", "n"], "d*", [5, 6, 4]),
        ("T t f dt dT", ["T", "t"], "d*", [4, 3]),
        ("x1 x2 x3 f g1 g2 g3", ["x3", "x1"], "g*", [6, 4]),
        ("x2 x1 f g0 g1", "x*", "g*", [3, 4]),
        ("a b f g2 g1", ["a", "b"], "g*", [4, 3]),
        ("a b f p q", ["b", "a"], ["q", "p"], [4, 3]),
        ("a b f da db", ["b", "a"], "4-5", [4, 3]),
    ],
)
def test_gradients_follow_their_inputs(tmp_path, header, inputs, gradients, expected):
    assert_array_equal(dr.read_table(table(tmp_path, header.split()), inputs, "f", gradients).grad, [expected])


@pytest.mark.parametrize(
    ("header", "inputs"),
    [
        ("a b f g1 g2", ["b", "a"]),
        ("a b f gp gq", ["a", "b"]),
        ("x1 x2 f ga1 ga2 gb1 gb2", "x*"),
        ("x1 x2 f g1 g3", "x*"),
        ("x1 x2 f gx2 gx3", "x*"),
        ("x1 x2 f g1", "x*"),
        ("x1 x2 x3 f g0 g1 g2", ["x1", "x2"]),
    ],
)
def test_gradients_that_names_do_not_pair_are_refused(tmp_path, header, inputs):
    with pytest.raises(dr.DistridgeError, match="cannot be paired"):
        dr.read_table(table(tmp_path, header.split()), inputs, "f", "g*")


def test_an_output_may_have_no_gradients(tmp_path):
    runs = dr.read_table(table(tmp_path, ["a", "b", "lift", "drag", "da", "db"]), "*", ["lift", "drag"], {"Drag": "d*"})
    assert runs.inputs.names == ("a", "b")
    assert_array_equal(runs.grad, [[[np.nan, np.nan], [4, 5]]])


def test_a_star_means_the_rest_without_an_index(tmp_path):
    runs = dr.read_table(table(tmp_path, ["", "Unnamed: 0", "b", "a", "w", "f"]), "*", "f", weight="w")
    assert runs.inputs.names == ("b", "a")
    assert_array_equal(runs.weight, [4])


def test_positions_and_new_names(tmp_path):
    runs = dr.read_table(table(tmp_path, ["a", "b", "c", "Drag [N]"]), [2, "p=1-2"], "drag=drag [n]")
    assert (runs.inputs.names, runs.outputs) == (("c", "p1", "p2"), ("drag",))
    assert_array_equal(runs.x, [[2, 0, 1]])


def test_the_most_particular_distribution_wins(tmp_path):
    path, wide, log = table(tmp_path, ["x1", "x2", "k", "f"]), dr.Uniform(-9, 9), dr.LogUniform(1, 9)
    runs = dr.read_table(path, {"x*": wide, "x2": log}, "f")
    assert dict(zip(runs.inputs.names, runs.inputs.distributions, strict=True)) == {"x1": wide, "x2": log}
    runs = dr.read_table(path, "*", "f", distributions={"*": dr.Normal(), "x*": wide, "x2": log})
    assert runs.inputs.distributions == (wide, log, dr.Normal())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": ["a", "f"]}, "chosen for outputs, and again for inputs"),
        ({"inputs": "0-1"}, "no column for '0-1'"),
        ({"inputs": []}, "at least one"),
        ({"inputs": dr.Uniform(0, 1)}, "mapping of columns to distributions"),
        ({"gradients": {"g": "b"}}, "gradients names 'g'"),
        ({"gradients": "b", "grad_units": "normalized"}, "needs a distribution"),
        ({"distributions": {"b": dr.Normal()}}, "given for 'b', but the inputs are 'a'"),
    ],
)
def test_bad_choices(tmp_path, arguments, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.read_table(table(tmp_path, ["a", "b", "f"]), **{"inputs": "a", "outputs": "f"} | arguments)
