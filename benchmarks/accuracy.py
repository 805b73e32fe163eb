"""Held-out RMSE over the output's deviation: medians over seeded splits, with the peers on the same splits."""

import numpy as np

import distridge as dr
from benchmarks.harness import Figure, main, public_data
from benchmarks.problems import naca, peer, ridge, solar_cell, standard


def _rows(samples, rows=slice(None), gradients=True):
    grad = samples.grad[rows] if gradients and samples.grad is not None else None
    return dr.Samples(samples.x[rows], samples.f[rows], grad, None, samples.inputs, None, samples.grad_units)


def _compare(name, samples, runs, targets, quick):
    splits = np.array([np.random.default_rng(seed).permutation(len(samples)) for seed in range(1 if quick else 10)])
    peers = peer("accuracy", **standard(samples), splits=splits, runs=runs)
    yield Figure(
        f"{name}, {runs} runs: best peer",
        ", ".join(f"{p} {np.median(e):.3g}" for p, e in peers.items()),
        min(map(np.median, peers.values())),
    )
    for profile, target in zip(("polynomial", "gp"), targets, strict=True):
        errors, honesty, coverage = [], [], []
        for split in splits:
            model, test = dr.fit(_rows(samples, split[:runs]), profile=profile), _rows(samples, split[runs:])
            errors.append(np.sqrt(np.mean((model.predict(test.x) - test.f) ** 2)))
            honesty.append(model.report.validation_rmse / errors[-1])
            low, high = model.predict_interval(test.x)
            coverage.append(np.mean((low <= test.f) & (test.f <= high)))
        yield Figure(f"… {profile}", "", np.median(errors) / samples.f.std(), at_most=target)
        yield Figure("… … `validation_rmse` / true error", "", np.median(honesty), 0.75, 1.25)
        yield Figure("… … coverage of 95% intervals", "", np.median(coverage), 0.90, 0.98)


def published(scratch, quick):
    drag = naca("drag")
    yield from _compare("NACA0012 drag", drag, 50, (0.17, 0.14), quick)
    if not quick:
        yield from _compare("NACA0012 drag", drag, 100, (0.135, 0.115), quick)
        yield from _compare("NACA0012 lift", naca("lift"), 50, (0.17, 0.135), quick)
        yield from _compare("Solar cell", solar_cell(), 200, (0.0008, None), quick)
        yield from _compare("NACA0012 drag, no gradients", _rows(drag, gradients=False), 200, (0.225, None), quick)


def others(scratch, quick):
    x = np.loadtxt(public_data() / "SC_ScatterParameters_grass.txt", skiprows=1)
    f = np.loadtxt(public_data() / "ScatterSummary_grass.txt")
    yield from _compare("Hydrology, latent heat, no gradients", dr.Samples(x, f[:, 0]), 200, (None, None), quick)
    if not quick:
        from examples.elliptic_pde import INPUTS, simulator

        dr.sample(scratch / "pde.zarr", INPUTS, 1024)
        dr.evaluate(scratch / "pde.zarr", simulator, gradient=True)
        runs = dr.open_zarr(scratch / "pde.zarr")
        pde = dr.Samples(*(np.asarray(array) for array in (runs.x, runs.f, runs.grad)), inputs=runs.inputs)
        yield from _compare("Elliptic PDE, 100 inputs", pde, 120, (None, None), quick)
        yield from _compare("Noisy ridge, 3 of 30 inputs", ridge(2000, 30, 3), 60, (None, None), quick)


if __name__ == "__main__":
    main(published, others)
