import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import distridge as dr
from distridge.campaign.study import Study

EXAMPLE = Path(__file__).parents[2] / "examples" / "su2_naca0012"
READER = runpy.run_path(str(EXAMPLE / "read_su2.py"))
PROGRAMS = ("SU2_DEF", "SU2_CFD", "SU2_CFD_AD", "SU2_DOT_AD")
# The first two deformed airfoils of NACA0012.txt.
ROWS = slice(1, 3)
# On this mesh the drag is not smooth over longer steps: at 1e-5, forward and backward differences are 1% apart.
STEP = 1e-6


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=3000)


def succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def study(public_data, tmp_path_factory):
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{missing} not on PATH: see .ci/install-su2")
    folder = tmp_path_factory.mktemp("su2") / "a study"
    succeeded(python(EXAMPLE / "prepare.py", public_data / "mesh_NACA0012_inv.su2", folder))
    return Study.read(folder / "study.toml")


@pytest.fixture(scope="module")
def two_designs(study, naca):
    """Their inputs, outputs and drag gradients, by the command line."""
    x = np.asarray(naca.x)[ROWS]
    dr.Samples(x, np.full((2, 2), np.nan), inputs=study.inputs(), outputs=["Lift", "Drag"]).to_zarr(study.store)
    succeeded(python("-m", "distridge", "run", study.path, "--workers", "1"))
    assert dr.status(study.store).done == 2, str(dr.status(study.store))
    runs = dr.open_zarr(study.store)
    return x, np.asarray(runs.f), np.asarray(runs.grad)[:, 1]


def precise_drag(study, folder):
    """The study's simulator without the adjoint, and converged far enough for small differences."""
    settings, template = study.tables["simulator"], folder / "naca0012.cfg.in"
    template.write_text((EXAMPLE / template.name).read_text().replace("MINVAL= -9", "MINVAL= -12"))
    last_iteration = READER["last_iteration"]
    return dr.Command(
        settings["command"][:3],
        templates=template,
        files=study.path.with_name("mesh.su2"),
        env=settings["env"],
        result=lambda directory: last_iteration(directory / "history.csv")["CD"],
    )


@pytest.mark.su2
def test_two_designs_match_the_public_rows(two_designs, naca):
    _, values, gradients = two_designs
    np.testing.assert_allclose(values, np.asarray(naca.f)[ROWS], rtol=0.02)
    # The public gradients are rougher than the values, but would show a wrong order, sign or unit.
    public = np.asarray(naca.grad)[ROWS, 1]
    assert (np.linalg.norm(gradients - public, axis=1) < 0.25 * np.linalg.norm(public, axis=1)).all()


@pytest.mark.su2
def test_drag_gradient_matches_central_differences(study, two_designs, tmp_path):
    x, _, gradients = two_designs
    # Every input moves, by an amount of its own. All move uphill, so that their terms do not cancel.
    steps = STEP * np.random.default_rng(0).uniform(0.2, 1, x.shape) * np.sign(gradients)
    store = tmp_path / "stencil.zarr"
    dr.Samples(np.vstack([x + steps, x - steps]), np.full(4, np.nan), inputs=study.inputs()).to_zarr(store)
    assert dr.evaluate(store, precise_drag(study, tmp_path), scheduler="synchronous").done == 4
    above, below = np.asarray(dr.open_zarr(store).f).reshape(2, 2)
    np.testing.assert_allclose((gradients * steps).sum(axis=1), (above - below) / 2, rtol=0.01)


@pytest.mark.su2
def test_the_first_step_of_least_drag_lowers_it_and_holds_the_lift(study):
    folder = study.path.parent
    printed = succeeded(python(EXAMPLE / "least_drag.py", folder, "--budget", "3", "--only", "distridge"))
    runs = dr.open_zarr(folder / "distridge.zarr")
    lift, drag = np.asarray(runs.f).T
    assert np.isfinite(runs.grad).all()
    assert drag[lift >= 0.999 * lift[0]].min() < 0.8 * drag[0], printed


@pytest.mark.parametrize(("flow", "adjoint", "named"), [(-4, -9.1, "flow"), (-9.1, "nan", "adjoint")])
def test_a_run_that_did_not_converge_is_no_result(tmp_path, flow, adjoint, named):
    shutil.copyfile(EXAMPLE / "naca0012.cfg.in", tmp_path / "naca0012.cfg")
    (tmp_path / "flow_history.csv").write_text(f' "rms[Rho]" , "CD" , "CL"\n-10, 0, 0\n{flow}, 0.02, 0.3\n')
    (tmp_path / "history.csv").write_text(f' "rms[A_Rho]" \n{adjoint}\n')
    with pytest.raises(RuntimeError, match=f"The {named} did not converge"):
        READER["read"](tmp_path)


def test_prepare_makes_a_study_and_replaces_nothing(tmp_path):
    mesh, folder = tmp_path / "my mesh.su2", tmp_path / "study"
    assert "github.com/su2code/SU2" in python(EXAMPLE / "prepare.py", mesh, folder).stderr
    mesh.write_text("first")
    succeeded(python(EXAMPLE / "prepare.py", mesh, folder))
    assert list(Study.read(folder / "study.toml").inputs().values()) == [dr.Uniform(-0.01, 0.01)] * 18
    mesh.write_text("second")
    assert "Name a new folder" in python(EXAMPLE / "prepare.py", mesh, folder).stderr
    assert (folder / "mesh.su2").read_text() == "first"


def test_compare_finds_a_planted_angle(public_data, naca, tmp_path):
    _, _, (first, second, *_) = np.linalg.svd(np.asarray(naca.grad)[:, 1], full_matrices=False)
    direction = np.cos(np.pi / 6) * first + np.sin(np.pi / 6) * second
    x = np.asarray(naca.x)[:40]
    ridge = dr.Samples(x, x @ direction, np.tile(direction, (40, 1)), inputs=dr.Uniform(-0.01, 0.01), outputs="Drag")
    ridge.to_zarr(tmp_path / "ridge.zarr")
    assert "30.00°" in succeeded(python(EXAMPLE / "compare.py", tmp_path / "ridge.zarr", public_data / "NACA0012.txt"))
