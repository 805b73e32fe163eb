import random
import subprocess
import sys

import numpy as np
import pytest
from campaign.support import plain, planned
from scipy import stats

import distridge as dr


def noisy():
    new, old, plain_python = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    normal, frozen = np.random.Generator(np.random.Philox(0)).normal, stats.norm()
    frozen.random_state = 0
    return lambda x: [
        *(new.normal(), new.spawn(1)[0].normal(), old.normal(), plain_python.random(), normal(), frozen.rvs())
    ]


@pytest.mark.parametrize("where", ["children", "workers", "this process"])
def test_no_draw_is_repeated(tmp_path, where, client):
    path, _ = planned(tmp_path, 8)
    options = {"isolate": where == "children", "scheduler": client if where == "workers" else "threads"}
    for _ in range(2):
        dr.extend(path, 8)
        dr.evaluate(path, noisy(), **options)
    assert [len(set(draws)) for draws in plain(path, "f").T] == [24] * 6


def test_the_callers_generator_keeps_its_stream(tmp_path):
    path, _ = planned(tmp_path, 2)
    generator, expected = np.random.default_rng(0), np.random.default_rng(0).random(3)
    for _ in range(2):
        dr.evaluate(path, lambda x: generator.random(), isolate=False, scheduler="synchronous")
        dr.extend(path, 1)
    assert [*plain(path, "f")[:2], generator.random()] == expected.tolist()


def test_a_module_that_seeds_on_import_does_not_repeat_its_draws(tmp_path):
    path, _ = planned(tmp_path, 1)
    (tmp_path / "model.py").write_text(
        "import random, numpy as np\nnp.random.seed(0)\nrandom.seed(0)\nrng = np.random.default_rng(0)\n"
        "def f(x):\n    return [np.random.rand(), random.random(), rng.random()]"
    )
    script = (
        "import distridge as dr, model\nfor _ in 'ab': dr.extend('runs.zarr', 1); dr.evaluate('runs.zarr', model.f)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert [len(set(draws)) for draws in plain(path, "f").T] == [3] * 3
