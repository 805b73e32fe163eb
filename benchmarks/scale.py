"""Tall stores, wide stores, badly chunked stores, and two workers."""

import multiprocessing
import os
import time
from functools import partial

import dask.array
import numpy as np
import zarr

import distridge as dr
from benchmarks.harness import Figure, best_in_turns, best_time, duration, main, peak_memory
from benchmarks.problems import PLAIN, ridge, threaded_read

FIT = "model = dr.fit({path!r}, dim=2, degree=3, gradient_weight=0, smoothing=0)"
TIMED = """
import contextlib, time, distridge as dr
with {context}:
    start = time.perf_counter()
    {work}
    print(time.perf_counter() - start)
"""


def _measured(work, context="contextlib.nullcontext()"):
    peak, printed = peak_memory(TIMED.format(context=context, work=work))
    return float(printed.split()[-1]), peak / 1e9


def tall(scratch, quick):
    rows, results, reads = 10**6 if quick else 10**8, [], []
    for count in (rows // 10, rows):
        path = str(scratch / f"{count}.zarr")
        ridge(count, 10, 2, lazy=True, gradients=False).to_zarr(path)
        os.sync()  # Or the fit would compete with the writing of its own store.
        # The read comes first, as only the smaller store may still be in the page cache.
        reads.append(best_time(partial(threaded_read, path), 2))
        results.append(_measured(FIT.format(path=path), "dr.local_cluster(2, memory_limit='1GB')"))
    (small_time, small_peak), (seconds, peak) = results
    detail = f"{duration(seconds)} / {duration(small_time)}"
    yield Figure(f"Time of {rows:,} × 10 / a tenth of it, two 1 GB workers", detail, seconds / small_time, at_most=11)
    yield Figure(
        "Peak memory of the same, all processes", f"{peak:.2f} GB / {small_peak:.2f} GB", peak / small_peak, at_most=1.2
    )
    yield Figure(
        "A plain read of the same two stores", f"{duration(reads[1])} / {duration(reads[0])}", reads[1] / reads[0]
    )
    seconds, peak = _measured(FIT.format(path=path))
    yield Figure(f"Peak GB on that store of {rows * 88 / 1e9:.1f} GB, on threads", duration(seconds), peak, at_most=1.5)


def wide(scratch, quick):
    rows, inputs, rank, path = (
        (200, 5000, 10, scratch / "runs.zarr") if quick else (2000, 100_000, 10, scratch / "runs.zarr")
    )
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((inputs, 200)))[0]
    x = dask.array.random.default_rng(0).standard_normal((rows, inputs), chunks=(64, -1))
    y, curvature = x @ basis + 1, 1 / np.arange(1.0, 201)
    dr.Samples(x, y**2 @ curvature / 2, (y * curvature) @ basis.T, inputs=dr.Normal()).to_zarr(path)
    os.sync()
    truth = np.linalg.svd((y * curvature).compute(), compute_uv=False)[:rank] ** 2 / rows

    def error(eigenvalues):
        return np.abs(eigenvalues[:rank] / truth - 1).max()

    found = []
    ours = best_time(lambda: found.append(dr.active_subspace(path, rank=rank, bootstrap=0).eigenvalues), 2)
    yield Figure(
        f"Error of {rank} eigenvalues, {rows:,} × {inputs:,}", "against a dense solve", error(found[0]), at_most=1e-6
    )
    grad = dask.array.from_zarr(path, component="grad", chunks=(rows // 20, inputs))
    for power in range(1, 12):
        start = time.perf_counter()
        _, singular, vectors = dask.array.linalg.svd_compressed(grad, rank, n_power_iter=power, iterator="QR", seed=0)
        singular, _ = dask.compute(singular, vectors)
        theirs = time.perf_counter() - start
        if error(singular**2 / rows) <= max(error(found[0]), 1e-8):
            break
    yield Figure(
        "`svd_compressed` as accurate / `active_subspace`", f"{duration(theirs)} / {duration(ours)}", theirs / ours, 1
    )
    for work in (f"dr.active_subspace({str(path)!r})", f"dr.fit({str(path)!r})"):
        seconds, peak = _measured(work)
        yield Figure(f"Peak GB of `{work[3:].partition('(')[0]}` on it", duration(seconds), peak, at_most=3)


def chunking(scratch, quick):
    rows = 40_000 if quick else 1_000_000
    layouts = {
        "10 rows a chunk": (rows // 20 + 30_000, {"chunks": (10, 20)}),
        "one huge chunk": (rows, {"chunks": (rows, 20)}),
        "columns split": (rows, {"chunks": (rows // 10, 1)}),
        "sharded": (rows, {"chunks": (1000, 20), "shards": (20_000, 20)}),
    }
    for name, (count, layout) in layouts.items():
        samples, group = ridge(count, 20, 2, gradients=False), zarr.create_group(path := scratch / name)
        group.create_array("x", data=samples.x, **layout)
        group.create_array("f", data=samples.f, **{key: shape[:1] for key, shape in layout.items()})
        read = min(best_time(lambda p=path: threaded_read(p), 2), best_time(lambda g=group: (g["x"][:], g["f"][:]), 2))
        models = []
        # Nothing is kept between passes, so that each one reads the store.
        with dask.config.set({"distridge.cache": 0}):
            ours = best_time(lambda p=path, m=models: m.append(dr.fit(p, dim=2, degree=3, **PLAIN)), 2)
        ours /= models[0].report.passes
        yield Figure(
            f"A pass / best plain read, {name}", f"{duration(ours)} / {duration(read)}", ours / read, at_most=1.5
        )


def _alone(path):
    dr.active_subspace(path, bootstrap=0, scheduler="synchronous")


def two_workers(scratch, quick):
    # All three stores must stay in the page cache.
    rows = 50_000 if quick else 2_000_000
    for name, count in (("first", rows // 2), ("second", rows // 2), ("whole", rows)):
        ridge(count, 100, 3, lazy=True).to_zarr(scratch / name)
    os.sync()
    with multiprocessing.get_context("spawn").Pool(2) as pool, dr.local_cluster(2):
        works = (
            lambda: pool.map(_alone, [scratch / "first", scratch / "second"], chunksize=1),
            lambda: dr.active_subspace(scratch / "whole", bootstrap=0),
        )
        independent, ours = best_in_turns(*(partial(best_time, work, 1) for work in works), rounds=6)
    detail = f"{duration(independent)} / {duration(ours)}"
    yield Figure("Throughput of two workers / two independent processes", detail, independent / ours, 0.9)


if __name__ == "__main__":
    main(tall, wide, chunking, two_workers)
