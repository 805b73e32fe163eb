import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import distridge as dr

SCRIPT = Path(__file__).parents[2] / "examples" / "battery.py"


@pytest.mark.pybamm
def test_the_short_form_models_the_real_cell(tmp_path):
    result = subprocess.run([sys.executable, SCRIPT, tmp_path / "cell", "--short"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Shapley effects" in result.stdout
    assert (tmp_path / "cell" / "battery.png").read_bytes().startswith(b"\x89PNG")
    runs, unseen = (dr.open_zarr(tmp_path / "cell" / name) for name in ("runs.zarr", "unseen.zarr"))
    x, models = np.asarray(runs.x), dr.load(tmp_path / "cell" / "model.zarr")
    assert set(x[:, 0]) == {4, 5, 6, 7, 8}
    assert np.corrcoef(x[:, 1], x[:, 2])[0, 1] == pytest.approx(0.8, abs=0.1)
    direct = runpy.run_path(str(SCRIPT))["discharge"](**runs.inputs.decode(x[0]))
    np.testing.assert_allclose(runs.values("voltage")[0], direct["voltage"], rtol=1e-6)

    actual = unseen.values("voltage")
    errors = models["voltage"].predict(np.asarray(unseen.x)) - actual
    assert np.mean(errors**2) < 0.1**2 * actual.var(axis=0).mean()
    # More layers share the current, and so the coolest cell has them all.
    assert models["peak"].minimize().x[0] == 8
