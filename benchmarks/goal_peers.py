"""BoTorch's loop: SingleTaskGP and qLogExpectedImprovement, from 20 Sobol points, in batches of 4.

This runs in the peers' own environment, and prints JSON. `regrets NAME SEED` gives the least value after each run
of one of our problems. `batch FILE` gives the seconds to propose a batch from the runs x and f in a file.
"""

import json
import sys
import time
import warnings

import numpy as np
import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from goals import OWN_MINIMA
from gpytorch.mlls import ExactMarginalLogLikelihood

FIRST, BATCH = 20, 4


def next_batch(x, f):
    x, gain = torch.tensor(x), -torch.tensor(f)[:, None]
    box = torch.tensor([[-1.0], [1.0]], dtype=x.dtype).repeat(1, x.shape[1])
    model = SingleTaskGP(x, gain, input_transform=Normalize(x.shape[1], bounds=box))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    acquisition = qLogExpectedImprovement(model, gain.max())
    return optimize_acqf(acquisition, box, q=BATCH, num_restarts=4, raw_samples=256)[0].numpy()


def regrets(name, seed):
    problem = OWN_MINIMA[name]
    torch.manual_seed(int(seed))
    x = 2 * torch.quasirandom.SobolEngine(problem.inputs, True, int(seed)).draw(FIRST).double().numpy() - 1
    while len(x) < problem.budget:
        x = np.vstack([x, next_batch(x, problem.function(x.T))])
    return np.minimum.accumulate(problem.function(x.T)).tolist()


def batch(path):
    runs = np.load(path)
    # The first call in a process pays for loading PyTorch's parts.
    next_batch(runs["x"][:8], runs["f"][:8])
    start = time.perf_counter()
    next_batch(runs["x"], runs["f"])
    return time.perf_counter() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print(json.dumps({"regrets": regrets, "batch": batch}[sys.argv[1]](*sys.argv[2:])))
