"""Runs PSDR and ATHENA, in their own environment: `python peer_jobs.py JOB ARRAYS.npz` prints JSON.

Inputs and gradients arrive normalised, and outputs with unit variance, as PSDR stalls at other scales.
"""

import importlib
import importlib.util
import json
import sys
import time
import types
import warnings
from unittest.mock import Mock

import numpy as np
from threadpoolctl import threadpool_limits


def psdr_ridge():
    sys.modules["satyrn"] = Mock()
    import psdr

    np.int = int  # noqa: NPY001
    return psdr.PolynomialRidgeApproximation


def athena_subspaces():
    # The package's own __init__ imports PyTorch, which its subspaces do not need.
    package = sys.modules["athena"] = types.ModuleType("athena")
    package.__path__ = importlib.machinery.PathFinder.find_spec("athena").submodule_search_locations
    return importlib.import_module("athena.active").ActiveSubspaces


def timed(work, repeats):
    """The best time with one BLAS thread or two."""
    times = []
    for threads in (1, 2) * int(repeats):
        with threadpool_limits(threads):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    return min(times)


def psdr_fit(x, f, start, degree, repeats):
    model = psdr_ridge()(int(degree), start.shape[1])
    seconds = timed(lambda: model.fit(x, f, U0=start), repeats)
    return {"seconds": seconds, "rmse": float(np.sqrt(np.mean((model(x) - f) ** 2)))}


def psdr_evaluation(x, f, start, degree, points):
    model = psdr_ridge()(int(degree), start.shape[1])
    model.fit(x, f, U0=start)
    return {"predict": timed(lambda: model(points), 1), "gradient": timed(lambda: model.grad(points), 1)}


def athena_bootstrap(grad, repeats):
    subspaces = athena_subspaces()
    return {"seconds": timed(lambda: subspaces(dim=2, n_boot=100).fit(gradients=grad), repeats)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jobs = {job.__name__: job for job in (psdr_fit, psdr_evaluation, athena_bootstrap)}
    print(json.dumps(jobs[sys.argv[1]](**np.load(sys.argv[2]))))
