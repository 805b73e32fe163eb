import html
import json
import os
import re
import shutil
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from pages import figures, report, summary, tables, words

import distridge as dr
from distridge.cli import main
from distridge.results.notebook import to_html

PLAIN = {"gradient_weight": 0, "smoothing": 0}


@pytest.fixture(scope="module")
def page(tmp_path_factory, runs, model):
    with matplotlib.rc_context({"text.usetex": True}):
        page = report(tmp_path_factory.mktemp("page"), runs, model=model, title="<i>Wing</i>")
        assert matplotlib.rcParams["text.usetex"]
    return page


def test_the_answer_comes_first_and_is_the_models(page, runs, model):
    lead, names = summary(page), runs.inputs.names
    assert page.index("</section>") < min(page.index("<table"), page.index("<img"))
    said = re.search(r"median of (\S+), and lies between (\S+) and (\S+) in 9", lead).groups()
    np.testing.assert_allclose(np.array(said, float), model.quantile([0.5, 0.05, 0.95]), rtol=0.006)
    assert f"depends most on {names[0]} (62% of its variance), and next on _hidden (35%)" in lead
    assert "They are taken as independent" in lead
    assert "2 directions in the space of 4 inputs" in words(page)
    assert {"The output's distribution", "Eigenvalues", "Predicted against simulated"} <= set(figures(page))


def test_a_sound_study_has_nothing_to_distrust(page):
    assert "distrust" not in page


def test_names_stay_text(page, runs, model, subspace):
    for markup in (page, to_html(model), to_html(subspace)):
        assert "<script" not in markup
        assert all(name in words(markup) for name in (*runs.inputs.names, model.output))
    assert "<i>Wing</i>" in words(page)
    assert {runs.inputs.names[0], runs.inputs.names[3]} <= set(
        figures(page)["What the directions are made of"].itertext()
    )


def test_the_command_reports_each_output_and_what_to_distrust(tmp_path):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(120, 2))
    f = np.column_stack([np.where(x[:, 1] > 0.8, np.nan, x[:, 0]), generator.normal(size=120), np.ones(120)])
    store, target = tmp_path / "runs.zarr", tmp_path / "out" / "page.html"
    dr.Samples(
        x, f, inputs=dr.Inputs({"x1": None, "x2": None}, units={"x2": "m"}), outputs=["lift", "noise", "fixed"]
    ).to_zarr(store)
    result = CliRunner().invoke(main, ["report", str(store), "-o", str(target)])
    assert result.exit_code == 0, result.output
    page = target.read_text(encoding="utf-8")
    lift, noise = map(words, page[: page.index("</section>")].split('class="answer"')[1:])
    assert "There is no model of fixed. The output fixed is constant" in noise
    assert (
        f"{np.sum(x[:, 1] > 0.8)} of the 120 runs that were tried failed. Failures cluster where x2 [m] > 0.8" in lift
    )
    assert not any(routine in lift for routine in ("undeclared", "gradients", "left out"))
    assert "the values in the runs stand in" in summary(page)
    median = float(re.search(r"In 120 runs, noise has a median of (\S+),", noise)[1])
    assert median == pytest.approx(np.quantile(f[:, 1], 0.5, method="lower"), abs=0.001)
    assert "Do not rely" in noise
    assert "Do not rely" not in lift
    assert "Where runs failed" in figures(page)
    assert str(tmp_path) not in page


def test_a_saved_model_is_used_and_held_against_the_store(tmp_path, runs):
    dr.fit(runs, dim=1, degree=5, **PLAIN).save(tmp_path / "model.zarr")
    changed = dr.Samples(runs.x[:200], -runs.f[:200], runs.grad[:200], inputs=runs.inputs, outputs=runs.outputs)
    changed.to_zarr(tmp_path / "runs.zarr")
    arguments = [tmp_path / "runs.zarr", "--model", tmp_path / "model.zarr", "-o", tmp_path / "page.html"]
    assert CliRunner().invoke(main, ["report", *map(str, arguments)]).exit_code == 0
    text = words((tmp_path / "page.html").read_text(encoding="utf-8"))
    expected = ("degree 5", "error on new runs is unknown", "may be of other runs", "has 200 usable", "is not shown")
    assert [phrase for phrase in expected if phrase not in text] == []


def test_the_verbs_read_arrays_of_other_names(tmp_path, runs):
    store, page = str(tmp_path / "theirs.zarr"), tmp_path / "page.html"
    zarr.save_group(store, designs=runs.x[:40], drag=runs.x[:40, 0])
    names = ["--array", "x", "designs", "--array", "f", "drag"]
    assert "no array 'x'" in CliRunner().invoke(main, ["report", store, "-o", str(page)]).output
    for verb, result in (("fit", tmp_path / "model.zarr"), ("report", page)):
        assert CliRunner().invoke(main, [verb, store, *names, "-o", str(result)]).exit_code == 0
        assert result.exists()


def test_nothing_is_replaced_unasked_and_bad_requests_write_nothing(tmp_path, runs, model):
    (tmp_path / "report.html").write_text("mine")
    others = dr.Samples(runs.x[:, :3], runs.f, inputs=runs.inputs.names[:3])
    refusals = {
        "already exists": lambda: report(tmp_path, runs, model=model),
        "ends in .html": lambda: dr.write_report(runs, tmp_path / "runs.csv", overwrite=True),
        "4 inputs and they have 3": lambda: report(tmp_path, others, model=model, overwrite=True),
        "output must be one of": lambda: report(tmp_path, runs, output="drag", overwrite=True),
        "is constant": lambda: report(tmp_path, dr.Samples(runs.x, 0 * runs.f), overwrite=True),
        "at most 50 outputs": lambda: report(tmp_path, dr.Samples(runs.x, np.ones((300, 51))), overwrite=True),
    }
    for message, call in refusals.items():
        with pytest.raises(dr.DistridgeError, match=message):
            call()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.html": "mine"}


def test_a_notebook_shows_every_output_and_needs_no_matplotlib():
    script = """
import sys
sys.modules["matplotlib"] = None
import numpy as np, distridge as dr
from distridge.results.notebook import to_html
x = np.random.default_rng(0).normal(size=(40, 3))
runs = dr.Samples(x, x[:, :2], outputs=["lift", "drag"])
print(to_html(dr.fit(runs, dim=1, degree=1, smoothing=0)), to_html(dr.active_subspace(runs, output=0, bootstrap=0)))
try:
    dr.write_report(runs, "unwritten.html")
except dr.DistridgeError as error:
    print(error)
"""
    text = words(subprocess.check_output([sys.executable, "-c", script], text=True))
    assert re.search(r"of lift .* x1 \+1.00 .* of drag .* x2 \+1.00 .* Active subspace of lift .*\[plot\]", text)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rows", "inputs", "scale", "settings"),
    [
        (60, 1, 1, {}),
        (12, 3, 1e-9, {}),
        (80, 4, 1e9, {"profile": "gp"}),
        (150, 1200, 1, {"dim": 2, "degree": 2}),
        (40_000, 3, 1, {"dim": 3, "degree": 2}),
    ],
)
def test_any_model_has_a_page(tmp_path, rows, inputs, scale, settings):
    x = np.random.default_rng(0).normal(size=(rows, inputs))
    f, grad = np.sin(x[:, 0]) + 0.2 * x[:, -1] ** 2, np.zeros_like(x)
    grad[:, 0] = np.cos(x[:, 0])
    grad[:, -1] += 0.4 * x[:, -1]
    f[0] = np.nan
    runs = dr.Samples(x, scale * f, scale * grad, inputs=dr.Normal(0, 1))
    page = report(tmp_path, runs, model=dr.fit(runs, **settings))
    assert ("Gaussian process" in page) == ("profile" in settings)
    assert not re.search(r"\b(nan|inf|None)\b", words(page))
    assert "other runs" not in page
    assert len(figures(page)) >= 6


@pytest.mark.slow
def test_the_solar_cells_page_names_its_known_inputs(tmp_path, solar):
    text = words(page := report(tmp_path, solar))
    (ranking,) = tables(page, "As it rises")
    assert [(name, row["As it rises"]) for name, row in ranking.items()][:3] == [
        ("ISC", "output rises"),
        ("n", "output rises"),
        ("IS", "output falls"),
    ]
    assert "98% with 1 direction" in text
    assert "simpler picture" not in text


PROBE = """<meta charset="utf-8"><pre></pre><script>
function probe(frame) {
  const page = frame.contentDocument;
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    scripts: page.scripts.length,
    drawn: [...page.images].map(image => image.naturalWidth > 0 && image.width > 250),
    addresses: [...page.querySelectorAll("[src], [href]")].map(e => (e.getAttribute("src") || e.hash).slice(0, 5)),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
}
</script><iframe width="%d" onload="probe(this)" srcdoc="%s"></iframe>"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1200])
def test_the_page_in_chromium(tmp_path, page, runs, width):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and "CI" not in os.environ:
        pytest.skip("Chromium is not on the PATH")
    assert chromium, "CI must have Chromium on the PATH"
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE % (width, html.escape(page)), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.check_output([chromium, *flags, "--dump-dom", probe.as_uri()], encoding="utf-8", timeout=300)
    seen = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom)[1]))
    assert (seen["title"], seen["scripts"], seen["overflow"]) == ("<i>Wing</i>", 0, 0)
    assert all(name in seen["text"] for name in runs.inputs.names)
    assert seen["drawn"] == [True] * len(figures(page))
    assert set(seen["addresses"]) == {"data:", "#outp", "#inpu"}
