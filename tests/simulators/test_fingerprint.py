import json
import os
import subprocess
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.sparse.linalg import spsolve

from distridge.simulators.fingerprint import Fingerprint, changes

SCRIPT = '''
import dataclasses, functools, logging, os, pathlib
import numpy as np
import helper

HERE = pathlib.Path(__file__).parent
WEIGHTS = np.array([1.0, 2.0])
TAGS = {"a", "b", "c"}
UNUSED = 1
log, noise, calls, handle = logging.getLogger("model"), np.random.default_rng(), [], None

def stride(settings):
    return settings.STEP

@functools.cache
def cached():
    return 7

@dataclasses.dataclass
class Solver:
    tolerance: float

    def solve(self, x, sweeps=3):
        """Solves it."""
        global handle
        import lazy
        handle = handle or os.getpid()
        calls.append(x)
        class Local:
            pass
        if "z" in TAGS or x[0] in {"p", "q"}:
            log.info("%s %s", HERE / "mesh", noise)
        return sum(w * v for w, v in zip(WEIGHTS, x)) + helper.bend(x) + stride(helper) + cached() + lazy.OFFSET

def wrap(function, gain):
    return lambda x: gain * function(x)

simulator = wrap(functools.partial(Solver(1e-3).solve), 10)
'''
FILES = {
    "script.py": SCRIPT,
    "helper.py": "STEP = 1\nCURVE = 0.5\ndef bend(x):\n    return CURVE * x[0]\ndef spare():\n    return 'spare'\n",
    "lazy.py": "OFFSET = 4\n",
}
ENDING = """
from distridge.simulators.fingerprint import Fingerprint
digests = Fingerprint({"function": simulator}).digests
"""


def write(folder, edits):
    folder.mkdir()
    for name, text in FILES.items():
        for old, new in edits.items():
            text = text.replace(old, new)
        (folder / name).write_text(text)
    return folder / "script.py"


@pytest.fixture
def digests(tmp_path_factory, monkeypatch):
    def of(edits):
        script = write(tmp_path_factory.mktemp("study") / "code", edits)
        namespace = {"__name__": "__main__", "__file__": str(script)}
        with monkeypatch.context() as patch:
            patch.syspath_prepend(script.parent)
            exec(compile(script.read_text() + ENDING, script, "exec"), namespace)
        for name in ("helper", "lazy"):
            sys.modules.pop(name, None)
        return namespace["digests"]

    return of


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {"import helper": "import helper\n\n# A comment.", "calls.append(x)": "# Why.\n        calls.append(\n x)"},
        {"w * v": "w\n * v", "Solves it.": "Solves it well.", "OFFSET = 4": "# Another.\nOFFSET = 4"},
        {"UNUSED = 1": "UNUSED = 2", "'spare'": "'other'"},
    ],
    ids=["moved", "comments", "docstring", "unused code"],
)
def test_this_is_no_change(digests, edits):
    assert changes(digests({}), digests(edits)) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("w * v", "w / v"),
        ("1.0, 2.0", "1.0, 2.5"),
        ('"b", "c"', '"b", "z"'),
        ("sweeps=3", "sweeps=4"),
        ("1e-3", "1e-4"),
        (", 10)", ", 11)"),
        ("return 7", "return 8"),
        ("CURVE = 0.5", "CURVE = 0.6"),
        ("CURVE * x[0]", "CURVE * x[1]"),
        ("[], None", "[], 5"),
        ("[], None", "[5], None"),
        (", 10)", ", 10)\nhelper.CURVE = 2"),
        (", 10)", ", 10)\nhelper.STEP = 2"),
    ],
)
def test_this_is_a_change(digests, old, new):
    assert changes(digests({}), digests({old: new}))


class Case(NamedTuple):
    gain: float

    def __call__(self, x):
        return self.gain * x[0]


class OtherCase(Case):
    def __call__(self, x):
        return self.gain + x[0]


def solving(diagonal):
    matrix = sparse.csc_array(np.diag(diagonal))
    return lambda x: spsolve(matrix, x)[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (np.sin, np.cos),
        (partial(np.add, 2), partial(np.multiply, 2)),
        (stats.norm(0, 1).pdf, stats.norm(0, 2).pdf),
        (solving([1.0, 2.0]), solving([1.0, 3.0])),
        (Case(1), Case(2)),
        (Case(1), OtherCase(1)),
    ],
)
def test_callable_objects_differ_and_do_not_change_by_use(one, other):
    before = Fingerprint({"function": one}).digests
    one(np.ones(2))
    assert not changes(before, Fingerprint({"function": one}).digests)
    assert changes(before, Fingerprint({"function": other}).digests)


def test_another_python_process_agrees(tmp_path):
    found = []
    for seed in "12":
        script = write(tmp_path / seed, {", 10)": ", 10)" + ENDING + "import json; print(json.dumps(digests))"})
        printed = subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed})
        found.append(json.loads(printed))
    assert changes(*found) == []


def test_a_notebook_cell_agrees_with_a_script():
    code = "def simulator(x):\n    return math.sin(x[0])"
    found = []
    for cells in (["import math", code], ["import math\n" + code]):
        namespace = {"__name__": "__main__"}
        for cell in cells:
            exec(cell, namespace)
        found.append(Fingerprint({"function": namespace["simulator"]}).digests)
    assert changes(*found) == []


@pytest.mark.parametrize(
    "source",
    [
        "from solver import solve as simulator",
        "import solver\nsimulator = lambda x: solver.solve(x)",
        "def simulator(x):\n    import solver\n    return solver.solve(x)",
    ],
)
def test_another_release_of_an_installed_solver_is_a_change(tmp_path, source):
    environment = os.environ | {"PYTHONUSERBASE": str(tmp_path)}
    packages = tmp_path / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    (record := packages / "solver-1.dist-info").mkdir(parents=True)
    (record / "top_level.txt").write_text("solver\n")
    (packages / "solver.py").write_text("def solve(x):\n    return x[0]\n")
    script = f"import json, sys\nsys.path.append({str(packages)!r})\n{source}{ENDING}print(json.dumps(digests))"

    def digests(version):
        (record / "METADATA").write_text(f"Name: solver\nVersion: {version}\n")
        return json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))

    original = digests("1.0")
    assert changes(original, digests("1.0")) == []
    assert changes(original, digests("2.0"))
