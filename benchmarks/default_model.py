"""The default fit and one Gaussian process, beside BoTorch without gradients and GPyTorch with them."""

import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import distridge as dr
from benchmarks.harness import Figure, best_time, duration, main, peak_memory
from benchmarks.suite import OWN_CASES, anchors, problems
from distridge.engine.lockstep import OutputPasses
from distridge.engine.tree import Passes
from distridge.engine.tuning import tuned_numerics
from distridge.models.gp.learner import ProcessLearner
from distridge.preparation import survey_plan
from distridge.training.survey import survey

# GPyTorch is not timed on more values and gradient components than this, where it takes minutes.
MAX_OBSERVATIONS = 1300

TALL = """
import sys, time, numpy as np, distridge as dr
start = time.perf_counter()
model = dr.fit({path!r})
print(time.perf_counter() - start, model.report.passes, model.report.validation_rmse / model.report.output_std)
"""


def _peer(scratch, data, new, truth):
    """With the better of one and two threads."""
    if not os.environ.get("DISTRIDGE_PEERS"):
        sys.exit("Set DISTRIDGE_PEERS to the folder that benchmarks/install-peers made.")
    rows = data.pilot
    arrays = {"x": rows.x, "f": rows.f, "new": new, "truth": truth} | ({"grad": rows.grad} if data.gradients else {})
    np.savez(scratch / "case.npz", **arrays)
    command = [Path(os.environ["DISTRIDGE_PEERS"], "bin", "python"), Path(__file__).with_name("process_peers.py")]
    runs = [json.loads(subprocess.check_output([*command, scratch / "case.npz", threads])) for threads in "12"]
    return min(run["seconds"] for run in runs), runs[0]["error"]


def beside_the_peers(scratch, quick):
    single, whole, errors, own = [], [], [], []
    for case in OWN_CASES[:1] if quick else [*anchors(), *OWN_CASES]:
        samples, x, f = case.split(0)
        if case.gradients and case.runs * (1 + x.shape[1]) > MAX_OBSERVATIONS:
            continue
        plan = survey_plan(samples, 0, seed=0, pilot_rows=len(samples), pilot_gradients=True, screen=False)
        surveyed = survey(OutputPasses(Passes(samples), 0), plan)
        scaling = surveyed.scaling
        new, truth = scaling.inputs.normalize(x) - scaling.origin, (f - scaling.f_mean) / scaling.f_std
        seconds, error = _peer(scratch, surveyed.data, new, truth)
        with tuned_numerics():
            start = time.perf_counter()
            process = ProcessLearner("lengths").fit(surveyed.data).predictor
            single.append(seconds / (middle := time.perf_counter() - start))
        errors.append(problems().error(process.predict(new), truth) / error)
        start = time.perf_counter()
        model = dr.fit(samples)
        ours = time.perf_counter() - start
        (own if case in OWN_CASES else whole).append((ours / seconds, problems().error(model.predict(x), f) / error))
        detail = f"{duration(ours)} / {duration(seconds)}; one process {duration(middle)}, error {errors[-1]:.2f}×"
        yield Figure(f"{case}: `fit` / the peer's", detail, ours / seconds)
    yield Figure("The peer / one process with a length for each input", "geometric mean", geometric_mean(single), 4)
    yield Figure("… its error / the peer's", f"worst {max(errors):.2f}", geometric_mean(errors), at_most=1)
    if whole:
        slower = geometric_mean(ratio for ratio, _ in whole)
        yield Figure("`fit` / the peer's, on the suite", f"{len(whole)} cases", slower, at_most=3)
    detail = ", ".join(f"{ratio:.2f}" for _, ratio in own)
    yield Figure("Its error / the peer's, on our own problems", detail, geometric_mean(r for _, r in own), at_most=0.5)


def shorter_searches(scratch, quick):
    generator = np.random.default_rng(0)
    for rows, inputs in [(200, 10)] if quick else [(200, 10), (2000, 30), (300_000, 20)]:
        x = generator.uniform(-1, 1, (rows, inputs))
        y = x @ np.linalg.qr(generator.normal(size=(inputs, 2)))[0]
        samples = dr.Samples(x, y[:, 0] ** 3 + y[:, 0] * y[:, 1], inputs=dr.Uniform(-1, 1))
        ours, alone = (best_time(partial(dr.fit, samples, **how), 2) for how in ({}, {"profile": "polynomial"}))
        work = f"`fit` on an exact ridge, {rows:,} × {inputs} / the polynomial alone"
        yield Figure(work, f"{duration(ours)} / {duration(alone)}", ours / alone, at_most=2)
    times, errors = [], []
    for case in OWN_CASES[: 1 if quick else None]:
        samples, x, f = case.split(0)
        found = []
        for search in ("quick", "full"):
            start = time.perf_counter()
            model = dr.fit(samples, search=search)
            found.append((time.perf_counter() - start, problems().error(model.predict(x), f)))
        times, errors = [*times, found[0][0] / found[1][0]], [*errors, found[0][1] / found[1][1]]
    yield Figure('`search="quick"` / the full search, time', f"{len(times)} cases", geometric_mean(times))
    yield Figure("… error", f"worst {max(errors):.2f}", geometric_mean(errors))


def tall_store(scratch, quick):
    import dask.array

    rows, path = 50_000 if quick else 1_000_000, str(scratch / "tall.zarr")
    x = dask.array.random.default_rng(0).uniform(-1, 1, (rows, 100), chunks=(20_000, 100))
    y = x @ np.linalg.qr(np.random.default_rng(0).normal(size=(100, 2)))[0]
    f = np.tanh(2 * y[:, 0]) + y[:, 0] * y[:, 1] + 0.3 * np.sin(3 * x[:, :5]).sum(axis=1)
    dr.Samples(x, f, inputs=dr.Uniform(-1, 1)).to_zarr(path)
    peak, printed = peak_memory(TALL.format(path=path))
    seconds, passes, error = map(float, printed.split())
    yield Figure(f"Passes of `fit` on {rows:,} × 100", f"{duration(seconds)}, error {error:.3g}", passes, at_most=6)
    yield Figure("… its peak GB", "", peak / 1e9, at_most=2)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dr.UnreliableModelWarning)
    main(beside_the_peers, shorter_searches, tall_store)
