"""A field's model saved, printed, drawn and reported."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from curves import INPUTS, QUICK, T, height, points, runs
from matplotlib.figure import Figure

import distridge as dr
from distridge.cli import main


def axes():
    return Figure().subplots()


def test_a_saved_model_answers_alike(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, x = dr.load(tmp_path / "model"), points(5, 1)
    np.testing.assert_array_equal(loaded.predict_interval(x), model.predict_interval(x))
    np.testing.assert_array_equal(loaded.coords["time"], T)
    assert repr(loaded) == repr(model)
    assert loaded.to_xarray().identical(model.to_xarray())


def test_the_summary_has_the_units(model):
    text = repr(model)
    assert text.startswith("Model of height [m] in 3 inputs: 21 along time")
    assert " m RMS, at time = " in text


def test_the_plots_of_a_curve_draw_the_models_figures(model):
    x = points(1, 1)
    ax = dr.plot.prediction(model, x[0], height(x)[0] + 1, ax=axes())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time [s]", "height [m]")
    np.testing.assert_allclose(
        [line.get_ydata() for line in ax.lines], np.vstack([height(x), height(x) + 1]), atol=1e-6
    )
    ax = dr.plot.spread(model, ax=axes(), samples=1024)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == model.quantile(0.95, samples=1024).max()
    found = model.sensitivities(samples=256)
    ax = dr.plot.sensitivities_along(found, ax=axes(), input="a")
    np.testing.assert_array_equal(ax.lines[0].get_ydata()[1:], found.along.total[1:, 0])
    for draw, values in [
        (dr.plot.basis, model.basis[0]),
        (dr.plot.error_along, model.pointwise_rmse),
        (dr.plot.terms, model.errors_by_terms),
    ]:
        np.testing.assert_array_equal(draw(model, ax=axes()).lines[0].get_ydata(), values)


def test_a_volume_is_drawn_as_a_plane_or_a_line_in_the_order_of_its_coordinates():
    x = points(30)
    days = np.array(["2020-01-03", "2020-01-01", "2020-01-02"], "datetime64[D]")
    volume = height(x)[:, None, :, None] * np.arange(1, 4)[:, None, None] + np.array([0, 10])
    described = dr.Output(None, {"day": days, "time": T, "side": ["$in", "out$"]})
    model = dr.fit(runs(x, volume, outputs={"height": described}), **QUICK)
    ax = dr.plot.prediction(model, x[0], ax=axes())
    np.testing.assert_allclose(ax.collections[0].get_array(), volume[0, [1, 2, 0], :, 1].T, atol=1e-6)
    assert ax.get_title() == "side = out$"
    ax = dr.plot.prediction(model, x[0], ax=axes(), at={"day": 0, "time": -1})
    np.testing.assert_allclose(ax.lines[0].get_ydata(), volume[0, 0, -1], atol=1e-6)
    assert json.loads(json.dumps(model.to_dict()))["coords"]["day"][0] == "2020-01-03"
    with pytest.raises(dr.DistridgeError, match="at must map axes"):
        dr.plot.basis(model, at={"time": 0.5})


def test_the_command_line_fits_saves_and_analyses_a_curve_beside_a_constant(tmp_path):
    x, store, saved = points(40), str(tmp_path / "runs"), str(tmp_path / "model")
    dr.Samples(x, {"height": height(x), "g": np.full(40, 9.8)}, inputs=INPUTS).to_zarr(store)

    def run(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert not result.exit_code, result.output
        return result.stdout

    fitted = json.loads(run("fit", store, "-o", saved, "--dim=2", "--degree=2", "--smoothing=0", "--terms=3", "--json"))
    assert (fitted["height"]["terms"], fitted["g"]["value"]) == (3, pytest.approx(9.8))
    found = json.loads(run("analyze", saved, "--samples=2048", "--group=both=a,b", "--json"))["height"]
    np.testing.assert_allclose(found["mean"], 5, atol=0.01)
    assert found["sensitivities"]["along"]["total"][-1] == pytest.approx([1, 0], abs=0.01)
    level = json.loads(run("analyze", saved, "--output=g", "--exceed=9", "--exceed=10", "--json"))["g"]
    assert (level["mean"], level["quantiles"]["0.95"], level["std"]) == pytest.approx((9.8, 9.8, 0))
    assert level["exceedance"] == {"9.0": 1, "10.0": 0}
    assert "P(> 9): 1" in run("analyze", saved, "--output=g", "--exceed=9")
    assert "index = 20" in run("analyze", saved, "--samples=2048")


@pytest.mark.slow
def test_the_report_covers_curves_fields_and_constants_and_notices_other_runs(tmp_path):
    x = points(40)
    values = {"<b>curve": height(x), "plate": height(x).reshape(40, 3, 7), "g": np.ones(40), "mass": x[:, 0]}
    values["plate"][:, 0, 0] = values["plate"][5] = np.nan
    samples = dr.Samples(x, values, inputs=INPUTS, outputs={"plate": "<i>K"})
    models = dr.fit(samples, validate=True, **QUICK)
    page = dr.write_report(samples, tmp_path / "a.html", model=models).read_text()
    assert page.count('alt="Where each input matters"') == 2
    assert "1 of the 40 runs that were tried failed" in page
    assert "There is no model of g" in page
    assert not any(text in page for text in ("<b>curve", "<i>K", "misses this store"))
    other = dr.Samples(x, values | {"plate": values["plate"] + 1}, inputs=INPUTS)
    assert "misses this store" in dr.write_report(other, tmp_path / "b.html", model=models["plate"]).read_text()
    assert "&lt;b&gt;curve" in models._repr_html_()
