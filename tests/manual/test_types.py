"""What a user's type checker sees of the installed package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import distridge as dr

# The checker must refuse the lines that are marked, and no others.
PROGRAM = """
from typing import assert_type

import numpy as np

import distridge as dr

x = np.zeros((5, 3))
dr.fit("runs.zarr").predict(x)[0]
low, high = dr.load("model.zarr").predict_interval(x, 0.9)

model = dr.fit("runs.zarr", output="drag")
print(model.mean() + 2 * model.std(), model.ridge.directions[:, 0], model.sensitivities(groups={}).total)
assert_type(model.dim, int)
assert_type(model.report.rmse, float)
assert_type(model.minimize(within_data=True).fun, float)
model.save("model.zarr", overwrite=True)

models = dr.load("models.zarr")
print(models["drag"].predict(x), len(models), models.minimize("drag", constraints=["lift>=1"]).x)
for name, each in models.items():
    print(name.upper(), each.report.notes)

curve = dr.fit("curves.zarr")
print(curve.terms, curve.mean()[0], curve.pointwise_rmse.max(), curve.sensitivities().along.total)

scalar: dr.RidgeModel = dr.fit("runs.zarr")
field: dr.FieldModel = models["voltage"]
several: dr.RidgeModels = dr.load("models.zarr")
assert_type(scalar.mean(), float)

dr.fit("runs.zarr").predcit(x)  # refused
dr.load("model.zarr").directons  # refused
model.report.validation_error  # refused
model.minimize().value  # refused
model.mean(sample=64)  # refused
model.sensitivities().totals  # refused
model.sensitivities(group={})  # refused
model.minimize(within_date=True)  # refused
model.predict_interval(x, "95%")  # refused
models["drag"].predcit(x)  # refused
scalar.terms  # refused
count: int = dr.fit("runs.zarr")  # refused
"""


@pytest.mark.slow
def test_mypy_passes_a_users_program_and_catches_its_slips(tmp_path):
    (tmp_path / "study.py").write_text(PROGRAM)
    # On this path the package counts as installed, so it needs its py.typed.
    environment = os.environ | {"PYTHONPATH": str(Path(dr.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "--strict", "study.py"]
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    refused = {int(line) for line in re.findall(r"^study.py:(\d+): error", output, re.MULTILINE)}
    marked = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# refused")}
    assert refused == marked, output
