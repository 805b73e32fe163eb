import io
import subprocess
import sys
from xml.etree import ElementTree

import dask.array as da
import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import distridge as dr
from distridge.plot.histogram import distribution
from distridge.reductions.rows import Rows
from distridge.reductions.shadow import MAX_POINTS, Attempts

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")

PLAIN = {"gradient_weight": 0, "smoothing": 0}


def texts(ax):
    """The text that is really drawn. A formula would be split into glyphs."""
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(image, format="svg")
    return [text.text for text in ElementTree.fromstring(image.getvalue()).findall(".//{*}text")]


def labelled(ax, label):
    (artist,) = [artist for artist in ax.get_children() if artist.get_label() == label]
    return artist


@pytest.mark.parametrize(
    "name",
    ["eigenvalues", "subspace_error", "components", "sensitivities", "held_out", "convergence", "candidates",
     "shadow", "shadow2d", "failures"],
)  # fmt: skip
def test_a_plot_keeps_to_its_axes_and_shows_names_as_text(name, ax, runs, model, subspace):
    arguments = {"subspace_error": [subspace], "shadow": [model, runs], "shadow2d": [model, runs], "failures": [runs]}
    settings = dict(matplotlib.rcParams.copy())
    options = {"inputs": runs.inputs.names[:2]} if name == "failures" else {}
    assert getattr(dr.plot, name)(*arguments.get(name, [model]), ax=ax, **options) is ax
    assert ax.has_data()
    assert dict(matplotlib.rcParams.copy()) == settings
    drawn = texts(ax)
    if name in ("components", "sensitivities", "failures"):
        assert set(runs.inputs.names[:2]) <= set(drawn)
    if name in ("held_out", "shadow", "shadow2d"):
        assert any(text and text.endswith(model.output) for text in drawn)


def test_pyplot_is_loaded_only_for_a_plot_without_axes():
    script = """
import sys, numpy as np, distridge as dr
x = np.random.default_rng(0).normal(size=(30, 3))
subspace = dr.active_subspace(dr.Samples(x, (x**2).sum(axis=1), 2 * x))
dr.plot.eigenvalues
assert "matplotlib" not in sys.modules
import matplotlib.figure
dr.plot.eigenvalues(subspace, ax=matplotlib.figure.Figure().subplots())
assert "matplotlib.pyplot" not in sys.modules
matplotlib.use("agg")
assert dr.plot.eigenvalues(subspace).figure is matplotlib.pyplot.gcf()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_eigenvalues_leave_out_zeros_and_have_their_intervals(ax, subspace):
    dr.plot.eigenvalues(subspace, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), subspace.eigenvalues[:2])
    drawn = np.array(labelled(ax, "95% interval").get_segments())[:, :, 1]
    np.testing.assert_array_equal(drawn, subspace.eigenvalue_intervals[:2])


def test_components_of_many_inputs_are_the_largest_under_their_names(ax):
    generator = np.random.default_rng(0)
    x, slope = generator.normal(size=(100, 60)), generator.normal(size=60)
    subspace = dr.active_subspace(dr.Samples(x, x @ slope, slope + 0.1 * x), check_gradients=False)
    dr.plot.components(subspace, ax=ax, dim=1, most=5)
    rows = [subspace.inputs.names.index(label.get_text()) for label in ax.get_yticklabels()]
    assert set(rows) == set(np.argsort(-np.abs(subspace.eigenvectors[:, 0]))[:5])
    np.testing.assert_allclose([bar.get_width() for bar in ax.containers[0]], subspace.eigenvectors[rows, 0])
    drawn = np.array(labelled(ax, "95% interval").get_segments())[:, :, 0]
    np.testing.assert_array_equal(drawn, subspace.eigenvector_intervals[rows, 0])
    assert "5 largest of 60" in ax.get_xlabel()


def test_the_frame_is_around_the_chosen_candidate(ax, model):
    dr.plot.candidates(model, ax=ax)
    centre = ax.patches[0].get_center()
    (text,) = [text.get_text() for text in ax.texts if np.allclose(text.get_position(), centre)]
    assert float(text) == pytest.approx(100 * model.report.validation_rmse / model.report.output_std, rel=0.05)
    assert ax.get_yticklabels()[round(centre[1])].get_text() == str(model.dim)


def test_a_shadow_shows_the_usable_runs_the_profile_and_the_domain(ax):
    inputs = {"k": dr.LogUniform(1e-3, 1e3), "t": dr.Uniform(1e6, 1e6 + 2)}
    z = np.random.default_rng(0).uniform(-1, 1, (80, 2))
    x, f = np.column_stack([1e3 ** z[:, 0], 1e6 + 1 + z[:, 1]]), np.exp(z @ [0.6, 0.8])
    weight = np.ones(80)
    f[0], weight[1] = np.nan, 0
    runs = dr.Samples(x, f, weight=weight, inputs=inputs)
    model = dr.fit(runs, dim=1, degree=8, **PLAIN)
    dr.plot.shadow(model, runs, ax=ax)
    drawn = labelled(ax, "78 runs").get_offsets()
    np.testing.assert_allclose(drawn, np.column_stack([z[2:] @ [0.6, 0.8], f[2:]]), atol=1e-5)
    active, value = labelled(ax, "model").get_data()
    np.testing.assert_allclose(value, np.exp(active), atol=1e-5)
    np.testing.assert_allclose(np.array(labelled(ax, "domain").get_segments())[:, 0, 0], [-1.4, 1.4], atol=1e-5)


def test_with_more_directions_the_curve_is_the_conditional_mean(ax):
    x = np.random.default_rng(0).uniform(-1, 1, (5000, 3))
    runs = dr.Samples(x, 5 * x[:, 0] + x[:, 1] ** 2, inputs=dr.Uniform(-1, 1))
    dr.plot.shadow(dr.fit(runs, dim=2, degree=2, **PLAIN), runs, ax=ax)
    active, value = labelled(ax, "model's average").get_data()
    np.testing.assert_allclose(value, 5 * active + 1 / 3, atol=0.1)


def test_a_large_store_is_binned_alike_under_any_chunking_and_scheduler(ax, tmp_path, client):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(3 * MAX_POINTS, 3))
    f, weight = x[:, 0] + 0.2 * x[:, 1] ** 2, generator.uniform(1, 2, len(x))
    f[:1000] = np.nan
    whole = dr.Samples(x, f, weight=weight)
    whole.to_zarr(tmp_path / "runs.zarr")
    model = dr.fit(whole, dim=2, degree=2, **PLAIN)
    expected = dr.plot.project(model, whole)
    assert (expected.points.count, len(expected.points.sample)) == (len(x) - 1000, MAX_POINTS)
    side = np.histogram2d(model.transform(x[1000:])[:, 0], f[1000:], len(expected.cells.side), weights=weight[1000:])
    np.testing.assert_allclose(expected.cells.side, side[0])
    assert expected.cells.top_output.sum() == pytest.approx(np.nansum(weight * f))
    chunked = dr.Samples(da.from_array(x, (900, 2)), f, weight=weight)
    for source, scheduler in ((chunked, None), (tmp_path / "runs.zarr", client)):
        seen = dr.plot.project(model, source, scheduler=scheduler)
        np.testing.assert_array_equal(seen.points.sample.number, expected.points.sample.number)
        np.testing.assert_allclose(seen.cells.top, expected.cells.top)
    for draw in (dr.plot.shadow, dr.plot.shadow2d):
        ax.clear()
        draw(model, expected, ax=ax)
        assert len(ax.images) == 1
        assert "29,000 runs" in texts(ax)


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(0, 40), st.integers(1, 10))
def test_a_sample_does_not_depend_on_where_the_rows_are_cut(failed, cut, most):
    rows = Rows(np.ones((len(failed), 1)), np.where(failed, np.nan, 1), number=np.arange(len(failed)))
    attempts = Attempts(most, None)
    *counts, sample = attempts.merge(attempts.summarise(rows[:cut]), attempts.summarise(rows[cut:]))
    assert counts == [len(failed), sum(failed)]
    assert sample.number.tolist() == attempts.summarise(rows)[2].number.tolist()


def test_failures_of_a_campaign_leave_out_pending_runs(ax, tmp_path):
    def simulator(x):
        if x[2] > 1e-2:
            raise RuntimeError("diverged")
        return x.sum()

    store = tmp_path / "runs.zarr"
    dr.sample(store, {"a": dr.Uniform(0, 1), "b": dr.Uniform(0, 1), "k": dr.LogUniform(1e-5, 1e-1)}, 64)
    dr.evaluate(store, simulator)
    dr.extend(store, 16)
    dr.plot.failures(store, ax=ax)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("k", "log")
    assert labelled(ax, "16 failed").get_offsets()[:, 0].min() > 1e-2
    assert len(labelled(ax, "48 done").get_offsets()) == 48
    assert shaded(ax).x0 == dr.status(store).regions[0].low


def shaded(ax):
    return ax.collections[2].get_paths()[0].get_extents()


def test_failures_in_a_corner_are_shaded_there(ax):
    x = np.random.default_rng(0).uniform(size=(1000, 4))
    dr.plot.failures(dr.Samples(x, np.where((x[:, 1] > 0.7) & (x[:, 3] < 0.4), np.nan, 1.0)), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x2", "x4")
    np.testing.assert_allclose(shaded(ax).extents, [0.7, 0, 1, 0.4], atol=0.02)


def test_what_cannot_be_drawn_is_refused_with_the_remedy(ax, runs, model):
    values = dr.Samples(runs.x, runs.f)
    plain = dr.fit(values, dim=1, degree=1, **PLAIN)
    refusals = {
        "validate=True": lambda: dr.plot.held_out(plain, ax=ax),
        "Leave dim or degree out": lambda: dr.plot.candidates(plain, ax=ax),
        "without gradients": lambda: dr.plot.eigenvalues(plain, ax=ax),
        "no bootstrap": lambda: dr.plot.subspace_error(model, ax=ax),
        "dim=2": lambda: dr.plot.shadow2d(plain, values, ax=ax),
        "theirs is 'x1'": lambda: dr.plot.shadow(model, values, ax=ax),
        "another result": lambda: dr.plot.shadow(model, dr.plot.project(plain, values), ax=ax),
        "one output": lambda: dr.plot.components(dr.RidgeModels([model]), ax=ax),
        "inputs must be one of": lambda: dr.plot.failures(values, inputs=["mach"], ax=ax),
    }
    for message, call in refusals.items():
        with pytest.raises(dr.DistridgeError, match=message):
            call()
    assert not ax.has_data()


@pytest.mark.parametrize("is_skewed", [False, True])
def test_the_histogram_is_of_the_closed_form(ax, is_skewed):
    x = np.random.default_rng(0).normal(size=(60, 2))
    runs = dr.Samples(x, np.exp(x[:, 0]) if is_skewed else x[:, 0], inputs=dr.Normal())
    distribution(dr.fit(runs, dim=1, degree=1, log_output=is_skewed, **PLAIN), ax=ax)
    shares, edges, _ = ax.patches[0].get_data()
    assert (ax.get_xscale() == "log") == is_skewed
    np.testing.assert_allclose(shares, np.diff(ndtr(np.log(edges) if is_skewed else edges)), atol=3e-4)
    assert labelled(ax, "median").get_xdata()[0] == pytest.approx(float(is_skewed), abs=1e-3)
