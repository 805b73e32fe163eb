"""Every public call, through each interface, as a multiple of a floor that it cannot beat. Lower is better.

`sample` and `evaluate` are in campaign.py, and tables in tables.py.
"""

import subprocess
import sys
from functools import partial

import numpy as np

import distridge as dr
from benchmarks.harness import Figure, best_time, duration, main
from benchmarks.problems import PLAIN, ridge, threaded_read

# Rows, inputs, dim and degree. None of them is a size that the other benchmarks use.
SHAPES = {"small": (900, 14, 2, 5), "tall": (1_500_000, 24, 3, 3), "wide": (1200, 12_000, 3, 2)}


def _figure(work, call, floor_name, floor, repeats=3):
    seconds = best_time(call, repeats)
    return Figure(f"{work} / {floor_name}", f"{duration(seconds)} / {duration(floor)}", seconds / floor)


def _shapes(quick):
    for name, (rows, inputs, dim, degree) in SHAPES.items():
        if name == "small" or not quick:
            yield name, ridge(rows, inputs, dim), {"dim": dim, "degree": degree, **PLAIN}


def _products(samples):
    """One BLAS product over each large array, with at most 100 columns."""
    return best_time(lambda: [array.T @ array[:, :100] for array in (samples.x, samples.grad)])


def _python(*arguments):
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def interfaces(scratch, quick):
    start = best_time(_python("-c", "import numpy, scipy.linalg, dask, zarr"))
    yield _figure("`distridge --help`", _python("-m", "distridge", "--help"), "importing the dependencies", start)
    for name, samples, settings in _shapes(quick):
        path = scratch / name
        write = best_time(lambda s=samples: [np.save(scratch / key, array) for key, array in s.arrays.items()], 2)
        yield _figure(f"{name}: `to_zarr`", partial(samples.to_zarr, path, overwrite=True), "`np.save`", write, 2)
        products, read = _products(samples), best_time(partial(threaded_read, path))
        calls = {
            "`active_subspace`": dr.active_subspace,
            "plain `fit`": partial(dr.fit, **settings),
            "default `fit`": dr.fit,
        }
        for label, call in calls.items():
            yield _figure(f"{name}: {label}, arrays", partial(call, samples), "XᵀX and GᵀG", products, 2)
            yield _figure(f"{name}: {label}, store", partial(call, path), "a read", read, 2)
        with dr.local_cluster(2):
            for label, call in calls.items():
                yield _figure(f"{name}: {label}, Client", partial(call, path), "a read", read, 2)
        options = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
        command = _python("-m", "distridge", "fit", path, *options)
        yield _figure(f"{name}: plain `fit`, command", command, "imports and a read", start + read, 2)


def kinds_of_data(scratch, quick):
    samples = ridge(5000 if quick else 600_000, 24, 3)
    x, f, grad, inputs = samples.x, samples.f, samples.grad, samples.inputs
    generator, fit = np.random.default_rng(0), partial(dr.fit, dim=3, degree=3, **PLAIN)
    kinds = {
        "float32": dr.Samples(*(array.astype("float32") for array in (x, f, grad)), inputs=inputs),
        "weights": dr.Samples(x, f, grad, generator.uniform(size=len(f)), inputs),
        "three outputs": dr.Samples(x, np.stack([f] * 3, axis=1), np.stack([grad] * 3, axis=1), inputs=inputs),
        "no gradients": dr.Samples(x, f),
        "a tenth failed": dr.Samples(x, np.where(generator.uniform(size=len(f)) < 0.1, np.nan, f), grad),
    }
    floor = best_time(partial(fit, samples))
    for name, kind in kinds.items():
        yield _figure(f"plain `fit`, {name}", partial(fit, kind), "clean float64 rows", floor)
    small = ridge(150, 14, 2)
    square = generator.standard_normal((150 * 15,) * 2)
    square = square @ square.T
    floor = best_time(partial(np.linalg.cholesky, square))
    yield _figure("`fit(profile='gp')`, 150 × 14", partial(dr.fit, small, profile="gp"), "one Cholesky", floor, 1)


def model_calls(scratch, quick):
    for name, samples, settings in _shapes(quick):
        model = dr.fit(samples, **settings, validate=True)
        floor = best_time(lambda x=samples.x, u=model.directions: x @ u)
        for call in ("predict", "gradient", "transform"):
            yield _figure(f"{name}: `{call}`", partial(getattr(model, call), samples.x), "`x @ U`", floor)
        floor = best_time(partial(dr.fit, samples, **settings), 2)
        calls = {
            "mean": model.mean,
            "sensitivities": model.sensitivities,
            "minimize": model.minimize,
            "inverse_transform": partial(model.inverse_transform, np.zeros(model.dim), 100),
            "save": partial(model.save, scratch / "model", overwrite=True),
            "load": partial(dr.load, scratch / "model"),
            "write_report": partial(dr.write_report, samples, scratch / "page.html", model=model, overwrite=True),
        }
        for label, call in calls.items():
            yield _figure(f"{name}: `{label}`", call, "its plain fit", floor, 2)


if __name__ == "__main__":
    main(interfaces, kinds_of_data, model_calls)
