import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import distridge as dr

SCRIPT = Path(__file__).parents[2] / "examples" / "ignition.py"


@pytest.mark.cantera
def test_the_short_form_agrees_with_brute_force(tmp_path):
    result = subprocess.run([sys.executable, SCRIPT, tmp_path, "--short"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "ignition.png").read_bytes().startswith(b"\x89PNG")
    example = runpy.run_path(str(SCRIPT))
    assert example["ignite"](np.ones((1, 325)))["delay"] == pytest.approx(3.25, abs=0.05)

    # Of 100,000 runs, 1.3% take four times the median, and these reactions have the greatest shares of the variance.
    low, high = dr.status(tmp_path / "rare.zarr").goal.result["interval"]
    assert low < 0.013 < high < 0.3
    first = result.stdout.split("its rank\n")[1].split("\n\n")[0]
    assert all(f"{reaction} " in first for reaction in ("R155", "R158", "R38"))
    assert "Posterior of the inputs, given delay: converged" in result.stdout
    delay = float(result.stdout.split("Cantera gives ")[1].split()[0])
    assert delay == pytest.approx(example["MEASURED"], rel=0.25)
