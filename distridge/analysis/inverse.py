"""From active variables back to physical inputs."""

from typing import Any

import numpy as np

from distridge.analysis.conditional import conditional_inputs
from distridge.analysis.domain import input_box
from distridge.analysis.sieve import sieved_inputs
from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.law import Law
from distridge.numerics.space import InputSpace
from distridge.validation.extent import TrainingExtent

MAX_VALUES = 2**27


def inverse(
    inputs: InputSpace, extent: TrainingExtent | None, directions: Array, y: Any, count: int, seed: int
) -> Array:
    """Valid inputs (count, m) whose active variables are y, drawn from the conditional density."""
    active, dim = np.atleast_1d(real_array("y", y)).astype(float), directions.shape[1]
    if active.shape != (dim,) or not np.isfinite(active).all():
        raise DistridgeError(f"y must hold one finite value for each of the {dim} active variables, got {y!r}.")
    check_size("count", count, len(inputs))
    generator = np.random.default_rng(check_count("seed", seed, 0))
    law, box = Law.of(inputs, extent), np.array(input_box(inputs, extent))
    if inputs.is_dependent or not (inputs.continuous | inputs.fixed).all():
        z = sieved_inputs(inputs, law, box, directions, active, count, generator)
    else:
        z = conditional_inputs(law.marginals, directions, active, count, generator)
    x = inputs.snapped(inputs.denormalize(z).clip(*box))
    reached = np.abs(inputs.normalize(x) @ directions - active).max(axis=1) <= 1e-7 * (1 + np.abs(active).max())
    if not reached.any():
        raise DistridgeError(
            f"No valid inputs have the active variables {active.tolist()}: they lie outside the domain"
            f"{', or between the levels of discrete inputs' * bool(inputs.discrete)}. model.domain() gives its extent."
        )
    # On the domain's very edge a chain can fail to land, and there is next to no freedom left.
    x[~reached] = x[generator.choice(np.flatnonzero(reached), np.count_nonzero(~reached))]
    return x


def check_size(name: str, rows: int, inputs: int) -> None:
    if check_count(name, rows) * inputs > MAX_VALUES:
        raise DistridgeError(
            f"{name} must be at most {MAX_VALUES // inputs:,} for {inputs:,} inputs, got {rows:,}. "
            "Call again with another seed for more."
        )
