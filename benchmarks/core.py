"""`fit`, `active_subspace` and `predict` beside PSDR, ATHENA, dask.array and a plain read."""

import os
import statistics
import subprocess
import sys
from functools import partial

import numpy as np

import distridge as dr
from benchmarks.harness import Figure, best_in_turns, best_time, duration, main
from benchmarks.problems import PLAIN, naca, peer, ridge, solar_cell, standard, threaded_read

DASK_ARRAY = """
import sys, timeit, dask.array
grad = dask.array.from_zarr(sys.argv[1], component="grad")
print(min(timeit.repeat(lambda: (grad.T @ grad).compute(), number=1, repeat=3)))
"""


def _psdr_seconds(samples, model, repeats):
    arrays = standard(samples)
    start = model.subspace.eigenvectors[:, : model.dim]
    theirs = peer("psdr_fit", x=arrays["x"], f=arrays["f"], start=start, degree=model.degree, repeats=repeats)
    if model.report.rmse / samples.f.std() > theirs["rmse"] * (1 + 1e-6):
        raise AssertionError(f"PSDR reached a lower residual: {theirs}")
    return theirs["seconds"]


def psdr(scratch, quick):
    drag = naca("drag")
    cases = [("NACA0012 drag", drag, *size) for size in [(1, 3), (2, 3), (3, 4), (4, 5)]]
    cases += [("Solar cell", solar_cell(), 2, 5), ("100,000 × 50", ridge(100_000, 50, 2), 2, 4)]
    ratios = []
    for name, samples, dim, degree in cases[: 1 if quick else None]:
        fit = partial(dr.fit, samples, dim=dim, degree=degree, start="active", **PLAIN)
        small = len(samples) < 50_000
        theirs, ours = _psdr_seconds(samples, fit(), 3 if small else 1), best_time(fit, 30 if small else 6)
        ratios.append(theirs / ours)
        yield Figure(
            f"PSDR / `fit`, {name}, ({dim}, {degree})", f"{duration(theirs)} / {duration(ours)}", ratios[-1], 10
        )
    yield Figure("PSDR / `fit`, geometric mean", "", statistics.geometric_mean(ratios), 150)


def athena(scratch, quick):
    for rows, target in [(1000, None)] if quick else [(10_000, 60), (100_000, 150)]:
        samples = ridge(rows, 100, 3)
        samples.grad += 0.01 * np.random.default_rng(2).standard_normal(samples.grad.shape)
        theirs = peer("athena_bootstrap", grad=samples.grad, repeats=1)["seconds"]
        ours = best_time(partial(dr.active_subspace, samples), 5)
        detail = f"{duration(theirs)} / {duration(ours)}"
        yield Figure(f"ATHENA / `active_subspace`, {rows:,} × 100, 100 replicates", detail, theirs / ours, target)


def tall_store(scratch, quick):
    path, rows = scratch / "runs.zarr", 100_000 if quick else 1_000_000
    ridge(rows, 100, 3, lazy=True).to_zarr(path)
    os.sync()
    # In a process of its own, as distridge's settings of the allocator speed dask.array up too.
    theirs, ours = best_in_turns(
        lambda: float(subprocess.check_output([sys.executable, "-c", DASK_ARRAY, path])),
        lambda: best_time(lambda: dr.active_subspace(path, bootstrap=0)),
    )
    yield Figure(
        f"`g.T @ g` on dask.array / C, {rows:,} × 100 store",
        f"{duration(theirs)} / {duration(ours)}",
        theirs / ours,
        2,
    )

    fit = partial(dr.fit, path, dim=3, degree=4, **PLAIN)
    model = fit()
    read, ours = best_in_turns(partial(best_time, partial(threaded_read, path)), partial(best_time, fit))
    yield Figure(
        "`fit` (3, 4) on it / one threaded read", f"{duration(ours)} / {duration(read)}", ours / read, at_most=3
    )
    yield Figure("Passes of that fit", "", model.report.passes, at_most=6)
    optimum = fit(method="alternating", start=model.directions).report.rmse
    yield Figure("Its residual over the optimum's, less 1", "", model.report.rmse / optimum - 1, at_most=1e-6)

    model = dr.fit(path, profile="polynomial")
    report = model.report
    chosen = {"gradient_weight": report.gradient_weight, "smoothing": report.smoothing, "refine": report.refined}
    automatic = best_time(lambda: dr.fit(path, profile="polynomial"), 2)
    given = best_time(lambda: dr.fit(path, dim=model.dim, degree=model.degree, **chosen), 2)
    detail = f"{duration(automatic)} / {duration(given)}"
    yield Figure("A polynomial `fit` on it / with the chosen settings given", detail, automatic / given, at_most=2)


def hard_fits(scratch, quick):
    rows = 40_000 if quick else 400_000
    clean = ridge(rows, 20, 2, gradients=False)
    mixing = np.linalg.cholesky(0.98 ** np.abs(np.subtract.outer(np.arange(20), np.arange(20))))
    correlated = dr.Samples(clean.x @ mixing.T, clean.f)
    cases = {"too large a `dim`": (clean, 4), "correlated inputs": (correlated, 2), "both": (correlated, 4)}
    for name, (samples, dim) in cases.items():
        samples.to_zarr(scratch / "runs.zarr", overwrite=True)
        report = dr.fit(scratch / "runs.zarr", dim=dim, degree=3, **PLAIN).report
        yield Figure(f"Passes of a plain `fit` with {name}, {rows:,} × 20", report.status, report.passes, at_most=12)


def automatic(scratch, quick):
    drag = naca("drag")
    theirs = _psdr_seconds(drag, dr.fit(drag, dim=4, degree=5, start="active", **PLAIN), 1)
    ours = best_time(lambda: dr.fit(drag, profile="polynomial"), 1 if quick else 3)
    yield Figure(
        "A polynomial `fit` on NACA0012 drag / PSDR at (4, 5)",
        f"{duration(ours)} / {duration(theirs)}",
        ours / theirs,
        at_most=2,
    )


def prediction(scratch, quick):
    drag = naca("drag")
    model, arrays = dr.fit(drag, dim=2, degree=4, **PLAIN), standard(drag)
    x = np.random.default_rng(0).uniform(-0.01, 0.01, (10_000 if quick else 1_000_000, 18))
    theirs = peer("psdr_evaluation", x=arrays["x"], f=arrays["f"], start=model.directions, degree=4, points=100 * x)
    for call, seconds in theirs.items():
        ours = best_time(partial(getattr(model, call), x))
        yield Figure(
            f"PSDR / `{call}`, {len(x):,} rows, (2, 4)", f"{duration(seconds)} / {duration(ours)}", seconds / ours, 5
        )
    chosen, few = dr.fit(drag, profile="polynomial"), x[:100_000]
    given = dr.fit(drag, dim=chosen.dim, degree=chosen.degree)
    fading, plain = (best_time(partial(each.predict, few)) for each in (chosen, given))
    work = f"`predict` of the chosen polynomial, ({chosen.dim}, {chosen.degree}), which fades / with that degree given"
    yield Figure(work, f"{duration(fading)} / {duration(plain)}", fading / plain)
    rows, directions = list(x[:5000]), model.directions
    ours, bare = best_time(lambda: [model.predict(r) for r in rows]), best_time(lambda: [r @ directions for r in rows])
    yield Figure("One-row `predict` / `x @ U`", f"{ours * 200:.3g} µs / {bare * 200:.3g} µs", ours / bare, at_most=50)


if __name__ == "__main__":
    main(psdr, athena, tall_store, hard_fits, automatic, prediction)
