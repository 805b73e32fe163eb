"""Split R-hat and the bulk effective sample size, on ranks (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021)."""

import numpy as np
from scipy import fft, special

from distridge.numerics.arrays import Array

BLOCK = 256


def convergence(samples: Array) -> tuple[Array, Array]:
    """R-hat and the effective sample size of each column of (chain, draw, m). A constant has 1, and all its draws."""
    half = samples.shape[1] // 2
    split = np.concatenate([samples[:, :half], samples[:, -half:]])
    r_hat, ess = np.ones(split.shape[2]), np.full(split.shape[2], float(len(split) * half))
    varying = np.flatnonzero(np.ptp(split, axis=(0, 1)))
    for columns in (varying[top : top + BLOCK] for top in range(0, len(varying), BLOCK)):
        own = np.moveaxis(split[..., columns], 2, 0)
        bulk, folded = _scores(own), _scores(np.abs(own - np.median(own, axis=(1, 2), keepdims=True)))
        r_hat[columns], ess[columns] = np.maximum(_r_hat(bulk), _r_hat(folded)), _effective_size(bulk)
    return r_hat, ess


def _scores(values: Array) -> Array:
    from scipy.stats import rankdata

    ranks = rankdata(values.reshape(len(values), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(values.shape)


def _variances(chains: Array) -> tuple[Array, Array]:
    """Of (columns, chain, draw): that within a chain, and that of the whole."""
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    return within + 1e-12, within * (1 - 1 / chains.shape[2]) + chains.mean(axis=2).var(axis=1, ddof=1) + 1e-12


def _r_hat(chains: Array) -> Array:
    within, whole = _variances(chains)
    return np.sqrt(whole / within)


def _effective_size(chains: Array) -> Array:
    """Autocorrelations are summed in pairs, for as long as those stay positive, and made to fall."""
    (within, whole), draws = _variances(chains), chains.shape[2]
    power = np.abs(fft.rfft(chains - chains.mean(axis=2, keepdims=True), 2 * draws)) ** 2
    covariance = fft.irfft(power.mean(axis=1))[:, : draws - draws % 2] / draws
    correlation = 1 - (within[:, None] - covariance) / whole[:, None]
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1).clip(0)
    total = chains.shape[1] * draws
    return total / np.maximum(2 * pairs.sum(axis=1) - 1, 1 / np.log10(total))
