"""Sequential Monte Carlo: walkers go from the prior to the posterior, and then give their draws."""

import numpy as np
from scipy import optimize, special

from distridge.analysis.calibration.diagnostics import convergence
from distridge.analysis.calibration.mixer import Mixer
from distridge.analysis.calibration.target import Target, Walkers
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array

# Each walker gives about so many draws. It is chosen from so many of the prior's, which find narrow peaks.
DRAWS_EACH, FIRST_DRAWS, MIN_WALKERS = 4, 4, 125
# Each stage keeps this share of the effective sample.
KEPT, MAX_STAGES = 0.5, 80
# Walkers move until their correlation with where they were is this low, or each has cost this much.
ROUGH, STAGE, FIRST_DRAW, LATER_DRAW = (0.6, 25), (0.4, 40), (0.15, 100), (0.25, 50)
# Draws whose effective size is below this share of their number are made again, at these multiples of those costs.
ENOUGH, EFFORTS = 0.2, (1, 4, 10)


# Proposals may go where the model overflows. They are refused.
@np.errstate(all="ignore")
def rough_sample(target: Target, count: int, generator: np.random.Generator) -> Walkers:
    """Two chains of so many draws, good enough to choose runs from."""
    return _tempered(Mixer(target, 2, generator), count, ROUGH)


@np.errstate(all="ignore")
def sample(target: Target, chains: int, draws: int, generator: np.random.Generator) -> Walkers:
    """chains · draws of them, chain by chain. Related draws are neighbours, so that diagnostics see their relation."""
    count, mixer = max(-(-draws // DRAWS_EACH), MIN_WALKERS), Mixer(target, chains, generator)
    walkers, rounds = _tempered(mixer, count, STAGE), -(-draws // count)
    places = np.linspace(0, count * rounds, draws, endpoint=False).astype(int)
    for effort in EFFORTS:
        kept, have_moved = walkers[np.repeat(np.arange(len(walkers)), rounds)], True
        for turn in range(rounds):
            correlation, budget = LATER_DRAW if turn else FIRST_DRAW
            have_moved &= mixer.mix(walkers, correlation, effort * budget)
            kept[np.arange(turn, len(kept), rounds)] = walkers
        kept = kept[(np.arange(chains)[:, None] * count * rounds + places).ravel()]
        if have_moved or convergence(kept.scores.reshape(chains, draws, -1))[1].min() > ENOUGH * len(kept):
            break
    return kept


def _tempered(mixer: Mixer, count: int, stage: tuple[float, int]) -> Walkers:
    """So many for each chain, brought from the prior to the posterior."""
    target, chains, generator = mixer.target, mixer.chains, mixer.generator
    walkers = target.walkers(generator.standard_normal((chains * count * FIRST_DRAWS, len(target.prior.inputs))))
    if not np.isfinite(walkers.log_likelihood.reshape(chains, -1)).any(axis=1).all():
        raise DistridgeError("The misfit is too large to compute. Check the units of observed and noise.")
    for left in reversed(range(MAX_STAGES)):
        likelihood, most = walkers.log_likelihood.reshape(chains, -1), 1 - target.power
        rise = _rise(likelihood, most) if left else most
        walkers = walkers[_resampled(rise * likelihood, count, generator)]
        target.temper(target.power + rise, walkers)
        mixer.mix(walkers, *stage)
        if rise == most:
            break
    return walkers


def _rise(log_likelihood: Array, most: float) -> float:
    """Of the power, at which the chains (chains, N) keep the share KEPT of their effective sample."""
    finite = np.isfinite(log_likelihood).sum()

    def excess(log_rise: float) -> float:
        weights = special.softmax(np.exp(log_rise) * log_likelihood, axis=1)
        return float(np.sum(1 / np.vecdot(weights, weights)) / finite - KEPT)

    return most if excess(np.log(most)) >= 0 else float(np.exp(optimize.brentq(excess, -740, np.log(most), xtol=0.01)))


def _resampled(log_weights: Array, count: int, generator: np.random.Generator) -> Array:
    """Systematically and in order, within each chain."""
    size = log_weights.shape[1]
    sums = np.cumsum(special.softmax(log_weights, axis=1), axis=1)
    places = (np.arange(count) + generator.random((len(sums), 1))) / count
    return np.concatenate([i * size + np.searchsorted(own / own[-1], places[i]) for i, own in enumerate(sums)])
