"""Curves and fields: error beside PCA with scikit-learn's process, the bands, cost, memory and passes."""

import time
import warnings
from statistics import mean

import dask
import numpy as np

import distridge as dr
from benchmarks.harness import Figure, duration, main, peak_memory, public_data

RUNS, NEW_RUNS, PEER_TERMS = 128, 300, 16
T = np.linspace(0, 1, 120)

LARGE = """
import time, distridge as dr
start = time.perf_counter()
model = dr.fit({path!r})
report = model.report
print(time.perf_counter() - start, report.passes, model.terms, report.validation_rmse / report.output_std)
"""


def _battery():
    data = np.load(public_data() / "battery_curves.npz")
    laws = [dr.LogUniform(0.5, 3) if column in (0, 1, 8, 9) else dr.Uniform(0.9, 1.1) for column in range(11)]
    return data["x"], data["voltage"], [*laws, dr.Uniform(0.7, 1)]


def _oscillator():
    """A damped vibration, whose frequency and damping each depend on several inputs."""
    x = np.random.default_rng(1).uniform(-1, 1, (RUNS + NEW_RUNS, 8))
    stiffness, mass, length, size, damping, phase = x.T[:6, :, None]
    frequency = 12 * np.exp(0.2 * stiffness - 0.15 * mass + 0.05 * length)
    decay = np.exp(-T * np.exp(0.5 * damping - 0.3 * mass))
    return x, (1 + 0.3 * size) * decay * np.cos(frequency * T + 0.3 * phase), dr.Uniform(-1, 1)


def _front():
    """A step that moves and widens, which a linear basis needs many terms for."""
    generator = np.random.default_rng(2)
    x = generator.uniform(-1, 1, (RUNS + NEW_RUNS, 8))
    place, width = (x @ generator.normal(size=(8, 2)) / 8**0.5).T[:, :, None]
    return x, (1 + 0.2 * x[:, :1]) * np.tanh((T - 0.5 - 0.2 * place) / (0.06 * np.exp(0.4 * width))), dr.Uniform(-1, 1)


def _decay():
    """Every point is a nearly exact ridge, for which one scalar fit ends at once."""
    generator = np.random.default_rng(3)
    x = generator.uniform(-1, 1, (RUNS + NEW_RUNS, 8))
    return x, np.exp(-T * (2 + x @ generator.normal(size=(8, 1)) / 4)), dr.Uniform(-1, 1)


def _peer(z, values, new):
    """Its predictions with each number of components. Each process has a length for each input."""
    from sklearn.decomposition import PCA
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    pca = PCA(PEER_TERMS, svd_solver="full").fit(values)
    kernel = kernels.ConstantKernel() * kernels.Matern(np.full(z.shape[1], 2.0), (1e-2, 1e3), nu=2.5)
    process = GaussianProcessRegressor(kernel + kernels.WhiteKernel(1e-4, (1e-10, 1)), normalize_y=True)
    with warnings.catch_warnings(action="ignore"):
        coefficients = np.array([process.fit(z, each).predict(new) for each in pca.transform(values).T])
    return pca.mean_ + np.cumsum(coefficients[:, :, None] * pca.components_[:, None], axis=0)


def _timed_fit(samples):
    start = time.perf_counter()
    return dr.fit(samples), time.perf_counter() - start


def curves(scratch, quick):
    runs = 30 if quick else RUNS
    for problem in (_oscillator,) if quick else (_battery, _oscillator, _front, _decay):
        (x, values, inputs), name = problem(), problem.__name__.strip("_")
        new, truth = x[RUNS:], values[RUNS:]
        model, seconds = _timed_fit(dr.Samples(x[:runs], {"curve": values[:runs]}, inputs=inputs))
        error, deviation = np.sqrt(np.mean((model.predict(new) - truth) ** 2)), np.sqrt(truth.var(axis=0).mean())
        z = model.inputs.normalize(x)
        # The peer gets the number of components that suits the new runs best.
        peer = np.sqrt(np.mean((_peer(z[:runs], values[:runs], z[RUNS:]) - truth) ** 2, axis=(1, 2))).min()
        detail = f"{error / deviation:.2g} / {peer / deviation:.2g} of the deviation; {model.terms} terms"
        yield Figure(f"{name}: error / that of PCA and scikit-learn's process", detail, error / peer, at_most=0.75)
        low, high = model.predict_interval(new)
        yield Figure("… share of points in the 95% band", "", np.mean((low <= truth) & (truth <= high)), 0.9, 0.98)
        yield Figure("… reported error / true error", "", model.report.validation_rmse / error)
        one = mean(_timed_fit(dr.Samples(x[:runs], values[:runs, point], inputs=inputs))[1] for point in (30, 60, 90))
        detail = f"{duration(seconds)} / {duration(one)}"
        yield Figure("… time of 120 points / that of one", detail, seconds / one, at_most=5)


def _plate(x, side):
    """A warm spot that moves, on a slope."""
    across, up = np.linspace(-1, 1, side[0])[:, None], np.linspace(-1, 1, side[1])
    a, b, c, d = x.T[:, :, None, None]
    spot = np.exp(-((across - 0.2 * a) ** 2)) * ((1 + 0.3 * c) * np.exp(-((up - 0.1 * b) ** 2)))
    return spot + 0.1 * d * across


def large_field(scratch, quick):
    import dask.array

    (runs, *side), path = (40, 30, 20) if quick else (2000, 400, 250), str(scratch / "plates.zarr")
    x = np.random.default_rng(0).uniform(-1, 1, (runs, 4))
    plates = dask.array.from_array(x, chunks=(20, 4)).map_blocks(
        _plate, side, new_axis=2, chunks=(20, *side), dtype=float
    )
    dr.Samples(x, {"plate": plates}, inputs=dr.Uniform(-1, 1)).to_zarr(path)
    peak, printed = peak_memory(LARGE.format(path=path))
    seconds, passes, terms, error = map(float, printed.split())
    detail = f"{duration(seconds)}, {passes:.0f} passes, {terms:.0f} terms, error {error:.2g}"
    yield Figure(f"Peak GB of `fit` on {np.prod(side):,} values × {runs:,} runs", detail, peak / 1e9, at_most=2)


def many_outputs(scratch, quick):
    rows, generator = 2000 if quick else 60_000, np.random.default_rng(0)
    x = generator.uniform(-1, 1, (rows, 20))
    ridge = np.tanh(x @ generator.normal(size=20) / 4)[:, None] * np.linspace(1, 2, 40)
    cases = {"scalars": ridge, "curves": {f"curve{k}": ridge[:, [k]] * T[::12] for k in range(40)}}
    for kind, values in cases.items():
        dr.Samples(x, values, inputs=dr.Uniform(-1, 1)).to_zarr(path := scratch / kind)
        with dask.config.set({"distridge.cache": 0}):
            one, all_ = (
                dr.fit(path, output=output, dim=1, degree=3, smoothing=0, refine=True) for output in ([0], None)
            )
        first, last = (next(iter(models.values())).report.passes for models in (one, all_))
        yield Figure(f"Passes for 40 {kind} / for one, {rows:,} runs", f"{last} / {first}", last / first, at_most=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dr.UnreliableModelWarning)
    main(curves, large_field, many_outputs)
