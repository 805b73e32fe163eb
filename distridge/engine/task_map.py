"""Independent tasks, added while others run, on a cluster or on local threads."""

import asyncio
import concurrent.futures
import contextlib
import queue
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import dask

from distridge.engine.interrupts import deferred_interrupt
from distridge.engine.preflight import checked_task, explained, same
from distridge.engine.scheduler import Census, Scheduler

CLOSE_SECONDS = 15


class Lost:
    """In place of a result: the workers that took the task died or closed, which says nothing about the task itself."""


class TaskMap:
    """Runs `function(shared, item)` for each item, earliest first. `shared` goes to each worker once."""

    def __init__(
        self,
        scheduler: Scheduler,
        function: Callable[[Any, Any], Any],
        shared: Any,
        cores: int,
        *,
        copied: bool = False,
    ) -> None:
        """`cores` is how many one task keeps busy. If `shared` is `copied` into each task, any idle worker gets it.

        Otherwise Dask prefers the workers that hold it, even if they are busy, and drops the copies of idle ones.
        """
        self._copied = copied
        self._client = scheduler.client
        self._name = f"distridge-run-{uuid.uuid4().hex}"
        self._submitted = 0
        self._items: dict[Any, Any] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._census = Census(scheduler, scheduler.threads())
        self._function, self._shared = function, shared
        self._sent: Any = None
        self._scheduler, self._cores, self._slots = scheduler, cores, (0, 0)
        if self._client is None:
            self._census.threads = max(1, self._census.threads // cores)
            self._pool = concurrent.futures.ThreadPoolExecutor(self._census.threads, "distridge-run")

    def __len__(self) -> int:
        return len(self._items)

    def items(self) -> list[Any]:
        """Those whose tasks have not been reported as ended."""
        return list(self._items.values())

    def threads(self) -> int:
        """How many tasks can run at once, as of the last second."""
        if self._client is not None:
            with explained(self._client):
                self._census.update()
        return self._census.threads

    def slots(self) -> int:
        """How many of them also get their cores."""
        threads = self.threads()
        if self._client is None or self._cores == 1:
            return threads
        if self._slots[0] != threads:
            with explained(self._client):
                workers = [(each["nthreads"], each["resources"].get("cores")) for each in self._scheduler.workers()]
            self._slots = threads, sum(min(own, max(1, int(cores or own) // self._cores)) for own, cores in workers)
        return self._slots[1]

    def submit(self, items: Iterable[Any], *, urgent: bool = False) -> None:
        items = list(items)
        if not items:
            return
        # `close` must know of every task that was sent.
        with deferred_interrupt():
            if self._client is None:
                futures = [self._pool.submit(self._function, self._shared, item) for item in items]
            else:
                with explained(self._client):
                    futures = self._compute(items, urgent)
            self._submitted += len(items)
            for future, item in zip(futures, items, strict=True):
                self._items[future] = item
                future.add_done_callback(self._ended.put)

    def _compute(self, items: list[Any], urgent: bool) -> list[Any]:
        if not self._copied and (self._sent is None or self._sent.status == "error"):
            # As a task, not scattered data, so that the cluster can make it again after losing a worker.
            key = f"distridge-job-{uuid.uuid4().hex}"
            task = checked_task(key, partial(same, self._shared))
            self._sent = self._client.get({key: task}, key, sync=False)
        keys = [(self._name, self._submitted + index) for index in range(len(items))]
        graph = {
            key: checked_task(key, partial(self._function, self._shared, item))
            if self._copied
            else checked_task(key, partial(_run, self._function, item), self._sent)
            for key, item in zip(keys, items, strict=True)
        }
        priorities = {key: 0 if urgent else -key[1] for key in keys}
        with dask.annotate(priority=priorities.get):
            return list(self._client.get(graph, keys, sync=False))

    def ended(self, timeout: float) -> Iterator[tuple[Any, Any]]:
        """Items with their results, waiting at most `timeout` for the first. A task's exception is raised."""
        futures = []
        with contextlib.suppress(queue.Empty):
            futures.append(self._ended.get(timeout=timeout))
            while True:
                futures.append(self._ended.get_nowait())
        for future in futures:
            with explained(self._client) if self._client else contextlib.nullcontext():
                killed = type(future.exception()).__name__ == "KilledWorker"
                result = Lost() if killed else future.result()
            yield self._items.pop(future), result

    def even_out(self) -> None:
        """Move tasks that wait behind a long one to idle workers. Dask would, but up to a second later."""
        if self._client is not None and 1 < len(self._items) < 2 * self._census.threads:
            with deferred_interrupt(), contextlib.suppress(Exception):
                self._client.run_on_scheduler(_steal)

    def close(self, stop: Callable[..., None], *args: Any) -> None:
        """Drop the tasks that wait, and call `stop(*args)` in every process where one may be running."""
        if self._client is None:
            self._pool.shutdown(wait=False, cancel_futures=True)
            stop(*args)
            return
        # The cluster may be going down as well: Ctrl-C reaches the workers of a plain LocalCluster too.
        with contextlib.suppress(Exception):
            if self._items:
                self._client.cancel(list(self._items))
            self._client.sync(_stop_workers, self._client, stop, args, callback_timeout=CLOSE_SECONDS)


def off_the_cluster() -> contextlib.AbstractContextManager[Any]:
    """Meanwhile, a call that names no scheduler computes in this process."""
    return contextlib.nullcontext() if Scheduler.of().client is None else dask.config.set(scheduler=None)


def _steal(dask_scheduler: Any) -> None:
    if stealing := dask_scheduler.extensions.get("stealing"):
        stealing.balance()


async def _stop_workers(client: Any, stop: Callable[..., None], args: tuple[Any, ...]) -> None:
    await client.run(_off_the_event_loop, stop, *args, on_error="ignore")


async def _off_the_event_loop(function: Callable[..., None], *args: Any) -> None:
    await asyncio.to_thread(function, *args)


def _run(function: Callable[[Any, Any], Any], item: Any, shared: Any) -> Any:
    return function(shared, item)


def _worker() -> Any:
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def worker_cores() -> int | None:
    """Of the cluster's worker that runs this task: its resource `cores`, else its threads. None off a cluster."""
    worker = _worker()
    return int(worker.state.total_resources.get("cores", worker.state.nthreads)) if worker else None


def abandonment() -> Callable[[], bool]:
    """A test of whether this task's client has cancelled it or died, or its worker is closing."""
    worker = _worker()
    if worker is None:
        return lambda: False
    task = worker.state.tasks.get(worker.get_current_task())
    return lambda: worker.status.name in ("closing", "closed", "failed") or getattr(task, "state", "") == "cancelled"
