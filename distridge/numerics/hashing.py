"""Random numbers that belong to a row, whichever chunk or worker it is in."""

import numpy as np

from distridge.numerics.arrays import Array


def row_uniforms(numbers: Array, seed: int) -> Array:
    """A number in [0, 1) for each row number, by the SplitMix64 mixing function."""
    offset = (seed + 1) * 0xD1342543DE82EF95 % 2**64
    state = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(offset)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    return (state >> np.uint64(11)).view(np.int64) * 2.0**-53
