import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import distridge as dr


@pytest.mark.slow
def test_the_active_start_begins_near_the_best_end(tmp_path, public_data, pytestconfig):
    command = [sys.executable, pytestconfig.rootpath / "examples" / "naca0012.py", public_data / "NACA0012.txt"]
    printed = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    assert "Model of Drag" in printed
    assert len(dr.open_zarr(tmp_path / "naca0012" / "runs.zarr")) == 1756
    assert imread(tmp_path / "naca0012" / "starts.png").std() > 0
    first, last = np.array(re.findall(r"([\d.]+) → ([\d.]+)", printed), float).reshape(9, 3, 2).T
    assert (first[2] < 1.05 * last.min(axis=0)).all()
    assert (first[:2] > 2 * first[2]).all()
    assert (last[2] <= last.min(axis=0) + 1e-4).all()

    again = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert again.returncode == 1
    assert "already exists" in again.stderr
