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


def accuracy(x, f, splits, runs, grad=None):
    """For each peer and split, the least held-out RMSE of its settings: they are tuned on the test rows."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    ridge, subspaces, inputs = psdr_ridge(), athena_subspaces(), x.shape[1]

    def psdr_errors(train, test):
        for dim, degree in [(1, 2), (1, 3), (2, 2), (2, 3), (3, 2), (3, 3), (4, 2), (4, 3), (4, 4), (5, 4)]:
            model = ridge(degree, dim)
            try:
                model.fit(x[train], f[train])
            except Exception:  # It refuses settings with more unknowns than runs.
                continue
            yield model(x[test]) - f[test]

    def athena_errors(train, test):
        for dim in [dim for dim in (1, 2, 3, 4, 5, 6, 8) if dim <= inputs]:
            subspace = subspaces(dim=dim, n_boot=1)
            # Its path for one output permutes the eigenvectors' entries, and that for several does not.
            subspace.fit(gradients=grad[train, None])
            kernel = 1.0 * RBF(np.ones(dim)) + WhiteKernel(1e-2, (1e-10, 1))
            process = GaussianProcessRegressor(kernel, normalize_y=True).fit(x[train] @ subspace.W1, f[train])
            yield process.predict(x[test] @ subspace.W1) - f[test]

    peers = {"PSDR": psdr_errors} | ({} if grad is None else {"ATHENA": athena_errors})
    with threadpool_limits(1):
        return {
            name: [min(np.sqrt(np.mean(e**2)) for e in errors(split[:runs], split[runs:])) for split in splits]
            for name, errors in peers.items()
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jobs = {job.__name__: job for job in (psdr_fit, psdr_evaluation, athena_bootstrap, accuracy)}
    print(json.dumps(jobs[sys.argv[1]](**np.load(sys.argv[2]))))
