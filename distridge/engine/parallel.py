"""Independent pieces of work: on the driver's own threads, or as Dask tasks."""

import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import dask.system
from dask.task_spec import Task

from distridge.engine.preflight import explained
from distridge.engine.progress import progress_bar
from distridge.engine.scheduler import Scheduler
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


@dataclass(frozen=True)
class TaskMap:
    """Like `map`, with a Dask task for each item, and a progress bar."""

    scheduler: Any
    description: str

    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        scheduler, name, items = Scheduler.of(self.scheduler), f"distridge-fit-{uuid.uuid4().hex}", list(items)
        with progress_bar(self.description, len(items), " folds") as bar:
            tick = bar.update if scheduler.in_process else None
            keys = [(name, index) for index in range(len(items))]
            graph = {
                key: Task(key, partial(_tuned, function, item, tick)) for key, item in zip(keys, items, strict=True)
            }
            if scheduler.client is None:
                return list(scheduler.get(graph, keys))
            with explained(scheduler.client):
                futures = scheduler.get(graph, keys, sync=False)
                for _ in scheduler.finished(futures):
                    bar.update()
                return [future.result() for future in futures]


def _tuned(function: Callable[[Item], Result], item: Item, tick: Callable[[], Any] | None) -> Result:
    with tuned_numerics():
        result = function(item)
    if tick:
        tick()
    return result
