"""Where runs fail, learnt from those that did."""

from collections.abc import Callable

import numpy as np
from scipy import special

from distridge.adaptive.emulator import Emulator
from distridge.adaptive.history import History
from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows


def success_chance(history: History, output: str | None) -> Callable[[Array], Array]:
    """The probability that a run at each z (T, m) gives this output."""
    lacking = ~history.pending & np.isnan(history.values(output))
    posterior = Emulator(history.inputs).update(outcomes(history, lacking)) if lacking.any() else None

    def chance(z: Array) -> Array:
        if posterior is None:
            return np.ones(len(z))
        mean, deviation = posterior.moments(z)
        return special.ndtr((mean - posterior.latent(0.0)) / np.hypot(deviation, posterior.noise))

    return chance


def outcomes(history: History, lacking: Array) -> Rows:
    """1 for each run that gave what is needed, and −1 for the others."""
    ended = ~history.pending
    return Rows(history.z[ended], np.where(lacking[ended], -1.0, 1.0))
