"""Independent pieces of work: on the driver's own threads, or as Dask tasks."""

import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import Any, Self, TypeVar

import dask.local
import dask.system
from dask.task_spec import Task

from distridge.data.samples import Samples
from distridge.engine.preflight import explained
from distridge.engine.progress import progress_bar
from distridge.engine.scheduler import Scheduler
from distridge.engine.tuning import tuned_numerics

MIN_THREADED = 250
IN_TURN = Scheduler(dask.local.get_sync)

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `map`. Items are drawn while the threads work, and only a few ahead, as each may be large."""
    function, remaining = tuned_numerics()(function), iter(items)
    if len(first := list(islice(remaining, 2))) < 2:
        return list(map(function, first))
    futures: list[Future[Result]] = []
    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        for item in chain(first, remaining):
            futures.append(pool.submit(function, item))
            if len(futures) >= (ahead := 2 * dask.system.CPU_COUNT):
                futures[-ahead].result()
    return [future.result() for future in futures]


class FoldMap:
    """Like `map`, with a Dask task for each item, and a progress bar."""

    def __init__(self, scheduler: Any = IN_TURN) -> None:
        self.scheduler = scheduler

    @classmethod
    def for_fits(cls, scheduler: Any, samples: Samples) -> Self:
        """Small fits are mostly Python, and threads that take turns at it are slower than one."""
        observations = len(samples) * (1 if samples.grad is None else 1 + len(samples.inputs))
        return cls(IN_TURN if Scheduler.of(scheduler).is_default and observations < MIN_THREADED else scheduler)

    def __reduce__(self) -> tuple[Any, ...]:
        """A learner that holds this can itself be sent to a worker, where it works in turn."""
        return FoldMap, ()

    def __call__(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        scheduler, name, items = Scheduler.of(self.scheduler), f"distridge-fit-{uuid.uuid4().hex}", list(items)
        with progress_bar("Choosing the model", len(items), " folds") as bar:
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
