"""The runs, stores, models and floors on which every_call.py measures. Each is made once, when it is first needed."""

import io
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

import distridge as dr
from benchmarks.problems import PLAIN, ridge, threaded_read

# Work is repeated while that has taken less than this many seconds.
PATIENCE = 1.0
SIMULATOR = """
import numpy as np

def simulator(x):
    along = np.cos(np.arange(x.shape[-1])) / np.sqrt(x.shape[-1] / 6)
    y = x @ along
    return y + 0.3 * y**2 + 0.2 * (x[..., 0] - 0.3) ** 2
"""
STUDY_FILE = """
[inputs]
x = {{ uniform = [-1, 1], count = {inputs} }}
[design]
n = {rows}
[simulator]
function = "quick.py:simulator"
vectorized = true
"""


def seconds(work, repeats: int = 3) -> float:
    times = []
    while len(times) < repeats and sum(times) < PATIENCE:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def python(*arguments) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def verb(*arguments) -> None:
    python("-m", "distridge", *arguments)


@dataclass
class Study:
    """Runs of a noisy ridge with gradients. With `points`, the output is a curve of that length."""

    name: str
    folder: Path
    rows: int
    inputs: int
    dim: int
    degree: int
    points: int = 0

    def __post_init__(self) -> None:
        self._numbers, self._floors = count(), {}
        self.settings = {"dim": self.dim, "degree": self.degree, **PLAIN}
        self.options = [f"--{key.replace('_', '-')}={value}" for key, value in self.settings.items()]

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.inputs:,}" + f", curves of {self.points:,}" * bool(self.points)

    def fresh(self, suffix: str = "") -> Path:
        """A path with nothing at it."""
        return self.folder / f"{self.name}-{next(self._numbers)}{suffix}"

    def place(self, suffix: str = "") -> Path:
        """A path to overwrite."""
        return self.folder / f"{self.name}-out{suffix}"

    @cached_property
    def samples(self) -> dr.Samples:
        runs = ridge(self.rows, self.inputs, self.dim, gradients=not self.points)
        if not self.points:
            return runs
        along = np.linspace(0, 3, self.points)
        return dr.Samples(runs.x, {"f": np.sin(along + runs.f[:, None] / 2)}, inputs=runs.inputs)

    @cached_property
    def store(self) -> Path:
        self.samples.to_zarr(path := self.fresh())
        return path

    @cached_property
    def table(self) -> Path:
        import pyarrow.csv

        columns = dict(zip(self.samples.inputs.names, self.samples.x.T, strict=True)) | {"f": self.samples.f}
        pyarrow.csv.write_csv(pyarrow.table(columns), path := self.fresh(".csv"))
        return path

    @cached_property
    def model(self):
        return dr.fit(self.samples, **self.settings, validate=True)

    @cached_property
    def saved(self) -> Path:
        self.model.save(path := self.fresh())
        return path

    @cached_property
    def subspace(self):
        return dr.active_subspace(self.samples)

    @cached_property
    def gaussian(self):
        """The subspace, were the inputs normal."""
        return dr.active_subspace(dr.Samples(**self.samples.arrays, inputs=dr.Normal()), bootstrap=0)

    @cached_property
    def searched(self):
        return dr.fit(self.samples, profile="polynomial")

    @cached_property
    def measurement(self) -> dict:
        return {"observed": self.model.predict(self.samples.x[0]), "noise": 0.2}

    @cached_property
    def posterior(self):
        return dr.calibrate(self.model, **self.measurement)

    @cached_property
    def declared(self) -> dict:
        return {f"x{number + 1}": dr.Uniform(-1, 1) for number in range(self.inputs)}

    @cached_property
    def simulator(self):
        """The one of the study file. It takes one row or many."""
        exec(SIMULATOR, names := {"__name__": "__main__"})
        return names["simulator"]

    @cached_property
    def study_file(self) -> Path:
        (self.folder / "quick.py").write_text(SIMULATOR)
        (path := self.fresh(".toml")).write_text(STUDY_FILE.format(rows=self.rows, inputs=self.inputs))
        return path

    def planned(self) -> Path:
        dr.sample(path := self.fresh(), self.declared, self.rows)
        return path

    @cached_property
    def campaign(self) -> Path:
        dr.evaluate(path := self.planned(), self.simulator, vectorized=True)
        return path

    @cached_property
    def pursued(self) -> Path:
        path = self.fresh()
        dr.optimize(path, self.simulator, inputs=self.declared, minimize="f", budget=20, vectorized=True)
        return path

    def floor(self, name: str) -> float:
        """In seconds. A name with " + " is the sum of its parts."""
        if name not in self._floors:
            if " + " in name:
                return sum(map(self.floor, name.split(" + ")))
            self._floors[name] = seconds(FLOORS[name](self))
        return self._floors[name]


def _products(study):
    arrays = [array for array in study.samples.arrays.values() if array.ndim == 2]
    return lambda: [array.T @ array[:, :100] for array in arrays]


def _saving(study):
    arrays = study.samples.arrays
    return lambda: [np.save(study.place(f"-{name}.npy"), array) for name, array in arrays.items()]


def _parsing(study):
    import pyarrow.csv

    table = study.table
    return lambda: pyarrow.csv.read_csv(table)


def _drawing(study):
    from matplotlib.figure import Figure

    return lambda: draw(Figure().subplots().plot(range(20))[0].axes)


def _process(study):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    x, f = study.samples.x[:200], study.samples.f[:200]
    kernel = kernels.Matern(np.ones(study.inputs), nu=2.5) + kernels.WhiteKernel()
    return lambda: GaussianProcessRegressor(kernel, normalize_y=True).fit(x, f)


def draw(ax) -> None:
    from matplotlib import pyplot

    ax.figure.savefig(io.BytesIO(), format="png")
    pyplot.close(ax.figure)


# By name, what makes the work of a floor for a study.
FLOORS = {
    "XᵀX and GᵀG": _products,
    "`np.save`": _saving,
    "Arrow's reader": _parsing,
    "one line's plot": _drawing,
    "one scikit-learn process": _process,
    "a read": lambda study: lambda store=study.store: threaded_read(store),
    "`x @ U`": lambda study: lambda x=study.samples.x: x @ np.ones((study.inputs, study.dim)),
    "its plain fit": lambda study: lambda runs=study.samples: dr.fit(runs, **study.settings),
    "imports": lambda _: lambda: python("-c", "import numpy, scipy.linalg, dask, zarr"),
}
