"""Whole numbers, categories, fixed inputs, correlations and shares, from the design to the stored results."""

import functools
import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from campaign.support import note, notes, plain, planned
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import distridge as dr
from distridge.campaign.failure_regions import failure_regions
from distridge.cli import main
from distridge.numerics.space import InputSpace
from distridge.simulators.base import Function, Request
from distridge.simulators.command import parse_result
from distridge.simulators.differences import Stencil
from distridge.simulators.placeholders import Template

METALS = ["steel", "red brass", "tin"]
INPUTS = {
    "n": dr.Integer(1, 4),
    "t": dr.Uniform(1, 2),
    "metal": dr.Categorical(METALS),
    "g": dr.Fixed(9.81),
    "u": dr.Uniform(0, 1),
}
MIXTURE = dr.Inputs(
    {"a": dr.Uniform(0, 1), "t": dr.Uniform(1, 2), "b": dr.Uniform(0, 1), "c": dr.Uniform(0, 0.5)},
    shares=[("a", "b", "c")],
)


def value(x):
    return x[..., 0] * x[..., 1] ** 2 + x[..., 2] * x[..., 4] + x[..., 3]


def slopes(x):
    none = np.full(len(x), np.nan)
    return np.column_stack([none, 2 * x[:, 0] * x[:, 1], none, none, x[:, 2]])


@pytest.mark.parametrize(("design", "within"), [("lhs", 0), ("sobol", 1), ("random", 15)])
def test_levels_are_balanced_before_and_after_an_extension(tmp_path, design, within):
    path, first = planned(tmp_path, 48, INPUTS, design=design)
    dr.extend(path, 48)
    for x in (first, plain(path, "x")):
        for column, levels in ((0, [1, 2, 3, 4]), (2, [0, 1, 2]), (3, [9.81])):
            found, counts = np.unique(x[:, column], return_counts=True)
            assert found.tolist() == levels
            assert abs(counts - len(x) / len(levels)).max() <= within


@pytest.mark.parametrize("design", ["lhs", "sobol", "random"])
def test_a_design_and_its_extension_keep_correlations_and_shares(tmp_path, design):
    inputs = dr.Inputs(dict(MIXTURE, p=dr.Normal(), q=dr.Normal(3, 2)), {("p", "q"): -0.9}, MIXTURE.shares, {"t": "s"})
    path, _ = planned(tmp_path, 256, inputs, design=design)
    dr.extend(path, 256)
    for x in np.split(plain(path, "x"), 2):
        assert np.corrcoef(x[:, 4:].T)[0, 1] == pytest.approx(-0.9, abs=0.04)
        np.testing.assert_allclose(x[:, [0, 2, 3]].sum(axis=1), 1)
    assert dr.open_zarr(path).inputs.joint == inputs
    with pytest.raises(dr.DistridgeError, match=r"sum to 1\.1"):
        dr.extend(path, x=[0.5, 1, 0.5, 0.1, 0, 0])


def test_own_points_are_given_by_label_and_must_be_levels(tmp_path):
    path, _ = planned(tmp_path, 1, INPUTS)
    dr.extend(path, x=pd.DataFrame({"metal": ["tin", "steel"], "n": [2, 3], "t": 1.5, "u": 0}))
    assert plain(path, "x")[1:].tolist() == [[2, 1.5, 2, 9.81, 0], [3, 1.5, 0, 9.81, 0]]
    for wrong, message in [
        ([2.5, 1, 0, 9.81, 0], r"2\.5 for 'n'"),
        ([2, 1, 3, 9.81, 0], "position, from 0 to 2"),
        ([2, 1, 0, 9.8, 0], "for 'g'"),
        ({"metal": "gold", "n": 1, "t": 1, "u": 1}, "'gold', which is none of its labels"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            dr.extend(path, x=wrong)


def test_a_function_gets_ints_and_labels_by_name(tmp_path):
    def simulator(metal, u, n, *, t, g):
        assert (type(n), type(metal), type(t)) == (int, str, float)
        return n * t**2 + METALS.index(metal) * u + g

    path, x = planned(tmp_path, 8, INPUTS)
    assert dr.evaluate(path, simulator, scheduler="synchronous").done == 8
    np.testing.assert_allclose(plain(path, "f"), value(x))


def test_a_vectorised_function_gets_a_column_for_each_name(tmp_path):
    path, x = planned(tmp_path, 8, INPUTS)
    dr.evaluate(path, lambda n, metal, **_: (metal == "tin") << n, vectorized=True, isolate=False)
    np.testing.assert_array_equal(plain(path, "f"), (x[:, 2] == 2) * 2 ** x[:, 0])


def pair(x, y):
    return x + 10 * y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0] + 10 * x[1],
        lambda x, scale=10, **options: x[0] + scale * x[1],
        lambda *args: args[0] @ [1, 10],
        functools.wraps(pair)(lambda row: pair(*row)),
        functools.wraps(pair)(lambda *args, **named: pair(*args, **named)),
        functools.partial(lambda y, x, scale: x + scale * y, scale=10),
        lambda y=0, x=0: x + 10 * y,
        lambda **named: pair(**named),
    ],
)
def test_the_signature_decides_between_the_row_and_names(function):
    simulator, request = Function(function), Request(("x", "y"))
    simulator.check(request)
    assert simulator.run(np.array([1.0, 2.0]), request, None) == 21


@pytest.mark.parametrize("function", [lambda x, z: 0, lambda x, y, z: 0, lambda x, y, wide=1, *, z=0: 0, lambda: 0])
def test_a_signature_that_fits_neither_is_refused(function):
    with pytest.raises(dr.DistridgeError, match="fit neither one row nor the inputs"):
        Function(function).check(Request(("x", "y", "width")))


def test_templates_get_ints_and_labels_that_stay_text(tmp_path):
    labels = ["a b", "it's; touch made", '$(touch made) "x"']
    inputs = {"n": dr.Integer(7, 9), "label": dr.Categorical(labels), "on": dr.Fixed(True)}
    path, x = planned(tmp_path, 3, inputs, design="lhs")
    (tmp_path / "case").write_text("{{n:03d}} {{n}} {{on}} {{on:d}} {{label}}")
    (tmp_path / "go").write_text("# It's a script.\nprintf %s {{label}} > script\n")
    steps = [["sh", "go"], ["sh", "-ec", 'printf %s "{{label}}" > inline; printf %s "$0" > word; echo 1', "{{label}}"]]
    command = dr.Command(steps, templates=["case", "go"], base=tmp_path)
    assert dr.evaluate(path, command, scheduler="synchronous").done == 3
    for (n, place, _), folder in zip(x.astype(int).tolist(), sorted(tmp_path.glob("*.work/row-*")), strict=True):
        assert (folder / "case").read_text() == f"00{n} {n} True 1 {labels[place]}"
        assert {(folder / name).read_text() for name in ("script", "inline", "word")} == {labels[place]}
        assert json.loads((folder / "inputs.json").read_text()) == {"n": n, "label": labels[place], "on": True}
        assert not (folder / "made").exists()


@given(st.text("a '\"\\$#;*(){}", max_size=8))
def test_a_shell_reads_any_label_back(label):
    script = Template("", "printf '%s|' {{a}} 'x{{a}}' \"it's {{a}}\" x{{a}}", for_shell=True).filled({"a": label})
    printed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed == f"{label}|x{label}|it's {label}|x{label}|"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("echo {{t:d}}", "needs an Integer"),
        ("echo {{metal:.2f}}", "Leave the format out"),
        (["sh", "-c", "cat <<END\n{{metal}}\nEND"], "could take the label 'red brass' for code"),
    ],
)
def test_a_placeholder_that_cannot_be_filled_is_refused_before_any_run(args, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.Command(args).check(Request.of(InputSpace.of(INPUTS), None, False, False))


@pytest.mark.parametrize("vectorized", [False, True])
def test_differences_cover_only_the_continuous_inputs(tmp_path, vectorized):
    path, x = planned(tmp_path, 8, INPUTS)

    def simulator(points):
        for point in np.atleast_2d(points):
            note(tmp_path / "log", *point[[0, 2, 3]])
        return value(points)

    with pytest.raises(dr.DistridgeError, match=r"step names \['n'\]"):
        dr.evaluate(path, simulator, gradient="central", step={"n": 0.1})
    assert dr.evaluate(path, simulator, gradient="central", vectorized=vectorized, isolate=False).done == 8
    np.testing.assert_allclose(plain(path, "grad"), slopes(x), atol=1e-7)
    assert sorted(notes(tmp_path / "log")) == sorted(5 * [" ".join(map(str, row)) for row in x[:, [0, 2, 3]]])


def test_a_failed_difference_leaves_the_others(tmp_path):
    path, x = planned(tmp_path, 8, INPUTS)
    known = x[:, 1].tolist()
    dr.evaluate(
        path, lambda row: value(row) if row[1] in known or row[0] > 1 else np.nan, gradient="central", isolate=False
    )
    expected = slopes(x)
    expected[x[:, 0] == 1, 1] = np.nan
    np.testing.assert_allclose(plain(path, "f"), value(x))
    np.testing.assert_allclose(plain(path, "grad"), expected, atol=1e-7)


@pytest.mark.parametrize(
    "form", [lambda g: g[[1, 4]], lambda g: np.nan_to_num(g, nan=7), lambda g: {"u": g[4], "t": g[1]}]
)
def test_a_simulators_gradient_may_cover_only_the_continuous_inputs(tmp_path, form):
    path, x = planned(tmp_path, 4, INPUTS)
    assert dr.evaluate(path, lambda row: (value(row), form(slopes(row[None])[0])), gradient=True, isolate=False).done
    np.testing.assert_array_equal(plain(path, "grad"), slopes(x))


def test_printed_derivatives_are_counted_either_way_unless_that_is_ambiguous():
    space = InputSpace.of(INPUTS)
    assert parse_result("1 2 3", Request.of(space, None, True, False))[1].tolist() == [[2, 3]]
    assert parse_result("1 2 3 4 5 6", Request.of(space, ("f", "h"), True, False))[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="1 or 2 outputs"):
        parse_result("1 2 3 4 5 6", Request.of(space, None, True, False))


@pytest.mark.parametrize("central", [False, True])
def test_steps_in_shares_keep_their_sum_and_bounds(central):
    space = InputSpace.of(MIXTURE)
    x = np.vstack([space.quantile(np.random.default_rng(0).random((20, 4))), [[1, 1, 0, 0], [0, 2, 0.6, 0.4]]])
    bounds = space.low, space.high, space.logarithmic
    stencil = Stencil(central, 1e-7 * space.spread, *bounds, shares=space.shares, spread=space.spread)
    calls = []

    def values_at(column, points):
        np.testing.assert_allclose(points[:, [0, 2, 3]].sum(axis=1), 1, atol=1e-15)
        assert ((points >= space.low) & (points <= space.high)).all()
        calls.append(column)
        return (points**2 @ [1, 2, 3, 4])[:, None]

    values_at(-1, stencil.nearby(x))
    found = stencil.gradient(x, values_at(-1, x), values_at)[:, 0] * space.spread
    normal, true = space.spread * [1, 0, 1, 1], 2 * x * [1, 2, 3, 4] * space.spread
    np.testing.assert_allclose(found, true - np.outer(true @ normal, normal) / (normal @ normal), atol=1e-6)
    assert len(calls) == 2 + 3 * (1 + central)


@pytest.mark.slow
def test_steps_in_shares_survive_their_printing(tmp_path):
    path, _ = planned(tmp_path, 4, MIXTURE)
    command = dr.Command(["awk", 'BEGIN { printf "%.17g", {{t}} / 7 + {{a:.3e}} + 3 * {{b:.3f}} + 7 * {{c}} }'])
    dr.evaluate(path, command, gradient="forward", scheduler="synchronous")
    grad = plain(path, "grad")
    np.testing.assert_allclose(grad[:, 2:] - grad[:, :1], [[2, 6]] * 4, rtol=1e-4)


def test_failures_are_located_by_label_and_whole_number():
    space = InputSpace.of(INPUTS)
    x = space.quantile(np.random.default_rng(0).random((400, 5)))

    def found(failed):
        return sorted(str(region).partition(":")[0] for region in failure_regions(x, failed, space))

    assert found(x[:, 2] != 1) == ["metal = 'steel'", "metal = 'tin'"]
    assert found((x[:, 2] == 1) & (x[:, 0] > 2)) == ["metal = 'red brass' and n ≥ 3"]
    assert found(x[:, 0] == 2) == ["n = 2"]


STUDY = """
[inputs]
cells = { integer = [2, 5] }
metal = { categorical = ["steel", "tin"], probabilities = [0.75, 0.25] }
g = { fixed = 9.81, unit = "m/s²" }
faults = { poisson = [2] }
part = { uniform = [0, 1], count = 3, share_of = "blend" }
load = { normal = [0, 1] }

[correlation]
load.cells = -0.5

[design]
n = 16

[simulator]
function = "model.py:solve"
isolate = false
"""


def test_a_study_file_declares_every_kind(tmp_path):
    def run(text):
        (tmp_path / "study.toml").write_text(text)
        return CliRunner().invoke(main, ["run", str(tmp_path / "study.toml")], catch_exceptions=False).output

    (tmp_path / "model.py").write_text(
        "def solve(cells, metal, faults, **_):\n    return len(metal * cells) / ('i' not in metal)"
    )
    output = run(STUDY)
    assert "12 done, 4 failed" in output
    assert "metal = 'tin': 16 of 16 runs failed" in run(STUDY.replace("n = 16", "n = 64"))
    joint = dr.open_zarr(tmp_path / "study.zarr").inputs.joint
    assert (joint.correlation, joint.units) == ({("cells", "load"): -0.5}, {"g": "m/s²"})
    assert joint.shares == (("part1", "part2", "part3"),)
    assert "not those that the store was planned with" in run(STUDY.replace("-0.5", "-0.6"))


def test_a_study_file_declares_a_curve_whose_digits_are_measured_where_it_varies(tmp_path):
    (tmp_path / "study.toml").write_text(
        "[inputs]\na = { uniform = [1, 2] }\nn = { integer = [1, 3] }\n[design]\nn = 8\n"
        "[simulator]\nfunction = 'curve.py:solve'\ngradient = 'central'\nisolate = false\n"
        "[simulator.outputs.v]\nunit = 'V'\ncoords = { time = [0, 1, 2] }\n"
    )
    (tmp_path / "curve.py").write_text("def solve(a, n):\n    return {'v': [4.2, 0, round(n * a / 7, 6)]}")
    assert CliRunner().invoke(main, ["run", str(tmp_path / "study.toml")], catch_exceptions=False).exit_code == 0
    runs = dr.open_zarr(tmp_path / "study.zarr")
    assert (runs.layout["v"].unit, runs.layout["v"].coords["time"].tolist()) == ("V", [0, 1, 2])
    np.testing.assert_allclose(runs.grad[:][:, 2, 0], runs.x[:][:, 1] / 7, atol=3e-4)
