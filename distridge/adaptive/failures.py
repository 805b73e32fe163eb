"""Where runs fail, learnt from those that did."""

from collections.abc import Callable

import numpy as np

from distridge.adaptive.acquisition import Factor
from distridge.adaptive.emulator import Emulator
from distridge.adaptive.history import History
from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows


def outcomes(history: History, lacking: Array) -> Rows:
    """1 for each run that gave what is needed, and −1 for those that are `lacking` it."""
    ended = ~history.pending
    return Rows(history.z[ended], np.where(lacking[ended], -1.0, 1.0))


def success_factor(history: History, lacking: Array, emulator: Emulator) -> Factor:
    """The `emulator` must not warp: with two values, the likelihood would only drive one of them away."""
    posterior = emulator.update(outcomes(history, ~lacking))
    return Factor(posterior, float(posterior.latent(0.0)), blur=posterior.noise)


def success_chance(history: History, output: str | None) -> Callable[[Array], Array]:
    """The probability that a run at each z (T, m) gives this output."""
    lacking = ~history.pending & np.isnan(history.values(output))
    factor = success_factor(history, lacking, Emulator(history.inputs, warps=False)) if lacking.any() else None
    return lambda z: np.ones(len(z)) if factor is None else np.exp(factor.at(z))
