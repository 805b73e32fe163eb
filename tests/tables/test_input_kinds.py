import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import distridge as dr
from distridge.cli import main
from distridge.tables import text

NAN = np.nan
DAKOTA = """\
%eval_id interface          thick          metal          cells  response_fn_1 
1            NO_ID            0.5            tin              2         3609.5 
2            NO_ID           0.25           iron              4            nan 
%eval_id interface          thick          metal          cells  response_fn_1 
1            NO_ID           0.75            tin              3            904 
"""  # noqa: W291


@pytest.fixture
def read(tmp_path):
    def read(content, inputs="*", outputs="f", *more, **options):
        if isinstance(content, dict):
            content = pd.DataFrame({"a": 0.5, **content}).assign(f=lambda frame: frame.index**0.5).to_csv(index=False)
        (tmp_path / "runs.csv").write_text(content)
        return dr.read_table(tmp_path / "runs.csv", inputs, outputs, *more, **options)

    return read


@pytest.mark.parametrize(
    ("cells", "distribution", "positions"),
    [
        (["tin", "iron", "tin", "tin"], dr.Categorical(["iron", "tin"], [0.25, 0.75]), [1, 0, 1, 1]),
        (["TRUE", "false", "None", "True", "FALSE"], dr.Categorical([False, True]), [1, 0, NAN, 1, 0]),
        (["none", "soft", "NA", "none", "soft"], dr.Categorical(["none", "soft"]), [0, 1, NAN, 0, 1]),
        (["2D", "3D", "3D", "2D"], dr.Categorical(["2D", "3D"]), [0, 1, 1, 0]),
        (["tin", "6061", "zinc"] * 2, dr.Categorical(["6061", "tin", "zinc"]), [1, 0, 2] * 2),
        (["\u00e9tain", "e\u0301tain", "tin", "tin"], dr.Categorical(["tin", "\u00e9tain"]), [1, 1, 0, 0]),
        (["tin", "tin"], dr.Fixed("tin"), [0, 0]),
        (["True", "True"], dr.Fixed(True), [1, 1]),
        (["1.5", "None", "2"], None, [1.5, NAN, 2]),
    ],
)
def test_text_and_booleans_are_categories(read, cells, distribution, positions):
    runs = read({"kind": cells})
    assert runs.inputs.distributions == (None, distribution)
    assert_array_equal(runs.x[:, 1], positions)


def test_a_label_far_down_the_file_and_weights_count(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 2000)
    runs = read({"kind": ["tin"] * 600 + ["iron"], "w": [1] * 600 + [200]}, weight="w")
    assert runs.inputs.distributions[1] == dr.Categorical(["iron", "tin"], [0.25, 0.75])


@pytest.mark.parametrize(
    "column",
    [
        {"name": ["p", "q", "r"]},
        {"run": [3, 1, 2]},
        {"run": ["998", "999", "1,000", "1,001"]},
        {"Notes": ["slow", "", "slow"]},
        {"real_name": ["0", "1", "base"]},
        {"folder": [f"run_{n // 2 * 2 if n < 6 else n}" for n in range(50)]},
        {"when": [f"2025-01-{n + 1:02} 10:00" for n in range(30)]},
    ],
)
def test_labels_of_runs_are_no_inputs(read, column):
    assert read(column).inputs.names == ("a",)
    assert read(column, "a", "*").outputs == ("f",)


@pytest.mark.parametrize("column", [{"index": [1.33, 1.5, 1.7]}, {"case": [1, 2, 1, 2]}, {"cells": [1, 2, 3]}])
def test_numbers_that_only_resemble_labels_are_inputs(read, column):
    assert read(column).inputs.names == ("a", *column)


@pytest.mark.parametrize(
    ("cells", "inputs", "message"),
    [
        (["1.5", "oops", "2.5"], "*", "Line 3, column 2 .*'oops' is not a number"),
        (["1", "2", "1", "2", "tbd", "1"], "*", "Line 6, column 2 .*'tbd' is not a number"),
        (["oops", "oops", "oops", "oops", "1", "2", "3"], "*", "'oops' is not a number"),
        (["1 mm", "2 mm", "1 mm", "2 mm"], "*", "'1 mm' is not a number"),
        (["10mm", "20mm", "35mm"], "*", "as a label does"),
        (["12%", "15%", "17%"], "*", "'12%' is not a number"),
        ([f"np.float64({n}.5)" for n in range(30)], "*", "as a label does"),
        (["run1", "run2", "run3"], ["a", "kind"], "as a label does"),
        (["Steel", "steel", "tin", "tin"], "*", "both 'Steel' and 'steel'"),
        (["slow", "", "", "", ""], "*", "empty in most runs"),
    ],
)
def test_doubtful_columns_get_the_cause(read, cells, inputs, message):
    with pytest.raises(dr.DistridgeError, match=message):
        read({"kind": cells}, inputs)


def test_declared_kinds(read):
    content = "n;mesh;metal;g;t;f\n2;20;Tin;9,81;0,5;1\n4;0,5;iron;9,81;0,25;2\n"
    kinds = {"n": dr.Integer(1, 5), "mesh": dr.Categorical([20, 0.5]), "metal": dr.Categorical(["zinc", "tin", "iron"])}
    inputs = dr.Inputs(kinds | {"g": dr.Fixed(9.81), "T": dr.Uniform(0, 1)}, {("n", "T"): 0.5}, units={"T": "s"})
    for runs in (read(content, inputs), read(content, distributions=inputs)):
        assert_array_equal(runs.x, [[2, 0, 1, 9.81, 0.5], [4, 1, 2, 9.81, 0.25]])
        assert (runs.inputs.pairs, runs.inputs.units[4]) == (((0, 4, 0.5),), "s")
    for old, new, message in [("Tin", "lead", "'lead'"), ("Tin", "1", "number 1"), ("\n4", "\n4,5", "4.5 for 'n'")]:
        with pytest.raises(dr.DistridgeError, match=message):
            read(content.replace(old, new), inputs)


def test_shares_may_be_rounded_but_not_percentages(read):
    inputs = dr.Inputs(dict.fromkeys("pqr", dr.Uniform(0, 1)), shares=[("p", "q", "r")])
    assert read("p,q,r,f\n0.33,0.33,0.33,1\n", inputs).inputs.shares == ((0, 1, 2),)
    with pytest.raises(dr.DistridgeError, match=r"runs\.csv .* sum to 100"):
        read("p,q,r,f\n20,30,50,1\n", inputs)


def test_one_distribution_for_all_leaves_the_categories(read):
    runs = read({"kind": ["p", "q"] * 2}, {"*": dr.Uniform(0, 1)})
    assert runs.inputs.distributions == (dr.Uniform(0, 1), dr.Categorical(["p", "q"]))


@pytest.mark.parametrize("extra", [False, True])
def test_gradients_cover_the_continuous_inputs_and_survive_a_gap(read, extra):
    rows = ["a,kind,b,f,g,db,da" + ",dkind" * extra, "1,p,2,3,,5,6" + ",-" * extra, "1,p,2,,4,7," + ",-" * extra]
    runs = read("\n".join(rows), ["a", "kind", "b"], ["f", "g"], {"g": "d*"})
    assert_array_equal(runs.f, [[3, NAN], [NAN, 4]])
    assert_array_equal(runs.grad[:, 1], [[6, NAN, 5], [NAN, NAN, 7]])


def test_units_come_from_the_file_or_the_user(read):
    content = "a,b,c,Drag [N],lift\n[m],[-],(s),,(kN)\n1,2,3,4,5\n"
    runs = read(content, outputs=["drag=Drag [N]", "lift"], units={"c": "h"})
    assert runs.inputs.units == ("m", None, "h")
    assert [output.unit for output in runs.layout.values()] == ["N", "kN"]


@pytest.mark.parametrize("interface", ["NO_ID", "7    "])
def test_dakotas_own_columns_are_never_inputs(read, interface):
    content = DAKOTA.replace("NO_ID", interface)
    runs = read(content, outputs="response_fn_*")
    assert runs.inputs.names == ("thick", "metal", "cells")
    assert_array_equal(np.column_stack([runs.x, runs.f]), [[0.5, 1, 2, 3609.5], [0.25, 0, 4, NAN], [0.75, 1, 3, 904]])
    with pytest.raises(dr.DistridgeError, match="Dakota's record"):
        read(content, "2-5", "6")


def test_dakota_without_a_header(read):
    assert_array_equal(read("1 NO_ID 0.5 7\n2 NO_ID 0.25 8\n", "*", "4").x, [[0.5], [0.25]])


def test_the_command_declares_every_kind(tmp_path):
    (tmp_path / "runs.csv").write_text(
        "id,n,metal,on,g,p,q,f\n1,2,tin,True,9.81,0.25,0.75,3\n2,3,6061,False,9.81,1,0,4\n"
    )
    kinds = ["uniform(0,1)", "n=integer(1,4)", "metal=categorical(tin,6061)", "g=fixed(9.81)"]
    more = "--inputs * --outputs f --shares p,q --correlation n,metal=-0.5 --unit p,q=kg/kg --unit f=N".split()  # noqa: SIM905
    store = str(tmp_path / "runs.zarr")
    result = CliRunner().invoke(
        main, ["import", str(tmp_path / "runs.csv"), "-o", store, *more, *(f"-d{k}" for k in kinds)]
    )
    assert "metal: categorical(tin, 6061)" in result.output
    assert "labels of the runs: id" in result.output
    runs = dr.open_zarr(store)
    discrete = [dr.Integer(1, 4), dr.Categorical(["tin", 6061]), dr.Categorical([False, True]), dr.Fixed(9.81)]
    declared = dict(zip(runs.inputs.names, [*discrete, dr.Uniform(0, 1), dr.Uniform(0, 1)], strict=True))
    assert runs.inputs.joint == dr.Inputs(declared, {("n", "metal"): -0.5}, [("p", "q")], dict.fromkeys("pq", "kg/kg"))
    assert (runs.layout["f"].unit, np.asarray(runs.x)[:, 1].tolist()) == ("N", [0, 1])


def test_the_command_takes_any_spelling_of_a_fixed_number_or_a_correlation(tmp_path):
    (tmp_path / "runs.csv").write_text("a,b,gap,load,code,f\n0.1,0.2,0.5,100000,007,3\n0.3,0.1,0.5,100000,007,4\n")
    kinds = ["uniform(0,1)", "gap=fixed(.5)", "load=fixed(1E5)", "code=fixed(007)"]
    options = ["--inputs=*", "--outputs=f", "--correlation=a,b=-.8", *(f"-d{kind}" for kind in kinds)]
    result = CliRunner().invoke(main, ["import", str(tmp_path / "runs.csv"), "-o", str(tmp_path / "s.zarr"), *options])
    assert not result.exit_code, result.output
    runs = dr.open_zarr(tmp_path / "s.zarr")
    assert (runs.x[0].tolist(), runs.inputs.joint.correlation) == ([0.1, 0.2, 0.5, 1e5, 0], {("a", "b"): -0.8})
