import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import distridge as dr
from distridge.cli import main

INPUTS = {"a": dr.Uniform(0, 1), "b": dr.Uniform(0, 1), "c": dr.Uniform(0, 1)}


@pytest.fixture(scope="module")
def runs():
    x = np.random.default_rng(0).random((100, 3))
    slopes = np.array([[1.0, 1, 0], [1, 3, 1]])
    return dr.Samples(x, x @ slopes.T, np.tile(slopes, (100, 1, 1)), inputs=INPUTS, outputs=["Lift", "Drag"])


@pytest.fixture(scope="module")
def models(runs):
    return dr.fit(runs, dim=1, degree=1, gradient_weight=0, smoothing=0, validate=True)


@pytest.fixture
def shell(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.save("both.zarr")
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_analyze(shell):
    found = json.loads(shell("analyze both.zarr --quantile 0.125 --exceed 1.5 --json").stdout)
    assert (found["Lift"]["mean"], found["Drag"]["mean"]) == pytest.approx((1, 2.5), rel=1e-4)
    assert found["Lift"]["quantiles"] == pytest.approx({"0.125": 0.5}, abs=2e-3)
    assert found["Lift"]["exceedance"] == pytest.approx({"1.5": 0.125}, abs=1e-3)
    assert found["Drag"]["sensitivities"]["total"] == pytest.approx([1 / 11, 9 / 11, 1 / 11], abs=1e-3)
    text = shell("analyze both.zarr --output Drag --exceed 9").stdout
    assert "Lift" not in text
    assert "P(> 9)          0 (0 to 0)\n" in text
    assert "'Lift', 'Drag'" in shell("analyze both.zarr --output lift").output


def test_the_optimum_joins_a_campaign_by_input_name(shell):
    dr.sample("runs.zarr", dict(reversed(INPUTS.items())), 4)
    line = "optimize both.zarr --minimize Drag --constraint Lift>=1.2 --bound c 0.5 1 --add-to runs.zarr --json"
    found = json.loads(shell(line).stdout)
    assert [*found["x"], found["fun"]] == pytest.approx([1, 0.2, 0.5, 2.1], abs=1e-4)
    assert found["constraints"]["Lift >= 1.2"]["fun"] >= 1.2
    assert np.asarray(dr.open_zarr("runs.zarr").x)[found["added_row"]].tolist() == found["x"][::-1]


def test_optimize_takes_models_saved_apart_and_refuses_what_is_unclear(shell, models):
    for output, model in models.items():
        model.save(f"{output}.zarr")
    assert "Minimum of Drag: 1.6" in shell("optimize Drag.zarr --with Lift.zarr --constraint Lift>1.2").stdout
    assert "Maximum of Lift: 2" in shell("optimize both.zarr --maximize Lift").stdout
    dr.sample("other.zarr", {"a": dr.Uniform(0, 1)}, 4)
    replace(models["Drag"], output="Mass").save("third.zarr")
    for line, message in [
        ("both.zarr", "one of --minimize"),
        ("both.zarr --with Lift.zarr --minimize Drag", "same name"),
        ("third.zarr --with both.zarr --with Lift.zarr", "same name"),
        ("Drag.zarr --add-to other.zarr", "other inputs"),
    ]:
        result = shell(f"optimize {line}")
        assert result.exit_code == 1
        assert message in result.output


def test_results_convert_to_xarray(runs, models):
    subspace = dr.active_subspace(runs, output="Drag")
    labelled = subspace.to_xarray()
    assert labelled.eigenvectors.sel(input="b", direction=1) == pytest.approx(3 / 11**0.5)
    assert labelled.eigenvalue_intervals.sel(direction=1, bound="high") == subspace.eigenvalue_intervals[0, 1]
    assert np.isnan(labelled.subspace_error.sel(direction=3))
    both = models.to_xarray()
    assert both.output.values.tolist() == ["Lift", "Drag"]
    assert both.directions.sel(output="Lift", direction=1).values == pytest.approx([0.5**0.5, 0.5**0.5, 0])
    assert both.validation_rmse.sel(output="Drag") == models["Drag"].report.validation_rmse


def test_results_show_in_a_notebook(runs, models):
    for result in (models, models["Drag"], dr.active_subspace(runs, output="Drag")):
        assert "<table" in result._repr_html_()
        assert "Drag" in result._repr_html_()


@pytest.fixture(scope="module")
def study(exact):
    inputs = dr.Inputs(
        {"n": dr.Integer(1, 4), "coat": dr.Categorical(["none", "$zinc$"]), "t": INPUTS["a"], "u": INPUTS["a"]},
        correlation={("t", "u"): 0.8},
        units={"t": "K"},
    )
    return exact(lambda x: x @ [1, 2, 1, -1], inputs, dim=1, degree=1, validate=True).with_unit("V")


def test_the_verbs_on_discrete_and_correlated_inputs(shell, study):
    study.save("study.zarr")
    text = shell("analyze study.zarr --quantile 0.5 --level 0.9 --samples 4096").stdout
    assert "Distribution of f [V]" in text
    assert "Shapley effects, with 90% intervals" in text
    found = json.loads(shell("analyze study.zarr --quantile 0.5 --group heat=t,u --second-order --json").stdout)["f"]
    assert found["intervals"]["mean"][0] < 3.5 < found["intervals"]["mean"][1]
    assert (found["sensitivities"]["method"], found["sensitivities"]["pairs"][0]) == ("sobol", ["heat", "n"])
    dr.sample("plan.zarr", study.inputs, 4)
    line = "optimize study.zarr --maximize f --starts 2 --fix coat none --fix t 1 --bound n 1 3.5"
    best = json.loads(shell(f"{line} --region 1 --add-to plan.zarr --json").stdout)
    assert best["inputs"] == {"n": 3, "coat": "none", "t": 1, "u": 0}
    assert np.asarray(dr.open_zarr("plan.zarr").x)[-1].tolist() == best["x"]
    text = shell(line).stdout
    assert all(part in text for part in (" V, 95% interval", "1 K", "correlation of t, u"))
    for options, message in [
        ("--bound coat 0 1", "--fix"),
        ("--fix t warm", "not a valid float"),
        ("--fix z 1", "'z'"),
    ]:
        assert message in shell(f"optimize study.zarr {options}").output


def test_units_and_the_kind_of_index_reach_summaries_and_plots(study):
    assert all(part in repr(study) for part in ("f [V]", "V RMS", "t [K]", "categorical: coat", "correlated: t, u"))
    found = study.sensitivities(samples=512)
    ax = dr.plot.sensitivities(found, ax=Figure().subplots())
    assert ax.get_title() == "Shapley effects of f [V]"
    assert [bar.get_width() for bar in ax.patches] == sorted(found.shapley, reverse=True)
    assert ax.collections[0].get_segments()[0][:, 0].tolist() == found.intervals["shapley"][0].tolist()
    assert found.to_xarray().shapley_interval.sel(input="n", bound="low") == found.intervals["shapley"][0, 0]
    assert dr.plot.held_out(study, ax=Figure().subplots()).get_xlabel() == "Simulated f [V]"
    x = study.inputs.quantile(np.random.default_rng(0).random((20, 4)))
    runs = dr.Samples(x, np.where(x[:, 2] < 0.8, 1, np.nan), inputs=study.inputs)
    assert dr.plot.shadow(study, runs, ax=Figure().subplots()).get_ylabel() == "f [V]"
    ax = dr.plot.failures(runs, inputs=["t", "coat"], ax=Figure().subplots())
    assert (ax.get_xlabel(), [tick.get_text() for tick in ax.get_yticklabels()]) == ("t [K]", ["none", "$zinc$"])


def test_a_curve_and_a_constant_beside_a_number(shell):
    x = np.random.default_rng(0).random((40, 3))
    outputs = {"mass": x[:, 0], "curve": np.outer(x[:, 1], np.arange(1.0, 5)), "one": np.ones(40)}
    models = dr.fit(dr.Samples(x, outputs, inputs=INPUTS), dim=1, degree=1)
    assert models.predict(x) == pytest.approx(np.column_stack(list(outputs.values())), abs=1e-4)
    assert models.gradient(x[0])[:, 1] == pytest.approx([0, 1, 2, 3, 4, 0], abs=1e-4)
    assert models.to_xarray().output.values.tolist() == ["mass"]
    for ask in (lambda: models.minimize("curve"), lambda: models.minimize("mass", constraints="curve<1")):
        with pytest.raises(dr.DistridgeError, match="'curve' is a curve"):
            ask()
    models.save("mixed.zarr")
    assert list(json.loads(shell("analyze mixed.zarr --quantile 0.5 --samples 1024 --json").stdout)) == list(outputs)
