"""What the draws say: which directions the data inform, and whether the model can give the measurement at all."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from distridge.analysis.calibration.clusters import gram_root
from distridge.analysis.calibration.target import Target, Walkers
from distridge.numerics.arrays import Array

PROBES, PRIOR_PROBES, PROBE_VALUES = 256, 64, 2**22
# A direction is informed if the data's precision along it is this share of the prior's.
INFORMED = 0.1
# The chance that a true measurement fails each check.
FALSE_ALARM = 1e-4
# The error of truncation has heavier tails than a Gaussian. It is allowed this many times its deviation.
LENIENCY = 3.0


def informed_directions(target: Target, draws: Walkers, generator: np.random.Generator) -> tuple[Array, Array, Array]:
    """The likelihood-informed subspace (Cui, Martin, Marzouk, Solonen and Spantini, 2014).

    Gives orthonormal directions (m, k) in the normalised inputs, the data's precision over the prior's along each,
    and the same subspace (m, k) in the scores.
    """
    prior, inputs = target.prior, draws.scores.shape[1]
    count = int(np.clip(PROBE_VALUES // (inputs * target.likelihood.size), 8, PROBES))
    rows = target.gradients(generator.permutation(draws.scores)[:count]) * prior.space.continuous
    rows = gram_root(rows.reshape(-1, inputs) / np.sqrt(len(rows)))
    # The mean slope of an input in its score is nearly its deviation, and for a normal one exactly.
    points = prior.spread_scores(PRIOR_PROBES, generator)
    scaled = sum(prior.pullback(point[None], rows[None])[0] for point in points) / PRIOR_PROBES
    left, sizes, right = np.linalg.svd(scaled, full_matrices=False)
    dim = np.count_nonzero(sizes**2 > INFORMED)
    directions = np.linalg.qr(rows.T @ left[:, :dim])[0]
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(dim)])
    return directions * signs, sizes[:dim] ** 2, right[:dim].T


def conflicts(target: Target, draws: Walkers, subspace: Array) -> Iterator[str]:
    """In words, how the measurement lies outside what the model gives under the prior."""
    likelihood = target.likelihood
    misfit, dim = likelihood.squares(draws.misfit, draws.deviations)[0].mean(), subspace.shape[1]
    # The true inputs are like one of the draws, and for them the misfit and the informed scores make one χ².
    spread = np.mean(np.sum((draws.scores @ subspace) ** 2, axis=1))
    # Where many directions are informed, the mean shows more. Its own error is taken out by way of two halves.
    shift = np.dot(*(half.mean(axis=0) for half in np.array_split(draws.scores, 2)))
    is_remote = misfit + shift > special.chdtri(likelihood.size, FALSE_ALARM) + min(dim, likelihood.size)
    if is_remote or misfit + spread > special.chdtri(likelihood.size + dim, FALSE_ALARM):
        if misfit > (remote := max(spread - dim, shift)):
            yield f"The best inputs miss the measurement by {misfit**0.5:.3g} deviations of the noise and the error."
        else:
            yield f"Only inputs {remote**0.5:.3g} deviations out in the prior come near the measurement."
    for term in likelihood.terms:
        if term.freedom and term.rest > special.chdtri(term.freedom, FALSE_ALARM) + LENIENCY**2 * term.allowance:
            yield (
                f"No inputs give the measured shape of {term.measurement.layout.name}: what is left over is "
                f"{np.sqrt(term.rest / term.freedom):.3g} times the noise and the error."
            )


def scatter(target: Target) -> Iterator[str]:
    """In words, where repeated measurements differ by more than their noise."""
    for each in (term.measurement for term in target.likelihood.terms):
        if each.freedom and each.scatter > special.chdtri(each.freedom, FALSE_ALARM):
            ratio = np.sqrt(each.scatter / each.freedom)
            yield f"The repeated measurements of {each.layout.name} scatter by {ratio:.3g} times their noise."


def error_over_noise(target: Target, draws: Walkers) -> float:
    """The surrogate's error where the posterior lies, in units of the noise, along the worst combination of points."""
    root = target.likelihood.root(np.sqrt(np.mean(draws.deviations**2, axis=0)))
    return float(np.sqrt(max(np.linalg.norm(root, 2) ** 2 - 1, 0)))
