"""A simulator's random generators. Each copy of one would repeat the same draws."""

import contextlib
import random
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)


def reseed(generator: Any) -> None:
    """In place, from the system's entropy."""
    if isinstance(generator, random.Random):
        generator.seed()
    elif isinstance(generator, np.random.RandomState):
        kind = getattr(np.random, str(generator.get_state(legacy=False)["bit_generator"]))
        generator.set_state(np.random.RandomState(kind()).get_state(legacy=False))
    else:
        # Setting its state would leave the seed that `spawn` starts from.
        getattr(generator, "bit_generator", generator).__init__()


def reseed_global_generators() -> None:
    """For a process of our own, after the simulator's modules may have seeded them."""
    random.seed()
    np.random.seed()  # noqa: NPY002


@contextlib.contextmanager
def reseeded(generators: Collection[Any]) -> Iterator[None]:
    """For generators that are the caller's own, and get their states back."""
    with contextlib.ExitStack() as stack:
        for generator in generators:
            if isinstance(generator, np.random.RandomState):
                stack.callback(generator.set_state, generator.get_state(legacy=False))
            elif not isinstance(generator, random.Random):
                bits = getattr(generator, "bit_generator", generator)
                stack.callback(bits.__setstate__, bits.__getstate__())
            elif not isinstance(generator, random.SystemRandom):
                stack.callback(generator.setstate, generator.getstate())
            reseed(generator)
        yield
