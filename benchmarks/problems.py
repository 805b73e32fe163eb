"""Data for the benchmarks, the way to the peers, and a plain read of a store as a floor."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array
import numpy as np
import zarr

import distridge as dr
from benchmarks.harness import public_data

PLAIN = {"gradient_weight": 0, "smoothing": 0}


def naca(output: str) -> dr.Samples:
    table = np.loadtxt(public_data() / "NACA0012.txt", delimiter=",", skiprows=1)
    f, grad = (table[:, 19], table[:, 21:39]) if output == "lift" else (table[:, 20], table[:, 39:])
    return dr.Samples(table[:, 1:19].copy(), f.copy(), grad.copy(), inputs=dr.Uniform(-0.01, 0.01))


def solar_cell() -> dr.Samples:
    table = np.loadtxt(public_data() / "SingleDiodePV-Pmax.txt", delimiter=",", skiprows=1)
    inputs = [dr.Uniform(0.05989, 0.23958), dr.LogUniform(2.2e-11, 2.2e-7), dr.Uniform(1, 2)]
    inputs += [dr.Uniform(0.16625, 0.665), dr.Uniform(93.75, 375)]
    return dr.Samples(table[:, 1:6].copy(), table[:, 6].copy(), table[:, 7:].copy(), None, inputs, None, "normalized")


def standard(samples: dr.Samples) -> dict[str, np.ndarray]:
    """The arrays as the peers want them."""
    x, deviation = samples.x, samples.f.std()
    inputs = samples.inputs.standardised(x.mean(axis=0), x.std(axis=0))
    arrays = {"x": inputs.normalize(x), "f": (samples.f - samples.f.mean()) / deviation}
    if samples.grad is not None:
        arrays["grad"] = samples.grad * (inputs.stretch(x) if samples.grad_units == "physical" else 1) / deviation
    return arrays


def ridge(rows: int, inputs: int, dim: int, *, lazy: bool = False, gradients: bool = True) -> dr.Samples:
    """A noisy ridge that is no polynomial. A lazy one is made a chunk at a time."""
    generator = np.random.default_rng(0)
    directions = np.linalg.qr(generator.standard_normal((inputs, dim)))[0]
    chunks = {"chunks": (max(64, 2**22 // inputs), -1)} if lazy else {}
    source = dask.array.random.default_rng(1) if lazy else generator
    x = source.uniform(-1, 1, (rows, inputs), **chunks)
    y, height = x @ directions, 0.7 ** np.arange(dim)
    phase = y * (1 + np.arange(dim) / 2) + np.arange(dim)
    noise = 0.05 * source.standard_normal(rows, **({"chunks": x.chunks[:1]} if lazy else {}))
    f = np.sin(phase) @ height + 0.25 * y.sum(axis=1) ** 2 + noise
    slopes = np.cos(phase) * height * (1 + np.arange(dim) / 2) + 0.5 * y.sum(axis=1)[:, None]
    return dr.Samples(x, f, slopes @ directions.T if gradients else None, inputs=dr.Uniform(-1, 1))


def peer(job: str, **arrays: object) -> dict:
    if not os.environ.get("DISTRIDGE_PEERS"):
        sys.exit("Run benchmarks/install-peers FOLDER, and set DISTRIDGE_PEERS to that folder.")
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **arrays)
        python, script = Path(os.environ["DISTRIDGE_PEERS"], "bin/python"), Path(__file__).with_name("peer_jobs.py")
        return json.loads(subprocess.check_output([python, "-P", script, job, file.name]).splitlines()[-1])


def threaded_read(path: Path, names: tuple[str, ...] = ("x", "f", "grad")) -> None:
    """Every chunk of a store through Zarr, on all cores, keeping nothing."""
    group, pieces = zarr.open_group(path, mode="r"), []
    for array in (group[name] for name in names if name in group):
        height = (array.shards or array.chunks)[0]
        height *= max(1, 2**22 // (array.nbytes // array.shape[0] * height))
        pieces += [(array, slice(top, top + height)) for top in range(0, array.shape[0], height)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda piece: piece[0][piece[1]].shape, pieces))
