"""Small, independent pieces of work on the driver's own threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import dask.system

from distridge.engine.tuning import tuned_numerics

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `map`. Items are drawn a few at a time, as each may be large."""
    results: list[Result] = []
    function = tuned_numerics()(function)
    remaining = iter(items)
    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        while batch := list(islice(remaining, 2 * dask.system.CPU_COUNT)):
            results += pool.map(function, batch) if len(batch) > 1 else map(function, batch)
    return results
