"""One fit of the peers' Gaussian process: BoTorch's without gradients, GPyTorch's with them.

This runs in the peers' own environment. It takes a file of standardised arrays, and prints its time and error as JSON.
"""

import json
import sys
import time
import warnings

import gpytorch
import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize


def values_only(x, f, new):
    start = time.perf_counter()
    model = SingleTaskGP(x, f[:, None], input_transform=Normalize(x.shape[1]))
    fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        model.posterior(new[:1])
        return time.perf_counter() - start, model.posterior(new).mean[:, 0]


class WithGradients(gpytorch.models.ExactGP):
    def __init__(self, x, observed, likelihood):
        super().__init__(x, observed, likelihood)
        self.mean = gpytorch.means.ConstantMeanGrad()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernelGrad(ard_num_dims=x.shape[1]))
        self.kernel.base_kernel.lengthscale = x.shape[1] ** 0.5 * x.std()

    def forward(self, x):
        return gpytorch.distributions.MultitaskMultivariateNormal(self.mean(x), self.kernel(x))


def with_gradients(x, f, grad, new):
    start, observed = time.perf_counter(), torch.column_stack([f, grad])
    likelihood = gpytorch.likelihoods.MultitaskGaussianLikelihood(observed.shape[1]).double()
    model = WithGradients(x, observed, likelihood).double()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model)
    search = torch.optim.LBFGS(model.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss():
        search.zero_grad()
        value = -evidence(model(x), observed)
        value.backward()
        return value

    with gpytorch.settings.fast_computations(False, False, False):
        search.step(loss)
        model.eval()
        with torch.no_grad(), gpytorch.settings.skip_posterior_variances():
            model(new[:1])
            return time.perf_counter() - start, torch.cat([model(part).mean[:, 0] for part in new.split(20)])


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(int(sys.argv[2]))
    arrays = {name: torch.tensor(values) for name, values in np.load(sys.argv[1]).items()}
    truth = arrays.pop("truth")
    # The first fit in a process pays for loading PyTorch's parts.
    values_only(arrays["x"][:8], arrays["f"][:8], arrays["new"][:2])
    seconds, predicted = (with_gradients if "grad" in arrays else values_only)(**arrays)
    print(json.dumps({"seconds": seconds, "error": float((predicted - truth).square().mean().sqrt() / truth.std())}))


if __name__ == "__main__":
    main()
